//! Holds `tailsight proxy` to its targets beside nginx. Each in turn has one core, and the clients
//! and their server have another.

mod peers;
pub mod program;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::bench_load::meter::processor_seconds;
use crate::process;
use peers::Peers;
use program::{Program, free_address};

const MIN_OF_NGINX: f64 = 0.8;
const MAX_ADDED_MS: f64 = 0.5;
const MAX_MB: f64 = 100.0;
const STREAMS: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// For how many seconds each figure is measured, in turns of one second
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: u64,
    /// Measure this binary, and build none
    #[arg(long)]
    binary: Option<PathBuf>,
    /// nginx, as `apt install nginx` gives it
    #[arg(long, default_value = "nginx")]
    nginx: PathBuf,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let binary = args.binary.clone().map_or_else(process::build_release, Ok)?;
    let folder = tempfile::tempdir_in(process::target_dir())?;
    // Processes stay on the core on which they were started.
    let allowed = sched_getaffinity(None)?;
    let cores = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)));
    let move_to = |nth: usize| {
        let mut only = CpuSet::new();
        only.set(*cores.get(nth).context("this benchmark needs two cores")?);
        anyhow::Ok(sched_setaffinity(None, &only)?)
    };
    let mut peers = Peers::new(4 * STREAMS as u64)?;
    let (upstream, addresses) = (peers.address()?, [free_address()?, free_address()?]);
    move_to(0)?;
    let mut command = Command::new(binary);
    command.args(["proxy", &format!("http://{upstream}"), "--listen", &addresses[0], "--json"]);
    command.args(["--no-diagnosis", "--out"]).arg(folder.path().join("run"));
    let mut proxies = [
        Program::start(&mut command)?,
        Program::start(&mut nginx(&args.nginx, folder.path(), &addresses[1], &upstream)?)?,
    ];
    move_to(1)?;
    addresses.iter().try_for_each(|address| peers.wait_for(address))?;

    // Short turns, so that both meet the machine's changes of speed.
    let (turn, mut served, mut busy) = (Duration::from_secs(1), [0.0; 2], [0.0; 2]);
    for nth in (0..args.seconds).flat_map(|_| 0..2) {
        let before = processor_seconds(proxies[nth].id());
        served[nth] += peers.flood(&addresses[nth], turn)? as f64;
        busy[nth] += processor_seconds(proxies[nth].id()) - before;
    }
    for (nth, name) in ["tailsight", "nginx"].into_iter().enumerate() {
        let [rate, share] = [served[nth], 100.0 * busy[nth]].map(|it| it / args.seconds as f64);
        println!("{rate:9.0} requests/s on {share:3.0}% of a core  {name}");
    }
    // Where the clients are what holds both back, their plain rates would flatter us.
    let ratio = served[0] / served[1] * (busy[1] / busy[0]).min(1.0);
    let mut all_met =
        judge(ratio >= MIN_OF_NGINX, format!("{ratio:.2} of nginx's rate, {MIN_OF_NGINX} wanted"));

    for (what, are_chunks) in [("request", false), ("chunk", true)] {
        let mut times = [(); 3].map(|()| Vec::new());
        for nth in (0..args.seconds).flat_map(|_| 0..3) {
            times[nth].extend(peers.pace(
                addresses.get(nth).unwrap_or(&upstream),
                are_chunks,
                turn,
            )?);
        }
        let [ours, theirs, direct] = times.map(|mut ms| {
            ms.sort_by(f64::total_cmp);
            [50, 99].map(|percentile| ms[ms.len() * percentile / 100])
        });
        for (name, [p50, p99]) in [("tailsight", ours), ("nginx", theirs), ("direct", direct)] {
            println!("a {what} at 1,000/s: p50 {p50:.3} ms, p99 {p99:.3} ms  {name}");
        }
        let added = ours[1] - direct[1];
        all_met &= judge(
            added < MAX_ADDED_MS,
            format!("{added:.3} ms added at p99, under {MAX_ADDED_MS} wanted"),
        );
    }

    peers.hold_streams(&addresses[0], STREAMS)?;
    let status = fs::read_to_string(format!("/proc/{}/status", proxies[0].id()))?;
    let peak = status.split_once("VmHWM:").and_then(|it| it.1.split_whitespace().next());
    let mb = peak.context("no peak memory")?.parse::<f64>()? * 1024.0 / 1e6;
    all_met &= judge(
        mb < MAX_MB,
        format!("{mb:.0} MB at most, with {STREAMS} open streams, under {MAX_MB} wanted"),
    );

    let report: serde_json::Value = serde_json::from_slice(&proxies[0].stop()?)?;
    let counts = &report["run"]["requests"];
    let is_whole = counts["ok"].as_f64() >= Some(served[0]) && counts["unwritten"] == 0;
    ensure!(is_whole && counts["unread"] == 0, "tailsight did not record every request: {counts}");
    Ok(if all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn judge(is_met: bool, figure: String) -> bool {
    println!("{figure}: {}\n", if is_met { "ok" } else { "MISSED" });
    is_met
}

/// One process, with its usual access log, kept connections, and streams passed on at once.
fn nginx(binary: &Path, folder: &Path, listen: &str, upstream: &str) -> Result<Command> {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|kind| format!("{kind}_temp_path temporary;")).join(" ");
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 4096; }}
        http {{
            {temporary} access_log access.log; keepalive_requests 1000000000;
            upstream model {{ server {upstream}; keepalive 64; keepalive_requests 1000000000; }}
            server {{
                listen {listen};
                location / {{
                    proxy_pass http://model; proxy_http_version 1.1; proxy_buffering off;
                    proxy_set_header Connection '';
                }}
            }}
        }}"
    );
    fs::write(folder.join("nginx.conf"), config)?;
    let mut command = Command::new(binary);
    command.arg("-p").arg(folder).args(["-c", "nginx.conf", "-e", "stderr"]);
    Ok(command)
}
