//! `tailsight completions`.

use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, CommandFactory, ValueHint};
use clap_complete::Shell;
use tailsight_load::Protocol;
use tailsight_report::DiffVerdict;

use crate::{Cli, output};

/// Print a script that completes commands, flags and their values in your shell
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
        clap_complete::generate(self.shell, &mut offered(), "tailsight", &mut script);
        // After an argument that is described with two colons, zsh offers no more flags.
        let script = String::from_utf8_lossy(&script);
        output::print_plain(&script.replace("\n'*::", "\n'*:"))
    }
}

/// The command line as a shell should offer it. The generator would list what is hidden, and offer
/// files for every value that has a parser of its own.
fn offered() -> Command {
    let mut cli = Cli::command();
    cli.build();
    let is_shown = |command: &&Command| !command.is_hide_set() && command.get_name() != "help";
    let commands = cli.get_subcommands().filter(is_shown).map(|command| {
        // `demo` hands its flags on to `analyze`.
        let lender = cli.find_subcommand("analyze").filter(|_| command.get_name() == "demo");
        let args = lender.unwrap_or(command).get_arguments().filter(|arg| {
            !arg.is_hide_set()
                && arg.get_id() != "help"
                && (lender.is_none() || !arg.is_positional())
        });
        let about = command.get_about().cloned().unwrap_or_default();
        Command::new(command.get_name().to_owned()).about(about).args(args.map(offered_arg))
    });
    Command::new("tailsight").version(env!("CARGO_PKG_VERSION")).subcommands(commands)
}

fn offered_arg(arg: &Arg) -> Arg {
    let mut offered = Arg::new(arg.get_id().clone()).action(arg.get_action().clone());
    offered = offered.help(arg.get_help().cloned().unwrap_or_default());
    if let Some(long) = arg.get_long() {
        offered = offered.long(long.to_owned());
    }
    if !arg.get_action().takes_values() {
        return offered;
    }
    offered = offered.num_args(arg.get_num_args().unwrap_or_default());
    let (words, name) = (words(arg), arg.get_value_names().and_then(<[_]>::first));
    match (arg.get_value_hint(), name.map(|it| it.as_str())) {
        _ if arg.is_require_equals_set() => offered.num_args(0).action(clap::ArgAction::SetTrue),
        _ if !words.is_empty() => offered.value_parser(PossibleValuesParser::new(words)),
        (_, Some("DIR")) => offered.value_hint(ValueHint::DirPath),
        (ValueHint::AnyPath, _) | (_, Some("FILE" | "INPUT" | "PATH")) => {
            offered.value_hint(ValueHint::FilePath)
        }
        _ => offered.value_hint(ValueHint::Other),
    }
}

/// The usual values, where a parser also takes other spellings and so lists none.
fn words(arg: &Arg) -> Vec<String> {
    let words = match arg.get_long() {
        Some("arrivals") => vec!["constant", "poisson", "bursty"],
        Some("fail-on") => DiffVerdict::ALL.map(DiffVerdict::name).into(),
        Some("method") => vec!["GET", "POST", "PUT", "PATCH", "DELETE"],
        Some("metric") => vec!["latency", "ttft"],
        Some("protocol") => Protocol::names().collect(),
        Some("stamp") => vec!["start", "end"],
        Some("unit") => vec!["ns", "us", "ms", "s"],
        _ => return arg.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect(),
    };
    words.into_iter().map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_that_is_offered_is_accepted() {
        let (cli, mut tried) = (Cli::command(), 0);
        for arg in cli.get_subcommands().flat_map(Command::get_arguments) {
            let alone = Arg::new("value").value_parser(arg.get_value_parser().clone());
            for word in words(arg).into_iter().filter(|_| arg.get_action().takes_values()) {
                let parsed = Command::new("it").arg(&alone).try_get_matches_from(["it", &word]);
                assert!(parsed.is_ok(), "{} {word}", arg.get_id());
                tried += 1;
            }
        }
        assert!(tried > 100, "{tried}");
    }
}
