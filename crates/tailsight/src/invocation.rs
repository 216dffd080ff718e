//! The command as clap understood it, without secrets, for repeating it and suggesting the next.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command};
use tailsight_net::public_url;
use tailsight_report::{Arguments, Operand, html, shell_word};

use crate::arguments::{InputArgs, SelectionArgs};

/// The ends of their names. A body or a command may hold a key as well as a header may.
const SECRET_FLAGS: [&str; 4] = ["header", "body", "extra", "start"];

#[derive(Default)]
pub struct Invocation {
    command: String,
    /// What gives another command the same requests.
    pub arguments: Arguments,
}

impl Invocation {
    pub fn new(cli: &Command, matches: &ArgMatches) -> Invocation {
        let Some((name, matches)) = matches.subcommand() else { return Invocation::default() };
        let shared = SelectionArgs::augment_args(InputArgs::augment_args(Command::new("shared")));
        let mut typed: Vec<&Arg> = (cli.find_subcommand(name).into_iter())
            .flat_map(Command::get_arguments)
            .filter(|arg| {
                matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine)
            })
            .collect();
        typed.sort_by_key(|arg| matches.index_of(arg.get_id().as_str()));

        let (mut words, mut arguments) = (vec![format!("tailsight {name}")], Arguments::default());
        for arg in typed {
            let is_shared = shared.get_arguments().any(|it| it.get_id() == arg.get_id());
            for value in values(arg, matches) {
                words.extend(arg.get_long().map(|long| format!("--{long}")));
                words.extend(arg.get_action().takes_values().then(|| shell_word(&value)));
                match arg.get_long() {
                    _ if !is_shared => {}
                    Some(long) => arguments.flags.push((long.to_owned(), value)),
                    None => arguments.inputs.push(Operand::Path(value)),
                }
            }
        }
        Invocation { command: words.join(" "), arguments }
    }

    pub fn for_page(&self) -> html::Invocation {
        html::Invocation { command: self.command.clone(), arguments: self.arguments.selection() }
    }
}

/// One for each operand, and for each time that a flag was given.
fn values(arg: &Arg, matches: &ArgMatches) -> Vec<String> {
    let is_secret =
        arg.get_long().is_some_and(|long| SECRET_FLAGS.iter().any(|it| long.ends_with(it)));
    let shown = |value: &std::ffi::OsStr| match value.to_string_lossy() {
        _ if is_secret => "...".to_owned(),
        value => public_url(&value).unwrap_or(value.into_owned()),
    };
    let given = matches.get_raw_occurrences(arg.get_id().as_str()).into_iter().flatten();
    match arg.is_positional() {
        true => given.flatten().map(shown).collect(),
        false => given.map(|list| Vec::from_iter(list.map(shown)).join(",")).collect(),
    }
}
