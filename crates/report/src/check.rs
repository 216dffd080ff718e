//! The report of `tailsight check`.

use schemars::JsonSchema;
use serde::Serialize;

use crate::Input;

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct BudgetCheck {
    pub schema: u32,
    /// `passed` or `failed`.
    #[schemars(with = "String")]
    pub verdict: LimitOutcome,
    pub summary: String,
    /// `requests`, or `metrics` where the input has nothing else.
    pub basis: String,
    pub input: Input,
    /// Largest first; then, with no requests, those that the budget names and the data lacks.
    pub groups: Vec<CheckedGroup>,
    /// Groups of the input for which the budget sets nothing.
    pub uncovered_groups: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct CheckedGroup {
    pub name: String,
    pub requests: Option<u64>,
    /// What was added to each end-to-end time for the network.
    pub network_ms: f64,
    pub timeout_ms: Option<f64>,
    /// `null` without a timeout, and on metrics alone.
    pub past_timeout: Option<PastTimeout>,
    pub limits: Vec<CheckedLimit>,
    /// These never fail the check.
    pub warnings: Vec<String>,
}

/// The requests that took longer than the caller's timeout, and what became of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct PastTimeout {
    /// Of all requests, by weight, 0 to 1.
    pub share: f64,
    /// The sum of the five counts below.
    pub requests: u64,
    /// They succeeded, after the caller had given up.
    pub completed: u64,
    pub fell_back: u64,
    pub timed_out: u64,
    pub errors: u64,
    pub rejected: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct CheckedLimit {
    /// `latency`, `ttft`, `time_per_token`, `stage`, `stage_share`, `timeout_rate`, `error_rate`,
    /// `fallback_rate`, `unknown_stage` or `group`.
    pub rule: String,
    /// A stage as the budget names it, or else the rule in words.
    pub name: String,
    /// `mean`, `share`, or a percentile such as `p99.9`.
    pub statistic: Option<String>,
    /// In the budget file.
    pub line: Option<usize>,
    /// `passed`, `failed` or `not_checked`.
    #[schemars(with = "String")]
    pub outcome: LimitOutcome,
    /// Of `limit`, `measured`, `bounds` and `headroom`: `ms`, or `share`, from 0 to 1.
    #[schemars(with = "String")]
    pub unit: LimitUnit,
    pub limit: Option<f64>,
    pub measured: Option<f64>,
    /// In place of `measured` where metrics give only a range, which may have no upper end.
    pub bounds: Option<(f64, Option<f64>)>,
    /// The limit less what was measured, or less the bound that decided. Negative when over.
    pub headroom: Option<f64>,
    /// A stage's time over the latency limit for the same statistic, or else over the timeout.
    pub share_of_budget: Option<f64>,
    /// How many requests the figure rests on.
    pub requests: Option<u64>,
    pub message: String,
    /// No amount of this kind of input could decide it.
    #[serde(skip)]
    pub needs_other_input: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitOutcome {
    Passed,
    Failed,
    #[default]
    NotChecked,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitUnit {
    #[default]
    Ms,
    Share,
}

impl LimitUnit {
    pub fn show(self, amount: f64) -> String {
        match self {
            LimitUnit::Ms => crate::number::duration(amount),
            LimitUnit::Share => crate::number::fine_percent(amount),
        }
    }

    /// With as many digits as it takes to tell the two apart.
    pub fn show_apart(self, amounts: [f64; 2]) -> [String; 2] {
        let (scale, symbol) = if self == LimitUnit::Ms { (1.0, " ms") } else { (100.0, "%") };
        let finer = (1..=6).map(|decimals| {
            amounts.map(|amount| {
                let digits = format!("{:.decimals$}", scale * amount);
                format!("{}{symbol}", digits.trim_end_matches('0').trim_end_matches('.'))
            })
        });
        let usual = amounts.map(|amount| self.show(amount));
        [usual.clone()].into_iter().chain(finer).find(|[a, b]| a != b).unwrap_or(usual)
    }
}

impl CheckedLimit {
    /// Such as `queue p99` or `error rate`.
    pub fn title(&self) -> String {
        match &self.statistic {
            Some(statistic) => format!("{} {statistic}", self.name),
            None => self.name.clone(),
        }
    }
}

impl CheckedGroup {
    pub fn with_outcome(&self, outcome: LimitOutcome) -> impl Iterator<Item = &CheckedLimit> {
        self.limits.iter().filter(move |limit| limit.outcome == outcome)
    }
}
