//! `proxy` in front of servers of our own on loopback, and of real ones.

mod prompts;
mod real_servers;
mod recording;
mod relaying;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use super::process::Process;
use crate::support::{Folder, PATIENCE};

struct Proxy {
    process: Process,
    address: String,
    out: String,
    _parent: Folder,
}

impl Proxy {
    fn start(upstream: &str, flags: &[&str]) -> Proxy {
        Proxy::start_after("", upstream, flags)
    }

    /// `setup` is run in the shell that then becomes the proxy.
    fn start_after(setup: &str, upstream: &str, flags: &[&str]) -> Proxy {
        let (parent, mut command) = (Folder::with(&[]), Command::new("sh"));
        let out = parent.path("run");
        command.args([
            "-c",
            &format!("{setup}\nexec \"$@\""),
            "sh",
            env!("CARGO_BIN_EXE_tailsight"),
        ]);
        command.args(["proxy", upstream, "--listen", "127.0.0.1:0", "--out", &out, "--json"]);
        let mut process = Process::start(command.args(flags));
        let address = |process: &Process| {
            let said = process.stderr();
            let base = said.split_once("Point your client at ")?.1.split_once('\n')?.0;
            Some(base.trim_start_matches("http://").split('/').next()?.to_owned())
        };
        process.wait_until(|process| address(process).is_some());
        Proxy { address: address(&process).unwrap(), process, out, _parent: parent }
    }

    fn at(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// More header lines may follow the first line.
    fn send(&self, first_line: &str, body: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(socket, "{first_line}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        socket
    }

    /// Gives its report.
    #[track_caller]
    fn stop(&mut self) -> Value {
        self.process.stop(Signal::TERM).json()
    }

    /// In the order in which the requests came.
    fn lines(&self) -> Vec<Value> {
        super::load::lines_in(&self.out)
    }
}

#[track_caller]
fn read_until(socket: &mut TcpStream, end: &str) -> String {
    let (mut text, mut byte) = (Vec::new(), [0]);
    while !text.ends_with(end.as_bytes()) {
        assert_eq!(socket.read(&mut byte).unwrap(), 1, "{}", String::from_utf8_lossy(&text));
        text.extend(byte);
    }
    String::from_utf8(text).unwrap()
}

/// The first finding with this cause, in any group.
#[track_caller]
fn finding<'a>(analysis: &'a Value, cause: &str) -> &'a Value {
    let groups = crate::support::items(&analysis["groups"]).iter();
    let all = Vec::from_iter(groups.flat_map(|group| crate::support::items(&group["findings"])));
    all.iter().find(|it| it["cause"] == cause).unwrap_or_else(|| panic!("no {cause} in {all:#?}"))
}
