//! `tailsight profile` beside Holistic Trace Analysis, on one large profile in Kineto's layout.

use std::fs::{self, File};
use std::io::{BufWriter, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process;

const PEER: &str = "HolisticTraceAnalysis==0.5.0";
/// It prints the milliseconds of the device's compute.
const PEER_SCRIPT: &str = "\
import sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
print(analysis.get_temporal_breakdown(visualize=False)['compute_time(us)'][0] / 1000)";
const MIN_SPEEDUP: f64 = 20.0;
const MAX_MEMORY_SHARE: f64 = 0.2;
const KERNELS_A_STEP: u64 = 400;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 200)]
    megabytes: u64,
    /// Use this binary, and build none
    #[arg(long)]
    binary: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let tailsight = args.binary.clone().map_or_else(process::build_release, Ok)?;
    let home = process::target_dir().join("bench");
    let (python, folder) = (process::python_with(PEER, &home.join("hta"))?, home.join("profile"));
    fs::create_dir_all(&folder)?;
    generate(&folder.join("rank0.json"), args.megabytes * 1_000_000)?;

    let ours = process::run(Command::new(tailsight).args(["profile", "--json"]).arg(&folder))?;
    let peer = process::run(Command::new(python).args(["-c", PEER_SCRIPT]).arg(&folder))?;
    let report: Value = serde_json::from_slice(&ours.stdout)?;
    let own = report["devices"][0]["compute_ms"].as_f64().context("no device")?;
    let theirs: f64 =
        String::from_utf8_lossy(&peer.stdout).lines().last().context("no figure")?.parse()?;
    ensure!(
        (own / theirs - 1.0).abs() < 0.001,
        "we have {own} ms of compute, and the peer {theirs}"
    );
    ensure!(report["findings"][0]["cause"] == "slow_operator", "the slow steps were not explained");

    for (name, it) in [("tailsight profile", &ours), (PEER, &peer)] {
        println!(
            "{:6.2} s {:6} MB  {name}",
            it.wall_time.as_secs_f64(),
            it.peak_rss_bytes / 1_000_000
        );
    }
    let speedup = peer.wall_time.as_secs_f64() / ours.wall_time.as_secs_f64();
    let memory = ours.peak_rss_bytes as f64 / peer.peak_rss_bytes as f64;
    println!(
        "{speedup:.0} times as fast (target {MIN_SPEEDUP}), in {memory:.2} of the memory (target {MAX_MEMORY_SHARE})"
    );
    Ok(if speedup >= MIN_SPEEDUP && memory <= MAX_MEMORY_SHARE {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Steps of like kernels, each with its operator, its launch and their flow. One step in fifty sorts too.
fn generate(path: &Path, bytes: u64) -> Result<()> {
    let mut out = BufWriter::new(File::create(path)?);
    writeln!(out, r#"{{"schemaVersion": 1, "distributedInfo": {{"rank": 0}}, "traceEvents": ["#)?;
    let (mut now, mut id) = (1_000_000u64, 0u64);
    for step in 0.. {
        let began = now;
        for nth in 0..KERNELS_A_STEP {
            let (operator, length) = match nth {
                7 if step % 50 == 9 => ("sort", 30_000),
                _ => (["addmm", "layer_norm", "gelu", "bmm"][nth as usize % 4], 40 + nth % 9),
            };
            let (launch, start) = (now + 10, now + 20);
            id += 1;
            write!(
                out,
                r#"  {{
    "ph": "X", "cat": "cpu_op", "name": "aten::{operator}", "pid": 900, "tid": 900,
    "ts": {now}.000, "dur": 18.000,
    "args": {{
      "External id": {id}, "Record function id": 0, "Input type": ["c10::Half", "c10::Half"], "Input Dims": [[32, 4096], [4096, 4096]], "Ev Idx": {id}
    }}
  }},
  {{
    "ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 900, "tid": 900,
    "ts": {launch}.000, "dur": 5.000,
    "args": {{
      "External id": {id}, "cbid": 211, "correlation": {id}
    }}
  }},
  {{
    "ph": "X", "cat": "kernel", "name": "void at::native::{operator}_kernel<4, c10::Half, std::array<char*, 3ul> >(int, std::array<char*, 3ul>)", "pid": 0, "tid": 7,
    "ts": {start}.000, "dur": {length}.000,
    "args": {{
      "External id": {id}, "queued": 0, "device": 0, "context": 1, "stream": 7, "correlation": {id}, "registers per thread": 32, "shared memory": 0, "grid": [128, 1, 1], "block": [128, 1, 1]
    }}
  }},
  {{
    "ph": "s", "id": {id}, "pid": 900, "tid": 900, "ts": {launch}.000, "cat": "ac2g", "name": "ac2g"
  }},
  {{
    "ph": "f", "id": {id}, "pid": 0, "tid": 7, "ts": {start}.000, "cat": "ac2g", "name": "ac2g", "bp": "e"
  }},
"#
            )?;
            now += length + 2;
        }
        let length = now - began;
        write!(
            out,
            r#"  {{"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#{step}", "pid": 900, "tid": 900, "ts": {began}.000, "dur": {length}.000, "args": {{}}}}"#
        )?;
        if out.stream_position()? >= bytes {
            break;
        }
        writeln!(out, ",")?;
    }
    writeln!(out, "\n]}}")?;
    Ok(out.flush()?)
}
