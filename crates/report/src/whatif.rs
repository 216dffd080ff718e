//! What `whatif` reports: today's settings, the error on the unchanged run, and the predictions.

use schemars::JsonSchema;
use serde::Serialize;

use crate::number::figure;
use crate::{Input, SweepObjective};

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct WhatIf {
    pub schema: u32,
    /// The name of the group that was replayed.
    pub group: String,
    /// How many of its requests were replayed.
    pub requests: u64,
    /// Requests a second in the recording.
    pub rate: Option<f64>,
    /// `latency` or `ttft`: what a search improves, and what the text leads with.
    pub metric: String,
    /// Those of `--slo`.
    pub objectives: Vec<SweepObjective>,
    /// Why there is no prediction; `null` if there is.
    pub refused: Option<String>,
    /// Today's settings.
    pub queues: Vec<QueueSettings>,
    pub baseline: Baseline,
    /// No change was named, so `predictions` holds the best that were found, the best first.
    pub is_search: bool,
    pub predictions: Vec<Prediction>,
    pub caveats: Vec<String>,
    pub input: Input,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct QueueSettings {
    /// What `MODEL=VALUE` calls it.
    pub name: String,
    pub settings: Vec<Setting>,
    /// The fitted cost of a batch or a step, in words.
    pub cost: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Setting {
    /// As `--current` takes it, such as `max-batch`.
    pub name: String,
    pub value: String,
    pub source: SettingSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(with = "String")]
/// `inferred`, `lower_bound` (the trace never reached the limit), `config` (the server or its files
/// said so) or `flag`.
pub enum SettingSource {
    Inferred,
    LowerBound,
    Config,
    Flag,
}

/// The 50th, 95th and 99th percentile of something.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Ranks<T> {
    pub p50: T,
    pub p95: T,
    pub p99: T,
}

impl<T> From<[T; 3]> for Ranks<T> {
    fn from([p50, p95, p99]: [T; 3]) -> Ranks<T> {
        Ranks { p50, p95, p99 }
    }
}

impl<T: Copy> Ranks<T> {
    pub fn all(&self) -> [T; 3] {
        [self.p50, self.p95, self.p99]
    }
}

/// The unchanged run, as it was and as it was simulated.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Baseline {
    #[serde(flatten)]
    pub latency: Fidelity,
    pub ttft: Option<Fidelity>,
    pub time_per_token: Option<Fidelity>,
    /// Those that are simulated.
    pub stages: Vec<StageFidelity>,
    /// As measured; `null` without `--slo`.
    pub slo: Option<SloResult>,
    /// The most requests a second that the queues could serve.
    pub throughput_limit: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Fidelity {
    pub measured_ms: Ranks<f64>,
    /// `null` if nothing could be simulated.
    pub simulated_ms: Option<Ranks<f64>>,
    /// Simulated over measured, less one.
    pub error: Option<Ranks<f64>>,
}

/// A stage's mean in the unchanged run.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct StageFidelity {
    pub name: String,
    pub measured_ms: f64,
    pub simulated_ms: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct SloResult {
    /// One for each objective, in its unit.
    pub figures: Vec<Option<f64>>,
    pub holds: bool,
    /// The share of runs like this one in which all would hold; `null` for a measurement.
    pub chance: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Prediction {
    /// As flags, such as `--buckets 32,128`.
    pub change: String,
    #[serde(skip)]
    pub changes: Vec<tailsight_model::Change>,
    /// Of the requests that are served.
    pub latency_ms: Ranks<f64>,
    /// Where nine of ten runs should fall.
    pub interval_ms: Ranks<[f64; 2]>,
    pub ttft: Option<Forecast>,
    pub time_per_token: Option<Forecast>,
    pub slo: Option<SloResult>,
    /// The longest wait between two tokens of a reply, without the change and with it, where the
    /// change is to the size of a step.
    pub longest_stall_ms: Option<[f64; 2]>,
    /// The most requests a second that the queues could serve.
    pub throughput_limit: Option<f64>,
    /// More arrives than can be served, so latency grows for as long as the traffic lasts.
    pub is_overloaded: bool,
    /// Of the requests, 0 to 1: turned away, and answered with a default.
    pub refused_share: f64,
    pub defaulted_share: f64,
    /// Kinds of request that the change may treat differently.
    pub cohorts: Vec<CohortChange>,
    /// What the prediction needs that the recording never showed. Its ranges are wider for it.
    pub unseen: Vec<String>,
    /// The run that would show it.
    pub calibration: Option<Calibration>,
    pub assumptions: Vec<String>,
    /// How to make the change. Empty if it gains nothing.
    pub server_settings: Vec<ServerSetting>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Forecast {
    pub predicted_ms: Ranks<f64>,
    pub interval_ms: Ranks<[f64; 2]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct CohortChange {
    /// Such as `inputs over 128 tokens`.
    pub name: String,
    pub requests: u64,
    /// Simulated, without the change and with it.
    pub baseline_ms: Ranks<f64>,
    pub latency_ms: Ranks<f64>,
    /// The same two for the first token and for the time per token, where tokens are generated.
    pub ttft_ms: Option<[Ranks<f64>; 2]>,
    pub time_per_token_ms: Option<[Ranks<f64>; 2]>,
    /// The p50 or p95 of its latency or of its first token rises by 5% or more.
    pub loses: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Calibration {
    /// How to set the server up for the run.
    pub setup: String,
    pub command: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ServerSetting {
    pub server: String,
    pub setting: String,
}

impl Calibration {
    /// A run of so many callers, with inputs and outputs of these ranges of lengths.
    pub fn closed_loop(setup: String, callers: u32, [input, output]: [String; 2]) -> Calibration {
        let requests = (4 * callers).max(20);
        let command = format!(
            "tailsight load URL --concurrency {callers} --requests {requests} --input-tokens {input} \
             --output-tokens {output} --out calibration"
        );
        Calibration { setup, command }
    }

    /// A run in bursts, with inputs from the shortest length to the longest.
    pub fn bursts(
        setup: String,
        rate: f64,
        seconds: f64,
        lengths: Option<(u32, u32)>,
    ) -> Calibration {
        let rate = figure(rate).replace(',', "");
        let tokens =
            lengths.map(|(shortest, longest)| format!(" --input-tokens {shortest}-{longest}"));
        let command = format!(
            "tailsight load URL --rate {rate} --arrivals bursty --duration {seconds}s{} --out calibration",
            tokens.unwrap_or_default()
        );
        Calibration { setup, command }
    }
}
