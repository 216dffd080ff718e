//! `sweep`, against servers on loopback. The search itself is tested on a virtual clock.

use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use super::load::server::Server;
use super::mock::{Mock, ok, status};
use super::process::Process;
use crate::support::{check_schema, *};

/// `flags` are split at spaces.
pub fn sweep(url: &str, flags: &str) -> Run {
    tailsight(&["sweep", url].into_iter().chain(flags.split_whitespace()).collect::<Vec<_>>())
}

pub fn steps_with<'a>(report: &'a Value, outcome: &str) -> Vec<&'a Value> {
    items(&report["steps"]).iter().filter(|step| step["outcome"] == outcome).collect()
}

/// The URL of a server whose capacity is exact, however busy the machine is: each request books the
/// one slot for a set time, and is answered when its booking ends, even if its caller has gone.
fn one_slot(per_second: u32) -> String {
    let (service, free_at) = (Duration::from_secs(1) / per_second, Mutex::new(Instant::now()));
    let server = Server::answering(move |_, replier| {
        let mut free_at = free_at.lock().unwrap();
        let now = Instant::now();
        let wait = free_at.saturating_duration_since(now);
        *free_at = now + wait + service;
        drop(free_at);
        std::thread::sleep(wait + service);
        let [queue, model] = [wait, service].map(|time| time.as_secs_f64() * 1e3);
        let timing = format!("server-timing: queue;dur={queue:.3}, model;dur={model:.3}");
        replier.whole(&format!("200 OK\r\n{timing}"), "{}");
    });
    server.at("/work")
}

#[test]
#[ignore = "takes half a minute"]
fn it_lands_within_a_tenth_of_a_known_capacity_and_names_the_stage_that_grows() {
    const CAPACITY: f64 = 150.0;
    let (url, folder) = (one_slot(CAPACITY as u32), Folder::with(&[]));
    let (out, page) = (folder.path("steps"), folder.path("sweep.html"));
    let flags = "--slo p90<300ms --arrivals constant --duration 1500ms --max-rate 1000 --json";
    let report = sweep(&url, &format!("{flags} --out {out} --html {page}")).json();
    assert_eq!((&report["verdict"], &report["is_confirmed"]), (&"found".into(), &true.into()));
    assert_close(&report["met_rate"], CAPACITY, 0.1 * CAPACITY);

    let backlogs = steps_with(&report, "backlog");
    let worst = backlogs.iter().max_by_key(|step| number(&step["rate"]) as u64).unwrap();
    assert_eq!(worst["growing_stage"], "queue");
    assert_close(&worst["throughput"], CAPACITY, 0.2 * CAPACITY);
    assert_close(&named(&worst["stages"], "model")["growth_ms"], 0.0, 0.1);
    let kept = analyze(&[worst["folder"].as_str().unwrap()]);
    assert_eq!(kept["groups"][0]["requests"], worst["requests"]);
    assert_close(
        &kept["groups"][0]["latency_ms"]["p99"],
        number(&worst["latency_ms"]["p99"]),
        0.01,
    );

    let page = std::fs::read_to_string(page).unwrap();
    for heading in ["p90 against throughput", "goodput against load", "Stages at each step"] {
        assert_contains(&page, heading);
    }
}

#[test]
fn a_limit_outside_the_rates_allowed_is_said_to_be_so() {
    let url = one_slot(50);
    let flags = "--arrivals constant --duration 300ms --min-rate 20 --max-rate 20";
    let text = sweep(&url, &format!("--slo p50<5s {flags}")).text();
    assert_contains(&text, "No limit found: even 20 requests a second, the highest rate allowed");
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");

    let report = sweep(&url, &format!("--slo p50<10ms {flags} --json")).json();
    check_schema::<tailsight_report::Sweep>("sweep", &report);
    // Whether a busy machine lets the client show that is another matter.
    assert!(["lowest_missed", "client_limited"].contains(&report["verdict"].as_str().unwrap()));
    assert!(report["met_rate"].is_null());
    assert_contains(&report["caveats"].to_string(), "load is not the cause");
}

#[test]
#[ignore = "takes ten seconds"]
fn the_server_may_work_off_requests_that_timed_out_before_the_next_step() {
    let url = one_slot(20);
    let flags = "--slo p50<400ms --timeout 500ms --arrivals constant --duration 1s --json";
    let report = sweep(&url, &format!("{flags} --min-rate 100 --max-rate 100")).json();
    // Had it not, even the first requests of the second step would have timed out.
    let [_, first, second, ..] = items(&report["steps"]) else { panic!("{report}") };
    assert!(number(&first["failures"]) > 10.0 && number(&second["throughput"]) > 0.0, "{report}");
}

#[test]
fn a_dead_server_that_answers_200_meets_no_objective() {
    let server = Server::answering(|_, replier| replier.json(r#"{"error": "the engine is dead"}"#));
    let run = sweep(&server.at("/v1/chat/completions"), "--slo p99<1s --max-rate 10");
    assert_contains(&run.stderr, "reply_error: the engine is dead");
    assert_contains(&run.error(), "every request failed");
}

#[test]
fn a_wait_that_grows_with_the_load_is_not_called_untraced() {
    let slot = Mutex::new(());
    let server = Server::answering(move |_, replier| {
        let _held = slot.lock().unwrap();
        std::thread::sleep(Duration::from_millis(20));
        replier.json("{}");
    });
    let flags = "--slo p50<50ms --duration 400ms --min-rate 150 --max-rate 150 --json";
    let report = sweep(&server.at("/x"), flags).json();
    let step = &report["steps"][1];
    assert_eq!(step["growing_stage"], "until first byte");
    assert!(!crate::support::causes(&step["findings"]).contains(&"untraced"), "{step:#}");
}

#[test]
fn ctrl_c_keeps_the_steps_so_far_and_no_secret() {
    let (url, folder) = (one_slot(1000), Folder::with(&[]));
    let (url, page) = (url.replace("//", "//me:hunter2@"), folder.path("sweep.html"));
    let mut command = Command::new(env!("CARGO_BIN_EXE_tailsight"));
    command.args(["sweep", &format!("{url}?key=hunter2"), "--slo", "p50<5s", "--html", &page]);
    command.args(["--header", "x-key: hunter2", "--min-rate", "10", "--max-rate", "640"]);
    let mut process = Process::start(command.args(["--duration", "500ms", "--json"]));
    process.wait_for("10/s: met");
    let run = process.stop(Signal::INT);
    let page = std::fs::read_to_string(page).unwrap();
    assert!(![&run.stdout, &run.stderr, &page].iter().any(|text| text.contains("hunter2")));
    let report = run.json();
    assert_eq!(report["verdict"], "interrupted");
    assert!(number(&report["met_rate"]) >= 10.0);
}

#[test]
fn what_no_rate_could_show_is_refused_before_any_load() {
    let (failing, plain) =
        (Mock::start(|_| status("500 Internal Server Error", "")), Mock::start(|_| ok("")));
    for (server, flags, wanted) in [
        (&failing, "--slo p99<1s", "every request failed"),
        (&plain, "--slo ttft<1s", "the replies show no ttft p99"),
        (&plain, "--slo p99<200", "'p99<200ms'"),
        (&plain, "--slo p99<1s --min-rate 9 --max-rate 3", "--min-rate is above --max-rate"),
        (&plain, "--slo p99<1s --out docs", "docs"),
    ] {
        assert_contains(&sweep(&server.at("/work"), flags).error(), wanted);
    }
}
