//! Tells a step of a search what happens in its run.

use std::time::Duration;

use tailsight_load::{Ended, Progress};
use tailsight_model::Nanos;
use tailsight_sweep::{Ending, Sample, Trial};

/// Says whether the step is decided, and so may end.
pub fn steer(trial: &mut Trial, progress: &Progress) -> bool {
    follow(trial, progress);
    trial.watch(nanos(progress.elapsed), progress.in_flight)
}

/// For a step that runs to its end.
pub(crate) fn follow(trial: &mut Trial, progress: &Progress) {
    progress.ended.iter().for_each(|ended| trial.add(sample(ended)));
}

fn sample(ended: &Ended) -> Sample {
    Sample {
        due: nanos(ended.due),
        latency: nanos(ended.latency),
        ttft: ended.ttft.map(nanos),
        lag: nanos(ended.lag),
        output_tokens: ended.output_tokens,
        ending: match ended.ending {
            tailsight_load::Ending::Succeeded => Ending::Succeeded,
            tailsight_load::Ending::TimedOut => Ending::TimedOut,
            tailsight_load::Ending::Failed => Ending::Failed,
        },
    }
}

pub fn nanos(time: Duration) -> Nanos {
    time.as_nanos() as Nanos
}
