//! Predictions beside measurements, as Markdown. Each baseline run predicts alone, as a user's would.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Bench;
use super::suites::{Setup, Suite};
use crate::process;

/// Each with the median error that is allowed.
const RANKS: [(&str, f64); 2] = [("p50", 0.05), ("p99", 0.08)];
const MIN_INSIDE: f64 = 0.85;

/// One change at one percentile. Times are milliseconds.
struct Comparison {
    baseline: Vec<f64>,
    measured: Vec<f64>,
    /// From each baseline run that was not refused: its unchanged replay, the prediction, its range.
    predicted: Vec<(f64, f64, [f64; 2])>,
}

impl Comparison {
    fn error(&self) -> f64 {
        median(self.predicted.iter().map(|it| (it.1 / median_of(&self.measured) - 1.0).abs()))
    }

    /// Of all pairs of a prediction and a measurement.
    fn inside(&self) -> (usize, usize) {
        let within = |[low, high]: [f64; 2]| {
            self.measured.iter().filter(move |it| (low..=high).contains(it))
        };
        (
            self.predicted.iter().flat_map(|it| within(it.2)).count(),
            self.predicted.len() * self.measured.len(),
        )
    }

    /// `None` if the real change is within the noise: some runs of the two overlap, or their medians
    /// lie closer than their runs do to them.
    fn has_right_direction(&self) -> Option<bool> {
        let real = median_of(&self.measured) / median_of(&self.baseline) - 1.0;
        let is_apart =
            |after: &f64| self.baseline.iter().all(|before| (after - before) * real > 0.0);
        let is_clear = self.measured.iter().all(is_apart)
            && real.abs() > noise(&self.baseline) + noise(&self.measured);
        is_clear.then(|| median(self.predicted.iter().map(|it| it.1 - it.0)) * real > 0.0)
    }

    fn cells(&self) -> String {
        let [before, after] = [&self.baseline, &self.measured].map(|runs| median_of(runs));
        let predicted = median(self.predicted.iter().map(|it| it.1));
        let [low, high] = [0, 1].map(|end| median(self.predicted.iter().map(|it| it.2[end])));
        let (inside, pairs) = self.inside();
        let direction =
            self.has_right_direction().map_or("~", |is| if is { "right" } else { "**wrong**" });
        format!(
            "{before:.0} | {after:.0} | {:.0}% | {predicted:.0} ({low:.0}-{high:.0}) | {:.1}% | {inside}/{pairs} | {direction}",
            100.0 * noise(&self.measured),
            100.0 * self.error()
        )
    }
}

/// Says whether the targets are met.
pub(super) fn print(bench: &Bench, suites: &[Suite]) -> Result<bool> {
    let (mut rows, mut refusals) = (Vec::new(), 0);
    for &suite in suites {
        let (baseline, changes) =
            suite.setups().split_first().context("a suite needs a baseline")?;
        let before = reports(bench, "analyze", suite, baseline, "")?;
        for setup in changes {
            let after = reports(bench, "analyze", suite, setup, "")?;
            let answers = reports(bench, "whatif", suite, baseline, setup.change)?;
            refusals += answers.iter().filter(|answer| !answer["refused"].is_null()).count();
            let comparisons = RANKS.map(|(rank, _)| compare([&before, &after, &answers], rank));
            rows.push((format!("{} | `{}`", suite.name(), setup.change), comparisons));
        }
    }
    let mut is_met = refusals == 0;
    for (nth, (rank, allowed)) in RANKS.into_iter().enumerate() {
        println!(
            "| server | change | {rank} before | after | noise | predicted | error | inside | direction |"
        );
        println!("| --- | --- | --: | --: | --: | --: | --: | --: | --- |");
        rows.iter().for_each(|(name, all)| println!("| {name} | {} |", all[nth].cells()));
        let all = || rows.iter().map(|(_, all)| &all[nth]);
        let (error, noise) =
            (median(all().map(Comparison::error)), median(all().map(|it| noise(&it.measured))));
        let (inside, pairs) =
            all().map(Comparison::inside).fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
        let directions: Vec<bool> = all().filter_map(Comparison::has_right_direction).collect();
        let right = directions.iter().filter(|&&is_right| is_right).count();
        println!(
            "\nAt {rank} the median error is {:.1}% (target {:.0}%) and the median noise {:.1}%; {inside} of \
             {pairs} measurements lie inside their ranges; {right} of {} directions are right.\n",
            100.0 * error,
            100.0 * allowed,
            100.0 * noise,
            directions.len()
        );
        is_met &= error <= allowed
            && inside as f64 >= MIN_INSIDE * pairs as f64
            && right == directions.len();
    }
    println!("{refusals} of {} predictions were refused.", rows.len() * bench.rounds as usize);
    Ok(is_met)
}

/// One for each round.
fn reports(
    bench: &Bench,
    command: &str,
    suite: Suite,
    setup: &Setup,
    flags: &str,
) -> Result<Vec<Value>> {
    let report = |round| {
        let mut tailsight = Command::new(&bench.tailsight);
        tailsight
            .args([command, "--json"])
            .args(suite.inputs(&bench.run_folder(suite, setup, round)));
        Ok(serde_json::from_slice(&process::run(tailsight.args(flags.split_whitespace()))?.stdout)?)
    };
    (0..bench.rounds).map(report).collect()
}

fn compare([before, after, answers]: [&[Value]; 3], rank: &str) -> Comparison {
    let measured = |runs: &[Value]| {
        runs.iter().filter_map(|run| run["groups"][0]["latency_ms"][rank].as_f64()).collect()
    };
    let predicted = |answer: &Value| {
        let prediction = &answer["predictions"][0];
        let range = &prediction["interval_ms"][rank];
        let unchanged = answer["baseline"]["simulated_ms"][rank].as_f64()?;
        Some((
            unchanged,
            prediction["latency_ms"][rank].as_f64()?,
            [range[0].as_f64()?, range[1].as_f64()?],
        ))
    };
    Comparison {
        baseline: measured(before),
        measured: measured(after),
        predicted: answers.iter().filter_map(predicted).collect(),
    }
}

/// The mean distance of the runs from their median, as a share of it.
fn noise(runs: &[f64]) -> f64 {
    runs.iter().map(|run| (run / median_of(runs) - 1.0).abs()).sum::<f64>() / runs.len() as f64
}

pub(super) fn median_of(values: &[f64]) -> f64 {
    median(values.iter().copied())
}

/// Not a number if there are none.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => f64::NAN,
        count => (values[(count - 1) / 2] + values[count / 2]) / 2.0,
    }
}
