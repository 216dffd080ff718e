//! The one setting of the system's allocator.

/// glibc raises its threshold for mapping a block whenever a large one is freed. The columns then
/// grow inside the heap, and the holes that they leave add a tenth to the peak memory.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn keep_large_blocks_mapped() {
    const LARGE_BYTES: libc::c_int = 1 << 20;
    // SAFETY: `mallopt` takes two integers, and is called before any other thread exists.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BYTES);
        // Fixing one threshold fixes both, and this one would return every chunk to the kernel.
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * LARGE_BYTES);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn keep_large_blocks_mapped() {}
