//! Stages across the percentiles, and each stage's distribution.

use super::markup::name;
use super::plot::{self, Plot};
use super::scale::Scale;
use super::{Html, card};
use crate::charts::{Band, Histogram, Histograms, StageName};
use crate::number::{counted, duration, percent};

const COLOURS: [&str; 7] = ["c0", "c1", "c2", "c3", "c4", "c5", "c6"];
const NO_COLOUR: &str = "rest";

/// The class that gives a stage the same colour in every chart.
pub(super) fn colour(coloured: &[StageName], id: &str) -> &'static str {
    coloured
        .iter()
        .zip(COLOURS)
        .find(|(stage, _)| stage.id == id)
        .map_or(NO_COLOUR, |found| found.1)
}

pub fn by_percentile(id: &str, coloured: &[StageName], bands: &[Band]) -> Html {
    let caption = "Time on the critical path, divided as in the requests around each percentile.";
    let x = Scale::linear(bands.iter().fold(0.0, |most, band| band.latency_ms.max(most))).of_time();
    let rows =
        bands.iter().map(|band| band_row(&x, &format!("p{}", band.percentile), coloured, band));
    let chart = plot::rows("bands", rows.collect(), Some(&x));
    card(id, "Stages from p50 to p99.9", caption, html!("{}{}", chart, legend(coloured, bands)))
}

fn parts(coloured: &[StageName]) -> impl Iterator<Item = (&str, &str)> {
    let own = coloured.iter().map(|stage| (colour(coloured, &stage.id), stage.name.as_str()));
    own.chain([(NO_COLOUR, "everything else")])
}

fn legend(coloured: &[StageName], bands: &[Band]) -> Html {
    let is_drawn = |nth: usize| bands.iter().any(|band| band.parts_ms.get(nth) > Some(&0.0));
    plot::legend(parts(coloured).enumerate().filter(|(nth, _)| is_drawn(*nth)).map(|part| part.1))
}

fn band_row(x: &Scale, label: &str, coloured: &[StageName], band: &Band) -> Html {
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
        html!("{}", label),
        html!("{}{}", plot::grid(x), bars.collect::<Html>()),
        html!("{}<small>{}</small>", duration(band.latency_ms), counted(band.requests, "request")),
    )
}

pub fn distributions(id: &str, coloured: &[StageName], histograms: &Histograms) -> Html {
    let plot = Plot { x: Scale::log(histograms.range_ms).of_time(), y: Scale::linear(1.0) };
    let row = |histogram: &Histogram| {
        let shape = plot
            .area(colour(coloured, &histogram.stage.id), &steps(histogram, histograms.range_ms));
        let marks = html!(
            "{}{}{}{}",
            plot::grid(&plot.x),
            plot::stretched(shape),
            plot::upright("p50", plot.x.percent(histogram.p50_ms)),
            plot::upright("p99", plot.x.percent(histogram.p99_ms))
        );
        let figures = html!(
            "{}<small>p50 {}</small>",
            duration(histogram.p99_ms),
            duration(histogram.p50_ms)
        );
        plot::row(html!("{}", name(&histogram.stage.name)), marks, figures)
    };
    let caption = "Log axis. Lines mark p50 (solid) and p99 (dashed, and the figure on the right). \
                   Height is the square root of the count, so that rare times show.";
    let rows =
        plot::rows("named histograms", histograms.rows.iter().map(row).collect(), Some(&plot.x));
    card(id, "How long each stage takes", caption, rows)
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
