//! Streamed calls, replicas and engines behind a gateway.

use tailsight_analysis::Metric;
use tailsight_model::{SpanKind, Status};
use tailsight_report::{CauseId, Evidence, Group};

use crate::services::independent;
use crate::timeline::{Dice, Span, Timeline, Workers, in_turn, request, span};

/// An engine's view of a request that waits, and then takes 40 ms to its first token and 160 ms more.
fn generation(at: f64, waited: f64) -> Span {
    in_turn(at, &[("queue", waited + 0.1), ("prefill", 40.0), ("decode", 160.0)])
        .with("tailsight.ttft_ms", (waited + 40.0).round())
        .on("engine", "engine-1")
}

/// A call whose span ends at the headers.
fn call(callee: Span) -> Span {
    let headers = span("POST", callee.start - 1.0, callee.start + 5.0).call();
    Span { children: vec![callee], ..headers }
}

/// A server's span that lasts until just after `end`.
fn relay(children: Vec<Span>, end: f64) -> Span {
    Span { end: end + 1.0, ..request(children[0].start - 1.0, children) }
}

/// One request in thirty waits for a second in the engine.
fn behind(gateway: impl Fn(Span) -> Span) -> Timeline {
    independent(&mut Dice::new(1), |dice, at| {
        let waited = if dice.chance(0.03) { dice.about(1000.0) } else { dice.about(5.0) };
        gateway(generation(at, waited))
    })
}

fn excess_in(group: &Group, stage: &str) -> f64 {
    let found = group.stages.iter().find(|it| it.name == stage);
    found.map_or(0.0, |it| it.tail_excess_ms / group.tail_excess_ms)
}

#[test]
fn a_stream_is_followed_past_its_headers() {
    let layouts: [fn(Span) -> Span; 4] = [
        |engine| relay(vec![call(engine.clone())], engine.end),
        // A span of the gateway's own, which ends with the call.
        |engine| {
            let ask = span("ask", engine.start - 2.0, engine.start + 6.0);
            relay(vec![Span { children: vec![call(engine.clone())], ..ask }], engine.end)
        },
        // One around the loop that reads the stream.
        |engine| {
            let reading = span("read", engine.start + 6.0, engine.end + 3.0);
            relay(vec![call(engine.clone()), reading], engine.end + 3.0)
        },
        // A router in between, on a clock that is a minute ahead.
        |engine| {
            let router = relay(vec![call(engine.clone())], engine.end).on("router", "router-1");
            let to_router = call(router.clone());
            relay(
                vec![Span { children: vec![later(router, 60_000.0)], ..to_router }],
                engine.end + 2.0,
            )
        },
    ];
    for (nth, layout) in layouts.into_iter().enumerate() {
        for metric in [Metric::Latency, Metric::Ttft] {
            let group = Timeline { metric, ..behind(layout) }.diagnose();
            assert!(excess_in(&group, "queue") > 0.99, "{nth}: {:#?}", group.stages);
            let queue = group.stages.iter().find(|it| it.name == "queue").unwrap();
            assert!(queue.if_fixed_ms < Some(230.0), "{nth}: {queue:?}");
        }
    }
}

fn later(span: Span, by: f64) -> Span {
    let children = span.children.iter().map(|it| later(it.clone(), by)).collect();
    Span { start: span.start + by, end: span.end + by, children, ..span }
}

#[test]
fn work_that_nobody_awaits_counts_for_nothing() {
    let layouts: [fn(Span) -> Span; 4] = [
        |engine| relay(vec![call(engine.clone())], engine.start + 20.0),
        // The gateway takes longer than the engine ever does, with or without a span.
        |engine| relay(vec![call(engine.clone())], engine.start + 3000.0),
        |engine| {
            let own = span("render", engine.start + 6.0, engine.start + 3000.0);
            relay(vec![call(engine.clone()), own], engine.start + 3000.0)
        },
        |engine| relay(vec![Span { status: Status::TimedOut, ..call(engine.clone()) }], engine.end),
    ];
    for (nth, layout) in layouts.into_iter().enumerate() {
        let group = behind(layout).diagnose();
        let decode = group.stages.iter().find(|it| it.name == "decode").unwrap();
        assert_eq!(decode.typical_ms, 0.0, "{nth}");
    }
}

#[test]
fn a_loop_that_waits_for_the_requests_own_work_does_not_hide_it() {
    let timeline = independent(&mut Dice::new(1), |dice, at| {
        let length = if dice.chance(0.03) { 2000.0 } else { dice.about(700.0) };
        let work = Span {
            kind: SpanKind::Internal,
            name: "agent".into(),
            ..in_turn(at, &[("think", length)])
        };
        let polls = (0..4).map(|nth| {
            let [from, to] = [nth, nth + 1].map(|it| at + 1.0 + f64::from(it) * length / 4.0);
            span("poll", from, to)
        });
        request(at, [work].into_iter().chain(polls))
    });
    let group = timeline.diagnose();
    assert!(excess_in(&group, "think") > 0.99, "{:#?}", group.stages);
    assert!(group.stages[0].if_fixed_ms < Some(900.0));
}

/// Two replicas of one worker each. `view` is given the call, and when its work ran.
fn routed(share: f64, slowness: f64, view: impl Fn(Span, (f64, f64)) -> Span) -> Timeline {
    let (mut dice, mut replicas) = (Dice::new(1), [(); 2].map(|()| Workers::new(1)));
    let each = |at: f64| {
        let nth = usize::from(!dice.chance(share));
        let work = dice.about(if nth == 0 { 100.0 * slowness } else { 100.0 });
        let ran = replicas[nth].serve(at + 1.0, work);
        let url = format!("http://10.0.0.{nth}:8000/v1/answer");
        request(at, [view(span("POST", at, ran.1 + 1.0).call().with("url.full", url), ran)])
    };
    Dice::new(2).arrivals(1500, 100.0 * slowness.max(share) * 1.2).into_iter().map(each).collect()
}

#[test]
fn replicas_are_told_apart_by_their_address() {
    // The resources of both are alike.
    let traced = |call: Span, (start, end): (f64, f64)| {
        let stages = [span("queue", call.start + 0.5, start), span("forward", start, end)];
        Span { children: vec![request(call.start + 0.5, stages).on("model", "")], ..call }
    };
    for timeline in [routed(0.85, 1.0, traced), routed(0.85, 1.0, |call, _| call)] {
        let group = timeline.diagnose();
        assert_eq!(group.findings[0].cause, CauseId::Imbalance, "{:#?}", group.findings);
        assert!(group.findings[0].summary().contains("went to 10.0.0.0:8000"));
        let [busy, other] = &group.replicas[..] else { panic!("{:?}", group.replicas) };
        assert_eq!((&*busy.name, busy.requests + other.requests), ("10.0.0.0:8000", 1500));
        assert!((0.82..0.88).contains(&busy.share) && busy.in_flight > other.in_flight);
    }
}

#[test]
fn an_even_split_or_a_slower_replica_is_no_imbalance() {
    for (share, slowness) in [(0.5, 1.0), (0.5, 3.0), (0.7, 3.0)] {
        let findings = routed(share, slowness, |call, _| call).diagnose().findings;
        assert!(findings.iter().all(|it| it.cause != CauseId::Imbalance), "{findings:#?}");
    }
}

fn prompts(cached: impl Fn(&mut Dice) -> u32) -> Timeline {
    let timeline = independent(&mut Dice::new(1), |dice, at| {
        let cached = cached(dice);
        in_turn(at, &[("prefill", dice.about(f64::from(1000 - cached) / 2.0)), ("decode", 20.0)])
            .with("input_tokens", 1000)
            .with("cached_tokens", cached)
    });
    Timeline { slo_ms: Some(300.0), ..timeline }
}

#[test]
fn a_prefix_cache_that_never_hits_is_named_and_never_ruled_out() {
    let finding = prompts(|_| 16).diagnose().findings.swap_remove(0);
    assert!(matches!(finding.evidence, Evidence::NeverHits { .. }), "{finding:?}");
    assert_eq!(finding.trial.unwrap().change.unwrap().what.value(), "0.51");

    let group = Timeline { slo_ms: None, ..prompts(|_| 0) }.diagnose();
    assert!(group.ruled_out.iter().all(|it| it.cause != CauseId::CacheMiss));
}

#[test]
fn a_suggested_hit_rate_starts_from_todays() {
    let finding =
        prompts(|dice| if dice.chance(0.04) { 0 } else { 900 }).diagnose().findings.swap_remove(0);
    assert_eq!(finding.cause, CauseId::CacheMiss);
    assert_eq!(finding.trial.unwrap().change.unwrap().what.value(), "0.93");
}

#[test]
fn a_slow_replica_is_known_by_its_address_and_not_by_a_connections_port() {
    for is_traced in [true, false] {
        let timeline = independent(&mut Dice::new(1), |dice, at| {
            let nth = if dice.chance(0.06) { 0 } else { 1 + at as usize % 3 };
            let work = in_turn(at, &[("score", dice.about(if nth == 0 { 120.0 } else { 20.0 }))]);
            let call =
                span("POST", at, work.end).call().with("url.full", format!("http://m{nth}/score"));
            let port = 40_000 + 2 * nth + usize::from(dice.chance(0.5));
            let callee = is_traced.then(|| work.on("model", nth).with("network.peer.port", port));
            request(at, [Span { children: Vec::from_iter(callee), ..call }])
        });
        let finding = timeline.diagnose().findings.swap_remove(0);
        assert_eq!(
            (finding.cause, finding.also_fits),
            (CauseId::SlowInstance, None),
            "{finding:?}"
        );
    }
}
