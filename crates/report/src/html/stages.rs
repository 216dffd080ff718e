//! Stages across the percentiles, and each stage's distribution.

use maud::html;

use super::markup::{join, name, num};
use super::plot::{self, Plot};
use super::scale::Scale;
use super::{Html, Runs, card};
use crate::charts::{Band, GroupCharts, Histogram, StageName};
use crate::number::{counted, duration, percent};

pub const COLOURS: [&str; 7] = ["c0", "c1", "c2", "c3", "c4", "c5", "c6"];
pub(super) const NO_COLOUR: &str = "rest";

/// The class that gives a stage the same colour in every chart.
pub fn colour(coloured: &[StageName], id: &str) -> &'static str {
    let found = coloured.iter().enumerate().find(|(_, stage)| stage.id == id);
    found.and_then(|(at, stage)| COLOURS.get(stage.colour.unwrap_or(at))).unwrap_or(&NO_COLOUR)
}

/// The runs share one axis, and must share their coloured stages.
pub fn by_percentile(id: &str, runs: &Runs<GroupCharts>) -> Option<Html> {
    let coloured = &runs.first()?.1.coloured;
    let mut bands: Vec<(&str, &Band)> = runs
        .iter()
        .flat_map(|&(run, charts)| charts.bands.iter().map(move |band| (run, band)))
        .collect();
    bands.sort_by(|a, b| a.1.percentile.total_cmp(&b.1.percentile));
    let x = Scale::linear(bands.iter().fold(0.0, |most, (_, band)| band.latency_ms.max(most)))
        .of_time();
    let rows = bands.iter().map(|(run, band)| {
        band_row(&x, html! { "p" (num(band.percentile)) " " small { (run) } }, coloured, band)
    });
    let chart = plot::rows("bands", rows, Some(&x));
    let is_drawn = |nth: usize| bands.iter().any(|(_, band)| band.parts_ms.get(nth) > Some(&0.0));
    let legend = plot::legend(
        parts(coloured).enumerate().filter(|(nth, _)| is_drawn(*nth)).map(|part| part.1),
    );
    let caption = "Time on the critical path, divided as in the requests around each percentile.";
    Some(card(id, "Stages from p50 to p99.9", caption, html! { (chart) (legend) }))
}

fn parts(coloured: &[StageName]) -> impl Iterator<Item = (&str, &str)> {
    let own = coloured.iter().map(|stage| (colour(coloured, &stage.id), stage.name.as_str()));
    own.chain([(NO_COLOUR, "everything else")])
}

fn band_row(x: &Scale, label: Html, coloured: &[StageName], band: &Band) -> Html {
    let mut end = 0.0;
    let bars = parts(coloured).zip(&band.parts_ms).filter(|(_, ms)| **ms > 0.0).map(
        |((class, stage), &ms)| {
            end += ms;
            let tip =
                format!("{}: {}, {}", name(stage), duration(ms), percent(ms / band.latency_ms));
            plot::bar(x, [end - ms, end], class, &tip)
        },
    );
    plot::row(
        label,
        html! { (plot::grid(x)) (join(bars)) },
        html! { (duration(band.latency_ms)) small { (counted(band.requests, "request")) } },
    )
}

pub fn distributions(id: &str, runs: &Runs<GroupCharts>) -> Option<Html> {
    let ranges = runs.iter().map(|(_, charts)| charts.histograms.range_ms);
    let range = ranges.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])?;
    let plot = Plot { x: Scale::log(range).of_time(), y: Scale::linear(1.0) };
    let all = || {
        runs.iter().flat_map(|&(run, charts)| {
            charts.histograms.rows.iter().map(move |row| (run, charts, row))
        })
    };
    let mut histograms: Vec<_> = all().collect();
    histograms
        .sort_by_key(|(.., row)| all().position(|(.., first)| first.stage.id == row.stage.id));
    let row = |(run, charts, histogram): (&str, &GroupCharts, &Histogram)| {
        let outline = steps(histogram, charts.histograms.range_ms);
        let marks = html! {
            (plot::grid(&plot.x))
            (plot::stretched(plot.area(colour(&charts.coloured, &histogram.stage.id), &outline)))
            (plot::upright("p50", plot.x.percent(histogram.p50_ms)))
            (plot::upright("p99", plot.x.percent(histogram.p99_ms)))
        };
        let figures = html! {
            small { "p50 " (duration(histogram.p50_ms)) } "p99 " (duration(histogram.p99_ms))
        };
        plot::row(html! { (name(&histogram.stage.name)) " " small { (run) } }, marks, figures)
    };
    let caption = "Log axis; lines mark p50 and p99. Height is the square root of the count, so that rare times show.";
    let rows = plot::rows("named histograms", histograms.into_iter().map(row), Some(&plot.x));
    Some(card(id, "How long each stage takes", caption, rows))
}

fn steps(histogram: &Histogram, [low, high]: [f64; 2]) -> Vec<[f64; 2]> {
    /// One request among a million still leaves a mark.
    const MIN_HEIGHT: f64 = 0.06;
    let weights = &histogram.weights;
    let most = weights.iter().copied().fold(0.0, f64::max);
    let edge = |nth: usize| low * (high / low).powf(nth as f64 / weights.len() as f64);
    let step = |(nth, &weight): (usize, &f64)| {
        let height = if weight > 0.0 { (weight / most).sqrt().max(MIN_HEIGHT) } else { 0.0 };
        [[edge(nth), height], [edge(nth + 1), height]]
    };
    weights.iter().enumerate().flat_map(step).collect()
}
