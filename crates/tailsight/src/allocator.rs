//! Gives large blocks mappings of their own, in huge pages where the kernel has them.
//!
//! A recording is a few dozen columns of megabytes each. In small pages, faulting them in takes a
//! fifth of an analysis; inside glibc's heap, the holes that they leave as they grow add a tenth to
//! the memory. mimalloc is about as quick, but peaks at 1.5 to 2 times the memory.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::null_mut;

const HUGE_PAGE: usize = 2 << 20;
/// A multiple of the size of a page on every processor.
const PAGE: usize = 64 << 10;
const LARGE_BYTES: usize = 1 << 20;

struct LargeBlocksMapped;

#[global_allocator]
static ALLOCATOR: LargeBlocksMapped = LargeBlocksMapped;

/// Otherwise glibc returns the memory of each parsed chunk to the kernel, and asks for it again.
pub fn keep_small_blocks() {
    // SAFETY: `mallopt` takes two integers.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 * LARGE_BYTES as libc::c_int);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * LARGE_BYTES as libc::c_int);
    }
}

fn is_large(size: usize, layout: Layout) -> bool {
    size >= LARGE_BYTES && layout.align() <= 4096
}

fn mapped_len(size: usize) -> usize {
    size.next_multiple_of(PAGE)
}

/// The kernel aligns a mapping to huge pages only if it is a whole number of them. `map` makes one
/// of that length, and what lies past `size` is given back, so that the last pages stay small.
///
/// # Safety
///
/// `map` must return `MAP_FAILED`, or a mapping of that length which nothing else uses.
unsafe fn aligned(size: usize, map: impl FnOnce(usize) -> *mut libc::c_void) -> *mut u8 {
    let (used, whole) = (mapped_len(size), size.next_multiple_of(HUGE_PAGE));
    let block = map(whole);
    if block == libc::MAP_FAILED {
        return null_mut();
    }
    // SAFETY: both ranges lie in that mapping. If either call fails, the block is still sound.
    unsafe {
        if used < whole {
            libc::munmap(block.byte_add(used), whole - used);
        }
        libc::madvise(block, used, libc::MADV_HUGEPAGE);
    }
    block.cast()
}

// SAFETY: whether a block is a mapping or the system's follows from its layout alone, which callers
// pass back unchanged. A mapping is aligned to a page, and `mapped_len` of its size long.
unsafe impl GlobalAlloc for LargeBlocksMapped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match is_large(layout.size(), layout) {
            true => unsafe { self.alloc_zeroed(layout) },
            false => unsafe { System.alloc(layout) },
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if !is_large(layout.size(), layout) {
            return unsafe { System.alloc_zeroed(layout) };
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        unsafe { aligned(layout.size(), |len| libc::mmap(null_mut(), len, access, kind, -1, 0)) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        match is_large(layout.size(), layout) {
            true => _ = unsafe { libc::munmap(block.cast(), mapped_len(layout.size())) },
            false => unsafe { System.dealloc(block, layout) },
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        match (is_large(layout.size(), layout), is_large(size, layout)) {
            (false, false) => unsafe { System.realloc(block, layout, size) },
            (true, true) => unsafe {
                let old_len = mapped_len(layout.size());
                aligned(size, |len| libc::mremap(block.cast(), old_len, len, libc::MREMAP_MAYMOVE))
            },
            _ => unsafe {
                let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                    self.dealloc(block, layout);
                }
                moved
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_keeps_its_content_across_every_change_of_size() {
        let byte = |at: usize| (at % 251) as u8;
        let mut block = Vec::new();
        let (large, huge) = (LARGE_BYTES, HUGE_PAGE);
        for size in [9, large - 1, large, large + 1, huge, 2 * huge + 1, huge + 7, large, 9] {
            block.reserve_exact(size.saturating_sub(block.len()));
            block.extend((block.len()..size).map(byte));
            block.truncate(size);
            block.shrink_to_fit();
            assert!(block.iter().copied().eq((0..size).map(byte)), "{size}");
        }
        assert!(vec![0u8; huge + 1].iter().all(|&byte| byte == 0));
    }
}
