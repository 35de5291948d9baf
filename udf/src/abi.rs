//! The C functions that mysqld calls, and all of the plug-in's `unsafe`.
//!
//! The `udf` crate's wrappers are not used: they let panics reach mysqld, and cannot raise an error after `init`.

#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_longlong, c_uchar, c_uint, c_ulong, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use udf_sys::{Item_result, UDF_ARGS, UDF_INIT};

use crate::{Arguments, Misuse, Outcome, hooks, keys};

/// Older servers give `init` only this much room for its message.
const MESSAGE_SIZE: usize = 80;
const ER_UNKNOWN_ERROR: c_uint = 1105;

macro_rules! init_function {
    ($init:ident, $count:pat $(if $guard:expr)?, $usage:literal) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $init(call: *mut UDF_INIT, arguments: *mut UDF_ARGS, message: *mut c_char) -> bool {
            // SAFETY: mysqld passes valid pointers.
            unsafe {
                let is_right = matches!((*arguments).arg_count, $count $(if $guard)?);
                init(&mut *call, &mut *arguments, message, (!is_right).then_some(concat!("usage: ", $usage)))
            }
        }
    };
}

/// These return 0 whatever happens. If one is declared `RETURNS STRING` or `DECIMAL`, mysqld reads that as a null
/// pointer, and passes a buffer and its length in place of the two flags. Writing the flags does no harm then, and
/// clearing `error` clears the length, which keeps mysqld from reading a decimal at that pointer.
macro_rules! integer_function {
    ($name:ident, $work:path) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            _: *mut UDF_INIT,
            arguments: *mut UDF_ARGS,
            is_null: *mut c_uchar,
            error: *mut c_uchar,
        ) -> c_longlong {
            let work: fn(&Arguments) -> Outcome = $work;
            // SAFETY: mysqld passes valid pointers, and `init` asked for strings.
            unsafe { (*is_null, *error) = (u8::from(run(stringify!($name), &*arguments, work) != Some(true)), 0) };
            0
        }
    };
}

init_function!(mycache_hook_init, 1.., "mycache_hook is for the triggers that MYCACHE.HOOKS prints");
init_function!(mycache_invalidate_init, 2.., "mycache_invalidate(table, id [, id ...])");
init_function!(redis_hset_init, count @ 3.. if count % 2 == 1, "redis_hset(key, field, value [, field, value ...])");
init_function!(redis_set_init, 2..=3, "redis_set(key, value [, seconds])");
init_function!(redis_del_init, 1, "redis_del(key)");
init_function!(redis_get_init, 1, "redis_get(key)");

integer_function!(mycache_hook, hooks::hook);
integer_function!(mycache_invalidate, hooks::invalidate);
integer_function!(redis_hset, keys::hset);
integer_function!(redis_set, keys::set);
integer_function!(redis_del, keys::del);

#[unsafe(no_mangle)]
unsafe extern "C" fn redis_get(
    call: *mut UDF_INIT,
    arguments: *mut UDF_ARGS,
    buffer: *mut c_char,
    length: *mut c_ulong,
) -> *mut c_char {
    // Declared with a numeric result, the function gets two flags of one byte each here, and must write to neither.
    if buffer.addr().abs_diff(length.addr()) < size_of::<c_ulong>() {
        return null_mut();
    }
    // SAFETY: mysqld passes valid pointers. The value is kept in `call` until the next row, or until `deinit`.
    unsafe {
        redis_get_deinit(call);
        *length = 0;
        let Some(Some(mut value)) = run("redis_get", &*arguments, keys::get) else { return null_mut() };
        *length = value.len() as c_ulong;
        // So that even an empty value has an address.
        value.push(0);
        let start = value.as_mut_ptr();
        (*call).ptr = Box::into_raw(Box::new(value)).cast();
        start.cast()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn redis_get_deinit(call: *mut UDF_INIT) {
    // SAFETY: the pointer is null, or the box that `redis_get` left.
    unsafe {
        let kept = std::mem::replace(&mut (*call).ptr, null_mut());
        if !kept.is_null() {
            drop(Box::from_raw(kept.cast::<Vec<u8>>()));
        }
    }
}

/// Returns whether the call is refused.
///
/// # Safety
/// The arguments are those of a call from mysqld.
unsafe fn init(call: &mut UDF_INIT, arguments: &mut UDF_ARGS, message: *mut c_char, refusal: Option<&str>) -> bool {
    (call.maybe_null, call.const_item, call.max_length, call.ptr) = (true, false, (1 << 24) - 1, null_mut());
    // SAFETY: `message` has room for `MESSAGE_SIZE` bytes, and `arg_types` for each argument.
    unsafe {
        if let Some(refusal) = refusal {
            let length = refusal.len().min(MESSAGE_SIZE - 1);
            message.copy_from(refusal.as_ptr().cast(), length);
            *message.add(length) = 0;
            return true;
        }
        (0..arguments.arg_count as usize)
            .for_each(|index| *arguments.arg_types.add(index) = Item_result::STRING_RESULT);
    }
    false
}

/// `None` after a misuse, which is raised as an SQL error, or after a panic.
///
/// # Safety
/// `arguments` is from mysqld, and holds only strings.
unsafe fn run<T>(name: &str, arguments: &UDF_ARGS, work: fn(&Arguments) -> Result<T, Misuse>) -> Option<T> {
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        // SAFETY: each argument is null, or points to as many bytes as its length says.
        let argument = |index| unsafe {
            let start = *arguments.args.add(index);
            (!start.is_null()).then(|| std::slice::from_raw_parts(start.cast(), *arguments.lengths.add(index) as usize))
        };
        work(&(0..arguments.arg_count as usize).map(argument).collect::<Vec<_>>())
            .inspect_err(|misuse| raise(name, misuse))
    }));
    outcome.inspect_err(|_| crate::links::count_loss_everywhere()).ok()?.ok()
}

/// Fails the running statement. The UDF interface has no way to do that, but both servers export their own.
fn raise(name: &str, misuse: &str) {
    let message = CString::new(format!("{name}: {misuse}").replace('\0', "\\0")).unwrap_or_default();
    // MariaDB's `my_message` is a C function and MySQL's is C++. Their last arguments differ in width only.
    for symbol in [c"my_message", c"_Z10my_messagejPKci"] {
        // SAFETY: the symbol, if there is one, has this signature. It is called on the statement's own thread.
        unsafe {
            let function = libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr());
            if let Some(function) =
                std::mem::transmute::<*mut c_void, Option<extern "C" fn(c_uint, *const c_char, c_ulong)>>(function)
            {
                return function(ER_UNKNOWN_ERROR, message.as_ptr(), 0);
            }
        }
    }
    crate::log(&message.to_string_lossy());
}
