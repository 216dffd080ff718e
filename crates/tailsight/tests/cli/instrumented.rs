//! What `analyze`, `explain` and `check` make of services that use `tailsight-instrument`.

use std::time::{Duration, Instant};

use serde_json::Value;
use tailsight_instrument::{Span, Tracer, current};

use crate::support::*;

pub fn ms(millis: f64) -> Duration {
    Duration::from_secs_f64(millis / 1e3)
}

pub fn causes(group: &Value) -> Vec<&str> {
    items(&group["findings"]).iter().map(|finding| finding["cause"].as_str().unwrap()).collect()
}

/// The folder holds `traces.jsonl`.
pub fn traced(one_in: u32, serve: impl FnOnce(&Tracer)) -> Folder {
    let folder = Folder::with(&[]);
    let builder = Tracer::builder("service").file(folder.path("traces.jsonl"));
    let tracer = builder.keep_one_in(one_in).buffer_spans(1_000_000).build().unwrap();
    serve(&tracer);
    assert!(tracer.flush(PATIENCE) && tracer.stats().dropped == 0);
    folder
}

pub fn first_group(folder: &Folder) -> Value {
    analyze(&[folder.path("traces.jsonl")])["groups"][0].take()
}

/// 500 requests a second apart. `stages` gets each one's number and start, and gives its end.
fn scripted(stages: impl Fn(u32, &Span, Instant) -> Instant) -> Folder {
    traced(1, |tracer| {
        let origin = Instant::now();
        for nth in 0..500 {
            let start = origin + Duration::from_secs(nth.into());
            let request = tracer.request("POST /score").since(start);
            let end = stages(nth, &request, start);
            request.end_at(end);
        }
    })
}

#[test]
fn a_marked_miss_and_a_marked_retry_are_named() {
    let misses = scripted(|nth, request, start| {
        let (read, is_hit) = (request.stage("features").since(start), nth % 25 != 7);
        let end = start + ms(if is_hit { 2.0 } else { 60.0 });
        read.cache_hit(is_hit);
        read.end_at(end);
        end
    });
    assert_eq!(causes(&first_group(&misses)), ["cache_miss"]);

    let retries = scripted(|nth, request, start| {
        (0..if nth % 25 == 7 { 3 } else { 1 }).fold(start, |start, attempt| {
            let call = request.call("POST", "rules").since(start);
            call.retry(attempt);
            call.end_at(start + ms(10.0));
            start + ms(10.0)
        })
    });
    assert_eq!(causes(&first_group(&retries)), ["retry"]);
}

#[test]
fn a_fetch_that_timed_out_is_a_lower_bound_and_counts_as_a_fallback() {
    let folder = traced(1, |tracer| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        for nth in 0..100 {
            let request = tracer.request("POST /score");
            request.tag("request.id", format!("r{nth}"));
            let read = async {
                if nth % 20 == 7 {
                    std::future::pending::<()>().await;
                }
            };
            runtime.block_on(request.stage("features").run_or(ms(20.0), read, || ()));
        }
    });
    let path = folder.path("traces.jsonl");
    assert_contains(
        &tailsight(&["analyze", &path]).text(),
        "Cancelled, so these times are lower bounds: features in 5 requests (5 in the tail).",
    );
    let explain = |id| tailsight(&["explain", &path, "--request", id]).text();
    assert_contains(&explain("r7"), "cancelled: a lower bound");
    assert!(!explain("r8").contains("lower bound"));

    let budget = Folder::with(&[("budget.toml", b"version = 1\nmax_fallback_rate = \"1%\"")]);
    let check = tailsight(&["check", "--budget", &budget.path("budget.toml"), &path]);
    assert_eq!(check.code, Some(1), "{}", check.stderr);
    assert_contains(&check.stdout, "5%");
}

#[test]
fn a_fallback_after_the_reply_is_not_the_requests() {
    let spans = spans::requests(200, |_| {
        vec![
            spans::span(1, 0, "POST /score", 0.0, 10.0),
            spans::span(2, 1, "features", 1.0, 9.0).with("fallback.used", false),
            spans::span(3, 1, "refresh", 11.0, 30.0),
            spans::span(4, 3, "read", 12.0, 29.0).with("fallback.used", true),
        ]
    });
    crate::check::run("max_fallback_rate = \"5%\"", &spans::otlp(&spans), &[]).text();
}

#[test]
fn a_streams_time_does_not_go_to_the_asgi_call_that_listens_for_a_disconnect() {
    for is_typed in [true, false] {
        let spans = spans::requests(200, |nth| {
            let end = if nth % 15 == 7 { 150.0 } else { 8.0 };
            let receive = |id, start, end, event: &str| {
                let span = spans::span(id, 1, "GET /chat http receive", start, end);
                if is_typed { span.with("asgi.event.type", event) } else { span }
            };
            vec![
                spans::span(1, 0, "GET /chat", 0.0, end),
                receive(2, 0.0, 2.0, "http.request"),
                receive(3, 2.0, if is_typed { end - 0.1 } else { end }, "http.disconnect"),
                spans::span(4, 1, "features", 2.2, end - 0.5),
            ]
        });
        let report = analyze_text(&spans::otlp(&spans), &[]);
        let stages = &report["groups"][0]["stages"];
        assert_eq!(stages[0]["name"], "features");
        assert_eq!(named(stages, "GET /chat http receive")["typical_ms"], 2.0);
    }
}

/// Most requests come alone. The others meet a fault of hundreds of milliseconds, far more than a
/// busy machine adds.
#[test]
fn waits_for_the_blocking_pool_and_the_executor_are_named() {
    let runtime =
        || tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build().unwrap();
    let pool = traced(1, |tracer| {
        let handle = || {
            let work = || std::thread::sleep(ms(2.0));
            let handle = async move { current().spawn_blocking("tokenize", work).await.unwrap() };
            tokio::spawn(tracer.request("POST /embed").run(handle))
        };
        runtime().block_on(async {
            for at_once in (0..201).map(|nth| if nth == 100 { 100 } else { 1 }) {
                for task in Vec::from_iter((0..at_once).map(|_| handle())) {
                    task.await.unwrap();
                }
            }
        });
    });
    let executor = traced(1, |tracer| {
        runtime().block_on(async {
            for nth in 0..200 {
                let (reply, answer) = tokio::sync::oneshot::channel();
                tokio::spawn(async move {
                    reply.send(()).unwrap();
                    std::thread::sleep(ms(if nth % 20 == 7 { 100.0 } else { 0.0 }));
                });
                let request = tracer.request("POST /score");
                let read = request.call("GET", "redis").run(answer);
                request.run(read).await.unwrap();
            }
        });
    });
    let [pool, executor] = [pool, executor].map(|it| first_group(&it)["findings"][0].take());
    assert!(pool["cause"] == "pool_wait" && pool["stage"] == "blocking pool wait", "{pool}");
    // With one thread it is also a blocked event loop, if the machine is quick enough to show that.
    let is_named = executor["cause"] == "pool_wait" || executor["cause"] == "global_pause";
    assert!(is_named && executor["stage"] == "executor wait", "{executor}");
}
