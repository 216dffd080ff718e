//! Names the process that takes a service's cores. That reads every process, so it is done only
//! while the service waits.

use std::collections::BTreeMap;

use tailsight_model::time::SECOND;
use tailsight_model::{Nanos, privacy};

use super::processes::{self, Stat};

const INTERVAL: Nanos = SECOND / 2;
const MAX_NAMES: usize = 100;

/// A program's name, and its total seconds at two times.
pub(super) type Neighbour = (String, [(Nanos, f64); 2]);

#[derive(Default)]
pub(super) struct Neighbours {
    /// When the processes were last read, and their seconds then.
    last: Option<(Nanos, BTreeMap<u32, f64>)>,
    totals: BTreeMap<String, f64>,
}

impl Neighbours {
    /// What ran while the service did not wait must not be held against anyone.
    pub(super) fn forget_by(&mut self, now: Nanos) {
        self.last.take_if(|(then, _)| now - *then > 4 * INTERVAL);
    }

    /// Of the processes that `counts`, the program that ran most since the last look.
    pub(super) fn busiest(
        &mut self,
        now: Nanos,
        counts: impl Fn(u32, &Stat) -> bool,
    ) -> Option<Neighbour> {
        if self.last.as_ref().is_some_and(|(then, _)| now - then < INTERVAL) {
            return None;
        }
        let stats =
            Vec::from_iter(processes::all().into_iter().filter_map(|it| Some((it, Stat::of(it)?))));
        let seconds = stats.iter().map(|(pid, stat)| (*pid, stat.cpu)).collect();
        let (then, before) = self.last.replace((now, seconds))?;
        let mut programs = BTreeMap::<&str, f64>::new();
        for (pid, stat) in stats.iter().filter(|(pid, stat)| counts(*pid, stat)) {
            *programs.entry(&stat.name).or_default() += stat.cpu - before.get(pid).unwrap_or(&0.0);
        }
        let (name, ran) = programs.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let name = privacy::shown_text("process.executable.name", name)?.into_owned();
        if ran <= 0.0 || (self.totals.len() >= MAX_NAMES && !self.totals.contains_key(&name)) {
            return None;
        }
        let total = self.totals.entry(name.clone()).or_default();
        let before = std::mem::replace(total, *total + ran);
        Some((name, [(then, before), (now, *total)]))
    }
}
