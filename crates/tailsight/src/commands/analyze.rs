//! `tailsight analyze`.

use tailsight_analysis::Options;
use tailsight_model::Nanos;
use tailsight_model::time::parse_duration;
use tailsight_report::html;

use crate::arguments::{InputArgs, OutputArgs, SelectionArgs};
use crate::export::TableFile;
use crate::invocation::Invocation;
use crate::output;
use crate::page::PageArgs;

/// Find the stage that makes the slow requests slow
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailsight analyze traces.jsonl.gz --html report.html
  tailsight analyze triton-traces/ --by version --from 30s
  tailsight analyze http://clickhouse:8123 --service embed --since 1h
  tailsight analyze timings.csv --unit ms --json")]
pub struct Analyze {
    /// The latency to stay within, such as 200ms. If the typical request misses it, that is explained too
    #[arg(long, value_name = "DURATION", value_parser = objective)]
    slo: Option<Nanos>,
    /// Also write one row a request, with its critical-path time in each stage: .csv or .parquet
    #[arg(long, value_name = "FILE", value_parser = TableFile::parse)]
    export: Option<TableFile>,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    selection: SelectionArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    page: PageArgs,
}

impl Analyze {
    pub fn run(self, invocation: &Invocation) -> anyhow::Result<()> {
        let study =
            self.input.open(Options { slo: self.slo, ..self.input.options(&self.selection) })?;
        if let Some(file) = &self.export {
            file.save(&study, &self.input.inputs)?;
        }
        let report = tailsight_pipeline::analyze(&study, &invocation.arguments)?;
        self.page.write(invocation, |invocation| {
            html::analysis_page(&report, &tailsight_charts::charts(&study, &report), invocation)
        })?;
        output::print_suggesting(&report, report.input(), &self.output, &invocation.arguments)
    }
}

/// It also takes a limit on the latency as `sweep` writes it.
pub(super) fn objective(text: &str) -> Result<Nanos, &'static str> {
    let as_in_sweep = || text.parse::<tailsight_sweep::Objective>().ok()?.latency_limit();
    parse_duration(text).or_else(as_in_sweep).ok_or(
        "give a length of time with its unit, such as 200ms or 'p99<200ms'. For the first token, \
         add --metric ttft",
    )
}
