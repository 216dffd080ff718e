//! What a recording says of the requests that one engine served, on that engine's timeline.

use tailsight_model::quantile::closest_quantile;

use super::job::{Job, Timing};

/// One recording of a service, which may have several engines.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub jobs: Vec<Job>,
    /// One for each job. A job without is replayed, and the replay stands in for its timing
    /// wherever it kept others company.
    pub timings: Vec<Option<Timing>>,
    /// Whether the timings say when each job was scheduled. A client cannot see that.
    pub has_starts: bool,
    /// Whether they say how much of each prompt was cached.
    pub has_cache_counts: bool,
    /// Whether the server counted a preemption meanwhile.
    pub has_preemptions: bool,
}

/// Times are in seconds from the run's start.
#[derive(Clone, Copy, Debug)]
pub(super) struct Visit {
    /// Its place in the run.
    pub idx: usize,
    pub job: Job,
    pub arrival: f64,
    pub start: f64,
    pub first_token: f64,
    pub end: f64,
    /// It was recorded, and is no stand-in.
    pub is_timed: bool,
}

impl Visit {
    pub(super) fn uncached(&self, shared_prefix: u32) -> (f64, f64) {
        let cached = self.job.cached.max(shared_prefix).min(self.job.prompt.saturating_sub(1));
        (f64::from(self.job.prompt - cached), f64::from(cached))
    }

    /// Its context while it decodes, as a level at time zero and a slope.
    pub(super) fn context_line(&self) -> (f64, f64) {
        let slope = f64::from(self.job.output) / (self.end - self.first_token).max(1e-6);
        (f64::from(self.job.prompt) - slope * self.first_token, slope)
    }
}

impl Run {
    /// For each engine, in order of arrival. `stand_ins` is empty, or has a timing for every job.
    pub(super) fn visits(&self, stand_ins: &[Timing]) -> Vec<Vec<Visit>> {
        let instances = self.jobs.iter().map(|job| job.instance + 1).max().unwrap_or(0);
        let mut engines = vec![Vec::new(); instances as usize];
        for (idx, (&job, recorded)) in self.jobs.iter().zip(&self.timings).enumerate() {
            let Some(timing) = recorded.or(stand_ins.get(idx).copied()) else { continue };
            let arrival = job.arrival();
            engines[job.instance as usize].push(Visit {
                idx,
                job,
                arrival,
                start: arrival + timing.start,
                first_token: arrival + timing.first_token,
                end: arrival + timing.end,
                is_timed: recorded.is_some(),
            });
        }
        engines.retain(|visits| !visits.is_empty());
        engines
            .iter_mut()
            .for_each(|visits| visits.sort_by(|a, b| a.arrival.total_cmp(&b.arrival)));
        engines
    }

    /// About the shortest decode step, in seconds. Instants closer than half of it are one.
    pub(super) fn short_step(&self) -> Option<f64> {
        let timed = self.jobs.iter().zip(&self.timings).filter(|(job, _)| job.output > 1);
        let steps = timed.filter_map(|(job, timing)| {
            timing.map(|timing| (timing.end - timing.first_token) / job.decode_steps())
        });
        closest_quantile(steps.filter(|&step| step > 0.0), 0.1)
    }
}

pub(super) fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / f64::max(count, 1.0)
}

pub(super) fn sorted(times: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut times: Vec<f64> = times.collect();
    times.sort_by(f64::total_cmp);
    times
}
