//! The `tailsight` command: arguments and wiring only.

mod arguments;
mod config;
mod loading;
mod output;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::arguments::{Cli, Command};

const EXIT_UNUSABLE: u8 = 2;

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::complain("error", &format!("{error:#}"));
            ExitCode::from(EXIT_UNUSABLE)
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Analyze { input, selection, output } => {
            let report = tailsight_analysis::analyze(&loading::study(&input, &selection)?);
            output::print(&report, &report.input, &output)
        }
        Command::Explain { input, request, selection, output } => {
            let study = loading::study(&input, &selection)?;
            let report = tailsight_analysis::explain(&study, request.as_deref())?;
            output::print(&report, &report.input, &output)
        }
    }
}
