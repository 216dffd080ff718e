//! Idle connections, wrong clocks and late spans.

use std::net::TcpStream;
use std::process::Command;

use super::served::*;
use crate::support::spans::{Span, otlp, pipeline};
use crate::support::*;

fn burst(first_trace: u64, ago_s: i64, ms: f64) -> Vec<Span> {
    let start = now_us() - ago_s * 1_000_000;
    let one =
        |nth| placed(pipeline("embed", &[("forward", ms)]), first_trace + nth, start + nth as i64);
    (0..100).flat_map(one).collect()
}

#[test]
fn idle_connections_make_room_for_a_sender() {
    let (folder, mut command) = (Folder::with(&[]), Command::new("sh"));
    command.args(["-c", r#"ulimit -n 128 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_tailsight")]);
    let mut served = Served::by(&mut command, &folder.path("store"), &[]);
    let connect = |nth| {
        // No faster than the server takes them, which only a full backlog would slow down.
        if nth % 25 == 0 {
            assert_eq!(served.text("/healthz"), "ok\n");
        }
        TcpStream::connect(&served.address).unwrap()
    };
    let _idle: Vec<_> = (0..300).map(connect).collect();
    served.send(&burst(1, 1, 10.0));
    served.wait_for_requests("", 100);
}

#[test]
fn a_host_whose_clock_is_off_is_judged_when_its_spans_arrive() {
    let files = Folder::with(&[("budget", b"version = 1\nlatency = { p99 = \"100ms\" }")]);
    for behind_s in [600, -600] {
        let mut served = Served::start(&["--budget", &files.path("budget"), "--window", "20s"]);
        served.send(&[burst(1, 12, 10.0), burst(1000, behind_s, 900.0)].concat());
        let reply =
            served.wait_for("alerts", |it| it["alerts"].to_string().contains("TailsightLatency"));
        assert_contains(&reply.to_string(), "900 ms");
        served.process.wait_for("Alerts judge them as they arrive");
        served.send(&burst(2000, 3 * 86_400, 10.0));
        served.process.wait_for("take them for a replay");
    }
}

#[test]
fn spans_for_a_thinned_time_are_refused_and_reports_say_so() {
    let fixture = "crates/tailsight/tests/fixtures/store-v1/tailsight.db";
    let folder =
        Folder::with(&[("tailsight.db", &std::fs::read(repository().join(fixture)).unwrap())]);
    let served = Served::on(&folder.path(""), &[]);
    let at = |trace, start_s: i64| {
        placed(pipeline("embed", &[("forward", 900.0)]), trace, start_s * 1_000_000)
    };
    let reply =
        served.post(export(&otlp(&Vec::from_iter(at(1 << 40, 3610).chain(at(1 << 41, 10))))));
    assert_eq!(
        (reply.status, &reply.json()["partialSuccess"]["rejectedSpans"]),
        (200, &"2".into())
    );
    assert_contains(&served.text("/metrics"), "refusals_total{reason=\"late\"} 1");
    for input in [&served.store, &served.url] {
        assert_contains(
            &analyze(&[input])["input"]["problems"].to_string(),
            "2 spans that came too late",
        );
    }
}
