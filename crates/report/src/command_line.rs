//! The commands that reports suggest, spelled for a shell.

use tailsight_model::{Change, What};

use crate::Flag;

/// For a message that points to it.
pub const ANALYZE: &str = "tailsight analyze";
/// A glob's many files are not spelled out.
const MAX_WORDS: usize = 12;

/// What gives another command the same requests. None of it may hold a secret.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arguments {
    pub inputs: Vec<Operand>,
    /// What a server's URL needs in order to mean the same data again.
    pub range: Vec<(Flag, String)>,
    /// The flags that say how to read the inputs and which requests to take, each by its long name.
    pub flags: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Path(String),
    /// All files that start with this path and a dot.
    Parts(String),
}

impl Arguments {
    pub fn with(mut self, flag: Flag, value: impl ToString) -> Arguments {
        self.flags.push((flag.name().to_owned(), value.to_string()));
        self
    }

    pub fn inputs(&self) -> String {
        joined(self.operands().collect())
    }

    /// The inputs with the flags.
    pub fn selection(&self) -> String {
        let flags =
            self.flags.iter().flat_map(|(name, value)| [format!("--{name}"), shell_word(value)]);
        joined(self.operands().chain(flags).collect())
    }

    fn operands(&self) -> impl Iterator<Item = String> {
        let inputs = self.inputs.iter().map(|input| match input {
            Operand::Path(path) => shell_word(path),
            Operand::Parts(path) => shell_word(path) + ".*",
        });
        inputs.chain(self.range.iter().map(|(flag, value)| format!("{flag} {value}")))
    }
}

fn joined(words: Vec<String>) -> String {
    if words.len() > MAX_WORDS { "INPUT...".to_owned() } else { words.join(" ") }
}

/// Quoted, if a shell would need that.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| "...".to_owned(), Into::into)
}

/// As `whatif` takes them.
pub fn change_flags(changes: &[Change]) -> String {
    let spell = |change @ Change { target, what }: &Change| {
        let flag = Flag::Change(what.kind());
        let argument = match target {
            None if matches!(what, What::Continuous(true) | What::Balance) => {
                return flag.to_string();
            }
            None if *what == What::Continuous(false) => return format!("{flag}=false"),
            _ => change.argument(),
        };
        let is_plain = argument.chars().all(|c| c.is_ascii_alphanumeric() || "=,._-".contains(c));
        format!("{flag} {}", if is_plain { argument } else { shell_word(&argument) })
    };
    Vec::from_iter(changes.iter().map(spell)).join(" ")
}

#[cfg(test)]
mod tests {
    use tailsight_model::ChangeKind::*;

    use super::*;

    #[test]
    fn a_change_is_printed_as_it_can_be_typed() {
        let printed = |kind, text| change_flags(&[Change::parse(kind, text).unwrap()]);
        assert_eq!(printed(Buckets, "128, 32"), "--buckets 32,128");
        assert_eq!(printed(Window, "ranker=500us"), "--window ranker=0.5ms");
        assert_eq!(printed(Cache, "GET a=b=80%"), "--cache 'GET a=b=0.8'");
        assert_eq!(printed(Priority, "tier=gold"), "--priority tier=gold");
        assert_eq!(printed(Traffic, "2x"), "--traffic 2");
    }
}
