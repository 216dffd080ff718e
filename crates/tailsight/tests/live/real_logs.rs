//! What real llama.cpp, Ollama and nginx write under a planted fault, read as it is.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::client::{get, post};
use super::mock::{Mock, ok};
use super::process::{Process, take_turn};
use super::servers::{Llama, free_addresses, installed};
use crate::support::*;

fn diagnose(log: &str, format: &str, group: &str) -> Value {
    let report = analyze_text(log, &[]);
    assert_eq!(report["input"]["formats"][0]["format"], format, "{:#}", report["input"]);
    assert_eq!(repairs(&report), [""; 0], "{:#}", report["input"]);
    named(&report["groups"], group).clone()
}

#[track_caller]
fn assert_diagnosis(group: &Value, requests: usize, finding: &str) {
    assert_eq!(group["requests"], requests);
    assert_eq!(findings(group).first().map(String::as_str), Some(finding), "{group:#}");
}

fn reply(url: &str, body: Value) -> String {
    let reply = post(url, &[], body.to_string());
    assert_eq!(reply.status, 200);
    String::from_utf8(reply.body).unwrap() + "\n"
}

#[test]
#[ignore = "needs .ci/install-llama"]
fn llama_cpps_log_and_replies_show_a_lost_prompt_cache() {
    const REQUESTS: usize = 40;
    let llama = Llama::start(1);
    let shared = "The quick brown fox jumps over the lazy dog. ".repeat(12);
    let ask = |nth: usize| {
        let body = json!({"prompt": format!("{shared}{nth}"), "n_predict": 2, "ignore_eos": true, "cache_prompt": !nth.is_multiple_of(8)});
        reply(&format!("{}/completion", llama.url), body)
    };
    let replies: String = (0..REQUESTS).map(ask).collect();
    let of_replies = diagnose(&replies, "llama.cpp replies", "smol");
    assert_diagnosis(&of_replies, REQUESTS, "cache_miss in prefill");

    let of_log = diagnose(&llama.stop(), "llama.cpp log", "request");
    assert_diagnosis(&of_log, REQUESTS, "cache_miss in prefill");
    assert_close(&of_log["latency_ms"]["p50"], number(&of_replies["latency_ms"]["p50"]), 0.02);
}

#[test]
#[ignore = "needs .ci/install-llama"]
fn ollamas_log_and_replies_show_a_model_that_is_loaded_again() {
    const REQUESTS: usize = 30;
    let _turn = take_turn();
    // Ollama refuses a model whose path has a link in it.
    let model = std::fs::canonicalize(installed("llama/smol.gguf")).expect("run .ci/install-llama");
    let home = Folder::with(&[("Modelfile", format!("FROM {}", model.display()).as_bytes())]);
    let [address] = free_addresses();
    let ollama = |args: &[&str]| {
        // Its requests go to standard output and the rest to standard error.
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$0" "$@" 2>&1"#, &installed("ollama/bin/ollama")]);
        command.args(args).env("HOME", home.path("")).env("OLLAMA_MODELS", home.path("models"));
        Process::start(command.env("OLLAMA_HOST", &address).env("OLLAMA_NO_CLOUD", "1"))
    };
    let mut server = ollama(&["serve"]);
    server.wait_until(|_| get(&format!("http://{address}")).is_some());
    let created = ollama(&["create", "smol", "--file", &home.path("Modelfile")]).finish();
    assert_eq!(created.code, Some(0), "{}", created.stdout);

    // Another size of context makes it load the model again.
    let ask = |nth: usize| {
        let options =
            json!({"num_predict": 2, "num_thread": 1, "num_ctx": 256 + 256 * (nth / 8 % 2)});
        let body = json!({"model": "smol", "prompt": "Hi", "options": options});
        reply(&format!("http://{address}/api/generate"), body)
    };
    let replies: String = (0..REQUESTS).map(ask).collect();
    let stopped = server.stop(Signal::INT);
    let of_replies = diagnose(&replies, "Ollama replies", "smol");
    assert_diagnosis(&of_replies, REQUESTS, "cold_start in model load");

    let of_log = diagnose(&stopped.stdout, "Ollama or Gin log", "POST /api/generate");
    assert_diagnosis(&of_log, REQUESTS, "cold_start in model load");
}

/// Passes requests on to `upstreams` in turn, and returns its log as text and as JSON.
fn through_nginx(upstreams: &[Mock], requests: usize) -> [String; 2] {
    let [address] = free_addresses();
    let server =
        |mock: &Mock| format!("server {} max_fails=0;", mock.url.trim_start_matches("http://"));
    let servers: String = upstreams.iter().map(server).collect();
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|name| format!("{name}_temp_path temporary;")).concat();
    let manual = std::fs::read_to_string(repository().join("docs/inputs.md")).unwrap();
    let text_format =
        manual.split("```nginx").nth(1).and_then(|it| it.split("```").next()).unwrap();
    let config = format!(
        r#"daemon off; master_process off; pid pid; events {{}}
        http {{ {temporary} {text_format}
          log_format json escape=json '{{"msec":"$msec","request_uri":"$request_uri","status":$status,'
            '"request_method":"$request_method","request_time":$request_time,"upstream_addr":"$upstream_addr",'
            '"upstream_status":"$upstream_status","upstream_response_time":"$upstream_response_time"}}';
          access_log text.log timed; access_log json.log json;
          upstream models {{ {servers} }}
          server {{ listen {address}; location / {{ proxy_pass http://models; proxy_read_timeout 400ms; }} }}
        }}"#
    );
    let folder = Folder::with(&[("nginx.conf", config.as_bytes())]);
    let flags = ["-p", &folder.path(""), "-c", "nginx.conf", "-e", "stderr"];
    let mut nginx = Process::start(Command::new(installed("nginx")).args(flags));
    nginx.wait_until(|_| std::net::TcpStream::connect(&address).is_ok());
    for _ in 0..requests {
        assert_eq!(get(&format!("http://{address}/embed")).unwrap().status, 200);
    }
    nginx.stop(Signal::QUIT);
    ["text.log", "json.log"].map(|name| std::fs::read_to_string(folder.path(name)).unwrap())
}

/// It takes `ms` of the number of requests that it has had.
fn upstream(ms: fn(u64) -> u64) -> Mock {
    let count = std::sync::atomic::AtomicU64::new(0);
    Mock::start(move |_| {
        let nth = count.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        std::thread::sleep(Duration::from_millis(ms(nth)));
        ok("done")
    })
}

#[test]
#[ignore = "needs .ci/install-servers"]
fn nginxs_logs_show_a_slow_upstream() {
    let mut upstreams = Vec::from_iter((0..5).map(|_| upstream(|_| 8)));
    upstreams.push(upstream(|_| 150));
    for log in through_nginx(&upstreams, 120) {
        let group = diagnose(&log, "nginx access log", "GET /embed");
        assert_diagnosis(&group, 120, "slow_instance in upstream");
        let summary = group["findings"][0]["summary"].as_str().unwrap();
        assert_contains(summary, upstreams[5].url.trim_start_matches("http://"));
    }
}

#[test]
#[ignore = "needs .ci/install-servers"]
fn nginxs_logs_show_retries_after_a_time_out() {
    let upstreams = [upstream(|_| 8), upstream(|nth| if nth % 8 == 4 { 420 } else { 8 })];
    for log in through_nginx(&upstreams, 120) {
        assert_diagnosis(
            &diagnose(&log, "nginx access log", "GET /embed"),
            120,
            "retry in upstream",
        );
    }
}
