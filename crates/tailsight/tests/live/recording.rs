//! `record`: its folder, its scrapes, and Triton's settings.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::mock::{Mock, busy_triton, ok, status};
use super::process::{Process, Recorder};
use crate::support::*;

fn record(out: &str, flags: &[&str]) -> Run {
    tailsight(&[&["record", "--out", out, "--listen", "127.0.0.1:0"], flags].concat())
}

/// A Triton that writes to `file`, and answers a change of its settings with `status_line`.
fn triton(file: &'static str, status_line: fn(change: &str) -> &'static str) -> Mock {
    let settings = Mutex::new(json!({
        "trace_level": ["OFF"], "trace_rate": "1000", "trace_count": "50",
        "log_frequency": "0", "trace_file": file, "trace_mode": "triton",
    }));
    Mock::start(move |request| {
        let mut settings = settings.lock().unwrap();
        let Ok(Value::Object(change)) = request.body.parse() else { return ok(&settings) };
        settings.as_object_mut().unwrap().extend(change);
        status(status_line(&request.body), json!({"error": "not now"}))
    })
}

fn changes(triton: &Mock) -> Vec<Value> {
    triton.requests().iter().filter_map(|request| request.body.parse().ok()).collect()
}

#[test]
fn a_timed_recording_says_what_it_holds_and_is_never_overwritten() {
    let (target, parent) = (Mock::start(busy_triton()), Folder::with(&[]));
    let (out, url) = (parent.path("run"), target.at("/metrics"));
    let flags = ["--duration", "300ms", "--interval", "50ms", "--scrape", &url, "--scrape", &url];
    let run = record(&out, &flags);
    let has_gpu = std::fs::exists(format!("{out}/gpu.prom")).unwrap();
    assert_eq!(run.stderr.matches("No GPU is sampled").count(), usize::from(!has_gpu));
    let [scrapes] = &entries(&format!("{out}/metrics"))[..] else { panic!("not one target") };
    let (text, scrapes) = (run.text(), entries(scrapes));
    assert_contains(&text, &format!("{} scrapes", scrapes.len()));
    assert_contains(&text, &format!("Next tailsight metrics {out}"));
    let report = tailsight(&["metrics", "--json", &out]).json();
    assert_close(&named(&report["series"][0]["stages"], "queue")["mean_ms"], 3.0, 1e-9);

    let manifest = read_json(&format!("{out}/manifest.json"));
    assert_contains(&record(&out, &flags).error(), "is not empty");
    assert_eq!(read_json(&format!("{out}/manifest.json")), manifest);
}

#[test]
fn a_target_that_dies_is_reported_once_and_picked_up_again() {
    let is_up = Arc::new(AtomicBool::new(true));
    let (is_alive, page) = (is_up.clone(), busy_triton());
    let target = Mock::start(move |it| page(it).filter(|_| is_alive.load(Ordering::Relaxed)));
    let mut recorder = Recorder::start(&["--interval", "20ms", "--scrape", &target.at("/metrics")]);
    is_up.store(false, Ordering::Relaxed);
    let scrapes_before = target.requests().len();
    recorder.process.wait_until(|_| target.requests().len() > scrapes_before + 3);
    is_up.store(true, Ordering::Relaxed);
    recorder.process.wait_for("answers again");
    let run = recorder.process.stop(Signal::TERM);
    assert_eq!(run.stderr.matches("warning: cannot get a reply from").count(), 1, "{}", run.stderr);
    assert_contains(&run.text(), "more failed");
    let report = tailsight(&["metrics", "--json", &recorder.out]).json();
    assert_close(&named(&report["series"][0]["stages"], "queue")["mean_ms"], 3.0, 1e-9);
}

#[test]
fn secrets_reach_the_server_and_nothing_else() {
    let (target, parent) = (Mock::start(busy_triton()), Folder::with(&[]));
    let denying = Mock::start(|request| status("401 No", json!({"error": request.head})));
    let with_secrets = |mock: &Mock| mock.at("/metrics?key=hush1").replace("//", "//me:hush2@");
    let (url, denied, out) = (with_secrets(&target), with_secrets(&denying), parent.path("run"));
    let header = "X-Key: hush3";
    let run = record(
        &out,
        &["--duration", "50ms", "--header", header, "--scrape", &url, "--scrape", &denied],
    );
    for sent in ["key=hush1", "authorization: Basic bWU6aHVzaDI=", "x-key: hush3"] {
        assert_contains(&target.requests()[0].head, sent);
    }
    assert_contains(&run.stderr, "answered 401 Unauthorized. Check the credentials");
    let manifest = read_json(&format!("{out}/manifest.json")).to_string();
    let mut seen = vec![run.stderr.clone(), run.text(), manifest];
    seen.extend(entries(&format!("{out}/metrics")));

    let other = parent.path("other");
    seen.push(record(&other, &["--header", "hush4"]).error());
    for url in ["http://me:hush5/x@127.0.0.1", "http://127.0.0.1:1/hush6@x", "me:hush7@127.0.0.1"] {
        seen.push(record(&other, &["--scrape", url]).error());
        seen.push(tailsight(&["metrics", url]).error());
    }
    let traces = "examples/embedding-service.otlp.jsonl.gz";
    for command in [&["metrics"][..], &["metrics", "--json"], &["analyze", traces]] {
        let flags = [&url, "--duration", "50ms", "--header", header, "--header=X-More: hush8"];
        let run = tailsight(&[command, &flags].concat());
        seen.extend([run.stderr.clone(), run.text()]);
    }
    assert!(!seen.concat().contains("hush"), "{seen:#?}");
}

#[test]
fn triton_traces_every_request_until_any_polite_stop() {
    for signal in [Signal::INT, Signal::TERM] {
        let triton = triton("/logs/my trace.json", |_| "200 OK");
        let mut recorder = Recorder::start(&["--trace-triton", &triton.url]);
        let manifest = || read_json(&format!("{}/manifest.json", recorder.out));
        let saved = manifest()["triton_settings_to_restore"][&triton.url].clone();
        let text = recorder.process.stop(signal).text();
        assert_contains(&text, "'/logs/my trace.json'.* --from ");
        let raised = json!({"trace_level": ["TIMESTAMPS"], "trace_rate": "1", "trace_count": "200000", "log_frequency": "1000"});
        let original = json!({"trace_level": ["OFF"], "trace_rate": "1000", "trace_count": "50", "log_frequency": "0"});
        assert_eq!(saved, original);
        assert_eq!(changes(&triton), [raised, original]);
        assert_eq!(manifest()["triton_settings_to_restore"], json!({}));
    }
}

#[test]
fn triton_gets_its_settings_back_however_the_recorder_dies() {
    for signal in [Signal::HUP, Signal::KILL] {
        let triton = triton("t.json", |_| "200 OK");
        let flags = ["--trace-triton", &triton.url, "--triton-header", "X-Key: mine"];
        let mut recorder = Recorder::start(&flags);
        // Under nohup a hang-up is ignored.
        recorder.process.signal(signal);
        recorder.process.stop(Signal::KILL);
        let mut clock = Process::start(Command::new("sleep").arg("60"));
        clock.wait_until(|_| changes(&triton).len() == 2);
        assert_eq!(changes(&triton)[1]["trace_rate"], "1000");
        assert!(triton.requests().iter().all(|it| it.head.contains("x-key: mine")));
    }
}

#[test]
fn tracing_that_runs_out_is_renewed_and_what_another_recorder_left_is_not_restored() {
    let triton = Mock::start(|_| {
        ok(json!({"trace_level": ["TIMESTAMPS"], "trace_rate": "1", "trace_count": "9",
            "log_frequency": "1000", "trace_file": "t.json", "trace_mode": "triton"}))
    });
    let mut recorder = Recorder::start(&["--trace-triton", &triton.url]);
    recorder.process.wait_until(|_| changes(&triton).len() >= 2);
    recorder.interrupt();
    let changes = changes(&triton);
    assert_eq!(changes[0], changes[1]);
    let cleared = json!({"trace_level": null, "trace_rate": null, "trace_count": null, "log_frequency": null});
    assert_eq!(changes.last(), Some(&cleared));
}

#[test]
fn a_triton_that_cannot_trace_leaves_everything_as_it_was() {
    let parent = Folder::with(&[]);
    let (out, willing) = (parent.path("run"), triton("t.json", |_| "200 OK"));
    for (other, words) in [
        (triton("", |_| "200 OK"), "has nowhere to put traces"),
        (Mock::start(|_| status("404 No", "")), "the address of Triton's HTTP port"),
        (triton("t.json", |_| "400 No"), "It says: not now"),
    ] {
        let run = record(&out, &["--trace-triton", &willing.url, "--trace-triton", &other.url]);
        assert_contains(&run.error(), words);
        assert!(!std::fs::exists(format!("{out}/manifest.json")).unwrap());
    }
    let rates: Vec<_> = changes(&willing).iter().map(|it| it["trace_rate"].clone()).collect();
    assert_eq!(rates, ["1", "1000"]);
}

#[test]
fn settings_that_cannot_be_restored_are_an_error_with_the_command() {
    let triton =
        triton("t.json", |change| if change.contains("OFF") { "500 No" } else { "200 OK" });
    let run = Recorder::start(&["--trace-triton", &triton.url]).interrupt();
    assert_eq!(run.code, Some(2));
    let last_line = run.stderr.lines().last().unwrap();
    assert_contains(last_line, "may still trace every request");
    assert_contains(
        last_line,
        &format!(r#""trace_rate":"1000"}}' {}/v2/trace/setting"#, triton.url),
    );
}

#[test]
fn a_port_in_use_is_named_before_anything_is_written() {
    let (first, parent) = (Recorder::start(&[]), Folder::with(&[]));
    let run = tailsight(&["record", "--out", &parent.path("run"), "--listen", &first.address]);
    assert_contains(&run.error(), &format!("cannot listen on {}", first.address));
    assert!(entries(&parent.path("")).is_empty());
}

#[test]
fn a_profile_is_started_and_stopped_even_at_ctrl_c() {
    let (server, folder) = (Mock::start(|_| ok("")), Folder::with(&[]));
    let paths = || Vec::from_iter(server.requests().iter().map(|it| it.path().to_owned()));
    record(&folder.path("timed"), &["--duration", "100ms", "--profile", &server.url]).text();
    assert_eq!(paths(), ["/start_profile", "/stop_profile"]);

    let mut command = Command::new(env!("CARGO_BIN_EXE_tailsight"));
    command.args([
        "record",
        "--listen",
        "127.0.0.1:0",
        "--profile-for",
        "10m",
        "--profile",
        &server.url,
    ]);
    let mut recorder = Process::start(command.args(["--out", &folder.path("stopped")]));
    recorder.wait_until(|_| paths().len() == 3);
    recorder.stop(Signal::INT);
    assert_eq!(paths()[2..], ["/start_profile", "/stop_profile"]);

    let without = Mock::start(|_| status("404 Not Found", ""));
    assert_contains(
        &record(&folder.path("none"), &["--profile", &without.url]).error(),
        "--profiler-config",
    );
}
