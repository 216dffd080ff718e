//! The report of `tailsight tune`. Rates are requests a second.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::number::percent;
use crate::{CauseId, DiffVerdict, Percentiles, SweepObjective};

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Tune {
    pub schema: u32,
    pub folder: String,
    /// `latency`, the lowest at this traffic, or `rate`, the highest within the objectives.
    #[schemars(with = "String")]
    pub goal: Goal,
    pub objectives: Vec<SweepObjective>,
    /// `improved`, `nothing_better`, `unproven` (the best trial did not hold up) or `unverified`
    /// (time ran out, or it was stopped).
    #[schemars(with = "String")]
    pub verdict: TuneVerdict,
    /// The trial of today's setting.
    pub baseline: TuneTrial,
    pub best: Best,
    /// In the order in which they ran, today's first.
    pub trials: Vec<TuneTrial>,
    pub combinations: u64,
    /// Of those that were not tried: how many the simulator ruled out.
    pub pruned: u64,
    /// The search was cut short, and the same command goes on with it.
    pub can_resume: bool,
    /// Of the best setting, or else of the trial that did best.
    pub verification: Option<Verification>,
    /// Of the other trials that beat today's, and then changed the answers or failed more.
    pub rejected: Vec<Verification>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    Latency,
    Rate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TuneVerdict {
    Improved,
    NothingBetter,
    Unproven,
    Unverified,
}

/// Today's setting, unless the verdict is `improved` or `unverified`.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Best {
    pub settings: BTreeMap<String, String>,
    /// It beat today's on fresh runs.
    pub verified: bool,
    /// Its place in `trials`.
    pub trial: usize,
    /// The start command with these values. Ports are left to fill in.
    pub command: String,
    /// The template with these values.
    pub template: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TuneTrial {
    pub settings: BTreeMap<String, String>,
    pub why: String,
    /// The simulator chose it.
    pub was_predicted: bool,
    /// `measured`, `stopped_early`, `too_many_failures`, `crashed` or `hung`.
    #[schemars(with = "String")]
    pub outcome: TrialOutcome,
    pub meets_objectives: bool,
    /// The rate that was sent. For the goal `rate`, that is the highest that met the objectives, or
    /// the last that was tried if none did.
    pub rate: Option<f64>,
    pub requests: u64,
    pub failures: u64,
    /// For each objective, in its unit. Empty if the requests in flight were not awaited.
    pub measured: Vec<Option<f64>>,
    pub latency_ms: Option<Percentiles>,
    /// How late the client sent its requests, at p99. The times include that.
    pub send_lag_ms: Option<f64>,
    /// The client held the run up by enough to matter to the objectives.
    pub was_held_up: bool,
    /// The end of the server's log, if it crashed or hung.
    pub log_end: Vec<String>,
    /// The run of these figures, within the folder.
    pub run: Option<String>,
    /// From the server's start to its end.
    pub duration_ms: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialOutcome {
    #[default]
    Measured,
    StoppedEarly,
    TooManyFailures,
    Crashed,
    Hung,
}

/// Fresh runs of today's setting and of the best trial's, in turn.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Verification {
    /// The place in `trials` of the one that was put to the test.
    pub trial: usize,
    /// Today's, and the candidate's.
    pub runs: [Vec<TuneTrial>; 2],
    /// The verdict of `diff` and its reason; `null` if the runs could not be compared.
    #[schemars(with = "Option<String>")]
    pub diff: Option<DiffVerdict>,
    pub diff_summary: String,
    /// `diff` shows a gain beyond noise, and the objectives share in it.
    pub has_gained: bool,
    pub has_more_failures: bool,
    /// `same`, `different`, or `not_repeatable` if today's own answers vary.
    #[schemars(with = "String")]
    pub answers: Answers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Answers {
    Same,
    Different,
    NotRepeatable,
}

impl Verification {
    pub fn holds(&self) -> bool {
        self.has_gained && !self.has_more_failures && self.answers != Answers::Different
    }

    /// Whether the setting does harm, and not merely too little good.
    pub fn shows_harm(&self) -> bool {
        self.has_more_failures || self.answers == Answers::Different
    }
}

/// Why a combination is run.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Today,
    /// As a share of the best so far.
    Predicted {
        change: f64,
    },
    Diagnosed {
        cause: CauseId,
        setting: String,
    },
    Unmoved {
        setting: String,
    },
    Narrowing {
        setting: String,
    },
    Neighbour,
    Verifying,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Today => f.write_str("today's setting"),
            Reason::Predicted { change } => write!(f, "predicted to gain {}", percent(-change)),
            Reason::Diagnosed { cause, setting } => write!(f, "{setting} acts on {}", cause.name()),
            Reason::Unmoved { setting } => write!(f, "{setting} had not been moved"),
            Reason::Narrowing { setting } => write!(f, "another {setting} might do better"),
            Reason::Neighbour => f.write_str("next to the best"),
            Reason::Verifying => f.write_str("to verify the best"),
        }
    }
}
