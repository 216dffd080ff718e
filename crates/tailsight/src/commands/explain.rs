//! `tailsight explain`.

use std::path::PathBuf;

use crate::arguments::{InputArgs, OutputArgs, SelectionArgs};
use crate::{export, loading, output};

/// Show one request's timeline beside a typical one
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailsight explain traces.jsonl.gz
  tailsight explain traces.jsonl.gz --request 2878d5cb")]
pub struct Explain {
    /// A request id, or a trace id or its start [default: a representative slow request]
    #[arg(long, value_name = "ID")]
    request: Option<String>,
    /// Also write the request and its control as a trace that ui.perfetto.dev opens
    #[arg(long, value_name = "FILE")]
    perfetto: Option<PathBuf>,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Explain {
    pub fn run(mut self) -> anyhow::Result<()> {
        self.input.remote.request.clone_from(&self.request);
        let study = loading::study(&self.input, &self.selection, None)?;
        let report = tailsight_analysis::explain::explain(&study, self.request.as_deref())?;
        if let Some(path) = &self.perfetto {
            let trace = report.to_perfetto();
            export::save(path, &self.input.inputs, |out| Ok(serde_json::to_writer(out, &trace)?))?;
        }
        output::print(&report, &report.input, &self.output)
    }
}
