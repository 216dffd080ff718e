//! One file for each command: its own flags, and its wiring.

mod analyze;
mod check;
mod completions;
mod demo;
mod diff;
mod explain;
mod load;
mod metrics;
mod profile;
mod proxy;
mod record;
mod serve;
mod sweep;
mod tune;
mod whatif;

use tailsight_pipeline::tune::keeper;

#[derive(clap::Subcommand)]
pub enum Command {
    Analyze(analyze::Analyze),
    Explain(explain::Explain),
    Metrics(metrics::Metrics),
    Profile(profile::Profile),
    Diff(diff::Diff),
    Check(check::Check),
    #[command(name = "whatif")]
    WhatIf(Box<whatif::WhatIf>),
    Proxy(Box<proxy::Proxy>),
    Record(record::Record),
    Serve(serve::Serve),
    Load(Box<load::Load>),
    Sweep(Box<sweep::Sweep>),
    Tune(Box<tune::Tune>),
    Demo(demo::Demo),
    Completions(completions::Completions),
    #[command(name = tailsight_pipeline::WATCHDOG_COMMAND, hide = true)]
    Watchdog,
    #[command(name = keeper::KEEPER_COMMAND, hide = true)]
    Keeper {
        command: Vec<String>,
    },
}

impl Command {
    pub fn run(self, invocation: &crate::invocation::Invocation) -> anyhow::Result<()> {
        match self {
            Command::Analyze(command) => command.run(invocation),
            Command::Explain(command) => command.run(),
            Command::Metrics(command) => command.run(),
            Command::Profile(command) => command.run(invocation),
            Command::Diff(command) => command.run(invocation),
            Command::Check(command) => command.run(invocation),
            Command::WhatIf(command) => command.run(),
            Command::Proxy(command) => command.run(),
            Command::Record(command) => command.run(),
            Command::Serve(command) => command.run(),
            Command::Load(command) => command.run(),
            Command::Sweep(command) => command.run(invocation),
            Command::Tune(command) => command.run(invocation),
            Command::Demo(command) => command.run(),
            Command::Completions(command) => command.run(),
            Command::Watchdog => tailsight_pipeline::watch_over_tritons(),
            Command::Keeper { command } => keeper::keep_server(&command),
        }
    }
}
