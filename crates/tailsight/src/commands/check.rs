//! `tailsight check`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tailsight_analysis::Metric;
use tailsight_compare::Unchecked;
use tailsight_report::LimitOutcome;

use crate::arguments::{InputArgs, OutputArgs, SelectionArgs};
use crate::export::Kind;
use crate::gate::GateFailed;
use crate::invocation::Invocation;
use crate::{budget_file, export, output};

/// Hold a run to a latency budget; exits with 1 if it is over
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailsight check --init --budget budget.toml healthy-run/
  tailsight check --budget budget.toml traces.jsonl.gz
  tailsight check --budget budget.toml run/  --from 30s --junit budget.xml")]
#[command(mut_arg("percentile", |arg| arg.hide(true)), mut_arg("metric", |arg| arg.hide(true)))]
#[command(mut_arg("all", |arg| arg.hide(true)))]
pub struct Check {
    /// The budget, a TOML file
    #[arg(long, value_name = "FILE", required_unless_present = "init")]
    budget: Option<PathBuf>,
    /// Propose a budget from a healthy run: into a new --budget file, or to standard output
    #[arg(long, conflicts_with_all = ["strict", "junit", "json"])]
    init: bool,
    /// Fail also on a limit that this kind of input cannot show, such as fallbacks from metrics
    #[arg(long)]
    strict: bool,
    /// Pass on what could be checked, even with too few requests or input that is not whole
    #[arg(long, conflicts_with_all = ["strict", "init"])]
    allow_partial: bool,
    /// Also write the result as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Check {
    pub fn run(self, invocation: &Invocation) -> Result<()> {
        if self.selection.metric != Metric::Latency {
            bail!("check takes no --metric. Put ttft = {{ p99 = \"500ms\" }} in the budget");
        }
        match &self.budget {
            Some(path) if !self.init => self.check(path, invocation),
            _ => self.propose(),
        }
    }

    fn check(&self, path: &Path, invocation: &Invocation) -> Result<()> {
        // If this run cannot be read, an earlier one's report must not stand for it.
        if let Some(junit) = self.junit.as_ref().filter(|it| Kind::Junit.is_in(it)) {
            std::fs::remove_file(junit)
                .with_context(|| format!("cannot replace {}", junit.display()))?;
        }
        let budget = budget_file::read(path)?;
        let study = self.input.open(self.input.options(&self.selection))?;
        let unchecked = match (self.strict, self.allow_partial) {
            (true, _) => Unchecked::Fails,
            (_, true) => Unchecked::IsListed,
            _ => Unchecked::FailsForLackOfData,
        };
        let report = tailsight_compare::check(&study, &budget, unchecked)?;
        if let Some(junit) = &self.junit {
            let read = [&self.input.inputs[..], &[path.to_owned()]].concat();
            export::save(junit, Kind::Junit, &read, |out| {
                Ok(out.write_all(report.to_junit().as_bytes())?)
            })?;
        }
        output::print_suggesting(&report, &report.input, &self.output, &invocation.arguments)?;
        match report.verdict {
            LimitOutcome::Passed => Ok(()),
            _ => Err(GateFailed.into()),
        }
    }

    fn propose(&self) -> Result<()> {
        if let Some(path) = self.budget.as_ref().filter(|path| path.exists()) {
            bail!("{} exists. Remove it, or leave out --budget to print", path.display());
        }
        let study = self.input.open(self.input.options(&self.selection))?;
        if study.is_tail_sampled() {
            bail!(
                "a sampler favoured the slow requests, so the limits would be too loose. Record before it"
            );
        }
        let text = budget_file::to_toml(&tailsight_compare::propose_budget(&study)?.groups);
        let Some(path) = &self.budget else {
            return std::io::stdout().write_all(text.as_bytes()).context("cannot write the budget");
        };
        export::write(path, |out| Ok(out.write_all(text.as_bytes())?))?;
        output::note(&format!("Wrote {}. Add the caller's timeout to it.", path.display()));
        Ok(())
    }
}
