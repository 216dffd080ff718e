//! From arguments to a recording that is ready to be questioned.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tailsight_analysis::metrics::MetricsOptions;
use tailsight_analysis::{Instant, Options, Study};
use tailsight_formats::{Progress, ReadOptions};
use tailsight_model::{Nanos, Recording};

use crate::arguments::{InputArgs, SelectionArgs};
use crate::{config, memory, output, urls};

/// A quicker read is over before a bar could be of use.
const PROGRESS_DELAY: Duration = Duration::from_millis(300);

pub fn study(input: &InputArgs, selection: &SelectionArgs, slo: Option<Nanos>) -> Result<Study> {
    let (recording, options) = recording(input, selection, slo)?;
    Ok(Study::new(recording, options)?)
}

/// What a study is made of, for a command that makes several from one read.
pub fn recording(
    input: &InputArgs,
    selection: &SelectionArgs,
    slo: Option<Nanos>,
) -> Result<(Recording, Options)> {
    let mut options = Options {
        percentile: selection.percentile,
        metric: selection.metric,
        service: selection.service.clone(),
        by: selection.by.clone(),
        conditions: selection.conditions.clone(),
        from: selection.from.or(input.since()),
        to: selection.to,
        slo,

        kinds: input.config.as_deref().map(config::read).transpose()?.unwrap_or_default(),
    };
    let recording = read(input, Some(selection), &mut options.from, options.to)?;
    if recording.log.spans_read == 0 && recording.series.is_empty() {
        let remedy = "Check that tracing is on and that the service has had requests";
        return Err(found_none("spans", remedy, input, &recording));
    }
    Ok((recording, options))
}

pub fn study_of_metrics(input: &InputArgs, options: &MetricsOptions) -> Result<Study> {
    let recording = read(input, None, &mut { options.from }, options.to)?;
    if recording.series.is_empty() {
        let remedy = match recording.log.spans_read {
            0 => "Pass the reply of the server's /metrics, or of a query for its raw series",
            _ => "For traces and request logs, use tailsight analyze",
        };
        return Err(found_none("metrics", remedy, input, &recording));
    }
    Ok(Study::new(recording, Options::default())?)
}

fn found_none(what: &str, remedy: &str, input: &InputArgs, recording: &Recording) -> Error {
    for problem in recording.log.problems() {
        output::complain(
            "warning",
            &format!("{}: {}", recording.source_name(problem.source), problem.message),
        );
    }
    let names = urls::without_secrets(input.inputs.iter().map(|path| path.display().to_string()));
    anyhow!("found no {what} in {}. {remedy}", names.join(", "))
}

fn read(
    input: &InputArgs,
    selection: Option<&SelectionArgs>,
    from: &mut Option<Instant>,
    to: Option<Instant>,
) -> Result<Recording> {
    let mut traces = crate::remote::Traces::new(input, selection);
    let (paths, mut fetched, extracts) = urls::fetch(input, from, to, &mut traces)?;
    fetched.extend(traces.take_inputs());
    let bar = Bar(ProgressBar::hidden());
    let options = ReadOptions {
        unit: input.unit,
        anchor: input.anchor,
        gpu_timezone: input.gpu_timezone.clone(),
        max_memory: input.max_memory.unwrap_or_else(|| memory::installed() / 2),
        ..ReadOptions::default()
    };
    let recording = tailsight_formats::load_with(&paths, &fetched, &options, &bar);
    bar.0.finish_and_clear();
    let mut recording = recording?;
    traces.describe(&mut recording);
    extracts.weigh(&mut recording);
    Ok(recording)
}

/// Drawn on standard error, and only if that is a terminal.
struct Bar(ProgressBar);

impl Progress for Bar {
    fn begin(&self, total: Option<u64>) {
        let template = match total {
            Some(_) => "Reading {bar:40} {decimal_bytes} of {decimal_total_bytes}, {eta} left",
            None => "Reading {spinner} {decimal_bytes}",
        };
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.0.set_style(style);
        }
        self.0.set_length(total.unwrap_or(u64::MAX));
    }

    fn advance(&self, bytes: u64) {
        if self.0.is_hidden() && self.0.elapsed() > PROGRESS_DELAY {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.0.inc(bytes);
    }
}
