//! The page of `diff`: each verdict, the changes behind it, and the two runs on common axes.

use maud::html;

use super::markup::{join, name, pct};
use super::scale::Scale;
use super::{
    Html, Invocation, batches, card, document, plot, prose, repeat, stages, trends, waterfall,
};
use crate::charts::{DiffCharts, RunCharts};
use crate::number::{change, duration};
use crate::text::outline;
use crate::{Diff, GroupDiff};

const SIDES: [&str; 2] = ["before", "after"];
const MAX_STAGES: usize = 6;
/// A stage that changed by less than this share of the largest change would not be seen.
const MIN_OF_LARGEST: f64 = 0.02;

pub fn diff_sections(report: &Diff, charts: &DiffCharts) -> Html {
    prose::titled(&outline::of_report(report, ""), |nth, figures| {
        let id = format!("g{nth}");
        let changes =
            report.groups.get(nth).and_then(|group| changes(&format!("{id}-changes"), group));
        let runs = charts.groups.get(nth).map(|runs| evidence(&id, runs));
        html! { div.pair { (join(changes)) (figures) } (join(runs)) }
    })
}

pub fn diff_page(report: &Diff, charts: &DiffCharts, invocation: &Invocation) -> String {
    let body = diff_sections(report, charts);
    let of_side = |(side, when): (usize, &str)| {
        let drawn = charts.groups.iter().filter_map(|runs| runs[side].requests.as_ref());
        html! {
            div {
                h2.side { (when) }
                @for (group, charts) in drawn { (repeat::of_group(group, charts, None)) }
                @for series in &charts.counters[side] { (repeat::counters(series)) }
            }
        }
    };
    let sides = html! { div.pair { (join(SIDES.into_iter().enumerate().map(of_side))) } };
    let title =
        report.groups.first().map(|group| format!("{}: {}", group.name, group.verdict.name()));
    document(&title.unwrap_or_default(), html! { (body) (repeat::section(invocation, sides)) })
}

struct Change {
    name: String,
    ms: f64,
    interval_ms: Option<[f64; 2]>,
    is_significant: bool,
}

pub fn changes(id: &str, group: &GroupDiff) -> Option<Html> {
    let figures: Vec<Change> = (group.figures.iter())
        .map(|it| Change {
            name: it.name.clone(),
            ms: it.change_ms,
            interval_ms: it.interval_ms,
            is_significant: it.is_significant,
        })
        .collect();
    let least =
        MIN_OF_LARGEST * group.stages.first().map_or(0.0, |stage| stage.mean_change_ms.abs());
    let stages: Vec<Change> = (group.stages.iter().take(MAX_STAGES))
        .filter(|it| it.mean_change_ms.abs() >= least)
        .map(|it| Change {
            name: it.name.clone(),
            ms: it.mean_change_ms,
            interval_ms: it.mean_change_interval_ms,
            is_significant: it.is_significant,
        })
        .collect();
    let content = html! {
        (plot::legend([("c2", "faster"), ("c0", "slower"), ("rest", "could be noise")]))
        (around_zero("End to end", &figures)?)
        (join(around_zero("Mean time in each stage", &stages)))
    };
    Some(card(id, "What changed", "The line through a bar is the range of that change.", content))
}

fn around_zero(heading: &str, changes: &[Change]) -> Option<Html> {
    let ends = changes.iter().flat_map(|it| it.interval_ms.into_iter().flatten().chain([it.ms]));
    let reach = ends.map(f64::abs).reduce(f64::max)?.max(f64::MIN_POSITIVE);
    let x = Scale::linear(2.0 * reach);
    let row = |it: &Change| {
        let class = match (it.is_significant, it.ms < 0.0) {
            (false, _) => "rest",
            (true, true) => "c2",
            (true, false) => "c0",
        };
        let bar = plot::bar(
            &x,
            [reach + it.ms.min(0.0), reach + it.ms.max(0.0)],
            class,
            &duration(it.ms),
        );
        let marks = html! {
            (plot::upright("zero", 50.0)) (bar)
            @if let Some([low, high]) = it.interval_ms {
                @let [x1, x2] = [low, high].map(|end| pct(x.percent(reach + end)));
                line.range x1=(x1) x2=(x2) y1="50%" y2="50%" {}
            }
        };
        plot::row(html! { (name(&it.name)) }, marks, html! { (change(it.ms)) " ms" })
    };
    Some(html! { h3 { (heading) } (plot::rows("changes", changes.iter().map(row), None)) })
}

fn evidence(id: &str, runs: &[RunCharts; 2]) -> Html {
    let sides = || SIDES.into_iter().zip(runs);
    let drawn: Vec<_> =
        sides().filter_map(|(when, run)| Some((when, &run.requests.as_ref()?.1))).collect();
    let timed: Vec<_> = sides().filter_map(|(when, run)| Some((when, run.over_time()?))).collect();
    let by_length: Vec<_> = drawn
        .iter()
        .filter_map(|(when, charts)| Some((*when, charts.by_length.as_ref()?)))
        .collect();
    let batches =
        drawn.iter().filter(|(_, charts)| !charts.batches.is_empty()).map(|(when, charts)| {
            batches::composition(&format!("{id}-batches{when}"), when, &charts.batches)
        });
    let waterfalls = drawn.iter().map(|(when, charts)| {
        waterfall::waterfalls(&format!("{id}-requests{when}"), when, charts, None)
    });
    html! {
        div.pair {
            (join(stages::by_percentile(&format!("{id}-percentiles"), &drawn)))
            (join(stages::distributions(&format!("{id}-distributions"), &drawn)))
        }
        div.pair { (trends::over_time(&format!("{id}-time"), &timed, None)) }
        div.pair { (trends::by_length(&format!("{id}-length"), &by_length, None)) }
        div.pair { (join(batches)) }
        (join(waterfalls))
    }
}
