//! A group's tail set against its typical requests.

use tailsight_model::{Nanos, StageLabel, TimeClass};
use tailsight_report as report;

use super::{Cohorts, Excess, Means};
use crate::groups::Group;
use crate::path::{Profile, labels};
use crate::stats::{Distribution, mean_to_ms};
use crate::traces::Traces;

pub struct Attribution {
    pub profile: Profile,
    pub cohorts: Cohorts,
    pub typical: Means,
    pub excess: Excess,
    pub labels: Vec<StageLabel>,
}

impl Attribution {
    pub fn new(traces: &Traces, group: &Group) -> Attribution {
        let profile = Profile::new(traces, &group.requests);
        let cohorts = Cohorts::new(&profile, traces.options.percentile);
        let typical = Means::of(&profile, &cohorts.typical_by_start);
        let tail: Vec<_> = cohorts
            .tail()
            .iter()
            .map(|&request| (request, profile.weight[request as usize]))
            .collect();
        let excess = Excess::new(&profile, &tail, &typical);
        let labels = labels(profile.catalog(), &traces.recording.strings);
        Attribution { profile, cohorts, typical, excess, labels }
    }

    pub fn latencies(&self, keep: impl Fn(usize) -> bool) -> Distribution {
        let ranked = self
            .cohorts
            .ranked
            .iter()
            .map(|&request| request as usize)
            .filter(|&request| keep(request));
        Distribution::new(
            ranked
                .map(|request| (self.profile.latency[request], self.profile.weight[request]))
                .collect(),
        )
    }

    /// The share of the requests that took no longer.
    pub fn rank_of(&self, latency: Nanos) -> f64 {
        let (profile, ranked) = (&self.profile, &self.cohorts.ranked);
        let quicker = ranked.partition_point(|&at| profile.latency[at as usize] <= latency);
        let weight = |requests: &[u32]| match profile.is_weighted {
            true => requests.iter().map(|&at| profile.weight[at as usize]).sum(),
            false => requests.len() as f64,
        };
        weight(&ranked[..quicker]) / weight(ranked)
    }

    /// Mean critical-path time in the tail, after the outlier cap.
    pub fn tail_time(&self, stage: usize) -> f64 {
        (self.typical.stage(stage) + self.excess.stages[stage]).max(0.0)
    }

    pub(crate) fn split(&self, time_in: impl Fn(usize) -> f64) -> report::Split {
        let mut split = report::Split::default();
        for (idx, stage) in self.profile.catalog().stages.iter().enumerate() {
            *match stage.kind.class() {
                TimeClass::Model => &mut split.model_ms,
                TimeClass::Waiting => &mut split.waiting_ms,
                TimeClass::Other => &mut split.other_ms,
            } += mean_to_ms(time_in(idx));
        }
        split
    }
}
