//! The `analyze` with which a run ends.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tailsight_analysis::{Arguments, Instant, Metric, Options, Study};
use tailsight_collect::recorder;
use tailsight_formats::ReadOptions;
use tailsight_load::Summary;
use tailsight_model::Nanos;
use tailsight_model::time::MILLISECOND;
use tailsight_report::{Analysis, shell_word};

use crate::commands::analyze::objective;
use crate::output;

/// Analysis holds all that it reads in memory, which the end of a soak run must not exhaust.
const MAX_FOLDER_BYTES: u64 = 128 << 20;
/// The very last may hold only a moment.
const LAST_LOGS: usize = 2;

#[derive(clap::Args)]
#[command(next_help_heading = "Diagnosis")]
pub struct DiagnosisArgs {
    /// The latency to stay within, such as 200ms. If the typical request misses it, that is explained too
    #[arg(long, value_name = "DURATION", value_parser = objective)]
    slo: Option<Nanos>,
    /// What to explain: latency, end to end, or ttft, the time to the first token
    #[arg(long, default_value = "latency")]
    metric: Metric,
    /// Only send and save
    #[arg(long, conflicts_with_all = ["slo", "metric"])]
    no_diagnosis: bool,
}

#[derive(Default)]
pub struct Diagnosis {
    pub analysis: Option<Analysis>,
    /// The files that were read, if not all were.
    pub only: Vec<String>,
    /// What gives `analyze` the same requests.
    pub arguments: String,
}

impl DiagnosisArgs {
    /// The run is saved by now, so a failure here is only a warning.
    pub fn of(&self, summary: &Summary, recorded: Option<&recorder::Summary>) -> Diagnosis {
        let mut inputs = vec![summary.folder.clone()];
        let triton_files = recorded.map_or(&[][..], |it| &it.triton_files);
        inputs.extend(triton_files.iter().flat_map(|file| numbered_parts(Path::new(file))));
        if inputs.len() == 1 && !triton_files.is_empty() {
            let files = triton_files.join(".*, ");
            output::note(&format!(
                "Triton wrote {files}.* on its own host. Give them to analyze too."
            ));
        }
        // Triton's files may also hold requests from before the run.
        let from = recorded.filter(|_| inputs.len() > 1).map(|it| it.manifest.first.wall_ns);
        let mut diagnosis = Diagnosis {
            arguments: self.arguments(&inputs, from).selection,
            ..Diagnosis::default()
        };
        if self.no_diagnosis || summary.run.requests.total == 0 {
            return diagnosis;
        }
        if inputs.iter().map(|path| size(path)).sum::<u64>() > MAX_FOLDER_BYTES {
            inputs = summary.logs[summary.logs.len().saturating_sub(LAST_LOGS)..].to_vec();
            diagnosis.only = inputs.iter().map(|log| log.display().to_string()).collect();
        }
        match self.analyze(&inputs, from) {
            Ok(analysis) => diagnosis.analysis = Some(analysis),
            Err(error) => output::complain("warning", &format!("there is no diagnosis: {error:#}")),
        }
        diagnosis
    }

    fn analyze(&self, inputs: &[PathBuf], from: Option<Nanos>) -> Result<Analysis> {
        let recording = tailsight_formats::load(inputs, &ReadOptions::default(), &())?;
        let options = Options {
            metric: self.metric,
            slo: self.slo,
            from: from.map(Instant::Wall),
            arguments: self.arguments(inputs, from),
            ..Options::default()
        };
        Ok(tailsight_analysis::analyze(&Study::new(recording, options)?))
    }

    fn arguments(&self, inputs: &[PathBuf], from: Option<Nanos>) -> Arguments {
        let words: Vec<_> = inputs.iter().map(|path| shell_word(&path.to_string_lossy())).collect();
        let inputs =
            if words.len() > 4 { format!("{} TRITON_FILES...", words[0]) } else { words.join(" ") };
        let from = from.map_or(String::new(), |from| format!(" --from {}", from / MILLISECOND));
        let metric = if self.metric == Metric::Ttft { " --metric ttft" } else { "" };
        Arguments { selection: format!("{inputs}{from}{metric}"), inputs }
    }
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
