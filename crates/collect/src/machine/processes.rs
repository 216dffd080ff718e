//! Processes and threads, as /proc shows them.

use std::fs;

use super::cores::TICKS_PER_SECOND;

/// The line of a process or a thread in its file `stat`. Times are seconds.
pub(super) struct Stat {
    pub name: String,
    pub is_dead: bool,
    pub parent: u32,
    /// A process counts that of its ended threads too.
    pub cpu: f64,
    /// Of the children that have ended.
    pub reaped_cpu: f64,
    /// After the boot.
    pub started: f64,
    pub last_core: usize,
}

impl Stat {
    /// A thread's id will do too.
    pub(super) fn of(id: u32) -> Option<Stat> {
        Stat::parse(&String::from_utf8_lossy(&fs::read(format!("/proc/{id}/stat")).ok()?))
    }

    /// The name may hold spaces and brackets.
    fn parse(line: &str) -> Option<Stat> {
        let (name, rest) = line.split_once('(')?.1.rsplit_once(')')?;
        let fields = Vec::from_iter(rest.split_whitespace());
        // By its number in proc(5).
        let field = |nth: usize| fields.get(nth - 3)?.parse::<f64>().ok();
        Some(Stat {
            name: name.to_owned(),
            is_dead: matches!(*fields.first()?, "Z" | "X"),
            parent: field(4)? as u32,
            cpu: (field(14)? + field(15)?) / TICKS_PER_SECOND,
            reaped_cpu: (field(16)? + field(17)?) / TICKS_PER_SECOND,
            started: field(22)? / TICKS_PER_SECOND,
            last_core: field(39)? as usize,
        })
    }
}

pub(super) fn all() -> Vec<u32> {
    numbers_in("/proc")
}

pub(super) fn threads_of(pid: u32) -> Vec<u32> {
    numbers_in(&format!("/proc/{pid}/task"))
}

fn numbers_in(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// For how many seconds a thread has run, and has waited for a core.
pub(super) fn run_and_wait(pid: u32, thread: u32) -> Option<[f64; 2]> {
    let line = fs::read_to_string(format!("/proc/{pid}/task/{thread}/schedstat")).ok()?;
    let mut seconds = line.split(' ').map_while(|it| Some(it.parse::<f64>().ok()? / 1e9));
    Some([seconds.next()?, seconds.next()?])
}

/// Whether a thread may run on a core.
#[cfg(target_os = "linux")]
pub(super) fn affinity(thread: u32) -> impl Fn(usize) -> bool {
    use rustix::thread::{CpuSet, Pid, sched_getaffinity};

    let cores = sched_getaffinity(Pid::from_raw(thread as i32)).ok();
    move |core| cores.as_ref().is_none_or(|it| core < CpuSet::MAX_CPU && it.is_set(core))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn affinity(_thread: u32) -> impl Fn(usize) -> bool {
    |_| true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_more_fields() {
        let rest = Vec::from_iter((4..=52).map(|nth| nth.to_string())).join(" ");
        let stat = Stat::parse(&format!("7 (a) Z 1 (b) R {rest}")).unwrap();
        assert_eq!((&*stat.name, stat.is_dead, stat.parent), ("a) Z 1 (b", false, 4));
        assert_eq!((stat.cpu, stat.started, stat.last_core), (0.29, 0.22, 39));
    }
}
