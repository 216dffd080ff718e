//! What `whatif` needs of a model of a service, whether it runs batches or generates tokens.

use tailsight_analysis::groups::Group;
use tailsight_analysis::{Error, Study};
use tailsight_model::Change;
use tailsight_report::{Calibration, QueueSettings, ServerSetting};

/// What a model is made from.
#[derive(Clone, Copy)]
pub(super) struct Basis<'a> {
    pub study: &'a Study,
    pub group: &'a Group,
    /// Other runs of the same service. They feed the fit, and are not replayed.
    pub other_runs: &'a [Study],
    /// Today's settings from the server's own files. Those for other queues are passed over.
    pub configured: &'a [Change],
    /// Today's settings as the user corrected them.
    pub current: &'a [Change],
    /// Of more, a stretch is replayed.
    pub most_requests: usize,
}

pub(super) trait Model: Sync {
    fn today(&self) -> Vec<QueueSettings>;

    /// What the replayed requests really took.
    fn measured(&self) -> &Outcome;

    /// Those of [`Outcome::stages`].
    fn stage_names(&self) -> Vec<String> {
        Vec::new()
    }

    /// Requests a second in the recording.
    fn rate(&self) -> Option<f64>;

    /// With no changes, the unchanged run.
    fn scenario(&self, changes: &[Change]) -> Result<Box<dyn Scenario + '_>, Unanswered>;

    /// Worth trying in a search. It keeps the best of each flag, and combines those.
    fn candidates(&self) -> Vec<Change>;

    /// Whole sentences that hold for every prediction.
    fn caveats(&self) -> Vec<String>;
}

/// A model with its changes made.
pub(super) trait Scenario: Sync {
    /// The same draw gives the same outcome, and the same luck in every scenario.
    fn run(&self, draw: Draw) -> Outcome;

    fn remarks(&self) -> Remarks;
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Draw {
    pub seed: u64,
    /// A central draw has the fit as it is, and the machine as it was; the median of those is the
    /// prediction. The others add the fit's error, the machine's drift and the doubt about what was
    /// never seen, and give the ranges. The caller adds the luck of which requests a run gets.
    pub is_central: bool,
}

/// Milliseconds for each replayed request, in order of arrival.
#[derive(Clone, Debug, Default)]
pub(super) struct Outcome {
    /// Not a number for a request that was refused.
    pub latency: Vec<f64>,
    /// Empty unless tokens are generated; not a number where a request has none.
    pub ttft: Vec<f64>,
    pub time_per_token: Vec<f64>,
    /// Empty if each request stands for itself alone.
    pub weight: Vec<f64>,
    /// The share of the requests that got a default in place of an answer.
    pub defaulted: f64,
    /// The mean of each stage that is simulated.
    pub stages: Vec<f64>,
}

impl Outcome {
    /// The values that the chosen requests have, each with its weight.
    pub(super) fn weighted(
        &self,
        figure: fn(&Outcome) -> &[f64],
        chosen: impl Iterator<Item = usize>,
    ) -> Vec<(f64, f64)> {
        let weighted = |nth: usize| {
            let value = *figure(self).get(nth).filter(|value| !value.is_nan())?;
            Some((value, self.weight.get(nth).copied().unwrap_or(1.0)))
        };
        let mut values = Vec::with_capacity(figure(self).len());
        values.extend(chosen.filter_map(weighted));
        values
    }
}

/// What a prediction says besides its percentiles. See [`tailsight_report::Prediction`].
#[derive(Default)]
pub(super) struct Remarks {
    pub throughput_limit: Option<f64>,
    pub is_overloaded: bool,
    pub longest_stall_ms: Option<[f64; 2]>,
    pub cohorts: Vec<Cohort>,
    pub unseen: Vec<String>,
    pub calibration: Option<Calibration>,
    pub assumptions: Vec<String>,
    pub server_settings: Vec<ServerSetting>,
}

/// Requests that a change may treat differently from the rest.
pub(super) struct Cohort {
    pub name: String,
    /// Places in an [`Outcome`].
    pub members: Vec<u32>,
}

impl Cohort {
    /// `sides` says of each request whether it is of the second kind. Empty if either is too small.
    pub(super) fn pair(
        names: [String; 2],
        sides: impl Iterator<Item = Option<bool>>,
    ) -> Vec<Cohort> {
        const MIN_MEMBERS: usize = 5;
        let mut pair = names.map(|name| Cohort { name, members: Vec::new() });
        for (nth, is_second) in (0..).zip(sides).filter_map(|(nth, side)| Some((nth, side?))) {
            pair[usize::from(is_second)].members.push(nth);
        }
        if pair.iter().all(|it| it.members.len() >= MIN_MEMBERS) { pair.into() } else { Vec::new() }
    }
}

#[derive(Debug)]
pub(super) enum Unanswered {
    /// The question is wrong, as when it names a stage that does not exist.
    Usage(Error),
    /// The recording cannot answer it: the reason and the remedy, in whole sentences.
    Refused(String),
}

impl From<Error> for Unanswered {
    fn from(error: Error) -> Unanswered {
        Unanswered::Usage(error)
    }
}
