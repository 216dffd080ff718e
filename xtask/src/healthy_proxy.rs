//! A healthy app on the `openai` client talks through `tailsight proxy` to a real llama.cpp, and no
//! cause may be named. Other work on the machine would rightly be named, so run it alone.

use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result};

use crate::bench_proxy::program::{Program, free_address};
use crate::process::{self, repository_root};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// Use this binary, and build none
    #[arg(long)]
    binary: Option<PathBuf>,
    /// Keep the proxy's folder here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let binary = args.binary.clone().map_or_else(process::build_release, Ok)?;
    for what in ["llama", "clients"] {
        process::run(&mut Command::new(repository_root().join(format!(".ci/install-{what}"))))?;
    }
    let (servers, upstream, listen) =
        (repository_root().join("target/servers"), free_address()?, free_address()?);
    let (host, port) = upstream.split_once(':').context("no port")?;
    let mut llama = Command::new(servers.join("llama/bin/llama-server"));
    llama
        .arg("--model")
        .arg(servers.join("llama/smol.gguf"))
        .args(["--host", host, "--port", port]);
    let _llama = Program::start(
        llama.args(["--offline", "--metrics", "--threads", "1"]).stderr(Stdio::null()),
    )?;
    let app = |address: &str, seconds: u64| {
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--silent", "--noproxy", host, "--retry", "60", "--retry-delay", "1"]);
        process::run(curl.args(["--retry-connrefused", &format!("http://{address}/health")]))?;
        let mut app = Command::new(servers.join("clients/bin/python"));
        app.arg(repository_root().join("crates/tailsight/tests/servers/openai_app.py"));
        process::run(app.args([&format!("http://{address}/v1"), "healthy", &seconds.to_string()]))
    };
    // The first request fills the cache, which is a real fault of any start.
    app(&upstream, 1)?;

    let folder = tempfile::tempdir_in(process::target_dir())?;
    let out = args.out.clone().unwrap_or_else(|| folder.path().join("run"));
    let mut proxy = Command::new(&binary);
    proxy.args(["proxy", &format!("http://{upstream}"), "--listen", &listen, "--json", "--out"]);
    let mut proxy = Program::start(proxy.arg(&out))?;
    app(&listen, args.seconds)?;
    let report: serde_json::Value = serde_json::from_slice(&proxy.stop()?)?;
    let text = process::run(Command::new(&binary).arg("analyze").arg(&out))?.stdout;
    println!("{}", String::from_utf8_lossy(&text));
    let groups = report["diagnosis"]["groups"].as_array().context("there is no diagnosis")?;
    let is_healthy = groups.iter().all(|group| group["findings"] == serde_json::json!([]));
    println!("no cause named, as wanted: {}", if is_healthy { "ok" } else { "MISSED" });
    Ok(if is_healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
