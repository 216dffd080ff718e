//! How time and memory grow with the size of a recording, and with an awkward shape.

use anyhow::Result;

use super::{Bench, Cost, Input, held_to, in_turn};
use crate::generate::{Format, Shape};

const MAX_GROWTH: f64 = 12.0;
/// Of the ordinary file's time. Work that grows with the square of a count is far beyond it.
const MAX_SLOWDOWN: f64 = 10.0;
const MAX_THINNED_ERROR_PERCENT: f64 = 2.0;
/// Each with its size, in tenths of the ordinary file's.
const SHAPES: [(&str, Shape, u64); 5] = [
    ("one trace", Shape::OneTrace, 5),
    ("one span's children", Shape::Siblings, 1),
    ("all names distinct", Shape::DistinctNames, 10),
    ("all values distinct", Shape::DistinctValues, 10),
    ("a queue that never drains", Shape::Backlog, 10),
];

pub(super) fn at_ten_times(bench: &Bench) -> Result<bool> {
    let ordinary = bench.input(Format::OtlpJson, Shape::Ordinary, bench.spans)?;
    let large = bench.input(Format::OtlpJson, Shape::Ordinary, 10 * bench.spans)?;
    print_header();
    let is_met = compare(bench, "ten times the size", [&ordinary, &large], MAX_GROWTH)?;
    Ok(thinned(bench, &large)? && is_met)
}

/// With a limit that suits a fifth of the spans.
fn thinned(bench: &Bench, input: &Input) -> Result<bool> {
    let limit = (input.spans as f64 * 30.0 / 1e6).round().max(50.0);
    let (_, whole) = bench.report(input, &[])?;
    let (cost, sample) = bench.report(input, &["--max-memory", &format!("{limit}MB")])?;
    let (mut is_met, [whole, sample]) = (true, [&whole, &sample].map(|it| &it["groups"][0]));
    let error = |pointer: &str| {
        let [whole, sample] = [whole, sample].map(|group| group.pointer(pointer)?.as_f64());
        sample.zip(whole).map_or(f64::INFINITY, |(sample, whole)| (sample / whole - 1.0).abs())
    };
    let figures =
        ["/estimated_requests", "/latency_ms/p50", "/latency_ms/p99", "/stages/0/tail_excess_ms"];
    let error = figures.into_iter().map(error).fold(0.0, f64::max);
    println!(
        "\nWith --max-memory {limit}MB: {:.2} s, {} MB, {} of {} requests, off by {}% at most",
        cost.seconds,
        held_to(cost.peak_rss_bytes / 1e6, limit, 0, &mut is_met),
        sample["requests"],
        whole["requests"],
        held_to(100.0 * error, MAX_THINNED_ERROR_PERCENT, 2, &mut is_met),
    );
    Ok(is_met)
}

pub(super) fn on_awkward_shapes(bench: &Bench) -> Result<bool> {
    let ordinary = bench.input(Format::OtlpJson, Shape::Ordinary, bench.spans)?;
    print_header();
    let mut is_met = true;
    for (name, shape, tenths) in SHAPES {
        let awkward = bench.input(Format::OtlpJson, shape, bench.spans * tenths / 10)?;
        is_met &= compare(bench, name, [&ordinary, &awkward], MAX_SLOWDOWN)?;
    }
    Ok(is_met)
}

fn print_header() {
    println!("| recording | spans | time | ratio | peak memory | ratio |");
    println!("| --- | --: | --: | --: | --: | --: |");
}

/// Says whether the second input's time and memory are within `limit` times the first's.
fn compare(bench: &Bench, name: &str, [ordinary, other]: [&Input; 2], limit: f64) -> Result<bool> {
    let [base, Cost { seconds, peak_rss_bytes, .. }] =
        in_turn(bench.runs.min(3), [&|| bench.analyze(ordinary), &|| bench.analyze(other)])?;
    let mut is_met = true;
    println!(
        "| {name} | {} | {seconds:.2} s | {} | {:.0} MB | {} |",
        other.spans,
        held_to(seconds / base.seconds, limit, 1, &mut is_met),
        peak_rss_bytes / 1e6,
        held_to(peak_rss_bytes / base.peak_rss_bytes, limit, 1, &mut is_met),
    );
    Ok(is_met)
}
