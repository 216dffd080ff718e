//! How time and memory grow with the size of a recording, and with an awkward shape.

use anyhow::Result;

use super::{Bench, Cost, Input, held_to, in_turn};
use crate::generate::{Format, Shape};

const MAX_GROWTH: f64 = 12.0;
/// Of the ordinary file's time. Work that grows with the square of a count is far beyond it.
const MAX_SLOWDOWN: f64 = 10.0;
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
    compare(bench, "ten times the size", [&ordinary, &large], MAX_GROWTH)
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
    let [base, Cost { seconds, peak_rss_bytes }] =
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
