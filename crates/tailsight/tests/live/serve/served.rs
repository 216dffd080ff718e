//! A running server, and spans to send it.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::client::{Reply, get, post};
use crate::process::Process;
use crate::support::spans::{EPOCH_US, Span, otlp};
use crate::support::*;

pub const JSON: (&str, &str) = ("content-type", "application/json");
/// The range of the made-up spans.
pub const DAY: &str = "from=2026-01-01T00:00:00Z&to=2026-01-02T00:00:00Z";

pub struct Served {
    pub process: Process,
    pub address: String,
    pub url: String,
    pub store: String,
    _parent: Option<Folder>,
}

impl Served {
    pub fn start(flags: &[&str]) -> Served {
        let parent = Folder::with(&[]);
        let served = Served::on(&parent.path("store"), flags);
        Served { _parent: Some(parent), ..served }
    }

    pub fn on(store: &str, flags: &[&str]) -> Served {
        Served::by(&mut Command::new(env!("CARGO_BIN_EXE_tailsight")), store, flags)
    }

    /// `command` ends with the binary.
    pub fn by(command: &mut Command, store: &str, flags: &[&str]) -> Served {
        command.args(["serve", "--store", store, "--listen", "127.0.0.1:0"]).args(flags);
        let mut process = Process::start(command);
        process.wait_for("The page is at");
        let stderr = process.stderr();
        let line = stderr.lines().find(|line| line.starts_with("Receiving OTLP")).unwrap();
        let address = line.rsplit(' ').next().unwrap().to_owned();
        let url = format!("http://{address}");
        Served { process, address, url, store: store.to_owned(), _parent: None }
    }

    pub fn get(&self, path: &str) -> Reply {
        get(&format!("{}{path}", self.url)).unwrap()
    }

    pub fn text(&self, path: &str) -> String {
        String::from_utf8(self.get(path).body).unwrap()
    }

    #[track_caller]
    pub fn api(&self, route: &str) -> Value {
        let reply = self.get(&format!("/api/v1/{route}"));
        assert_eq!(reply.status, 200, "{}", String::from_utf8_lossy(&reply.body));
        reply.json()
    }

    pub fn post(&self, body: impl Into<Vec<u8>>) -> Reply {
        post(&format!("{}/v1/traces", self.url), &[JSON], body)
    }

    #[track_caller]
    pub fn send(&self, spans: &[Span]) {
        let reply = self.post(export(&otlp(spans)));
        assert_eq!((reply.status, reply.json()), (200, json!({})));
    }

    /// Asks until the answer is so.
    #[track_caller]
    pub fn wait_for(&mut self, route: &str, is_so: impl Fn(&Value) -> bool) -> Value {
        let (url, mut last) = (format!("{}/api/v1/{route}", self.url), Value::Null);
        self.process.wait_until(|_| {
            last = get(&url).map(|reply| reply.json()).unwrap_or_default();
            is_so(&last)
        });
        last
    }

    /// Until the totals of a range have this many.
    #[track_caller]
    pub fn wait_for_requests(&mut self, range: &str, count: usize) -> Value {
        self.wait_for(&format!("endpoints?{range}"), |reply| {
            let all = items(&reply["endpoints"]).iter().map(|it| number(&it["requests"]));
            all.sum::<f64>() == count as f64
        })
    }
}

/// The export requests on these lines as one.
pub fn export(lines: &str) -> String {
    let lists = lines.lines().map(|it| &it[it.find('[').unwrap() + 1..it.rfind(']').unwrap()]);
    format!(r#"{{"resourceSpans":[{}]}}"#, lists.collect::<Vec<_>>().join(","))
}

/// On the clock of the made-up spans.
pub fn now_us() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as i64 - EPOCH_US
}

/// One request's spans, in a trace of their own and starting then.
pub fn placed(spans: Vec<Span>, trace: u64, start_us: i64) -> impl Iterator<Item = Span> {
    spans.into_iter().map(move |span| Span {
        trace,
        start_us: span.start_us + start_us,
        end_us: span.end_us + start_us,
        ..span
    })
}

/// Sends exactly these header lines, and returns the whole reply.
pub fn exchange(address: &str, head: &str, body: &str) -> io::Result<String> {
    let mut socket = TcpStream::connect(address)?;
    let request =
        format!("{head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    socket.write_all(request.as_bytes())?;
    let mut reply = String::new();
    socket.read_to_string(&mut reply).map(|_| reply)
}

pub const EXPORT_HEAD: &str =
    "POST /v1/traces HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json";

/// A report without what depends on how its input was named, or on the order of a sum.
pub fn without_commands(mut report: Value) -> Value {
    match &mut report {
        Value::Array(all) => all.iter_mut().for_each(|it| *it = without_commands(it.take())),
        Value::Object(members) => {
            let is_command =
                |it: &Value| it.as_str().is_some_and(|it| it.starts_with("tailsight "));
            members.retain(|key, value| key != "input" && key != "source" && !is_command(value));
            members.values_mut().for_each(|it| *it = without_commands(it.take()));
        }
        Value::Number(_) => report = ((number(&report) * 1e9).round() / 1e9).into(),
        _ => {}
    }
    report
}

pub fn unzipped(path: &str) -> String {
    let file = std::fs::File::open(repository().join(path)).unwrap();
    io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap()
}
