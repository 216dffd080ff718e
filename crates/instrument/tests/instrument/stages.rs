//! Requests, stages, tags and batches, without async code.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;
use tailsight_instrument::{Batch, Kind, Span, current};

use crate::support::*;

#[test]
fn stages_nest_and_cross_threads_without_a_gap() {
    let probe = Probe::new();
    let request = probe.tracer.request("embed");
    request.stage("prepare").time(|| current().stage("tokenize").end());
    let waiting = request.stage("queue");
    std::thread::spawn(|| waiting.then("forward").end()).join().unwrap();
    request.end();

    let spans = probe.spans();
    assert_eq!(
        spans.paths(),
        [
            "embed",
            "embed > prepare",
            "embed > prepare > tokenize",
            "embed > queue",
            "embed > forward"
        ]
    );
    assert_eq!(spans.one("queue").end, spans.one("forward").start);
    let age = SystemTime::UNIX_EPOCH.elapsed().unwrap() - Duration::from_nanos(spans.0[0].start);
    assert!(age < PATIENCE);
    assert_eq!(current().traceparent(), None);
}

#[test]
fn marks_use_the_keys_that_tailsight_reads() {
    let probe = Probe::new();
    let request = probe.tracer.request("score");
    let read = request.call("GET", "redis").kind(Kind::FeatureFetch);
    read.input_tokens(17);
    read.output_tokens(3);
    read.priority("bulk");
    read.cache_hit(true);
    read.cache_hit(false);
    read.retry(1);
    read.fallback(true);
    read.fail("refused");
    drop((read, request));

    let spans = probe.spans();
    let (request, read) = (spans.one("score"), spans.one("GET"));
    assert_eq!(
        json!(request.tags),
        json!({"gen_ai.usage.input_tokens": 17, "gen_ai.usage.output_tokens": 3, "request.priority": "bulk"})
    );
    assert_eq!(
        json!(read.tags),
        json!({"peer.service": "redis", "tailsight.stage": "feature_fetch", "cache.hit": false,
               "retry.count": 1, "fallback.used": true})
    );
    assert_eq!((request.error(), read.error()), (None, Some("refused")));
    assert_eq!((&request.json["kind"], &read.json["kind"]), (&json!(2), &json!(3)));
}

#[test]
fn any_text_or_number_comes_out_as_valid_json() {
    let (probe, text) = (Probe::new(), "\"\\\n\u{0}\u{1f} é 😀");
    let request = probe.tracer.request(text);
    request.tag(text, text);
    request.tag("long", "€".repeat(1000));
    request.tag("huge", u64::MAX);
    request.tag("negative", -5);
    for (key, number) in [("nan", f64::NAN), ("low", f64::NEG_INFINITY), ("tiny", 1e-300)] {
        request.tag(key, number);
    }
    request.end();
    assert_eq!(
        json!(probe.spans().one(text).tags),
        json!({text: text, "long": "€".repeat(85), "huge": u64::MAX.to_string(), "negative": -5,
               "nan": "NaN", "low": "-Infinity", "tiny": 1e-300})
    );
}

#[test]
fn members_of_a_batch_share_its_times_and_state_its_lengths() {
    let probe = Probe::new();
    let requests = [10, 30].map(|length| (probe.tracer.request("embed"), length));
    let waits = requests.each_ref().map(|(request, length)| (request.stage("queue"), *length));
    let mut batch = Batch::start("forward");
    waits.into_iter().for_each(|(waiting, length)| batch.add(waiting, length));
    batch.tag("gpu", 1);
    let mut batch = batch.then("pool");
    batch.fail("out of memory");
    batch.end();
    let mut next = Batch::start("rerank");
    next.add(requests[0].0.stage("second queue"), None);
    drop((next, requests));

    let spans = probe.spans();
    let [forward, pool, queue] = ["forward", "pool", "queue"].map(|name| spans.all(name));
    let id = &forward[0].tags["batch.id"];
    for (nth, length) in [10, 30].into_iter().enumerate() {
        assert_eq!(
            json!(forward[nth].tags),
            json!({"batch.id": id, "batch.size": 2, "batch.max_length": 30, "batch.total_length": 40,
                   "gen_ai.usage.input_tokens": length, "gpu": 1})
        );
        let edges = [queue[nth].end, forward[nth].start, forward[nth].end, pool[nth].start];
        assert_eq!(edges, [forward[0].start, forward[0].start, pool[0].start, pool[0].start]);
        assert_eq!((forward[nth].error(), pool[nth].error()), (None, Some("out of memory")));
        assert_eq!((pool[nth].end, &pool[nth].tags["batch.id"]), (pool[0].end, id));
    }
    let rerank = &spans.one("rerank").tags;
    assert_eq!(Vec::from_iter(rerank.keys()), ["batch.id", "batch.size"]);
    assert_ne!(&rerank["batch.id"], id);
}

#[test]
fn cancelling_cuts_short_what_is_open_inside_and_nothing_else() {
    let probe = Probe::new();
    let request = probe.tracer.request("score");
    let fetch = request.stage("fetch");
    let beside = request.stage("beside");
    let done = fetch.stage("done");
    let deep = done.stage("deep");
    done.end();
    fetch.cancel();
    deep.then("too late").end();
    drop((beside, request));

    let spans = probe.spans();
    let cancelled = spans.0.iter().filter(|span| span.is_cancelled()).map(|span| &span.name);
    assert_eq!(Vec::from_iter(cancelled), ["fetch", "deep"]);
    assert_eq!((spans.0.len(), spans.one("deep").end), (5, spans.one("fetch").end));
}

#[test]
fn a_cancelled_request_does_not_wait_for_its_place_in_a_queue() {
    let probe = Probe::new();
    let request = probe.tracer.request("embed");
    let waiting = request.stage("queue");
    request.cancel();
    let spans = probe.spans();
    assert!(spans.one("queue").is_cancelled());
    assert_eq!(spans.one("embed").error(), Some("cancelled"));

    Batch::start("forward").add(waiting, 5);
    assert_eq!(probe.spans().0.len(), 2);
}

#[test]
fn a_stage_that_outlives_its_request_keeps_its_true_end() {
    let probe = Probe::new();
    let request = probe.tracer.request("embed");
    let (audit, handle) = (request.stage("audit"), request.span());
    request.end();
    assert_eq!(probe.tracer.stats().requests, 0);
    audit.end();
    handle.stage("after the export").tag("ignored", true);

    let spans = probe.spans();
    assert_eq!(spans.paths(), ["embed", "embed > audit"]);
    assert!(spans.one("audit").end > spans.one("embed").end && !spans.one("audit").is_cancelled());
}

#[test]
fn a_panic_fails_what_it_unwinds() {
    let probe = Probe::new();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        probe.tracer.request("embed").time(|| {
            let mut batch = Batch::start("forward");
            batch.add(current().stage("queue"), 1);
            panic!("in the model");
        })
    }));
    assert!(outcome.is_err() && current().traceparent().is_none());
    let spans = probe.spans();
    let errors = Vec::from_iter(spans.0.iter().map(Seen::error));
    assert_eq!(errors, [Some("panicked"), None, Some("panicked")]);
}

#[test]
fn a_trace_is_joined_and_handed_on() {
    let probe = Probe::new();
    let request = probe.tracer.request("joined").child_of(TRACEPARENT);
    let outgoing = request.call("POST", "rules").traceparent().unwrap();
    request.end();
    probe.tracer.request("alone").child_of("nonsense").end();

    let spans = probe.spans();
    let call_id = spans.one("POST").json["spanId"].as_str().unwrap();
    assert_eq!(outgoing, format!("00-{TRACE_ID}-{call_id}-01"));
    assert_eq!(spans.one("joined").json["parentSpanId"], "00000000000000a1");
    assert!(spans.one("alone").json["parentSpanId"].is_null());
    assert_ne!(spans.one("alone").json["traceId"], TRACE_ID);
}

#[test]
fn server_timing_joins_like_stages_and_makes_names_safe() {
    let (probe, start) = (Probe::new(), Instant::now());
    let request = probe.tracer.request("score").since(start);
    for (name, from, to) in [("GET", 2, 6), ("GET", 4, 9), ("GET", 5, 7), ("a,b;\r\né", 0, 1)] {
        request.stage(name).since(start + ms(from)).end_at(start + ms(to));
    }
    let header = request.server_timing().unwrap();
    assert!(header.starts_with("a_b____;dur=1.000, GET;dur=7.000, total;dur="), "{header}");
    assert_eq!(Span::default().server_timing(), None);
}

#[test]
fn the_budget_counts_from_the_start_of_the_request() {
    let probe = Probe::new();
    let request = probe.tracer.request("score").since(Instant::now() - ms(500));
    assert_eq!(request.time_left(), None);
    request.set_budget(PATIENCE);
    let left = request.stage("fetch").time_left().unwrap();
    assert!(left > Duration::ZERO && left <= PATIENCE - ms(500));
    request.set_budget(ms(499));
    assert_eq!(request.time_left(), Some(Duration::ZERO));
    let background = request.stage("refresh");
    request.end();
    assert_eq!(background.time_left(), None);
}

#[test]
fn a_runaway_request_is_bounded() {
    let probe = Probe::new();
    let request = probe.tracer.request("loop");
    for nth in 0..5000 {
        request.stage("step").end();
        request.tag(format!("key {nth}"), nth);
    }
    request.cancel();
    let spans = probe.spans();
    assert_eq!((spans.0.len(), probe.tracer.stats().dropped_stages), (4096, 905));
    assert!(spans.one("loop").tags.len() == 65 && spans.one("loop").is_cancelled());
}
