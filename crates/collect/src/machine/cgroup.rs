//! How often a process's CPU quota ran out, in either version of control groups.

use std::fs::read_to_string;
use std::path::Path;

/// The periods, those that were throttled, and the seconds for which they were. A parent's quota
/// throttles too, so the group that has been stopped longest counts. `None` if none can be seen.
pub(super) fn throttling(pid: u32) -> Option<[f64; 3]> {
    read(Path::new("/sys/fs/cgroup"), &read_to_string(format!("/proc/{pid}/cgroup")).ok()?)
}

fn read(root: &Path, groups: &str) -> Option<[f64; 3]> {
    let groups = || groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let first_version = groups().find(|(kinds, _)| kinds.split(',').any(|kind| kind == "cpu"));
    let (folder, group) = match first_version {
        Some((_, group)) => ("cpu", group),
        None => groups().find(|(kinds, _)| kinds.is_empty())?,
    };
    // It lies outside this container, whose own quota would be taken for it.
    if group.contains("..") {
        return None;
    }
    let groups = Path::new(group.trim_start_matches('/')).ancestors();
    let files =
        groups.filter_map(|it| read_to_string(root.join(folder).join(it).join("cpu.stat")).ok());
    let figures = |text: String| {
        let field = |name: &str| {
            text.lines()
                .find_map(|it| it.strip_prefix(name)?.strip_prefix(' ')?.parse::<f64>().ok())
        };
        let seconds = field("throttled_usec").map(|us| us / 1e6);
        let seconds = seconds.or(field("throttled_time").map(|ns| ns / 1e9));
        [field("nr_periods"), field("nr_throttled"), seconds].map(Option::unwrap_or_default)
    };
    files.map(figures).max_by(|a, b| a[2].total_cmp(&b[2]).then(a[0].total_cmp(&b[0])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parents_quota_counts_in_either_version() {
        let root = tempfile::tempdir().unwrap();
        for (group, stat) in [
            ("pod", "usage_usec 9\nnr_periods 40\nnr_throttled 4\nthrottled_usec 500000\n"),
            ("pod/job", "usage_usec 9\n"),
            ("cpu/docker", "nr_periods 7\nnr_throttled 2\nthrottled_time 250000000\n"),
        ] {
            std::fs::create_dir_all(root.path().join(group)).unwrap();
            std::fs::write(root.path().join(group).join("cpu.stat"), stat).unwrap();
        }
        assert_eq!(read(root.path(), "0::/pod/job\n"), Some([40.0, 4.0, 0.5]));
        assert_eq!(
            read(root.path(), "3:cpuset:/\n2:cpu,cpuacct:/docker\n0::/pod\n"),
            Some([7.0, 2.0, 0.25])
        );
        assert_eq!(read(root.path(), "0::/../pod\n"), None);
    }
}
