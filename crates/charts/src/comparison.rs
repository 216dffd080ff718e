//! The charts of two runs, with one colour for each stage in both.

use tailsight_analysis::Study;
use tailsight_causes::analyze_group;
use tailsight_report::charts::{DiffCharts, RunCharts, StageName};
use tailsight_report::{Diff, GroupDiff, MetricSeries, StageChange};

use super::stages::{MAX_COLOURED, MIN_COLOURED_SHARE};
use super::{counters, of_group, over_time};

/// As many as the text shows in full.
const MAX_GROUPS: usize = 3;

/// `report` must have been made from `studies`.
pub fn diff_charts(studies: [&Study; 2], report: &Diff) -> DiffCharts {
    let counters = studies.map(counters);
    let run = |side: usize, compared: &GroupDiff| match report.basis.as_str() {
        "requests" => of_requests(studies[side], compared),
        _ => of_metrics(studies[side], &counters[side], compared),
    };
    let groups = report.groups.iter().take(MAX_GROUPS);
    DiffCharts {
        groups: groups.map(|compared| [0, 1].map(|side| run(side, compared))).collect(),
        counters,
    }
}

fn of_requests(study: &Study, compared: &GroupDiff) -> RunCharts {
    let group = named_or_only(study.groups(), |group| group.name == compared.name);
    let requests = group.map(|group| {
        let report = analyze_group(study, group);
        let charts = of_group(study, group, &report, Some(coloured(compared)), 1);
        (report, charts)
    });
    RunCharts { requests, metrics: None }
}

fn of_metrics(study: &Study, all: &[MetricSeries], compared: &GroupDiff) -> RunCharts {
    let series = named_or_only(all, |series| {
        series.name == compared.name || series.labels.get("model") == Some(&compared.name)
    });
    RunCharts { requests: None, metrics: series.map(|series| over_time::of_series(study, series)) }
}

/// Two runs of one group each are compared whatever their names.
fn named_or_only<T>(all: &[T], is_named: impl Fn(&&T) -> bool) -> Option<&T> {
    all.iter().find(is_named).or(all.first().filter(|_| all.len() == 1))
}

/// By the largest share that they have of either run's mean or tail.
fn coloured(compared: &GroupDiff) -> Vec<StageName> {
    let times = |stage: &StageChange| [stage.mean_ms, stage.tail_ms.unwrap_or_default()].concat();
    let total = |nth: usize| compared.stages.iter().map(|stage| times(stage)[nth]).sum::<f64>();
    let totals = [0, 1, 2, 3].map(total);
    let share = |stage| {
        times(stage).iter().zip(totals).map(|(time, total)| time / total).fold(0.0, f64::max)
    };
    let mut stages: Vec<&StageChange> =
        compared.stages.iter().filter(|stage| share(stage) >= MIN_COLOURED_SHARE).collect();
    stages.sort_by(|a, b| share(b).total_cmp(&share(a)));
    let named = |stage: &StageChange| StageName::new(&stage.id, &stage.name);
    stages.into_iter().take(MAX_COLOURED).map(named).collect()
}
