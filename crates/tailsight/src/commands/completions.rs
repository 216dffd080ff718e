//! `tailsight completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, output};

/// Print a script that completes commands and flags in your shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailsight completions bash > ~/.local/share/bash-completion/completions/tailsight
  tailsight completions zsh > ~/.zfunc/_tailsight
  tailsight completions fish > ~/.config/fish/completions/tailsight.fish")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> anyhow::Result<()> {
        // Through a buffer, because the generator panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "tailsight", &mut script);
        output::print_plain(&String::from_utf8_lossy(&script))
    }
}
