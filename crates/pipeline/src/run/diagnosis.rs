//! The diagnosis with which a run ends.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use tailsight_analysis::{Instant, Metric, Options, Study};
use tailsight_collect::{Observer, machine, recorder};
use tailsight_formats::ReadOptions;
use tailsight_model::Nanos;
use tailsight_model::time::MILLISECOND;
use tailsight_report::{Analysis, Arguments, Flag, Operand};
use tailsight_sweep::Objectives;

use super::Run;

/// Analysis holds all that it reads in memory, which the end of a soak run must not exhaust.
const MAX_FOLDER_BYTES: u64 = 128 << 20;
/// The very last may hold only a moment.
const LAST_LOGS: usize = 2;

pub struct Diagnosis {
    pub analysis: Option<Analysis>,
    pub study: Option<Study>,
    /// The files that were read, if not all were.
    pub only: Vec<String>,
    /// What gives `analyze` the same requests.
    pub arguments: Arguments,
}

/// What to explain of a run that is held to these objectives.
pub fn options_for(objectives: &Objectives) -> Options {
    Options {
        slo: objectives.tightest_limit(),
        metric: if objectives.end_at_first_token() { Metric::Ttft } else { Metric::Latency },
        ..Options::default()
    }
}

impl Run {
    /// Copies Triton's trace files into the run's folder, since its next start writes over them.
    pub(crate) fn keep_triton_files(&self) -> Result<()> {
        let Some(recorded) = &self.recorded else { return Ok(()) };
        let parts = recorded.triton_files.iter().flat_map(|file| numbered_parts(Path::new(file)));
        let parts = parts.filter(|part| !is_older(part, recorded.manifest.first.wall_ns));
        for (nth, part) in parts.enumerate() {
            let copy = self.summary.folder.join(format!("triton.{nth}.json"));
            fs::copy(&part, copy).with_context(|| format!("cannot copy {}", part.display()))?;
        }
        Ok(())
    }

    pub fn diagnose(&self, options: Option<Options>, observer: &dyn Observer) -> Diagnosis {
        let (summary, recorded) = (&self.summary, self.recorded.as_ref());
        let options = options.filter(|_| summary.run.requests.total > 0);
        diagnose(&summary.folder, &summary.logs, recorded, options, observer)
    }
}

/// The run is saved by now, so a failure here is only a warning. Without `options` nothing is read.
pub(crate) fn diagnose(
    folder: &Path,
    logs: &[PathBuf],
    recorded: Option<&recorder::Summary>,
    options: Option<Options>,
    observer: &dyn Observer,
) -> Diagnosis {
    let (mut inputs, mut operands) = (vec![folder.to_owned()], vec![operand(folder)]);
    let began = recorded.map_or(0, |it| it.manifest.first.wall_ns);
    for file in recorded.iter().flat_map(|it| &it.triton_files) {
        let mut parts = numbered_parts(Path::new(file));
        parts.retain(|part| !is_older(part, began));
        if parts.is_empty() {
            observer.note(&format!("Triton wrote {file}.* on its own host. Analyse them too."));
        } else {
            inputs.extend(parts);
            operands.push(Operand::Parts(file.clone()));
        }
    }
    // Triton's files may also hold requests from before the run.
    let from = recorded.filter(|_| inputs.len() > 1).map(|it| it.manifest.first.wall_ns);
    let mut only = Vec::new();
    if options.is_some() && inputs.iter().map(|path| size(path)).sum::<u64>() > MAX_FOLDER_BYTES {
        inputs = logs[logs.len().saturating_sub(LAST_LOGS)..].to_vec();
        let host = folder.join(machine::FILE);
        inputs.extend((1..MAX_FOLDER_BYTES).contains(&size(&host)).then_some(host));
        only = inputs.iter().map(|log| log.display().to_string()).collect();
        operands = inputs.iter().map(|log| operand(log)).collect();
    }
    let mut arguments = Arguments { inputs: operands, ..Arguments::default() };
    if let Some(from) = from {
        arguments = arguments.with(Flag::From, from / MILLISECOND);
    }
    if options.as_ref().is_some_and(|it| it.metric == Metric::Ttft) {
        arguments = arguments.with(Flag::Metric, Metric::Ttft.name());
    }
    let from = from.map(Instant::Wall);
    let study = options.map(|options| study(&inputs, Options { from, ..options })).transpose();
    let study = study.unwrap_or_else(|error| {
        observer.warn(&format!("there is no diagnosis: {error:#}"));
        None
    });
    let analysis = study.as_ref().map(|study| {
        let mut analysis = tailsight_causes::analyze_requests(study);
        crate::questions::drop_fruitless_trials(study, &mut analysis);
        analysis
    });
    Diagnosis { analysis, study, only, arguments }
}

fn study(inputs: &[PathBuf], options: Options) -> Result<Study> {
    let recording = tailsight_formats::load(inputs, &ReadOptions::default(), &())?;
    Ok(Study::new(recording, options)?)
}

/// The idle time since an earlier run would make this one's workers seem less busy.
fn is_older(file: &Path, than: Nanos) -> bool {
    let written = file.metadata().and_then(|file| file.modified());
    written.is_ok_and(|at| at < UNIX_EPOCH + Duration::from_nanos(than as u64))
}

fn operand(path: &Path) -> Operand {
    Operand::Path(path.to_string_lossy().into())
}

/// `PATH.0`, `PATH.1` and so on, if they are on this machine.
fn numbered_parts(path: &Path) -> Vec<PathBuf> {
    let entries = path.parent().and_then(|folder| fs::read_dir(folder).ok());
    let is_part = |file: &PathBuf| {
        let number = file.extension().and_then(|end| end.to_str()?.parse::<u64>().ok());
        number.is_some() && file.file_stem() == path.file_name()
    };
    let mut parts: Vec<_> =
        entries.into_iter().flatten().flatten().map(|it| it.path()).filter(is_part).collect();
    parts.sort();
    parts
}

/// A run's folder is three levels deep at most.
fn size(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| size(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}
