//! Charges a wait to what the workers were doing meanwhile.
//!
//! A slow execution also delays those who arrive after it has ended, while its backlog drains. So
//! the station is replayed twice, as it was and with its slow executions at their normal length,
//! and the share of a wait that the second replay does not have is charged to them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tailsight_model::Nanos;

use super::{Station, Visit};

/// A wait is divided among at most this many slow executions, the latest ones.
const MAX_CULPRITS: usize = 6;

/// In nanoseconds. `idle`, `ordinary` and the culprits' parts sum to the wait.
#[derive(Clone, Debug, Default)]
pub struct Charge {
    /// A worker was free.
    pub idle: f64,
    /// All were busy, and would have been even with no slow execution.
    pub ordinary: f64,
    pub culprits: Vec<(usize, f64)>,
    /// The executions that ran during the wait, in order.
    pub ahead: Vec<usize>,
    /// The wait ended as one of those did.
    pub ends_at_release: bool,
}

impl Charge {
    pub fn behind_culprits(&self) -> f64 {
        self.culprits.iter().map(|&(_, part)| part).sum()
    }
}

pub(super) struct Replay {
    /// For each execution, when a worker was free for it: as it was, and with none slow.
    free: Vec<[Nanos; 2]>,
    slow: Vec<usize>,
    longest: Nanos,
}

impl Visit {
    pub fn charge(&self, from: Nanos, to: Nanos) -> Charge {
        let station = &*self.station;
        let replay = station.replay.get_or_init(|| Replay::new(station));
        let own = station.execution_of(self.job);
        let to = to.min(station.executions[own].start).max(from);

        let full = &station.full[station.full.partition_point(|stretch| stretch.1 <= from)..];
        let full = &full[..full.partition_point(|stretch| stretch.0 < to)];
        let busy: Nanos = full.iter().map(|&(start, end)| end.min(to) - start.max(from)).sum();
        let [as_it_was, without] =
            replay.free[own].map(|free| (free.clamp(from, to) - from) as f64);
        let saved =
            if as_it_was > 0.0 { busy as f64 * (1.0 - without / as_it_was).max(0.0) } else { 0.0 };

        let backlog_began = full.first().map_or(to, |stretch| stretch.0);
        let earlier = &replay.slow[..replay.slow.partition_point(|&slow| slow < own)];
        let mut culprits: Vec<(usize, f64)> = (earlier.iter().rev())
            .map(|&slow| (slow, &station.executions[slow]))
            .take_while(|(_, run)| run.start + replay.longest > backlog_began)
            .filter(|(_, run)| run.end > backlog_began && run.start < to && saved > 0.0)
            .map(|(slow, run)| (slow, (run.duration() - run.normal) as f64))
            .take(MAX_CULPRITS)
            .collect();
        let extra: f64 = culprits.iter().map(|&(_, extra)| extra).sum();
        culprits.iter_mut().for_each(|(_, part)| *part *= saved / extra);

        let first = station.executions.partition_point(|run| run.start + replay.longest <= from);
        let ran_meanwhile = |&other: &usize| {
            station.executions[other].end > from && station.executions[other].start < to
        };
        let ahead: Vec<usize> = (first..own).filter(ran_meanwhile).collect();
        let ends_at_release = ahead
            .iter()
            .any(|&other| (station.executions[other].end - to).abs() <= (to - from) / 10);
        let mut charge = Charge {
            idle: (to - from - busy) as f64,
            ordinary: 0.0,
            culprits,
            ahead,
            ends_at_release,
        };
        charge.ordinary = (busy as f64 - charge.behind_culprits()).max(0.0);
        charge
    }
}

impl Replay {
    fn new(station: &Station) -> Replay {
        let executions = &station.executions;
        let mut workers =
            [(); 2].map(|()| BinaryHeap::from(vec![Reverse(Nanos::MIN); station.workers]));
        let mut free = Vec::with_capacity(executions.len());
        for execution in executions {
            // One that began while the station was full was ready when its last member had come.
            let last_arrival = station.members(execution).iter().map(|job| job.arrived).max();
            let ready =
                last_arrival.filter(|_| station.was_held(execution)).unwrap_or(execution.start);
            let unhindered =
                if station.is_slow(execution) { execution.normal } else { execution.duration() };
            free.push([(0, execution.duration()), (1, unhindered)].map(|(replay, length)| {
                let free = workers[replay].pop().map_or(Nanos::MIN, |Reverse(free)| free);
                workers[replay].push(Reverse(free.max(ready).min(execution.start) + length));
                free
            }));
        }
        Replay {
            free,
            slow: (0..executions.len()).filter(|&idx| station.is_slow(&executions[idx])).collect(),
            longest: executions.iter().map(|execution| execution.duration()).max().unwrap_or(0),
        }
    }
}
