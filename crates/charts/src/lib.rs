//! The data behind a page's charts, binned or thinned so that its size has a ceiling.

mod batches;
mod comparison;
mod examples;
mod over_time;
mod scatter;
mod stages;

pub use comparison::diff_charts;
pub use examples::{example, whole_example};
use rayon::prelude::*;
use tailsight_analysis::groups::Group;
use tailsight_analysis::metrics::MetricsOptions;
use tailsight_analysis::{Study, summary};
use tailsight_report::charts::{Charts, GroupCharts, StageName};
use tailsight_report::{self as report, AnalyzeReport};

const MAX_GROUPS: usize = 6;
const MAX_SERIES: usize = 6;
/// Waterfalls of the largest group, and of each other one.
const MAX_EXAMPLES: [usize; 2] = [12, 4];

/// `report` must have been made from `study`.
pub fn charts(study: &Study, report: &AnalyzeReport) -> Charts {
    match report {
        AnalyzeReport::OfRequests(report) => Charts {
            groups: (study.groups().par_iter().zip(&report.groups).take(MAX_GROUPS).enumerate())
                .map(|(nth, (group, report))| {
                    of_group(study, group, report, None, MAX_EXAMPLES[nth.min(1)])
                })
                .collect(),
            series: Vec::new(),
            counters: counters(study),
        },
        AnalyzeReport::OfMetrics(report) => {
            let first = || report.metrics.series.iter().take(MAX_SERIES);
            Charts {
                groups: Vec::new(),
                series: first().map(|series| over_time::of_series(study, series)).collect(),
                counters: first().cloned().collect(),
            }
        }
    }
}

/// For the group at this place in `report`, which must have been made from `study`.
pub fn group_charts(study: &Study, report: &report::Analysis, nth: usize) -> GroupCharts {
    of_group(study, &study.groups()[nth], &report.groups[nth], None, MAX_EXAMPLES[0])
}

/// Without `coloured`, the group's own largest stages get the colours.
fn of_group(
    study: &Study,
    group: &Group,
    report: &report::Group,
    coloured: Option<Vec<StageName>>,
    max_examples: usize,
) -> GroupCharts {
    let attribution = &*study.attribution(group);
    // The report lists no workers where it cannot trust how they were rebuilt.
    let stations = &match report.workers.is_empty() {
        true => Vec::new(),
        false => summary::stations_of(study, group, attribution),
    };
    let (mut over_time, mut by_length, mut batches, mut examples) = Default::default();
    let (histograms, coloured, bands) = rayon::scope(|scope| {
        scope.spawn(|_| over_time = over_time::of_group(study, group, attribution, stations));
        scope.spawn(|_| by_length = scatter::by_length(study, group, attribution));
        scope.spawn(|_| batches = batches::makeup(study, group, stations));
        scope.spawn(|_| {
            examples = examples::of_group(study, group, attribution, report, max_examples);
        });
        let (coloured, bands) = stages::bands(attribution, coloured);
        (stages::histograms(attribution, report, &coloured), coloured, bands)
    });
    GroupCharts { histograms, coloured, bands, over_time, by_length, batches, examples }
}

/// Scrapes that miss the chosen time leave the traces' page without counters, which is no fault.
fn counters(study: &Study) -> Vec<report::MetricSeries> {
    let options =
        MetricsOptions { from: study.options.from, to: study.options.to, ..Default::default() };
    let all = tailsight_causes::analyze_metrics(study, &options)
        .into_iter()
        .flat_map(|metrics| metrics.series);
    all.filter(|series| series.whole.requests != Some(0)).take(MAX_SERIES).collect()
}

/// Which of `bins` equal parts `share`, from 0 to 1, falls in.
fn bin(share: f64, bins: usize) -> usize {
    ((share * bins as f64) as usize).min(bins - 1)
}

/// Says how far a value lies from `low` to `high` on a log axis.
fn log_axis([low, high]: [f64; 2]) -> impl Fn(f64) -> f64 {
    let length = (high / low).ln();
    move |value| (value / low).ln() / length
}
