//! Holds `tailsight serve` to its budget: it keeps up with a fleet in little memory, while it
//! alerts, thins its store and answers a question about the last minute again and again.

mod sender;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use wait4::Wait4;

use self::sender::{Connection, SPANS_PER_HOST_SECOND, Tally, now, run_host};
use crate::process;

const SECOND: u64 = 1_000_000_000;
const MAX_MEGABYTES: f64 = 500.0;
const MAX_DIAGNOSIS_SECONDS: f64 = 2.0;
/// A server that holds its senders up for longer has not kept up.
const MAX_DELAY_SECONDS: f64 = 5.0;
/// The newest seconds are not summarised yet, but a diagnosis must stand for this much of its minute.
const MIN_COVERAGE: f64 = 0.9;
const DIAGNOSIS_INTERVAL: Duration = Duration::from_secs(10);
/// It is broken, so that every evaluation also looks for the cause.
const BUDGET: &str = "version = 1\nlatency = { p99 = \"20ms\" }\n";
/// The generated service pads short inputs to the length of a batch's longest.
const PLANTED_CAUSE: &str = "padding";

#[derive(clap::Args)]
pub struct Args {
    /// How long to send for
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(15..=3600))]
    seconds: u64,
    /// Spans a second, from one host for each 1,250
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(u64).range(1250..=1_000_000))]
    rate: u64,
    /// Measure this binary, and build none
    #[arg(long)]
    binary: Option<PathBuf>,
}

struct Diagnosis {
    seconds: f64,
    /// Of the requests in its range. `None` before a whole minute has passed.
    coverage: Option<f64>,
    /// That of its first finding, and that of the alert at the time.
    causes: [String; 2],
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let binary = args.binary.clone().map_or_else(process::build_release, Ok)?;
    // Not in /tmp, which may be memory.
    let folder = tempfile::tempdir_in(process::target_dir())?;
    let (mut server, address) = start(&binary, folder.path())?;
    let tally = Tally::default();
    let measured = measure(args, &address, &tally);
    server.kill()?;
    let usage = server.wait4()?.rusage;
    let (diagnoses, counted) = measured?;

    let [spans, requests, retries, delay] =
        [&tally.spans, &tally.requests, &tally.retries, &tally.longest_delay_ns]
            .map(|it| it.load(Relaxed));
    let (rate, delay) = (spans as f64 / args.seconds as f64, delay as f64 / SECOND as f64);
    let megabytes = usage.maxrss as f64 / 1e6;
    let mut times: Vec<f64> = diagnoses.iter().map(|diagnosis| diagnosis.seconds).collect();
    times.sort_by(f64::total_cmp);
    let (median, slowest) = (times[times.len() / 2], times[times.len() - 1]);
    let coverage = diagnoses.iter().filter_map(|diagnosis| diagnosis.coverage).reduce(f64::min);
    let [by_page, by_alert] = [0, 1].map(|nth| {
        let mut causes = BTreeMap::<&str, usize>::new();
        diagnoses.iter().for_each(|it| *causes.entry(&it.causes[nth]).or_default() += 1);
        causes
    });
    // The first may come before the alert. A diagnosis whose slices miss the cause must say so.
    let is_named = diagnoses.iter().skip(1).all(|it| it.causes[1] == PLANTED_CAUSE)
        && by_page.keys().all(|it| [PLANTED_CAUSE, "unexplained"].contains(it))
        && by_page.get(PLANTED_CAUSE).is_some_and(|it| 10 * it >= 9 * diagnoses.len());
    let cores = (usage.utime + usage.stime).as_secs_f64() / args.seconds as f64;
    println!(
        "{spans} spans in {} s, {rate:.0} a second; {retries} exports sent again",
        args.seconds
    );
    println!("longest wait for an acknowledgement {delay:.2} s");
    println!("server: {megabytes:.0} MB at its peak, {cores:.2} cores");
    println!(
        "{} diagnoses: median {median:.2} s, slowest {slowest:.2} s, with the causes {by_page:?}",
        times.len()
    );
    println!("the alert's cause at those times: {by_alert:?}");
    coverage
        .iter()
        .for_each(|it| println!("each stood for at least {:.1}% of its minute", 100.0 * it));
    println!("{counted} of {requests} requests counted at the end");

    let targets = [
        (rate >= 0.995 * args.rate as f64 && delay <= MAX_DELAY_SECONDS, "the server fell behind"),
        (megabytes < MAX_MEGABYTES, "the server needs too much memory"),
        (slowest < MAX_DIAGNOSIS_SECONDS, "a diagnosis is too slow"),
        (coverage.is_none_or(|it| it >= MIN_COVERAGE), "a diagnosis misses too much of its minute"),
        (is_named, "a diagnosis or an alert does not name the planted cause"),
        (counted == requests, "requests were lost or counted twice"),
    ];
    let missed: Vec<_> = targets.iter().filter(|(is_met, _)| !is_met).collect();
    missed.iter().for_each(|(_, message)| println!("FAILED: {message}"));
    Ok(if missed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn start(binary: &Path, folder: &Path) -> Result<(Child, String)> {
    std::fs::write(folder.join("budget.toml"), BUDGET)?;
    let mut command = Command::new(std::path::absolute(binary)?);
    command.args([
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--budget",
        "budget.toml",
        "--max-size",
        "2GB",
    ]);
    let spawned =
        command.current_dir(folder).env_remove("TAILSIGHT_TOKEN").stderr(Stdio::piped()).spawn();
    let mut server = spawned.with_context(|| format!("cannot start {}", binary.display()))?;
    let mut log = BufReader::new(server.stderr.take().context("no pipe from the server")?).lines();
    let first = log.next().context("the server said nothing")??;
    let address = first.strip_prefix("Receiving OTLP").and_then(|line| line.rsplit(' ').next());
    let address = address.with_context(|| first.clone())?.to_owned();
    std::thread::spawn(move || log.map_while(Result::ok).for_each(|line| eprintln!("{line}")));
    Ok((server, address))
}

/// Also gives the requests that the server has counted in the end.
fn measure(args: &Args, address: &str, tally: &Tally) -> Result<(Vec<Diagnosis>, u64)> {
    let start = now() + SECOND / 2;
    let (end, mut diagnoses) = (start + args.seconds * SECOND, Vec::new());
    let mut connection = Connection::open(address)?;
    std::thread::scope(|scope| {
        let host = |nth| scope.spawn(move || run_host(address, nth, [start, end], tally));
        let hosts: Vec<_> = (0..args.rate.div_ceil(SPANS_PER_HOST_SECOND)).map(host).collect();
        while now() + DIAGNOSIS_INTERVAL.as_nanos() as u64 <= end {
            std::thread::sleep(DIAGNOSIS_INTERVAL);
            let (elapsed, asked) = ((now() - start) as f64 / SECOND as f64, Instant::now());
            let per_minute = tally.requests.load(Relaxed) as f64 * 60.0 / elapsed;
            let group = get(&mut connection, "analyze?since=1m")?["groups"][0].take();
            let requests = group["estimated_requests"].as_f64().context("no requests")?;
            let seconds = asked.elapsed().as_secs_f64();
            let alert = get(&mut connection, "alerts")?["alerts"][0].clone();
            let causes = [&group["findings"][0]["cause"], &alert["annotations"]["cause"]];
            diagnoses.push(Diagnosis {
                seconds,
                coverage: (elapsed > 60.0).then_some(requests / per_minute),
                causes: causes.map(|it| it.as_str().unwrap_or("none").to_owned()),
            });
        }
        hosts.into_iter().try_for_each(|host| host.join().expect("a host's thread panicked"))
    })?;
    let mut counted = 0;
    for _ in 0..10 {
        let endpoints = get(&mut connection, "endpoints?since=2h")?;
        counted = endpoints["endpoints"][0]["requests"].as_f64().unwrap_or(0.0) as u64;
        if counted == tally.requests.load(Relaxed) {
            break;
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    Ok((diagnoses, counted))
}

fn get(connection: &mut Connection, route: &str) -> Result<Value> {
    let (status, body) = connection.ask(&format!("GET /api/v1/{route}"), &[])?;
    ensure!(status == 200, "{route}: {}", String::from_utf8_lossy(&body));
    Ok(serde_json::from_slice(&body)?)
}
