//! That the times are the server's: open and closed loops, a late client, warm-up and long runs.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;

use super::server::{Server, sleep};
use super::*;
use crate::support::*;

/// It stops everything for a second at its tenth request.
fn freezing() -> Server {
    let served = Mutex::new(0);
    Server::answering(move |_, replier| {
        let mut served = served.lock().unwrap();
        *served += 1;
        if *served == 10 {
            sleep(1000);
        }
        replier.json("{}");
    })
}

#[test]
fn requests_that_fall_due_while_the_server_is_frozen_show_the_delay() {
    let (report, out) = load(&freezing().at("/x"), "--rate 50 --arrivals constant --duration 2s");
    assert_eq!(out.offsets(), Vec::from_iter((0..100).map(|nth| nth * 20_000_000)));
    // The freeze began no sooner than the tenth was due, and a busy machine only adds to a wait.
    // Of requests that overtake one another, nine were served before it.
    let lines = out.lines();
    let waited = |nth: &usize| number(&lines[*nth]["latency_ms"]) >= 1180.0 - 20.0 * *nth as f64;
    assert!((0..59).filter(waited).count() >= 50, "{lines:#?}");
    assert!(number(&report["run"]["latency_ms"]["p95"]) >= 880.0);
    let backlog = items(&report["run"]["timeline"]).iter().map(|it| number(&it["in_flight"]));
    assert!(backlog.fold(0.0, f64::max) >= 20.0);
}

#[test]
fn a_server_that_does_not_keep_up_is_said_to_have_a_growing_backlog() {
    let slot = Mutex::new(());
    let server = Server::answering(move |_, replier| {
        let _held = slot.lock().unwrap();
        sleep(50);
        replier.json("{}");
    });
    let flags = "--rate 40 --arrivals constant --duration 2s";
    assert_contains(&Out::new().run(&server.at("/x"), flags, &[]).text(), "The backlog grew: ");
}

#[test]
fn a_closed_loop_keeps_its_concurrency() {
    let (inside, most) = (AtomicU64::new(0), Arc::new(AtomicU64::new(0)));
    let seen = most.clone();
    let server = Server::answering(move |_, replier| {
        seen.fetch_max(inside.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        sleep(100);
        inside.fetch_sub(1, Ordering::SeqCst);
        replier.json("{}");
    });
    let text =
        Out::new().run(&server.at("/x"), "--concurrency 5 --threads 2 --requests 30", &[]).text();
    assert_eq!((most.load(Ordering::SeqCst), server.requests().len()), (5, 30));
    assert_contains(&text, "A closed loop sends less when the server is slow");
}

#[test]
fn a_run_that_the_client_held_up_is_invalid_and_the_lag_is_not_blamed_on_the_server() {
    let paused = |pace: &str| {
        let server = Server::answering(|_, replier| {
            sleep(10);
            replier.json("{}");
        });
        let out = Out::new();
        let mut process = out.start(&server.at("/x"), &format!("{pace} --duration 2500ms --json"));
        process.wait_until(|_| server.requests().len() >= 3);
        process.signal(Signal::STOP);
        sleep(1000);
        let report = process.stop(Signal::CONT).json();
        assert_eq!(report["run"]["valid"], false);
        (report, out)
    };
    let (report, _) = paused("--concurrency 1");
    assert_contains(report["run"]["invalid_because"][0].as_str().unwrap(), "stood still");
    let (report, out) = paused("--rate 100");
    assert_contains(report["run"]["invalid_because"][0].as_str().unwrap(), "late at p99");
    assert!(number(&report["run"]["send_lag_ms"]["p99"]) >= 800.0);
    assert_eq!(names(stages(&report))[0], "send lag");
    assert_contains(&tailsight(&["analyze", &out.path]).stderr, "the run is invalid");
}

#[test]
fn a_slow_server_leaves_a_run_valid_unless_the_client_runs_out_of_room() {
    let server = Server::answering(|_, replier| {
        sleep(3000);
        replier.json("{}");
    });
    let (report, _) = load(&server.at("/x"), "--rate 20 --requests 10");
    assert_eq!(report["run"]["valid"], true, "{}", report["run"]);
    let flags = "--rate 100 --requests 10 --max-in-flight 5 --timeout 300ms";
    let text = Out::new().run(&server.at("/x"), flags, &[]).text();
    assert_contains(&text, "INVALID RUN: the client held it up. Requests were held back because 5");
}

#[test]
fn a_client_that_cannot_catch_up_gives_up_and_counts_what_it_did_not_send() {
    let silent = Server::answering(|_, _| {});
    let flags = "--rate 10000000 --duration 100ms --max-in-flight 2 --timeout 2500ms";
    let run = load(&silent.at("/x"), flags).0["run"].take();
    assert_eq!([&run["requests"]["timed_out"], &run["requests"]["unsent"]], [2, 999_998]);
    assert_eq!(run["valid"], false);
}

#[test]
fn the_warm_up_is_logged_and_counts_in_no_figure() {
    let server = Server::answering(|request, replier| match request.json().as_u64().unwrap() {
        0..20 => replier.whole("503 Loading", ""),
        _ => replier.json("{}"),
    });
    let flags = "--rate 100 --warm-up 200ms --duration 300ms --arrivals bursty --body {{n}}";
    let (report, out) = load(&server.at("/x"), flags);
    let run = &report["run"];
    assert_eq!(["total", "ok", "warm_up"].map(|key| &run["requests"][key]), [30, 30, 20]);
    assert_eq!((number(&run["offered_rate"]), items(&run["failures"]).len()), (100.0, 0));
    assert_eq!(out.lines().len(), 50);
    let input = &report["diagnosis"]["input"];
    assert_eq!([&input["requests"], &input["set_aside"][0]["count"]], [30, 20]);
}

#[test]
#[cfg(target_os = "linux")]
fn memory_does_not_grow_with_the_length_of_a_run() {
    const EARLY: u64 = 10_000;
    const LATE: u64 = 60_000;
    let served = Arc::new(AtomicU64::new(0));
    let counter = served.clone();
    let server = Server::answering(move |_, replier| {
        counter.fetch_add(1, Ordering::Relaxed);
        replier.json("{}");
    });
    let out = Out::new();
    let mut process = out.start(&server.at("/x"), "--concurrency 8 --duration 55s --no-diagnosis");
    let [early, late] = [EARLY, LATE].map(|count| {
        process.wait_until(|_| served.load(Ordering::Relaxed) >= count);
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        1024 * kib.trim_end_matches("kB").trim().parse::<u64>().unwrap()
    });
    assert_contains(&process.stop(Signal::INT).text(), "Stopped early");
    // Less than half of a request's line in the log.
    assert!(late < early + 80 * (LATE - EARLY), "from {early} to {late} bytes");
}
