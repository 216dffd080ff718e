//! The command line as typed, for suggesting the next command.

use std::path::PathBuf;

use tailsight_analysis::Arguments;
use tailsight_report::shell_word;

/// A glob's many files are not spelled out.
const MAX_WORDS: usize = 12;
/// What belongs to this command alone: switches, and flags with a value.
const OWN_SWITCHES: &[&str] = &["--json", "--all", "--strict"];
const OWN_FLAGS: &[&str] =
    &["--color", "--slo", "--request", "--html", "--budget", "--junit", "--export", "--perfetto"];

pub fn arguments(inputs: &[PathBuf]) -> Arguments {
    let inputs = inputs.iter().map(|path| path.to_string_lossy().into_owned());
    Arguments { inputs: joined(inputs.collect()), selection: selection() }
}

/// The inputs, and the flags that say how to read them and which requests to take.
pub fn selection() -> String {
    let mut typed = std::env::args_os().skip(2).map(|word| word.to_string_lossy().into_owned());
    let mut words = Vec::new();
    while let Some(word) = typed.next() {
        match word.split('=').next().unwrap_or_default() {
            flag if OWN_FLAGS.contains(&flag) && flag == word => drop(typed.next()),
            flag if OWN_FLAGS.contains(&flag) || OWN_SWITCHES.contains(&flag) => {}
            _ => words.push(word),
        }
    }
    joined(words)
}

/// All of it, without secrets.
pub fn command() -> String {
    let typed = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let words = crate::urls::without_secrets(typed);
    words.iter().fold("tailsight".to_owned(), |line, word| line + " " + &shell_word(word))
}

fn joined(words: Vec<String>) -> String {
    let words = crate::urls::without_secrets(words);
    match words.len() {
        0..=MAX_WORDS => words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" "),
        _ => "INPUT...".to_owned(),
    }
}
