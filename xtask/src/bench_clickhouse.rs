//! Holds a diagnosis of a large `otel_traces` table to its time and memory, and to the engine's own
//! exact answer. The engine is chDB, from `.ci/install-stores`, on the same machine.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process;

const MAX_SECONDS: f64 = 15.0;
const MAX_MEGABYTES: f64 = 300.0;
const MAX_PERCENTILE_ERROR: f64 = 0.01;
const SERVERS: &str = "crates/tailsight/tests/servers";
const TABLE: &str = "default.otel_traces";
const SPANS_A_REQUEST: u64 = 5;
const REQUESTS_AN_INSERT: u64 = 50_000;
/// With these, 50,000,000 spans are an hour.
const PODS: &str = "40";
const RANGE: [&str; 4] = ["--from", "2026-01-01T00:00:00Z", "--to", "2026-02-01T00:00:00Z"];

#[derive(clap::Args)]
pub struct Args {
    /// The size of the table, which is kept in target/bench-clickhouse for the next run
    #[arg(long, default_value_t = 50_000_000, value_parser = clap::value_parser!(u64).range(10_000..))]
    spans: u64,
    /// How often to run the diagnosis
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Measure this binary, and build none
    #[arg(long)]
    binary: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let binary = args.binary.clone().map_or_else(process::build_release, Ok)?;
    let folder = process::target_dir().join(format!("bench-clickhouse/spans-{}", args.spans));
    let (engine, requests) = (Engine::start(&folder)?, args.spans / SPANS_A_REQUEST);
    engine.load(requests)?;

    let mut runs = Vec::new();
    for _ in 0..args.runs {
        let mut analyze = Command::new(&binary);
        analyze.args(["analyze", &format!("http://{}", engine.address), "--json"]).args(RANGE);
        runs.push(process::run(&mut analyze)?);
    }
    runs.sort_by_key(|run| run.wall_time);
    let seconds = runs[runs.len() / 2].wall_time.as_secs_f64();
    let megabytes = runs.iter().map(|run| run.peak_rss_bytes).max().unwrap_or(0) as f64 / 1e6;
    let report: Value = serde_json::from_slice(&runs[0].stdout)?;
    let group = &report["groups"][0];

    let started = Instant::now();
    let exact = engine.numbers(&format!(
        "SELECT arrayJoin(quantilesExact(0.5, 0.95, 0.99)(Duration)) / 1e6 FROM {TABLE} \
         WHERE ParentSpanId = ''"
    ))?;
    let exact_seconds = started.elapsed().as_secs_f64();
    let error = |(name, exact): (&str, &f64)| {
        group["latency_ms"][name].as_f64().map_or(f64::INFINITY, |ours| (ours / exact - 1.0).abs())
    };
    let error = ["p50", "p95", "p99"].into_iter().zip(&exact).map(error).fold(0.0, f64::max);
    let counted = group["estimated_requests"].as_f64().unwrap_or(0.0).round() as u64;
    let (stage, cause) = (&group["stages"][0]["name"], &group["findings"][0]["cause"]);
    let sizes = engine.numbers(&format!(
        "SELECT arrayJoin([sum(bytes_on_disk), sum(data_uncompressed_bytes)]) / sum(rows) \
         FROM system.parts WHERE active AND concat(database, '.', table) = '{TABLE}'"
    ))?;

    let times: Vec<_> =
        runs.iter().map(|it| format!("{:.1}", it.wall_time.as_secs_f64())).collect();
    println!("{} spans; bytes each on disk and uncompressed: {sizes:.0?}", args.spans);
    println!("fetched {} spans; the runs took {} s", report["input"]["spans"], times.join(", "));
    println!(
        "the engine's bare percentiles took {exact_seconds:.1} s; the diagnosis {:.1} times that",
        seconds / exact_seconds
    );
    let checks = [
        (seconds < MAX_SECONDS, format!("{seconds:.1} s, the median (under {MAX_SECONDS})")),
        (megabytes < MAX_MEGABYTES, format!("{megabytes:.0} MB at most (under {MAX_MEGABYTES})")),
        (
            error <= MAX_PERCENTILE_ERROR,
            format!("percentiles off by {:.2}% at most", 100.0 * error),
        ),
        (counted == requests, format!("{counted} requests counted, of {requests}")),
        (
            stage == "forward" && cause == "padding",
            format!("{cause} in {stage}; padding was planted"),
        ),
    ];
    for (holds, figure) in &checks {
        println!("{} {figure}", if *holds { "ok    " } else { "FAILED" });
    }
    Ok(if checks.iter().all(|check| check.0) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

struct Engine {
    child: Child,
    address: String,
}

impl Engine {
    fn start(folder: &Path) -> Result<Engine> {
        std::fs::create_dir_all(folder)?;
        let root = process::repository_root();
        let mut command = Command::new(root.join("target/servers/chdb/bin/python"));
        command.arg(root.join(SERVERS).join("chdb_http.py")).arg(folder).arg("0");
        let child = command.stdout(Stdio::piped()).spawn();
        let child = child.context("cannot start chDB. Run .ci/install-stores")?;
        let (mut engine, mut url) = (Engine { child, address: String::new() }, String::new());
        BufReader::new(engine.child.stdout.take().context("no pipe")?).read_line(&mut url)?;
        engine.address = url.trim().strip_prefix("http://").context("chDB did not start")?.into();
        // They would take the processor at moments of their own.
        engine.query("SYSTEM STOP MERGES")?;
        Ok(engine)
    }

    /// Goes on from where an earlier run stopped.
    fn load(&self, requests: u64) -> Result<()> {
        let sql = |file: &str| {
            let text = std::fs::read_to_string(process::repository_root().join(SERVERS).join(file));
            text.map(|text| text.replace("{table}", TABLE).replace("{pods}", PODS))
        };
        self.query(&sql("otel_traces.sql")?)?;
        let there =
            self.numbers(&format!("SELECT count() FROM {TABLE}"))?[0] as u64 / SPANS_A_REQUEST;
        let started = Instant::now();
        for first in (there..requests).step_by(REQUESTS_AN_INSERT as usize) {
            let count = REQUESTS_AN_INSERT.min(requests - first);
            let insert = sql("fleet.sql")?.replace("{first}", &first.to_string());
            self.query(&insert.replace("{requests}", &count.to_string()))?;
        }
        if there < requests {
            let spans = ((requests - there) * SPANS_A_REQUEST) as f64;
            println!(
                "made and inserted {:.0} spans a second",
                spans / started.elapsed().as_secs_f64()
            );
        }
        Ok(())
    }

    fn numbers(&self, sql: &str) -> Result<Vec<f64>> {
        self.query(sql)?.lines().map(|line| Ok(line.parse()?)).collect()
    }

    fn query(&self, sql: &str) -> Result<String> {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address)?, String::new());
        write!(stream, "POST / HTTP/1.0\r\nContent-Length: {}\r\n\r\n{sql}", sql.len())?;
        stream.read_to_string(&mut reply)?;
        let (head, body) = reply.split_once("\r\n\r\n").context("chDB did not answer")?;
        ensure!(head.split(' ').nth(1) == Some("200"), "chDB refused a query: {body}");
        Ok(body.to_owned())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
