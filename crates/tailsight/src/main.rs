//! The `tailsight` command: arguments and wiring only.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod allocator;
mod arguments;
mod budget_file;
mod commands;
mod config;
mod console;
mod export;
mod gate;
mod loading;
mod memory;
mod network;
mod output;
mod page;
mod remote;
mod signals;
mod stores;
mod typed;
mod urls;

use std::process::ExitCode;

use clap::Parser;

const EXIT_GATE_FAILED: u8 = 1;
const EXIT_UNUSABLE: u8 = 2;

/// Shows where an inference service's p99 goes, from the telemetry that it already has.
#[derive(Parser)]
#[command(name = "tailsight", version)]
#[command(after_help = "Start with:
  tailsight demo
  tailsight analyze traces.jsonl")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    allocator::keep_small_blocks();
    match Cli::parse().command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<gate::GateFailed>() => ExitCode::from(EXIT_GATE_FAILED),
        Err(error) => {
            output::complain("error", &format!("{error:#}"));
            ExitCode::from(EXIT_UNUSABLE)
        }
    }
}
