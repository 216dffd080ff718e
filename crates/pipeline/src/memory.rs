//! How much memory this process may use.

use std::fs::read_to_string;
use std::path::Path;

/// The machine's, or the lowest limit of a control group that holds this process.
pub fn installed() -> u64 {
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    group_limit(Path::new("/sys/fs/cgroup"), &groups).into_iter().fold(physical(), u64::min)
}

#[cfg(not(unix))]
fn physical() -> u64 {
    u64::MAX
}

#[cfg(unix)]
#[allow(unsafe_code)]
fn physical() -> u64 {
    // SAFETY: `sysconf` takes and returns an integer.
    let figure = |name| u64::try_from(unsafe { libc::sysconf(name) }).unwrap_or(u64::MAX);
    figure(libc::_SC_PHYS_PAGES).saturating_mul(figure(libc::_SC_PAGESIZE))
}

/// A container sees its own group as the root, whatever path `groups` gives.
fn group_limit(root: &Path, groups: &str) -> Option<u64> {
    let files = groups.lines().filter_map(|line| {
        let (folder, file, group) = match line.split_once(':')?.1.split_once(':')? {
            ("", group) => ("", "memory.max", group),
            ("memory", group) => ("memory", "memory.limit_in_bytes", group),
            _ => return None,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        Some(groups.map(move |group| root.join(folder).join(group).join(file)))
    });
    files.flatten().filter_map(|file| read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_a_group_counts_in_either_version() {
        let root = tempfile::tempdir().unwrap();
        let files = [
            ("pod/memory.max", "500\n"),
            ("pod/job/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "70"),
        ];
        for (file, limit) in files {
            let file = root.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, limit).unwrap();
        }
        assert_eq!(group_limit(root.path(), "0::/pod/job\n"), Some(500));
        assert_eq!(group_limit(root.path(), "5:cpu:/pod\n4:memory:/docker/1f\n"), Some(70));
        assert_eq!(group_limit(root.path(), "0::/other\n"), None);
    }
}
