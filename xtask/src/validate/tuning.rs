//! What `tune` finds in a few trials, beside a run of every combination and a random search.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::suites::Suite;
use super::table::median_of;
use super::{Bench, record};
use crate::process;

pub(super) const HEADING: &str = "\
| server | objective | today | the grid's best | noise | `tune` | trials | verdict | random search | its chance to come as near |
| --- | --- | --: | --: | --: | --: | --: | --- | --: | --: |";
const TRIALS: usize = 8;
/// How near the grid's best counts as found, unless its runs differ by more.
const NEAR: f64 = 0.05;

struct Space {
    /// What the server is told, with a placeholder for each setting.
    told: &'static str,
    /// Today's value comes first.
    settings: [(&'static str, &'static [&'static str]); 3],
    metric: &'static str,
    seconds: u32,
}

const SPACES: [Space; 3] = [
    Space {
        told: "--max-batch {batch} --window {window} --buckets {buckets}",
        settings: [
            ("batch", &["8", "2", "16"]),
            ("window", &["20ms", "0ms", "5ms", "50ms"]),
            ("buckets", &["512", "32"]),
        ],
        metric: "latency",
        seconds: 10,
    },
    Space {
        told: "{batch} {delay} {instances}",
        settings: [
            ("batch", &["4", "2", "8", "16"]),
            ("delay", &["2000", "0", "20000"]),
            ("instances", &["1", "2"]),
        ],
        metric: "latency",
        seconds: 5,
    },
    Space {
        told: "--parallel {slots} --ubatch-size {ubatch} --flash-attn {attention}",
        settings: [
            ("slots", &["1", "2", "4", "8"]),
            ("ubatch", &["512", "4", "32"]),
            ("attention", &["on", "off"]),
        ],
        metric: "ttft",
        seconds: 12,
    },
];

pub(super) struct Grid {
    suite: Suite,
    /// Each combination's values and its p95. Today's comes first.
    cells: Vec<([&'static str; 3], f64)>,
    best: f64,
    /// How far the best one's runs lie apart, as a share of it.
    noise: f64,
}

impl Grid {
    pub(super) fn measure(bench: &Bench, suite: Suite) -> Result<Grid> {
        let space = &SPACES[suite as usize];
        let p95 = |values: [&str; 3], round: u32| {
            let pairs = space.settings.iter().zip(values);
            let told = pairs.fold(space.told.to_owned(), |told, ((name, _), value)| {
                told.replace(&format!("{{{name}}}"), value)
            });
            let name = format!("{}/grid/{}/{round}", suite.name(), values.join("_"));
            let folder = bench.folder.join(name);
            record::run(bench, suite, &told, space.seconds, &folder)?;
            let mut analyze = Command::new(&bench.tailsight);
            analyze.args(["analyze", "--json", "--metric", space.metric]).arg(folder.join("load"));
            json(&mut analyze)?["groups"][0]["latency_ms"]["p95"].as_f64().context("no p95")
        };
        let [first, second, third] = space.settings.map(|it| it.1);
        let all = first
            .iter()
            .flat_map(|&a| second.iter().flat_map(move |&b| third.iter().map(move |&c| [a, b, c])));
        let mut cells: Vec<_> = all.map(|it| Ok((it, p95(it, 0)?))).collect::<Result<_>>()?;
        // The least of many noisy runs was lucky, so it is measured again.
        let leader = cells.iter_mut().min_by(|a, b| a.1.total_cmp(&b.1)).context("no grid")?;
        let runs: Vec<f64> =
            (0..bench.rounds).map(|it| p95(leader.0, it)).collect::<Result<_>>()?;
        leader.1 = median_of(&runs);
        let best = leader.1;
        let noise = runs.iter().map(|it| (it / best - 1.0).abs()).fold(0.0, f64::max);
        Ok(Grid { suite, cells, best, noise })
    }

    /// Prints a row, and says whether `tune` came near enough. All figures are the grid's.
    pub(super) fn compare_with_tune(&self, bench: &Bench) -> Result<bool> {
        let space = &SPACES[self.suite as usize];
        let report = tune(bench, self.suite, &bench.folder.join(self.suite.name()).join("tune"))?;
        let chosen = space.settings.map(|it| report["best"]["settings"][it.0].as_str());
        let cell = self.cells.iter().find(|it| it.0.map(Some) == chosen);
        let found = cell.context("tune chose values that are not in the grid")?.1;
        let near = self.best * (1.0 + NEAR.max(self.noise));
        let mut others = Vec::from_iter(self.cells[1..].iter().map(|it| it.1));
        others.sort_by(f64::total_cmp);
        let chance = |n_good| chance_of_any(n_good, others.len(), TRIALS - 1);
        let usual = (0..others.len()).find(|&nth| chance(nth + 1) >= 0.5).unwrap_or(0);
        println!(
            "| {} | {} p95 | {:.0} | {:.0} | {:.0}% | {found:.0} | {} of {} | `{}` | {:.0} | {:.0}% |",
            self.suite.name(),
            space.metric,
            self.cells[0].1,
            self.best,
            100.0 * self.noise,
            report["trials"].as_array().map_or(0, Vec::len),
            self.cells.len(),
            report["verdict"].as_str().unwrap_or_default(),
            others[usual].min(self.cells[0].1),
            100.0 * chance(others.partition_point(|&it| it <= near)),
        );
        Ok(found <= near)
    }
}

/// A search that is already in `folder` is read from there.
fn tune(bench: &Bench, suite: Suite, folder: &Path) -> Result<Value> {
    let (space, saved) = (&SPACES[suite as usize], folder.join("report.json"));
    if let Ok(bytes) = std::fs::read(&saved) {
        return Ok(serde_json::from_slice(&bytes)?);
    }
    std::fs::create_dir_all(folder)?;
    let server = suite.server(bench, space.told, "{port}", folder)?;
    let models = folder.join("models").display().to_string();
    let words = [server.get_program()].into_iter().chain(server.get_args());
    let words = Vec::from_iter(words.map(|it| it.to_string_lossy().replace(&models, "{template}")));
    let mut tune = Command::new(&bench.tailsight);
    tune.envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
    tune.args(["tune", "--json", "--start", &shlex::try_join(words.iter().map(String::as_str))?]);
    tune.args(["--slo", &format!("{}.p95<1s", space.metric), "--trials", &TRIALS.to_string()]);
    for (name, values) in space.settings {
        tune.args(["--try", &format!("{name}={}", values.join(","))]);
    }
    if suite == Suite::Triton {
        tune.args(["--template", &models, "--trace-triton", "http://127.0.0.1:{port}"]);
    }
    tune.arg("--url").args(suite.workload("127.0.0.1:{port}", space.seconds, folder)?);
    let report = json(tune.arg("--out").arg(folder.join("out")))?;
    std::fs::write(saved, report.to_string())?;
    Ok(report)
}

fn json(command: &mut Command) -> Result<Value> {
    Ok(serde_json::from_slice(&process::run(command)?.stdout)?)
}

/// That `draws` of `all`, without putting back, hold one of the `good`.
fn chance_of_any(good: usize, all: usize, draws: usize) -> f64 {
    let miss = |nth: usize| (all - nth).saturating_sub(good) as f64 / (all - nth) as f64;
    1.0 - (0..draws).map(miss).product::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_random_search_draws_without_putting_back() {
        assert!((chance_of_any(1, 23, 7) - 7.0 / 23.0).abs() < 1e-12);
        assert_eq!([chance_of_any(0, 23, 7), chance_of_any(17, 23, 7)], [0.0, 1.0]);
    }
}
