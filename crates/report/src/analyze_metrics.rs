//! The report of `tailsight analyze` when the input has metrics and no requests.

use schemars::JsonSchema;
use serde::Serialize;

use crate::text::Page;
use crate::{
    Analysis, Arguments, Finding, Input, MetricSeries, Metrics, NotChecked, Report, RuledOut, Stage,
};

/// Either has all the keys that `analyze` promises.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum AnalyzeReport {
    OfRequests(Box<Analysis>),
    OfMetrics(Box<AnalysisOfMetrics>),
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct AnalysisOfMetrics {
    pub schema: u32,
    pub metric: String,
    pub percentile: f64,
    pub input: Input,
    pub groups: Vec<CountedGroup>,
    /// As `tailsight metrics` gives it.
    pub metrics: Metrics,
}

/// A model that only counters saw. What needs single requests is `null` or empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct CountedGroup {
    pub name: String,
    pub requests: Option<u64>,
    pub tail_requests: u64,
    pub latency_ms: UnknownPercentiles,
    pub tail_excess_ms: Option<f64>,
    pub outliers_ms: Option<f64>,
    pub stages: Vec<Stage>,
    pub findings: Vec<Finding>,
    pub ruled_out: Vec<RuledOut>,
    pub not_checked: Vec<NotChecked>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct UnknownPercentiles {
    pub p50: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
}

impl AnalysisOfMetrics {
    pub fn new(metrics: Metrics, metric: &str, percentile: f64) -> AnalysisOfMetrics {
        let group = |series: &MetricSeries| CountedGroup {
            name: series.name.clone(),
            requests: series.whole.requests,
            findings: series.findings.clone(),
            ..CountedGroup::default()
        };
        AnalysisOfMetrics {
            schema: metrics.schema,
            metric: metric.to_owned(),
            percentile,
            input: metrics.input.clone(),
            groups: metrics.series.iter().map(group).collect(),
            metrics,
        }
    }
}

impl AnalyzeReport {
    /// Lets the findings give their next commands whole.
    pub fn suggest_commands(&mut self, arguments: &Arguments) {
        match self {
            AnalyzeReport::OfRequests(report) => report.suggest_commands(arguments),
            AnalyzeReport::OfMetrics(_) => {}
        }
    }

    pub fn input(&self) -> &Input {
        match self {
            AnalyzeReport::OfRequests(report) => &report.input,
            AnalyzeReport::OfMetrics(report) => &report.input,
        }
    }
}

impl Report for AnalyzeReport {
    fn write_text(&self, page: &mut Page) {
        match self {
            AnalyzeReport::OfRequests(report) => report.write_text(page),
            AnalyzeReport::OfMetrics(report) => report.metrics.write_text(page),
        }
    }
}
