//! Why: the mechanism behind the time that the stages show.
//!
//! The time to be explained is a list of [`case::Item`]s, each one request's extra time in one
//! stage. The causes are asked in turn, the most specific first, and each takes its share of what
//! is still open. So no millisecond is explained twice.

mod case;
mod classes;
mod contrast;
mod engine;
mod key_words;
mod lengths;
mod of_counters;
mod recorded_pauses;
mod series;
mod silences;
mod trial;
mod verdict;

mod batch_window;
mod cache_miss;
mod cold_start;
mod cpu_throttle;
mod fanout_straggler;
mod global_pause;
mod gpu_throttle;
mod head_of_line;
mod idle_wakeup;
mod kv_preemption;
mod long_input;
mod memory_pressure;
mod overhead;
mod padding;
mod pool_wait;
mod retry;
mod saturation;
mod serial_calls;
mod slow_dependency;
mod slow_input_class;
mod slow_instance;

mod unexplained;
mod untraced;

use case::Claims;
use tailsight_analysis::groups::Group;
use tailsight_analysis::metrics::{self, MetricsOptions};
use tailsight_analysis::{Error, Study, summary};
use tailsight_report::{self as report, AnalysisOfMetrics, AnalyzeReport};
use verdict::{BOTH, Cause, Explanation, TAIL, Verdict};

const CAUSES: &[Cause] = &[
    cpu_throttle::CAUSE,
    global_pause::CAUSE,
    retry::CAUSE,
    memory_pressure::CAUSE,
    padding::CAUSE,
    gpu_throttle::CAUSE,
    kv_preemption::CAUSE,
    cold_start::CAUSE,
    cache_miss::CAUSE,
    slow_instance::CAUSE,
    serial_calls::CAUSE,
    fanout_straggler::CAUSE,
    slow_input_class::CAUSE,
    long_input::CAUSE,
    idle_wakeup::CAUSE,
    batch_window::CAUSE,
    pool_wait::CAUSE,
    head_of_line::CAUSE,
    saturation::CAUSE,
    slow_dependency::CAUSE,
    untraced::CAUSE,
    overhead::CAUSE,
    unexplained::CAUSE,
];

/// Of the requests, or of the metrics if there are no requests.
pub fn analyze(study: &Study) -> Result<AnalyzeReport, Error> {
    let Some(options) = metrics::options_if_alone(study)? else {
        return Ok(AnalyzeReport::OfRequests(analyze_requests(study).into()));
    };
    let (metric, percentile) = (study.options.metric.name(), study.options.percentile);
    let report = AnalysisOfMetrics::new(analyze_metrics(study, &options)?, metric, percentile);
    Ok(AnalyzeReport::OfMetrics(report.into()))
}

pub fn analyze_requests(study: &Study) -> report::Analysis {
    summary::of_all(study, engine::diagnose)
}

pub fn analyze_group(study: &Study, group: &Group) -> report::Group {
    summary::of_group(study, group, engine::diagnose).0
}

pub fn analyze_metrics(study: &Study, options: &MetricsOptions) -> Result<report::Metrics, Error> {
    metrics::report(study, options, |series, scope| {
        series.findings = of_counters::findings(study, scope)
    })
}
