//! Real clients, through the proxy, to real servers. Each fault is then found in the folder alone.

use std::process::Command;

use serde_json::{Value, json};

use super::{Proxy, finding};
use crate::client::post;
use crate::process::Process;
use crate::servers::{Llama, Ollama, Triton, installed};
use crate::support::*;

/// What the app was told.
#[track_caller]
fn app(name: &str, arguments: &[&str]) -> Value {
    let script = repository().join(format!("crates/tailsight/tests/servers/{name}_app.py"));
    let mut command = Command::new(installed("clients/bin/python"));
    Process::start(command.arg(script).args(arguments)).finish_within(3 * PATIENCE).json()
}

/// The analysis of the folder, after `traffic` has been sent to the base URL that it is given.
fn recorded(upstream: &str, traffic: impl FnOnce(&str)) -> Value {
    let mut proxy = Proxy::start(upstream, &["--no-diagnosis"]);
    traffic(&proxy.at("/v1"));
    assert_eq!(proxy.stop()["run"]["failures"], json!([]));
    analyze(&[&proxy.out])
}

fn assert_same_replies(upstream: &str) {
    let direct = app("openai", &[&format!("{upstream}/v1"), "replies"]);
    let report = recorded(upstream, |base| assert_eq!(app("openai", &[base, "replies"]), direct));
    for route in ["POST /v1/chat/completions", "POST /v1/responses"] {
        let streams = &named(&report["groups"], route)["streams"];
        assert!(number(&streams["ttft_ms"]["p50"]) > 0.0, "{streams:#}");
    }
}

#[test]
#[ignore = "needs llama.cpp and the clients: run .ci/install-llama and .ci/install-clients"]
fn openai_to_llama_cpp() {
    let llama = Llama::start(1);
    assert_same_replies(&llama.url);

    let report = recorded(&llama.url, |base| drop(app("openai", &[base, "burst", "8"])));
    assert_contains(finding(&report, "saturation")["remedy"].as_str().unwrap(), "--parallel");

    let report = recorded(&llama.url, |base| drop(app("openai", &[base, "timestamped", "6"])));
    let summary = finding(&report, "cache_miss")["summary"].as_str().unwrap();
    assert_contains(summary, "The system message differs from about character 48");

    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let core = (0..).find(|&core| allowed.is_set(core)).unwrap().to_string();
    let pin = ["--all-tasks", "--pid", "--cpu-list", &core, &llama.pid().to_string()];
    Process::start(Command::new("taskset").args(pin)).finish().text();
    let report = recorded(&llama.url, |base| {
        app("openai", &[base, "steady", "16"]);
        let busy =
            || Process::start(Command::new("taskset").args(["-c", &core, "sha1sum", "/dev/zero"]));
        let _neighbours = [busy(), busy(), busy()];
        app("openai", &[base, "steady", "4"]);
    });
    let found = finding(&report, "cpu_contention");
    assert_eq!(found["evidence"], "direct");
    assert_contains(
        found["summary"].as_str().unwrap(),
        "behind other processes, above all sha1sum",
    );
}

#[test]
#[ignore = "needs Ollama and the clients: run .ci/install-llama and .ci/install-clients"]
fn openai_to_ollama() {
    let ollama = Ollama::start();
    assert_same_replies(&ollama.url);

    // Through OpenAI's route Ollama gives no timings, so only the streams show its one slot, and
    // only its new process shows a reload.
    let report = recorded(&ollama.url, |base| drop(app("openai", &[base, "burst", "6"])));
    assert_contains(finding(&report, "saturation")["summary"].as_str().unwrap(), "one reply");

    let report = recorded(&ollama.url, |base| {
        app("openai", &[base, "steady", "6"]);
        ollama.unload();
        app("openai", &[base, "steady", "3"]);
    });
    assert_contains(finding(&report, "cold_start")["summary"].as_str().unwrap(), "a new process");

    let report = recorded(&ollama.url, |base| {
        for nth in 0..6 {
            if nth == 4 {
                ollama.unload();
            }
            let body = json!({"model": "smol", "prompt": "Hello", "options": {"num_predict": 2}});
            post(&base.replace("/v1", "/api/generate"), &[], body.to_string());
        }
    });
    let found = finding(&report, "cold_start");
    assert_eq!([&found["stage"], &found["evidence"]], ["model load", "direct"]);
}

#[test]
#[ignore = "needs Triton and the clients: run .ci/install-servers and .ci/install-clients"]
fn grpc_to_triton() {
    let triton = Triton::start(&[]);
    let mut proxy = Proxy::start(&format!("grpc://{}", triton.grpc_address), &[]);
    assert_contains(&proxy.process.stderr(), &format!("Scraping {}", triton.metrics_url()));
    assert_eq!(app("triton", &[&proxy.address]), app("triton", &[&triton.grpc_address]));
    let report = proxy.stop();
    assert_eq!(named(&report["diagnosis"]["groups"], "ModelInfer encoder")["requests"], 10);
    let error = |name: &str| {
        proxy.lines().into_iter().find(|it| it["name"] == name).unwrap()["error"].take()
    };
    assert_eq!(
        [error("ModelInfer missing"), error("ModelStreamInfer encoder")],
        [json!("grpc_5"), json!(null)]
    );
    assert!(error("ModelInfer preprocess").is_string());
}
