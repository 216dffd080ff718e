//! `tailsight analyze`.

use crate::arguments::{InputArgs, OutputArgs, SelectionArgs};
use crate::{loading, output};

/// Find the stage that makes the slow requests slow
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailsight analyze traces.jsonl.gz
  tailsight analyze triton-traces/ --by version --from 30s
  tailsight analyze timings.csv --unit ms --json")]
pub struct Analyze {
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    output: OutputArgs,
}

impl Analyze {
    pub fn run(self) -> anyhow::Result<()> {
        let study = loading::study(&self.input, &self.selection)?;
        let mut report = tailsight_analysis::analyze(&study);
        report.metrics = tailsight_analysis::metrics_alone(&study)?;
        output::print(&report, &report.input, &self.output)
    }
}
