//! Why: the mechanism behind the time that the stages show.
//!
//! The time to be explained is a ledger of [`case::Item`]s, each one request's extra time in one
//! stage. The causes bid for it, and each winner takes its share of what is still open. So no
//! millisecond is explained twice, and the order of the causes does not matter.

mod case;
mod classes;
mod contrast;
mod counters;
mod departures;
mod engine;
mod findings;
mod holders;
mod key_words;
mod lengths;
mod pools;
mod prefix_cache;
mod profile;
mod queues;
mod series;
mod stalls;
mod step_losses;
mod threads;
mod trial;
mod unasked;
mod verdict;

mod batch_window;
mod blocked_process;
mod cache_miss;
mod cold_start;
mod cpu_contention;
mod cpu_pressure;
mod cpu_throttle;
mod extra_step;
mod fanout_straggler;
mod global_pause;
mod gpu_throttle;
mod hardware;
mod head_of_line;
mod idle_wakeup;
mod imbalance;
mod in_steps;
mod kv_preemption;
mod kv_transfer;
mod lock_wait;
mod long_input;
mod memory_pressure;
mod neighbours;
mod new_process;
mod overhead;
mod padding;
mod pool_wait;
mod recorded_pauses;
mod retry;
mod saturation;
mod serial_calls;
mod short_pool;
mod slots;
mod slow_dependency;
mod slow_input_class;
mod slow_instance;
mod unexplained;
mod untraced;
mod worker_restart;

pub use holders::{inferred_queue, replica_queues};
pub use profile::profile;
use tailsight_analysis::groups::Group;
use tailsight_analysis::metrics::{self, MetricsOptions};
use tailsight_analysis::{Error, Study, summary};
use tailsight_report::{self as report, AnalysisOfMetrics, AnalyzeReport};
use verdict::Cause;

const CAUSES: &[Cause] = &[
    batch_window::CAUSE,
    blocked_process::CAUSE,
    blocked_process::OF_BLOCKERS,
    cache_miss::CAUSE,
    cold_start::CAUSE,
    cpu_contention::CAUSE,
    cpu_pressure::CAUSE,
    cpu_throttle::CAUSE,
    extra_step::CAUSE,
    fanout_straggler::CAUSE,
    global_pause::CAUSE,
    gpu_throttle::CAUSE,
    head_of_line::CAUSE,
    idle_wakeup::CAUSE,
    imbalance::CAUSE,
    in_steps::EVENT,
    in_steps::PLACE,
    kv_preemption::CAUSE,
    kv_transfer::CAUSE,
    kv_transfer::OR_QUEUE,
    lock_wait::CAUSE,
    long_input::CAUSE,
    memory_pressure::CAUSE,
    neighbours::CAUSE,
    new_process::CAUSE,
    overhead::CAUSE,
    padding::CAUSE,
    pool_wait::CAUSE,
    recorded_pauses::CAUSE,
    retry::CAUSE,
    saturation::CAUSE,
    serial_calls::CAUSE,
    short_pool::CAUSE,
    short_pool::IN_HANDOVER,
    slots::CAUSE,
    slow_dependency::CAUSE,
    slow_input_class::CAUSE,
    slow_instance::CAUSE,
    threads::BEHIND_OTHERS,
    threads::BEHIND_EACH_OTHER,
    threads::THROTTLED,
    unexplained::CAUSE,
    untraced::CAUSE,
    worker_restart::CAUSE,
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
    summary::of_all(study, &|inquiry, report| engine::diagnose(CAUSES, inquiry, report))
}

pub fn analyze_group(study: &Study, group: &Group) -> report::Group {
    summary::of_group(study, group, &|inquiry, report| engine::diagnose(CAUSES, inquiry, report)).0
}

/// For tests: the largest group, with the causes asked in the order of `key`.
#[doc(hidden)]
pub fn analyze_in_order(study: &Study, mut key: impl FnMut() -> u64) -> report::Group {
    let mut causes = CAUSES.to_vec();
    causes.sort_by_cached_key(|_| key());
    summary::of_group(study, &study.groups()[0], &|inquiry, report| {
        engine::diagnose(&causes, inquiry, report)
    })
    .0
}

/// The request with this id, or else a representative slow one, with whoever held it up.
pub fn explain(study: &Study, id: Option<&str>) -> Result<report::Explanation, Error> {
    tailsight_analysis::explain::explain(study, id, holders::holder_of)
}

pub fn analyze_metrics(study: &Study, options: &MetricsOptions) -> Result<report::Metrics, Error> {
    metrics::report(study, options, |series, scope| {
        series.findings = counters::findings(CAUSES, study, scope)
    })
}
