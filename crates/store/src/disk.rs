//! The room on the store's disk. SQLite needs some even to delete, so the store stops growing before
//! the disk is full, and holds a reserve for when something else fills it.

use std::fs;
use std::path::{Path, PathBuf};

const RESERVE: &str = ".reserve";
/// Twice what SQLite's log usually holds.
const MAX_RESERVE_BYTES: u64 = 16 << 20;

pub(crate) struct Disk {
    folder: PathBuf,
    /// The reserve's size, of which the other margins are shares.
    pub reserve: u64,
}

impl Disk {
    pub(crate) fn of(folder: &Path) -> Disk {
        let [size, _] = size_and_free(folder);
        Disk { folder: folder.to_owned(), reserve: (size / 8).min(MAX_RESERVE_BYTES) }
    }

    pub(crate) fn free(&self) -> u64 {
        size_and_free(&self.folder)[1]
    }

    /// What the database could take, beside its log, the reserve and a margin.
    pub(crate) fn capacity(&self) -> u64 {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let own: u64 = files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        own.saturating_add(self.free()).saturating_sub(3 * self.reserve)
    }

    /// Makes the reserve if there is plenty of room, and gives it up if there is hardly any.
    pub(crate) fn tend_reserve(&self) {
        let (path, free) = (self.folder.join(RESERVE), self.free());
        if free < self.reserve / 2 {
            let _ = fs::remove_file(path);
        } else if free > 3 * self.reserve && !path.exists() {
            #[cfg(any(target_os = "linux", target_os = "macos"))]
            if let Ok(file) = tailsight_formats::private::file().open(path) {
                let _ = rustix::fs::fallocate(
                    file,
                    rustix::fs::FallocateFlags::empty(),
                    0,
                    self.reserve,
                );
            }
        }
    }
}

/// Endless where the system does not say.
fn size_and_free(folder: &Path) -> [u64; 2] {
    #[cfg(unix)]
    if let Ok(disk) = rustix::fs::statvfs(folder)
        && disk.f_blocks > 0
    {
        return [disk.f_blocks, disk.f_bavail].map(|blocks| blocks.saturating_mul(disk.f_frsize));
    }
    [u64::MAX; 2]
}
