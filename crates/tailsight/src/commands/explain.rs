//! `tailsight explain`.

use std::path::PathBuf;

use tailsight_pipeline::Inputs;

use crate::arguments::{InputArgs, OutputArgs, SelectionArgs};
use crate::reading::reading;
use crate::{export, output};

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
    pub fn run(self) -> anyhow::Result<()> {
        let inputs = Inputs { request: self.request.clone(), ..self.input.describe() };
        let study = reading(|watchers| inputs.open(self.input.options(&self.selection), watchers))?;
        let report = tailsight_causes::explain(&study, self.request.as_deref())?;
        if let Some(path) = &self.perfetto {
            let trace = report.to_perfetto();
            export::save(path, export::Kind::Perfetto, &self.input.inputs, |out| {
                let json = tailsight_report::text::printable_json(serde_json::to_string(&trace)?);
                Ok(std::io::Write::write_all(out, json.as_bytes())?)
            })?;
        }
        output::print(&report, &report.input, &self.output)
    }
}
