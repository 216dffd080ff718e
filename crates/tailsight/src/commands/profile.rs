//! `tailsight profile`.

use std::path::PathBuf;

use tailsight_report::{Input, html};

use crate::arguments::OutputArgs;
use crate::invocation::Invocation;
use crate::output;
use crate::page::PageArgs;
use crate::reading::reading;

/// Say where a model's steps spend their time, and why the slow ones are slow
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailsight profile trace.json.gz --html steps.html
  tailsight profile ranks/
  tailsight profile report.sqlite --step 'batch *'")]
pub struct Profile {
    /// Files or folders from torch.profiler, ONNX Runtime or `nsys export --type sqlite`; - is
    /// standard input
    #[arg(required = true, value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// The name of the ranges that are steps, with * for any text [default: a server's own steps,
    /// ProfilerStep, a model's runs, or else ranges that repeat]
    #[arg(long, value_name = "NAME")]
    step: Option<String>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    page: PageArgs,
}

impl Profile {
    pub fn run(self, invocation: &Invocation) -> anyhow::Result<()> {
        let report = reading(|watchers| {
            tailsight_pipeline::profile(&self.inputs, self.step.as_deref(), watchers)
        })?;
        self.page.write(invocation, |invocation| html::profile_page(&report, invocation))?;
        output::print(
            &report,
            &Input { problems: report.problems.clone(), ..Input::default() },
            &self.output,
        )
    }
}
