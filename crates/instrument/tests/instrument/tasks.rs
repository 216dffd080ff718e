//! Futures: cancellation, time-outs, and waits for tokio.

use std::future::pending;
use std::time::Duration;

use tailsight_instrument::current;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn interleaved_requests_keep_their_own_stages() {
    let probe = Probe::new();
    let handle = |name: &'static str| {
        probe.tracer.request(name).run(async move {
            sleep(ms(1)).await;
            let inner = async { current().stage(name).run(sleep(ms(1))).await };
            current().stage("outer").run(inner).await;
        })
    };
    tokio::join!(handle("a"), handle("b"));
    let mut paths = probe.spans().paths();
    paths.sort();
    assert_eq!(paths, ["a", "a > outer", "a > outer > a", "b", "b > outer", "b > outer > b"]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_future_cancels_its_stage_and_those_that_it_holds() {
    let probe = Probe::new();
    let request = probe.tracer.request("score");
    let fetch = request.stage("fetch").run(async {
        let _held = current().stage("held");
        pending::<()>().await;
    });
    assert!(timeout(ms(5), fetch).await.is_err());
    request.end();
    let spans = probe.spans();
    let cancelled = ["score", "fetch", "held"].map(|name| spans.one(name).is_cancelled());
    assert_eq!(cancelled, [false, true, true]);
}

#[tokio::test]
async fn a_panic_in_a_task_is_a_failure_and_no_cancellation() {
    let probe = Probe::new();
    let task = tokio::spawn(probe.tracer.request("score").run(async { panic!("in the handler") }));
    assert!(task.await.is_err());
    let spans = probe.spans();
    assert_eq!((spans.0[0].error(), spans.0[0].is_cancelled()), (Some("panicked"), false));
}

#[tokio::test(start_paused = true)]
async fn a_fetch_falls_back_at_its_limit_or_when_the_budget_is_spent() {
    let probe = Probe::new();
    let request = probe.tracer.request("score");
    let fetch = async |name: &'static str, takes: u64, limit: Duration| {
        let (began, read) = (Instant::now(), async move {
            sleep(ms(takes)).await;
            "read"
        });
        (request.stage(name).run_or(limit, read, || "default").await, began.elapsed())
    };
    assert_eq!(fetch("quick", 10, ms(30)).await, ("read", ms(10)));
    assert_eq!(fetch("unlimited", 50, Duration::MAX).await, ("read", ms(50)));
    assert_eq!(fetch("slow", 50, ms(30)).await, ("default", ms(30)));
    request.set_budget(Duration::ZERO);
    assert_eq!(fetch("late", 10, ms(30)).await, ("default", ms(0)));
    request.end();

    let spans = probe.spans();
    for (name, fell_back) in [("quick", false), ("slow", true), ("late", true)] {
        let span = spans.one(name);
        assert_eq!(
            (span.is_cancelled(), &span.tags["fallback.used"]),
            (fell_back, &fell_back.into())
        );
    }
    assert_eq!(spans.one("score").error(), None);
}

#[tokio::test]
async fn a_blocked_executor_is_booked_inside_the_stage_that_it_held_up() {
    let (probe, (reply, answer)) = (Probe::new(), oneshot::channel());
    let request = probe.tracer.request("score");
    let fetch = request.stage("fetch").run(async { current().stage("read").run(answer).await });
    let elsewhere = request.stage("on another thread");
    let request = request.run(fetch);
    let hog = tokio::spawn(async {
        std::thread::sleep(ms(5));
        reply.send(()).unwrap();
        std::thread::sleep(ms(20));
    });
    request.await.unwrap();
    hog.await.unwrap();
    elsewhere.end();

    let spans = probe.spans();
    let (wait, read) = (spans.one("executor wait"), spans.one("read"));
    assert_eq!(spans.path(wait), "score > fetch > read > executor wait");
    assert!(wait.duration() >= ms(20) && read.duration() >= wait.duration() + ms(5));
}

#[tokio::test]
async fn a_task_that_holds_up_its_own_future_does_not_blame_the_executor() {
    let (probe, (reply, answer)) = (Probe::new(), oneshot::channel());
    let handle = async {
        let mut read = Box::pin(current().stage("read").run(answer));
        assert!(futures_util::FutureExt::now_or_never(&mut read).is_none());
        reply.send(()).unwrap();
        std::thread::sleep(ms(5));
        read.await.unwrap();
    };
    probe.tracer.request("score").run(handle).await;
    assert_eq!(probe.spans().0.len(), 2);
}

#[tokio::test]
async fn a_spawned_task_waits_until_it_first_runs() {
    let probe = Probe::new();
    let request = probe.tracer.request("score");
    let task = request.spawn("rules", async { current().cache_hit(true) });
    std::thread::sleep(ms(5));
    task.await.unwrap();
    request.end();

    let spans = probe.spans();
    let (wait, rules) = (spans.one("executor wait"), spans.one("rules"));
    assert!(wait.duration() >= ms(5) && wait.end == rules.start && rules.tags["cache.hit"] == true);
}

#[test]
fn a_full_blocking_pool_shows_as_a_wait() {
    let probe = Probe::new();
    let runtime = tokio::runtime::Builder::new_current_thread().max_blocking_threads(1).build();
    runtime.unwrap().block_on(async {
        let (request, (release, held)) = (probe.tracer.request("embed"), oneshot::channel());
        let first = request.spawn_blocking("first", || held.blocking_recv().unwrap());
        let second = request.spawn_blocking("second", || 7);
        std::thread::sleep(ms(5));
        release.send(()).unwrap();
        assert_eq!((first.await.unwrap(), second.await.unwrap()), ((), 7));
    });
    let spans = probe.spans();
    let wait = spans.all("blocking pool wait")[1];
    assert!(wait.duration() >= ms(5) && wait.end >= spans.one("first").end);
    assert_eq!((wait.end, wait.is_cancelled()), (spans.one("second").start, false));
}
