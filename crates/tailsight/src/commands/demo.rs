//! `tailsight demo`.

use std::ffi::OsString;
use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result};
use tailsight_report::shell_word;

use crate::output;

const RECORDING: &[u8] = include_bytes!("../../../../examples/embedding-service.otlp.jsonl.gz");

/// Diagnose a real recording that comes with Tailsight
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailsight demo
  tailsight demo --html report.html")]
pub struct Demo {
    /// Any flags of `tailsight analyze`
    #[arg(value_name = "FLAG", trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<OsString>,
}

impl Demo {
    pub fn run(self) -> Result<()> {
        // The file is kept, so that the commands which the report suggests can be run.
        let (mut file, path) = (tempfile::Builder::new().prefix("tailsight-demo-"))
            .suffix(".jsonl.gz")
            .tempfile()
            .and_then(|file| file.keep().map_err(|error| error.error))
            .context("cannot save the recording. Set TMPDIR to a folder that can be written to")?;
        file.write_all(RECORDING).with_context(|| format!("cannot write {}", path.display()))?;
        output::note("An embedding service, recorded with OpenTelemetry:");
        output::note(&format!("$ tailsight analyze {}", shell_word(&path.to_string_lossy())));
        output::note("");

        // Its own process, since a report quotes the command line that made it.
        let status = std::env::current_exe()
            .and_then(|ours| Command::new(ours).arg("analyze").arg(&path).args(self.flags).status())
            .context("cannot run tailsight analyze")?;
        std::process::exit(status.code().unwrap_or(crate::EXIT_UNUSABLE.into()))
    }
}
