//! What each core did, from /proc/stat.

use std::collections::BTreeMap;
use std::time::Instant;

/// Of the times in /proc, on every architecture.
pub(super) const TICKS_PER_SECOND: f64 = 100.0;

/// Seconds, by the core's number.
pub(super) type Spent = BTreeMap<usize, Core>;

#[derive(Clone, Copy, Default)]
pub(super) struct Core {
    pub busy: f64,
    pub steal: f64,
}

pub(super) struct Cores {
    at: Instant,
    /// Idle and stolen seconds.
    totals: BTreeMap<usize, [f64; 2]>,
}

impl Cores {
    pub(super) fn read() -> Option<Cores> {
        let text = std::fs::read_to_string("/proc/stat").ok()?;
        Some(Cores { at: Instant::now(), totals: text.lines().filter_map(parse).collect() })
    }

    /// Since the last call. The kernel measures idle time but only samples busy time, so that is
    /// taken to be the rest.
    pub(super) fn advance(&mut self) -> Spent {
        let Some(now) = Cores::read() else { return Spent::new() };
        let before = std::mem::replace(self, now);
        let length = (self.at - before.at).as_secs_f64();
        let spent = |(core, now): (&usize, &[f64; 2])| {
            let [idle, steal] =
                before.totals.get(core).map(|then| [0, 1].map(|it| now[it] - then[it]))?;
            Some((*core, Core { busy: length - idle - steal, steal: steal.max(0.0) }))
        };
        self.totals.iter().filter_map(spent).collect()
    }
}

/// `cpu3 user nice system idle iowait irq softirq steal ...`
fn parse(line: &str) -> Option<(usize, [f64; 2])> {
    let (core, rest) = line.strip_prefix("cpu")?.split_once(' ')?;
    let ticks = Vec::from_iter(rest.split_whitespace().map_while(|it| it.parse::<f64>().ok()));
    let &[_, _, _, idle, iowait, _, _, steal, ..] = &ticks[..] else { return None };
    Some((core.parse().ok()?, [idle + iowait, steal].map(|it| it / TICKS_PER_SECOND)))
}
