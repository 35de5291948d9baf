//! The module's memory comes from Redis, so that `used_memory` and `maxmemory` count it. Huge blocks do not: the
//! MySQL client reserves 8 MiB for each connection, and a binlog event can be 1 GiB for a moment. Neither should
//! make Redis evict the application's keys.

use std::alloc::{GlobalAlloc, Layout, System};

use redis_module::alloc::RedisAlloc;

const HUGE: usize = 4 << 20;
/// What `malloc` guarantees, whichever one Redis was built with.
const MALLOC_ALIGNMENT: usize = 16;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

struct Allocator;

fn is_for_redis(layout: Layout) -> bool {
    layout.size() < HUGE && layout.align() <= MALLOC_ALIGNMENT
}

// SAFETY: a block is freed with the layout that it was allocated with, so it goes back to the same allocator.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's guarantees are passed on.
        unsafe { if is_for_redis(layout) { RedisAlloc.alloc(layout) } else { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's guarantees are passed on.
        unsafe { if is_for_redis(layout) { RedisAlloc.dealloc(block, layout) } else { System.dealloc(block, layout) } }
    }
}
