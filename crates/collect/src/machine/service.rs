//! A process and its descendants: how long their threads ran and waited, and who had their cores.

use std::collections::BTreeMap;

use tailsight_model::Nanos;
use tailsight_model::time::SECOND;

use super::cores::Spent;
use super::neighbours::{Neighbour, Neighbours};
use super::processes::{self, Stat, affinity};
use super::{Totals, cgroup};

pub(super) const NEWEST_PROCESS: &str = "newest_process_seconds";
/// Shares of the time between two samples.
const IDLE: f64 = 0.005;
const CONTENDED: f64 = 0.1;
/// Idle time comes in ticks, so what is left for other processes errs either way by this much.
const MAX_ERROR_SECONDS: f64 = 0.05;
/// Less running than this says nothing of how long threads wait.
const MIN_SEEN_SECONDS: f64 = 0.005;
const MAX_DEPTH: usize = 64;

pub(super) struct Service {
    pub pid: u32,
    pub name: String,
    /// Not if it started Tailsight, as a notebook may: its other children are then no part of it.
    has_family: bool,
    /// Of every process: its parent, and its start in Unix seconds.
    known: BTreeMap<u32, (u32, f64)>,
    threads: Threads,
    own_threads: Threads,
    ended: EndedThreads,
    throttling: Option<[f64; 3]>,
    /// The others' seconds that have not been counted yet. It is never above zero for long.
    owed: f64,
    neighbours: Neighbours,
    sampled: Option<Nanos>,
}

pub(super) struct Seen {
    pub is_idle: bool,
    pub neighbour: Option<Neighbour>,
}

/// The seconds that each has run and waited.
#[derive(Default)]
struct Threads(Option<BTreeMap<u32, [f64; 2]>>);

impl Threads {
    /// Since the last call, for those that moved and are still there.
    fn advance(&mut self, pids: &[u32]) -> Vec<(u32, [f64; 2])> {
        let threads = pids
            .iter()
            .flat_map(|&pid| processes::threads_of(pid).into_iter().map(move |it| (pid, it)));
        let now = threads.filter_map(|(pid, it)| Some((it, processes::run_and_wait(pid, it)?)));
        let Some(before) = self.0.replace(now.collect()) else { return Vec::new() };
        let since = |(thread, now): (&u32, &[f64; 2])| {
            let then = before.get(thread).filter(|then| then[0] <= now[0]).unwrap_or(&[0.0; 2]);
            (then != now).then(|| (*thread, [0, 1].map(|it| (now[it] - then[it]).max(0.0))))
        };
        self.0.iter().flatten().filter_map(since).collect()
    }
}

/// The threads and processes that came and went between two samples, as with one for each request.
#[derive(Default)]
struct EndedThreads {
    family_cpu: Option<f64>,
    /// That time comes in ticks, so it lags the threads' own counters by a little.
    unseen: f64,
    /// What the threads that were seen ran and waited of late.
    recent: [f64; 2],
}

impl EndedThreads {
    /// The seconds that they ran, and waited if they fared like those that were `seen`.
    fn advance(&mut self, family_cpu: f64, seen: [f64; 2]) -> [f64; 2] {
        const MEMORY: f64 = 0.7;
        let Some(before) = self.family_cpu.replace(family_cpu) else { return [0.0; 2] };
        self.unseen = (self.unseen + family_cpu - before - seen[0]).max(-MAX_ERROR_SECONDS);
        let run = self.unseen.max(0.0);
        self.unseen -= run;
        self.recent = [0, 1].map(|nth| MEMORY * self.recent[nth] + seen[nth]);
        [run, run * self.recent[1] / self.recent[0].max(MIN_SEEN_SECONDS)]
    }
}

impl Service {
    pub(super) fn of(pid: u32) -> Option<Service> {
        let name = Stat::of(pid).filter(|stat| !stat.is_dead)?.name;
        // A kernel may keep no such counters, or show only zeros.
        processes::run_and_wait(pid, pid).filter(|[run, _]| *run > 0.0)?;
        let ancestors =
            std::iter::successors(Some(std::process::id()), |&it| Some(Stat::of(it)?.parent));
        Some(Service {
            pid,
            name,
            has_family: ancestors.take(MAX_DEPTH).all(|it| it != pid),
            known: BTreeMap::new(),
            threads: Threads::default(),
            own_threads: Threads::default(),
            ended: EndedThreads::default(),
            throttling: None,
            owed: 0.0,
            neighbours: Neighbours::default(),
            sampled: None,
        })
    }

    pub(super) fn n_threads(&self) -> usize {
        self.threads.0.as_ref().map_or(0, BTreeMap::len)
    }

    /// `None` if it has ended.
    pub(super) fn add_to(
        &mut self,
        totals: &mut Totals,
        spent: &Spent,
        now: Nanos,
    ) -> Option<Seen> {
        Stat::of(self.pid).filter(|stat| !stat.is_dead)?;
        let length = self.sampled.replace(now).map(|then| (now - then) as f64 / SECOND as f64);
        let family = self.family(now);
        let children = family.iter().filter(|&&pid| pid != self.pid);
        let newest = children.filter_map(|pid| self.known.get(pid)).map(|it| it.1);
        totals.insert(NEWEST_PROCESS, newest.fold(0.0, f64::max));

        let threads = self.threads.advance(&family);
        let seen = [0, 1].map(|nth| threads.iter().fold(0.0, |sum, it| sum + it.1[nth]));
        let cpu = |it: Stat| it.cpu + if self.has_family { it.reaped_cpu } else { 0.0 };
        let family_cpu = family.iter().filter_map(|&pid| Stat::of(pid)).map(cpu).sum();
        let ended = self.ended.advance(family_cpu, seen);
        let [run, wait] = [0, 1].map(|nth| seen[nth] + ended[nth]);
        // Threads may be pinned apart, so the cores that matter are those of the one that waited most.
        let worst = threads.iter().max_by(|a, b| a.1[1].total_cmp(&b.1[1]));
        let may_use = affinity(worst.map_or(self.pid, |it| it.0));
        let cores = Vec::from_iter(spent.iter().filter(|it| may_use(*it.0) && length.is_some()));
        let (busy, steal) =
            cores.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.1.busy, sum.1 + it.1.steal));
        let is_here = |stat: &Stat| may_use(stat.last_core);
        let run_here = |threads: &[(u32, [f64; 2])]| {
            let is_pinned = cores.len() < spent.len();
            let here = threads
                .iter()
                .filter(|it| !is_pinned || Stat::of(it.0).is_some_and(|it| is_here(&it)));
            here.fold(0.0, |sum, it| sum + it.1[0])
        };
        let own = run_here(&self.own_threads.advance(&[std::process::id()]));
        self.owed =
            (self.owed + busy - run_here(&threads) - ended[0] - own).max(-MAX_ERROR_SECONDS);
        let others = self.owed.max(0.0);
        self.owed -= others;

        let mut add = |name, amount: f64| *totals.entry(name).or_default() += amount.max(0.0);
        add("run_seconds_total", run);
        add("wait_seconds_total", wait);
        add("longest_wait_seconds_total", worst.map_or(0.0, |it| it.1[1]));
        add("stolen_seconds_total", steal * (run / busy.max(f64::MIN_POSITIVE)).min(1.0));
        add("others_seconds_total", others);
        add("own_seconds_total", own);
        if let Some(now) = cgroup::throttling(self.pid) {
            let then = self.throttling.replace(now).unwrap_or(now);
            add("periods_total", now[0] - then[0]);
            // A group without a quota has no periods.
            if now[0] > 0.0 {
                add("throttled_periods_total", now[1] - then[1]);
                add("throttled_seconds_total", now[2] - then[2]);
            }
        }

        let length = length.unwrap_or(f64::INFINITY);
        let is_other =
            |pid, stat: &Stat| is_here(stat) && !family.contains(&pid) && pid != std::process::id();
        let neighbour = match wait.min(others) >= CONTENDED * length {
            true => self.neighbours.busiest(now, is_other),
            false => {
                self.neighbours.forget_by(now);
                None
            }
        };
        Some(Seen { is_idle: run + wait < IDLE * length, neighbour })
    }

    /// Only the processes that are new since the last call are read.
    fn family(&mut self, now: Nanos) -> Vec<u32> {
        if !self.has_family {
            return vec![self.pid];
        }
        let uptime = std::fs::read_to_string("/proc/uptime").unwrap_or_default();
        let uptime = uptime.split(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0.0);
        let describe = |pid: u32| {
            let read =
                || Stat::of(pid).map(|it| (it.parent, now as f64 / 1e9 - (uptime - it.started)));
            Some((pid, self.known.get(&pid).copied().or_else(read)?))
        };
        self.known = processes::all().into_iter().filter_map(describe).collect();
        let lineage = |pid| std::iter::successors(Some(pid), |it| Some(self.known.get(it)?.0));
        let is_member = |&pid: &u32| lineage(pid).take(MAX_DEPTH).any(|it| it == self.pid);
        self.known.keys().copied().filter(is_member).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_ended_unseen_ran_and_waited_like_the_others() {
        let mut ended = EndedThreads::default();
        assert_eq!(ended.advance(8.0, [0.0; 2]), [0.0; 2]);
        assert_eq!(ended.advance(8.5, [0.125, 0.25]), [0.375, 0.75]);
        // The process's ticks catch up with what its threads showed earlier.
        assert_eq!(ended.advance(8.5, [0.031_25, 0.0]), [0.0; 2]);
        assert_eq!(ended.advance(8.531_25, [0.0; 2]), [0.0; 2]);
    }
}
