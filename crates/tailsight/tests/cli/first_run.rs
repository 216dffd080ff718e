//! What a newcomer meets first: the help, the demo and completions.

use std::process::Command;

use crate::support::*;

fn commands() -> Vec<String> {
    let help = tailsight(&["--help"]).text();
    let list = help.split("\n\n").find_map(|part| part.strip_prefix("Commands:\n")).unwrap();
    let names = list.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).map(str::to_owned).collect()
}

#[test]
fn every_command_has_an_example_and_is_in_the_manual() {
    let manual = std::fs::read_to_string(repository().join("docs/commands.md")).unwrap();
    let commands = commands();
    assert!(commands.contains(&"analyze".to_owned()), "{commands:?}");
    for command in commands {
        let help = tailsight(&[&command, "--help"]).text();
        let (_, examples) = help.split_once("\nExamples:\n").expect(&command);
        assert_contains(examples, &format!("tailsight {command}"));
        assert_contains(&manual, &format!("`tailsight {command}"));
    }
}

#[test]
fn the_demo_runs_anywhere_and_what_it_suggests_can_be_run() {
    let folder = Folder::with(&[]);
    let mut demo = Command::new(env!("CARGO_BIN_EXE_tailsight"));
    demo.args(["demo", "--color", "never"]).current_dir(folder.path(""));
    let output = demo.env("TMPDIR", folder.path("")).output().unwrap();
    assert!(output.status.success());
    let text = String::from_utf8(output.stdout).unwrap();
    assert_contains(&text, "Why padding");
    let next = text.lines().find_map(|line| line.strip_prefix("Next  tailsight ")).unwrap();
    assert_contains(&tailsight(&next.split(' ').collect::<Vec<_>>()).text(), "forward");
}

#[cfg(unix)]
#[test]
fn bash_completes_commands_flags_and_values() {
    let script = tailsight(&["completions", "bash"]).text();
    let complete = |words: &[&str]| {
        let (last, before) = (words.len() - 1, words[words.len() - 2]);
        let asked = format!(
            "{script}\nCOMP_WORDS=({}); COMP_CWORD={last}\n\
             _tailsight tailsight {} {before}; echo \"${{COMPREPLY[@]}}\"",
            words.join(" "),
            words[last]
        );
        let folder = Folder::with(&[("ask.bash", asked.as_bytes())]);
        let output = Command::new("bash").arg(folder.path("ask.bash")).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(complete(&["tailsight", "ana"]), "analyze\n");
    assert_eq!(complete(&["tailsight", "whatif", "--buck"]), "--buckets\n");
    assert_eq!(complete(&["tailsight", "demo", "--ht"]), "--html\n");
    assert_eq!(complete(&["tailsight", "load", "--protocol", "kse"]), "kserve kserve-grpc\n");
    assert_eq!(complete(&["tailsight", "diff", "--fail-on", "reg"]), "regressed\n");
    // Neither a command for Tailsight's own use, nor a file for a number.
    assert_eq!(complete(&["tailsight", "re"]), "record\n");
    assert_eq!(complete(&["tailsight", "load", "--rate", "Car"]), "Car\n");
    assert_eq!(complete(&["tailsight", "check", "--budget", "Car"]), "Cargo.toml\n");
}
