//! `tailsight diff`.

use anyhow::{Context, Result, bail};
use tailsight_analysis::{Instant, Options, Study};
use tailsight_report::{DiffVerdict, html};

use crate::arguments::{InputArgs, OutputArgs, SelectionArgs, instant};
use crate::gate::GateFailed;
use crate::invocation::Invocation;
use crate::page::PageArgs;
use crate::{loading, output, urls};

/// Compare two runs: did it get better, or did the waiting only move?
#[derive(clap::Args)]
#[command(override_usage = "tailsight diff [OPTIONS] <BEFORE> <AFTER>
       tailsight diff [OPTIONS] <INPUT>... --split <TIME>")]
#[command(after_help = "Examples:
  tailsight diff before.jsonl.gz after.jsonl.gz
  tailsight diff main/ branch/ --fail-on regressed --markdown
  tailsight diff http://prometheus:9090 --since 2h --split 2026-03-01T09:30:00Z")]
pub struct Diff {
    /// Compare one source before and after this time; written as for --from
    #[arg(long, value_name = "TIME", value_parser = instant, allow_hyphen_values = true)]
    split: Option<Instant>,
    /// The least change end to end that counts
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = threshold)]
    threshold: f64,
    /// Exit with 1 if any group gets one of these verdicts: regressed, moved, improved,
    /// inconclusive or unchanged
    #[arg(long, value_name = "VERDICT", value_delimiter = ',')]
    fail_on: Vec<DiffVerdict>,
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

/// The names and the studies, before and after.
type Sides = ([String; 2], [Study; 2]);

impl Diff {
    pub fn run(mut self, invocation: &Invocation) -> Result<()> {
        let typed =
            urls::without_secrets(self.input.inputs.iter().map(|it| it.display().to_string()));
        let (names, studies) = match self.split {
            Some(time) => self.two_windows(time, &typed.join(" "))?,
            None => self.two_inputs(typed)?,
        };
        let report = tailsight_compare::diff(studies.each_ref(), names, self.threshold)?;
        self.page.write(invocation, |invocation| {
            html::diff_page(
                &report,
                &tailsight_charts::diff_charts(studies.each_ref(), &report),
                invocation,
            )
        })?;
        // Two windows of one source have the same problems.
        let earlier = self.split.is_none().then_some(&report.before.input);
        earlier.into_iter().for_each(output::warn_of);
        if self.markdown {
            output::warn_of(&report.after.input);
            output::print_plain(&report.markdown(self.output.all))?;
        } else {
            output::print(&report, &report.after.input, &self.output)?;
        }
        match report.groups.iter().any(|group| self.fail_on.contains(&group.verdict)) {
            true => Err(GateFailed.into()),
            false => Ok(()),
        }
    }

    fn two_inputs(&mut self, names: Vec<String>) -> Result<Sides> {
        let Ok(names) = <[String; 2]>::try_from(names) else {
            bail!(
                "diff takes two inputs, BEFORE and AFTER, or one source and --split TIME. Put the files of each run in a folder of its own"
            );
        };
        if names == ["-", "-"] {
            bail!("standard input can be only one of the two runs. Save the other to a file");
        }
        let paths = std::mem::take(&mut self.input.inputs);
        let mut study = |side: usize, when: &str| {
            self.input.inputs = vec![paths[side].clone()];
            loading::study(&self.input, &self.selection, None).context(format!("in the run {when}"))
        };
        Ok((names, [study(0, "before")?, study(1, "after")?]))
    }

    fn two_windows(&mut self, time: Instant, name: &str) -> Result<Sides> {
        let (recording, whole) = loading::recording(&self.input, &self.selection, None)?;
        let is_sample = recording.coverage().selections().any(|it| it.is_partial());
        let range = urls::wall_range(whole.from, whole.to, tailsight_collect::now());
        // A store's first and last requests may not have been fetched, so its range stands in.
        let time =
            match (time, range.filter(|_| recording.coverage().selections().next().is_some())) {
                (Instant::AfterFirst(offset), Some(range)) => {
                    Instant::Wall(range.start.saturating_add(offset))
                }
                (Instant::BeforeLast(offset), Some(range)) => {
                    Instant::Wall(range.end.saturating_sub(offset))
                }
                _ => time,
            };
        if is_sample && !matches!(time, Instant::Wall(_)) {
            bail!("{name} gave a sample, which has no first or last request. Give --split a date");
        }
        let [before, after] = if is_sample {
            // A store's sample agrees with its counts only as a whole, so each side gets its own.
            drop(recording);
            [(whole.from, Some(time)), (Some(time), whole.to)].map(|range| {
                (self.selection.from, self.selection.to) = range;
                loading::study(&self.input, &self.selection, None)
            })
        } else {
            let before = Study::new(recording.clone(), Options { to: Some(time), ..whole.clone() });
            let after = Study::new(recording, Options { from: Some(time), ..whole });
            [before, after].map(|study| Ok(study?))
        };
        Ok((
            ["up to", "from"].map(|side| format!("{name} {side} the split")),
            [before.context("before --split")?, after.context("after --split")?],
        ))
    }
}

fn threshold(text: &str) -> Result<f64, &'static str> {
    // A bare 0.1 might mean a tenth, or a tenth of a per cent.
    let least = if text.ends_with('%') { f64::MIN_POSITIVE } else { 1.0 };
    let percent = text.trim_end_matches('%').parse::<f64>().ok();
    (percent.filter(|percent| (least..100.0).contains(percent)).map(|percent| percent / 100.0))
        .ok_or("give a percentage above 0 and below 100, such as 5%")
}
