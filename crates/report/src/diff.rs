//! The report of `tailsight diff`. A change is always after less before, so a gain is negative.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Serialize;

use crate::Input;

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Diff {
    pub schema: u32,
    /// What is compared: `latency`, end to end, or `ttft`.
    pub metric: String,
    /// Where the tail of `tail_change_ms` begins.
    pub percentile: f64,
    /// The least change that counts, as a share of the figure before.
    pub threshold: f64,
    /// `requests`, from traces or logs, or `metrics`, which give means only.
    pub basis: String,
    /// The first run of each side.
    pub before: DiffSide,
    pub after: DiffSide,
    /// The further runs, before and after. Each figure is the mean over its side's runs.
    pub repeats: [Vec<DiffSide>; 2],
    /// The ranges hold the spread between runs, which only repeats can show.
    pub allows_for_drift: bool,
    /// Those that both runs have, the gravest verdict first, and then the largest.
    pub groups: Vec<GroupDiff>,
    /// Those that only one run has, largest first. They get no verdict.
    pub unmatched_groups: Vec<UnmatchedGroup>,
    /// Why a gate cannot pass on these runs, whatever the verdicts: partial, invalid or too little
    /// data, or an endpoint that vanished.
    pub doubts: Vec<String>,
}

impl Diff {
    /// Of one side: 0 is before, and 1 after.
    pub fn runs(&self, side: usize) -> impl Iterator<Item = &DiffSide> {
        std::iter::once([&self.before, &self.after][side]).chain(&self.repeats[side])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct DiffSide {
    /// The input as typed, and its side of `--split`.
    pub name: String,
    pub input: Input,
}

/// Gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DiffVerdict {
    Regressed,
    Moved,
    Improved,
    Inconclusive,
    Unchanged,
}

impl DiffVerdict {
    pub const ALL: [DiffVerdict; 5] =
        [Self::Regressed, Self::Moved, Self::Improved, Self::Inconclusive, Self::Unchanged];

    pub fn name(self) -> &'static str {
        match self {
            Self::Regressed => "regressed",
            Self::Moved => "moved",
            Self::Improved => "improved",
            Self::Inconclusive => "inconclusive",
            Self::Unchanged => "unchanged",
        }
    }
}

impl FromStr for DiffVerdict {
    type Err = String;

    fn from_str(text: &str) -> Result<DiffVerdict, String> {
        let named = Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text.trim()));
        named.ok_or_else(|| format!("use one or more of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct GroupDiff {
    pub name: String,
    /// `improved`, `regressed`, `moved`, `unchanged` or `inconclusive`.
    #[schemars(with = "String")]
    pub verdict: DiffVerdict,
    /// The verdict and its reason, in sentences.
    pub summary: String,
    /// What a change end to end is put down to: `service`, `workload`, or `unclear` where both
    /// may have a part. `null` if there is no such change.
    pub attribution: Option<String>,
    /// Before and after, in all runs, failed ones included.
    pub requests: [u64; 2],
    /// All runs had the same arrivals, so each stretch of time was compared with its like.
    pub is_paired: bool,
    /// For `inconclusive`: about how many more each run needs. `null` if more would not help.
    pub more_requests_needed: Option<u64>,
    pub change_ms: LatencyChange,
    /// The same changes with their intervals: the percentiles in order, and then the mean.
    pub figures: Vec<FigureChange>,
    /// By the size of `mean_change_ms`, largest first.
    pub stages: Vec<StageChange>,
    /// For `moved`: the names of the stage that shrank and of the one that grew.
    pub moved: Option<[String; 2]>,
    /// Whatever both runs show of their workload, versions, failures and sampling.
    pub comparability: Vec<RunCondition>,
    /// New and vanished stages, and what to keep in mind when reading these figures.
    pub caveats: Vec<String>,
}

/// `null` where unknown, as percentiles are from metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct LatencyChange {
    pub p50: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    pub mean: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct FigureChange {
    /// `p50`, `p95`, `p99`, the report's percentile, or `mean`.
    pub name: String,
    pub before_ms: f64,
    pub after_ms: f64,
    pub change_ms: f64,
    /// From resampling blocks of time in each run. It is wider than 95%, since several figures are
    /// tested at once. `null` with too few requests or scrapes.
    pub interval_ms: Option<[f64; 2]>,
    /// Whether the interval excludes zero. A verdict also needs the change to reach `threshold`.
    pub is_significant: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct StageChange {
    pub id: String,
    pub name: String,
    pub kind: String,
    /// `both`, `new` or `vanished`.
    pub presence: String,
    /// Mean time on the critical path, before and after.
    pub mean_ms: [f64; 2],
    /// These sum to the change of the group's mean.
    pub mean_change_ms: f64,
    pub mean_change_interval_ms: Option<[f64; 2]>,
    /// Whether that interval excludes zero.
    pub is_significant: bool,
    /// The same in each run's tail, after the outlier cap; `null` from metrics.
    pub tail_ms: Option<[f64; 2]>,
    pub tail_change_ms: Option<f64>,
    pub tail_change_interval_ms: Option<[f64; 2]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct RunCondition {
    /// `rate`, `input_length`, `output_length`, `cached_tokens`, `cache_hit_rate`, `failures`, `fallbacks`,
    /// `versions`, `cpu_contention`, `cpu_throttle`, `sampling` or `view`.
    pub name: String,
    /// Before and after: per second, mean tokens, or a share of one. `null` for a text.
    pub values: Option<[f64; 2]>,
    /// By enough to matter, and by more than chance.
    pub differs: bool,
    /// Such as "more traffic (36/s to 69/s)".
    pub summary: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct UnmatchedGroup {
    pub name: String,
    /// `new` or `vanished`.
    pub presence: String,
    pub requests: u64,
}
