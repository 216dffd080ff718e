//! The `tailsight` command: arguments and wiring only.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod allocator;
mod arguments;
mod budget_file;
mod commands;
mod console;
mod export;
mod gate;
mod invocation;
mod network;
mod output;
mod page;
mod reading;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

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
    let mut definition = Cli::command();
    let matches = definition.get_matches_mut();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match cli.command.run(&invocation::Invocation::new(&definition, &matches)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<gate::GateFailed>() => ExitCode::from(EXIT_GATE_FAILED),
        Err(error) => {
            output::complain("error", &format!("{error:#}"));
            ExitCode::from(EXIT_UNUSABLE)
        }
    }
}

#[cfg(test)]
mod tests {
    use tailsight_model::ChangeKind;
    use tailsight_report::Flag;

    use super::*;

    #[test]
    fn every_flag_that_a_message_names_exists() {
        let cli = Cli::command();
        for flag in
            Flag::ALL.iter().copied().chain(ChangeKind::ALL.iter().map(|&it| Flag::Change(it)))
        {
            let mut args = cli.get_subcommands().flat_map(|command| command.get_arguments());
            assert!(args.any(|arg| arg.get_long() == Some(flag.name())), "{flag}");
        }
    }
}
