//! One file for each command: its own flags, and its wiring.

mod analyze;
mod explain;

#[derive(clap::Subcommand)]
pub enum Command {
    Analyze(analyze::Analyze),
    Explain(explain::Explain),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Command::Analyze(command) => command.run(),
            Command::Explain(command) => command.run(),
        }
    }
}
