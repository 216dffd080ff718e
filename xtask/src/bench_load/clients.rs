//! How each load generator is run, and how it shows that its requests succeeded.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::meter::{Pace, SETTLING, measure};
use super::server::{MODEL, Server};
use crate::process;

const CONNECTIONS: &str = "32";
const INPUT_TOKENS: usize = 32;
/// AIPerf makes its prompts with a tokenizer, which it downloads.
const TOKENIZER: &str = "openai-community/gpt2";

pub(super) struct Clients {
    pub tailsight: PathBuf,
    pub aiperf: PathBuf,
    pub window: Duration,
}

impl Clients {
    /// For how long a client sends.
    fn seconds(&self) -> u64 {
        (self.window + 2 * SETTLING).as_secs()
    }

    pub(super) fn tailsight(&self, server: &Server, chunks: Option<u64>) -> Result<Pace> {
        let mut flags = vec!["--concurrency", CONNECTIONS];
        flags.extend(chunks.is_none().then_some("--no-stream"));
        let (pace, run) = self.load(server, &flags)?;
        let streamed = run["requests"]["ok"].as_u64().zip(chunks).map(|(ok, each)| ok * each);
        ensure!(streamed.is_none_or(|all| run["chunks"] == all), "tailsight lost chunks: {run}");
        Ok(pace)
    }

    /// Also returns the `run` of its report.
    pub(super) fn load(&self, server: &Server, flags: &[&str]) -> Result<(Pace, Value)> {
        let folder = tempfile::tempdir_in(process::target_dir())?;
        let mut command = Command::new(&self.tailsight);
        command.args(["load", &server.url(), "--model", MODEL, "--json", "--no-diagnosis"]);
        // A client at its limit is what is being measured.
        command.arg("--allow-invalid");
        command.args(["--input-tokens", &INPUT_TOKENS.to_string()]).args(flags);
        command.args(["--duration", &format!("{}s", self.seconds())]);
        command.arg("--out").arg(folder.path().join("run"));
        let (pace, output) =
            measure(&mut command, server, self.window, &folder.path().join("log"))?;
        let run = serde_json::from_str::<Value>(&output)?["run"].take();
        let counts = &run["requests"];
        ensure!(counts["ok"].is_u64() && counts["ok"] == counts["total"], "tailsight: {counts}");
        Ok((pace, run))
    }

    /// It takes token counts from `usage` and has no display, which is the least work for it.
    pub(super) fn aiperf(&self, server: &Server, chunks: Option<u64>) -> Result<Pace> {
        let folder = tempfile::tempdir_in(process::target_dir())?;
        let mut command = Command::new(&self.aiperf);
        command.args(["profile", "--url", &server.address, "--endpoint-type", "chat"]);
        command.args(["--model", MODEL, "--tokenizer", TOKENIZER, "--use-server-token-count"]);
        command.args(["--isl", &INPUT_TOKENS.to_string(), "--concurrency", CONNECTIONS]);
        command.args(["--benchmark-duration", &self.seconds().to_string()]);
        command.args(["--workers-max", "1", "--record-processors", "1", "--ui", "none"]);
        command.args(["--no-server-metrics", "--no-gpu-telemetry"]);
        command.args(chunks.map(|_| "--streaming")).arg("--artifact-dir").arg(folder.path());
        let (pace, _) = measure(&mut command, server, self.window, &folder.path().join("log"))?;
        let records = std::fs::read_to_string(folder.path().join("profile_export.jsonl"))?;
        for line in records.lines() {
            let record: Value = serde_json::from_str(line)?;
            let tokens = record["metrics"]["output_sequence_length"]["value"].as_f64();
            ensure!(tokens == Some(chunks.unwrap_or(1) as f64), "AIPerf failed a request: {line}");
        }
        Ok(pace)
    }

    pub(super) fn wrk(&self, server: &Server) -> Result<Pace> {
        let folder = tempfile::tempdir_in(process::target_dir())?;
        let prompt = json!({"role": "user", "content": "word ".repeat(INPUT_TOKENS)});
        let body = json!({"model": MODEL, "messages": [prompt], "max_tokens": 16});
        let script = folder.path().join("post.lua");
        let header = r#"wrk.headers["content-type"] = "application/json""#;
        std::fs::write(&script, format!("wrk.method = 'POST'\n{header}\nwrk.body = '{body}'"))?;
        let mut command = Command::new("wrk");
        command.args(["--threads", "1", "--connections", CONNECTIONS, "--script"]).arg(script);
        command.args(["--duration", &self.seconds().to_string(), &server.url()]);
        let measured = measure(&mut command, server, self.window, &folder.path().join("log"));
        let (pace, output) = measured.context("wrk must be installed, as by `apt install wrk`")?;
        ensure!(!output.contains("errors") && !output.contains("Non-2xx"), "wrk failed: {output}");
        Ok(pace)
    }
}
