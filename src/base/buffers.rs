//! Marks the memory in which a worker receives a row or puts a result together.
//!
//! A row's size is known only once it has arrived, so no budget can be asked first. Like the rest of a connection's
//! buffers, that memory is kept out of `used_memory`, where it would make Redis evict the application's keys.

use std::cell::Cell;

thread_local! {
    static IS_RECEIVING: Cell<bool> = const { Cell::new(false) };
}

/// Large buffers that `work` allocates are the connection's own. They must be freed before the job ends.
pub fn receiving<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IS_RECEIVING.set(self.0);
        }
    }
    let _restore = Restore(IS_RECEIVING.replace(true));
    work()
}

pub fn is_receiving() -> bool {
    IS_RECEIVING.get()
}
