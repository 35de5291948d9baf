//! The module's memory comes from Redis, so that `used_memory` and `maxmemory` count it. Huge blocks do not: the
//! MySQL client reserves 8 MiB for each connection, and a binlog event can be 1 GiB for a moment. Neither should
//! make Redis evict the application's keys. The same goes for the large buffers in which a worker receives a row.

use std::alloc::{GlobalAlloc, Layout, System};

use crate::base::buffers;

const HUGE: usize = 4 << 20;
/// A buffer of bytes from this size on has one more byte in front, which says whether the system gave it.
const LARGE: usize = 32 << 10;
/// What Redis guarantees. Where `malloc` cannot tell a block's size, as on musl, Redis puts that in front of the block.
const HOST_ALIGNMENT: usize = size_of::<usize>();
/// Hash tables need this much, and have to be counted.
const MOST_ALIGNMENT: usize = 16;

#[cfg(not(test))]
#[global_allocator]
static ALLOCATOR: Allocator<redis_module::alloc::RedisAlloc> = Allocator(redis_module::alloc::RedisAlloc);

struct Allocator<Host>(Host);

/// What to ask of Redis, if the block comes from there. One that needs more alignment gets room to be moved up.
fn host_layout(layout: Layout) -> Option<Layout> {
    if layout.size() >= HUGE || layout.align() > MOST_ALIGNMENT {
        None
    } else if layout.align() <= HOST_ALIGNMENT {
        Some(layout)
    } else {
        Layout::from_size_align(layout.size() + layout.align(), HOST_ALIGNMENT).ok()
    }
}

/// The layout with the byte in front, if the block has that.
fn marked_layout(layout: Layout) -> Option<Layout> {
    let is_marked = layout.align() == 1 && (LARGE..HUGE).contains(&layout.size());
    is_marked.then(|| Layout::from_size_align(layout.size() + 1, 1).ok())?
}

// SAFETY: a block is freed with the layout that it was allocated with. That, and its mark if it has one, lead back to
// the same allocator.
unsafe impl<Host: GlobalAlloc> GlobalAlloc for Allocator<Host> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's guarantees are passed on, and a marked block has room for its mark.
        unsafe {
            let Some(marked) = marked_layout(layout) else { return self.alloc_unmarked(layout) };
            let is_from_system = buffers::is_receiving();
            let block = if is_from_system { System.alloc(marked) } else { self.alloc_unmarked(marked) };
            if block.is_null() {
                return block;
            }
            block.write(is_from_system.into());
            block.add(1)
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's guarantees are passed on, and `alloc` has left the mark in front of a marked block.
        unsafe {
            match marked_layout(layout) {
                None => self.dealloc_unmarked(block, layout),
                Some(marked) if block.sub(1).read() == 1 => System.dealloc(block.sub(1), marked),
                Some(marked) => self.dealloc_unmarked(block.sub(1), marked),
            }
        }
    }
}

impl<Host: GlobalAlloc> Allocator<Host> {
    /// # Safety
    /// As for `GlobalAlloc::alloc`.
    unsafe fn alloc_unmarked(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's guarantees are passed on. A block is moved up by at least one byte, which then holds the
        // distance, and by no more than the room that was added.
        unsafe {
            let Some(asked) = host_layout(layout) else { return System.alloc(layout) };
            let block = self.0.alloc(asked);
            if asked == layout || block.is_null() {
                return block;
            }
            let distance = layout.align() - block.addr() % layout.align();
            block.add(distance - 1).write(distance as u8);
            block.add(distance)
        }
    }

    /// # Safety
    /// As for `GlobalAlloc::dealloc`, with a block from `alloc_unmarked`.
    unsafe fn dealloc_unmarked(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's guarantees are passed on, and the distance is still in front of a moved block.
        unsafe {
            match host_layout(layout) {
                None => System.dealloc(block, layout),
                Some(asked) if asked == layout => self.0.dealloc(block, layout),
                Some(asked) => self.0.dealloc(block.sub(block.sub(1).read().into()), asked),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Like Redis, with this many bytes in front of each block. They and a byte behind it are checked on freeing.
    struct Prefixed(usize);

    impl Prefixed {
        fn whole(&self, layout: Layout) -> Layout {
            Layout::from_size_align(self.0 + layout.size() + 1, 16).unwrap()
        }
    }

    // SAFETY: each block lies inside one from the system.
    unsafe impl GlobalAlloc for Prefixed {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            // SAFETY: the whole block is longer than the prefix.
            unsafe { System.alloc_zeroed(self.whole(layout)).add(self.0) }
        }

        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            // SAFETY: these bytes belong to the whole block.
            unsafe {
                assert_eq!((block.sub(1).read(), block.add(layout.size()).read()), (0, 0));
                System.dealloc(block.sub(self.0), self.whole(layout));
            }
        }
    }

    #[test]
    fn blocks_are_aligned_whatever_redis_puts_in_front_of_them() {
        for allocator in [8, 16].map(|prefix| Allocator(Prefixed(prefix))) {
            for (size, alignment) in
                [(1, 1), (24, 8), (16, 16), (100, 16), (64, 64), (LARGE, 1), (HUGE - 1, 1), (HUGE, 16)]
            {
                let layout = Layout::from_size_align(size, alignment).unwrap();
                // SAFETY: the block is used within its size, and freed with its layout.
                unsafe {
                    for block in [allocator.alloc(layout), buffers::receiving(|| allocator.alloc(layout))] {
                        assert_eq!(block.addr() % alignment, 0);
                        block.write_bytes(0xff, size);
                        allocator.dealloc(block, layout);
                    }
                }
            }
        }
    }
}
