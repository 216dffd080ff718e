//! `load` against servers of our own on loopback.

mod access;
mod failures;
mod folder;
mod grpc;
mod protocols;
mod replay;
pub mod server;
mod timing;

use std::process::Command;

use serde_json::Value;

use super::process::Process;
use crate::support::{Folder, Run, tailsight};

/// The folder of one run.
pub struct Out {
    pub path: String,
    _parent: Folder,
}

impl Out {
    fn new() -> Out {
        let parent = Folder::with(&[]);
        Out { path: parent.path("run"), _parent: parent }
    }

    /// `flags` are split at spaces, and `more` are not.
    fn arguments<'a>(&'a self, url: &'a str, flags: &'a str, more: &[&'a str]) -> Vec<&'a str> {
        // A busy machine may hold the client up, which only the tests of validity are about.
        let words = ["load", url, "--out", &self.path, "--allow-invalid"];
        let words = words.into_iter().chain(flags.split_whitespace());
        words.chain(more.iter().copied()).collect()
    }

    fn run(&self, url: &str, flags: &str, more: &[&str]) -> Run {
        tailsight(&self.arguments(url, flags, more))
    }

    fn start(&self, url: &str, flags: &str) -> Process {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tailsight"));
        Process::start(command.args(self.arguments(url, flags, &[])))
    }

    /// The requests that have ended, in the order in which they were due.
    fn lines(&self) -> Vec<Value> {
        lines_in(&self.path)
    }

    /// When each was due, in nanoseconds after the first.
    fn offsets(&self) -> Vec<i64> {
        let starts: Vec<_> =
            self.lines().iter().map(|it| it["start_ns"].as_i64().unwrap()).collect();
        starts.iter().map(|start| start - starts[0]).collect()
    }
}

pub fn lines_in(folder: &str) -> Vec<Value> {
    let log = std::fs::read_to_string(format!("{folder}/requests.jsonl"));
    let log = log.unwrap_or_default();
    let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n')).skip(1);
    let mut lines: Vec<Value> = whole.map(|line| serde_json::from_str(line).unwrap()).collect();
    lines.sort_by_key(|line| line["n"].as_u64());
    lines
}

#[track_caller]
pub fn load(url: &str, flags: &str) -> (Value, Out) {
    load_with(url, flags, &[])
}

/// The report, as JSON.
#[track_caller]
fn load_with(url: &str, flags: &str, more: &[&str]) -> (Value, Out) {
    let out = Out::new();
    (out.run(url, flags, &[more, &["--json"]].concat()).json(), out)
}

fn stages(report: &Value) -> &Value {
    &report["diagnosis"]["groups"][0]["stages"]
}

fn words(text: &Value) -> usize {
    text.as_str().unwrap().split(' ').count()
}
