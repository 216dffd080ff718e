//! The report of `tailsight sweep`. Rates are requests a second.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{Finding, LimitUnit, Percentiles};

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Sweep {
    pub schema: u32,
    /// The URL, without secrets.
    pub target: String,
    /// All must hold.
    pub objectives: Vec<SweepObjective>,
    /// `found`, `highest_met`, `lowest_missed`, `client_limited`, `unsettled`, `not_recovered` or
    /// `interrupted`.
    #[schemars(with = "String")]
    pub verdict: SweepVerdict,
    pub summary: String,
    /// The highest rate that met the objectives, below any that missed. Unless the verdict is
    /// `found`, the server may do more.
    pub met_rate: Option<f64>,
    /// Whether two steps at `met_rate` met the objectives.
    pub is_confirmed: bool,
    /// The lowest rate that missed them.
    pub missed_rate: Option<f64>,
    /// The rate with the most throughput for its mean latency; `null` unless a higher one had
    /// clearly less.
    pub knee_rate: Option<f64>,
    /// In the order in which they ran.
    pub steps: Vec<SweepStep>,
    pub caveats: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SweepVerdict {
    Found,
    HighestMet,
    LowestMissed,
    ClientLimited,
    Unsettled,
    NotRecovered,
    Interrupted,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct SweepObjective {
    /// Such as `p99`, `ttft p95` or `errors`.
    pub name: String,
    /// `ms`, or `share`, from 0 to 1.
    #[schemars(with = "String")]
    pub unit: LimitUnit,
    pub limit: f64,
}

/// One run at one rate. Its warm-up is left out.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct SweepStep {
    /// `null` for the baseline, which sends one request at a time.
    pub rate: Option<f64>,
    /// `baseline`, `met`, `missed` or `backlog`; or, saying nothing of the server, `client_limited`
    /// or `interrupted`.
    #[schemars(with = "String")]
    pub outcome: StepOutcome,
    /// For how long requests fell due.
    pub duration_ms: f64,
    pub requests: u64,
    pub failures: u64,
    /// Requests that succeeded during the step, a second.
    pub throughput: f64,
    /// Those of them that were within every limit on time.
    pub goodput: f64,
    /// From the intended send time, of the requests that succeeded or timed out.
    pub latency_ms: Option<Percentiles>,
    /// The figure for each of the `objectives`; `null` if no request had one.
    pub measured: Vec<Option<f64>>,
    /// By time, largest first.
    pub stages: Vec<StepStage>,
    /// The stage that has grown most since the baseline; `null` if none has by much.
    pub growing_stage: Option<String>,
    /// What `analyze` finds in this step.
    pub findings: Vec<Finding>,
    /// Where its requests are kept; `null` without `--out`.
    pub folder: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepOutcome {
    Baseline,
    Met,
    Missed,
    Backlog,
    ClientLimited,
    Interrupted,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct StepStage {
    pub name: String,
    /// Time on the critical path: up to the first token, if that is the only time with a limit.
    pub mean_ms: f64,
    /// Since the baseline.
    pub growth_ms: f64,
}

impl SweepObjective {
    pub fn describe(&self) -> String {
        format!("{} < {}", self.name, self.unit.show(self.limit))
    }

    /// Whether, of so many requests, none lies beyond its percentile.
    pub(crate) fn lacks_requests(&self, requests: u64) -> bool {
        let percentile =
            self.name.rsplit(' ').next().and_then(|it| it.strip_prefix('p')?.parse().ok());
        percentile.is_some_and(|at: f64| at < 100.0 && requests as f64 * (100.0 - at) < 100.0)
    }
}

impl StepOutcome {
    pub fn is_miss(self) -> bool {
        matches!(self, StepOutcome::Missed | StepOutcome::Backlog)
    }

    pub fn is_evidence(self) -> bool {
        self == StepOutcome::Met || self.is_miss()
    }

    pub fn describe(self) -> &'static str {
        match self {
            StepOutcome::Baseline => "baseline",
            StepOutcome::Met => "met",
            StepOutcome::Missed => "missed",
            StepOutcome::Backlog => "backlog",
            StepOutcome::ClientLimited => "invalid",
            StepOutcome::Interrupted => "cut short",
        }
    }
}

impl Sweep {
    /// The baseline first, then from the lowest rate up.
    pub fn by_rate(&self) -> Vec<&SweepStep> {
        let mut steps: Vec<_> = self.steps.iter().collect();
        steps.sort_by(|a, b| a.rate.unwrap_or(0.0).total_cmp(&b.rate.unwrap_or(0.0)));
        steps
    }

    /// The last step at `met_rate` that met the objectives.
    pub fn best_step(&self) -> Option<&SweepStep> {
        self.steps.iter().rfind(|it| it.rate == self.met_rate && it.outcome == StepOutcome::Met)
    }

    /// The last step at `missed_rate` that missed them.
    pub fn first_miss(&self) -> Option<&SweepStep> {
        self.steps.iter().rfind(|it| it.rate == self.missed_rate && it.outcome.is_miss())
    }
}
