//! What the host's samples say of the machine during a run.

use tailsight_analysis::Study;
use tailsight_analysis::groups::Group;
use tailsight_model::signals::{Counter, Detail, Signal};
use tailsight_model::time::to_ms;

/// Each is a share of the run's length.
#[derive(Clone, Copy)]
pub(super) struct Machine {
    /// The service's threads waited while other processes, or the hypervisor, had their cores.
    pub contended: f64,
    /// Its CPU quota had stopped it.
    pub throttled: f64,
}

impl Machine {
    /// `None` if the service's threads were not sampled meanwhile.
    pub(super) fn during(study: &Study, group: &Group) -> Option<Machine> {
        let (spans, roots) = (&study.recording.spans, group.requests.iter().map(|it| it.root));
        let from = roots.clone().map(|root| spans.start[root as usize]).min()?;
        let to = roots.map(|root| spans.end[root as usize]).max()?;
        let key = (Signal::Counter(Counter::ThreadWaitMs), Detail::None);
        let sampled = study.counters.tracks.iter().filter(|track| track.keys.contains(&key));
        let steps = sampled.flat_map(|track| &track.steps);
        let [mut length, mut contended, mut throttled] = [0.0; 3];
        for step in steps.filter(|step| (from..=to).contains(&step.middle())) {
            // Threads that wait for each other are the service's own doing.
            let behind_others =
                step.count(Counter::LongestThreadWaitMs).min(step.count(Counter::NeighbourCpuMs));
            length += to_ms(step.length());
            contended += behind_others + step.count(Counter::ThreadStolenMs);
            throttled += step.count(Counter::CpuThrottledMs);
        }
        let [contended, throttled] = [contended, throttled].map(|it| (it / length).min(1.0));
        (length > 0.0).then_some(Machine { contended, throttled })
    }

    pub(super) fn mean(runs: &[Machine]) -> Machine {
        let mean = |of: fn(&Machine) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
        Machine { contended: mean(|it| it.contended), throttled: mean(|it| it.throttled) }
    }
}
