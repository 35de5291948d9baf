fn main() {
    // DROP FUNCTION closes the library. It must stay mapped, for its reconnecting threads and thread-local values.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
