//! `tailsight diff`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use tailsight_analysis::Instant;
use tailsight_pipeline::OnlyProfiles;
use tailsight_report::{DiffVerdict, Input, html};

use crate::arguments::{InputArgs, OutputArgs, SelectionArgs, instant};
use crate::gate::GateFailed;
use crate::invocation::Invocation;
use crate::output;
use crate::page::PageArgs;
use crate::reading::reading;

/// Compare two runs: did it get better, or did the waiting only move?
#[derive(clap::Args)]
#[command(override_usage = "tailsight diff [OPTIONS] <BEFORE> <AFTER>
       tailsight diff [OPTIONS] <BEFORE>... --after <AFTER>...
       tailsight diff [OPTIONS] <INPUT>... --split <TIME>")]
#[command(after_help = "Examples:
  tailsight diff before.jsonl.gz after.jsonl.gz
  tailsight diff main/ branch/ --fail-on regressed --markdown
  tailsight diff old1/ old2/ old3/ --after new1/ new2/ new3/
  tailsight diff http://prometheus:9090 --since 2h --split 2026-03-01T09:30:00Z")]
pub struct Diff {
    /// The runs after the change. Each other input is then a run before it
    #[arg(long, value_name = "INPUT", num_args = 1.., conflicts_with = "split")]
    after: Vec<PathBuf>,
    /// Compare one source before and after this time; written as for --from
    #[arg(long, value_name = "TIME", value_parser = instant, allow_hyphen_values = true)]
    split: Option<Instant>,
    /// The least change end to end that counts
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = threshold)]
    threshold: f64,
    /// Exit with 1 if any group gets one of these verdicts: regressed, moved, improved,
    /// inconclusive or unchanged. Partial, invalid or too little data then fails too
    #[arg(long, value_name = "VERDICT", value_delimiter = ',')]
    fail_on: Vec<DiffVerdict>,
    /// Let --fail-on go by the verdicts alone
    #[arg(long, requires = "fail_on")]
    allow_partial: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    output: OutputArgs,
    /// Print the report as Markdown, for a pull request
    #[arg(long, conflicts_with = "json", help_heading = "Output")]
    markdown: bool,
    #[command(flatten)]
    page: PageArgs,
}

impl Diff {
    pub fn run(self, invocation: &Invocation) -> Result<()> {
        let (mut inputs, options) = (self.input.describe(), self.input.options(&self.selection));
        let n_before = (!self.after.is_empty()).then_some(inputs.paths.len());
        inputs.paths.extend_from_slice(&self.after);
        let opened = reading(|watchers| match self.split {
            Some(time) => inputs.open_around(time, options, watchers),
            None => inputs.open_runs(n_before, options, watchers),
        });
        if opened.as_ref().is_err_and(|it| it.is::<OnlyProfiles>()) && self.split.is_none() {
            return self.of_profiles(&inputs.paths, invocation);
        }
        let opened = opened?;
        let sides = opened
            .each_ref()
            .map(|runs| Vec::from_iter(runs.iter().map(|it| (it.0.clone(), &it.1))));
        let report = tailsight_compare::diff_runs(&sides, self.threshold)?;
        self.page.write(invocation, |invocation| {
            html::diff_page(
                &report,
                &tailsight_charts::diff_charts(sides.each_ref().map(|runs| runs[0].1), &report),
                invocation,
            )
        })?;
        // Two windows of one source have the same problems.
        let earlier = self.split.is_none().then_some(&report.before.input);
        let repeats = report.repeats.iter().flatten().map(|it| &it.input);
        earlier.into_iter().chain(repeats).for_each(output::warn_of);
        if self.markdown {
            output::warn_of(&report.after.input);
            output::print_plain(&report.markdown(self.output.all))?;
        } else {
            output::print(&report, &report.after.input, &self.output)?;
        }
        self.gate(report.groups.iter().map(|it| it.verdict), &report.doubts)
    }

    fn of_profiles(&self, paths: &[PathBuf], invocation: &Invocation) -> Result<()> {
        ensure!(!self.markdown, "profiles have no Markdown report. Leave out --markdown");
        let report =
            reading(|watchers| tailsight_pipeline::diff_profiles(paths, self.threshold, watchers))?;
        self.page.write(invocation, |invocation| html::profile_diff_page(&report, invocation))?;
        output::print(
            &report,
            &Input { problems: report.problems.clone(), ..Input::default() },
            &self.output,
        )?;
        self.gate(report.groups.iter().map(|it| it.verdict), &report.doubts)
    }

    fn gate(
        &self,
        mut verdicts: impl Iterator<Item = DiffVerdict>,
        doubts: &[String],
    ) -> Result<()> {
        let is_unproven = !(self.fail_on.is_empty() || self.allow_partial || doubts.is_empty());
        match is_unproven || verdicts.any(|it| self.fail_on.contains(&it)) {
            true => Err(GateFailed.into()),
            false => Ok(()),
        }
    }
}

fn threshold(text: &str) -> Result<f64, &'static str> {
    // A bare 0.1 might mean a tenth, or a tenth of a per cent.
    let least = if text.ends_with('%') { f64::MIN_POSITIVE } else { 1.0 };
    let percent = text.trim_end_matches('%').parse::<f64>().ok();
    (percent.filter(|percent| (least..100.0).contains(percent)).map(|percent| percent / 100.0))
        .ok_or("give a percentage above 0 and below 100, such as 5%")
}
