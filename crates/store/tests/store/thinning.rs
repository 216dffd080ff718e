//! Samples, and retention by age and size.

use tailsight_model::TraceId;
use tailsight_model::time::{MILLISECOND, SECOND};
use tailsight_report::Analysis;
use tailsight_report::number::count;
use tailsight_store::{Detail, Query, Retention, Source};

use crate::support::*;

const REQUESTS: u64 = 60_000;

/// Twelve seconds of 5,000 requests each.
fn busy(retention: Retention) -> Fixture {
    let mut fixture = Fixture::new(retention);
    fixture.send(&traffic(0..REQUESTS, MILLISECOND / 5));
    fixture.wait(0);
    fixture
}

#[track_caller]
fn assert_stands_for(sample: &Analysis, whole: &Analysis) {
    let (sample, whole) = (&sample.groups[0], &whole.groups[0]);
    assert!(sample.requests < whole.requests / 4, "{} were kept", sample.requests);
    assert_eq!(sample.estimated_requests, whole.requests as f64);
    assert_eq!(sample.latency_ms.max, whole.latency_ms.max);
    assert_eq!(sample.stages[0].name, "tokenize");
    for (ours, theirs) in [
        (sample.latency_ms.p50, whole.latency_ms.p50),
        (sample.latency_ms.p99, whole.latency_ms.p99),
        (sample.stages[0].tail_excess_ms, whole.stages[0].tail_excess_ms),
    ] {
        assert!((ours / theirs - 1.0).abs() < 0.01, "{ours} for {theirs}");
    }
}

#[test]
fn a_large_range_is_a_sample_with_the_same_tail_and_any_trace_asked_for() {
    let fixture = busy(ROOMY);
    let (whole, sample) = (fixture.analyze(ALL, 1_000_000), fixture.analyze(ALL, 20_000));
    assert_stands_for(&sample, &whole);
    assert!(whole.input.problems.is_empty());
    let drawn = format!("{} spans, drawn from 180,000", count(sample.input.spans));
    assert!(sample.input.problems[0].message.contains(&drawn), "{:?}", sample.input.problems);

    let has = |trace, asked| {
        let query = Query { range: ALL, max_spans: 20_000, trace: asked };
        let recording = fixture.writer.store.extract(&query).unwrap().load("store").unwrap();
        recording.spans.trace_ids().contains(&trace)
    };
    let left_out = (1..).map(TraceId).find(|&trace| !has(trace, None)).unwrap();
    assert!(has(left_out, Some(left_out)));
}

#[test]
fn old_spans_are_thinned_and_in_the_end_dropped() {
    let mut fixture = busy(ROOMY);
    let store = fixture.writer.store.clone();
    store_scrapes(&fixture);
    let (whole, totals, bytes) = (fixture.analyze(ALL, 1 << 20), fixture.totals(), store.bytes());
    let scrapes = || {
        let query = Query { range: ALL, max_spans: 1, trace: None };
        store.extract(&query).unwrap().scrapes.len()
    };
    let steps = || store.history(ALL, SECOND, Detail::Endpoints).unwrap().len();
    assert_eq!((scrapes(), steps()), (24, 12));

    fixture.wait(25 * HOUR);
    assert!(store.bytes().unwrap() < bytes.unwrap() / 4);
    assert_eq!(fixture.totals(), totals);
    assert_eq!((scrapes(), steps()), (3, 1));
    assert_stands_for(&fixture.analyze(ALL, 1 << 20), &whole);

    // With the rest of its second gone, a straggler must not replace it.
    fixture.send(&traffic(0..1, 0));
    fixture.wait(0);
    assert_eq!((fixture.totals(), fixture.upkeep.late_seconds), (totals, 1));

    fixture.wait(100 * HOUR);
    assert_eq!((store.extent().unwrap(), scrapes()), (None, 0));
    assert!(fixture.totals().endpoints.is_empty());
}

/// Every five seconds for two minutes, which lie in three of the clock's.
fn store_scrapes(fixture: &Fixture) {
    for nth in 0..24 {
        let time = fixture.now - 120 * SECOND + nth * 5 * SECOND;
        fixture.writer.add_scrape("pod", time, format!("up {nth}\n").as_bytes()).unwrap();
    }
}

#[test]
fn a_small_store_drops_its_oldest_minutes() {
    const MAX_BYTES: u64 = 1_500_000;
    const PER_MINUTE: u64 = 1500;
    let mut fixture = Fixture::new(Retention { max_bytes: MAX_BYTES, ..ROOMY });
    for minute in 0..40 {
        let traces = minute * PER_MINUTE..(minute + 1) * PER_MINUTE;
        fixture.send(&traffic(traces, 60 * SECOND / PER_MINUTE as i64));
        fixture.wait(0);
        assert!(fixture.writer.store.bytes().unwrap() <= MAX_BYTES && !fixture.upkeep.is_full);
    }
    let kept = fixture.writer.store.history(ALL, 60 * SECOND, Detail::Endpoints).unwrap();
    assert!((3..30).contains(&kept.len()), "{} minutes", kept.len());
    let minutes = kept.iter().map(|step| (step.range.start - START) / (60 * SECOND));
    assert!(minutes.eq(40 - kept.len() as i64..40));
    assert!(kept.iter().all(|step| step.summary.endpoints[0].requests() == PER_MINUTE as f64));
}

#[test]
fn history_keeps_its_half_of_a_full_store() {
    /// So few that a second's sample holds all of its spans again.
    const PER_MINUTE: u64 = 3000;
    let fill = |retention| {
        let mut fixture = Fixture::new(retention);
        for minute in 0..12 {
            let traces = minute * PER_MINUTE..(minute + 1) * PER_MINUTE;
            fixture.send(&traffic(traces, 60 * SECOND / PER_MINUTE as i64));
            fixture.wait(0);
        }
        fixture
    };
    let history = fill(Retention { whole: SECOND, ..ROOMY }).writer.store.bytes().unwrap();
    let fixture = fill(Retention { max_bytes: 3 * history, ..ROOMY });
    assert_eq!(fixture.totals().endpoints[0].requests(), 12.0 * PER_MINUTE as f64);
}

#[test]
fn a_store_is_full_only_while_its_spans_are_too_new_to_be_thinned() {
    let mut fixture = Fixture::new(Retention { max_bytes: 1_000_000, ..ROOMY });
    fixture.send(&traffic(0..REQUESTS, MILLISECOND / 5));
    fixture.upkeep.step(fixture.now, drop).unwrap();
    assert!(fixture.upkeep.is_full);
    fixture.wait(0);
    assert!(!fixture.upkeep.is_full);
}

#[test]
fn a_trace_is_located_by_its_id_for_as_long_as_it_is_kept() {
    let mut fixture = busy(ROOMY);
    let store = fixture.writer.store.clone();
    let slowest = fixture.analyze(ALL, 1 << 20).groups[0].findings[0].examples[0].clone();
    let slowest = TraceId(u128::from_str_radix(&slowest, 16).unwrap());
    let start = store.locate(slowest, ALL).unwrap().unwrap();
    assert_eq!(store.locate(TraceId(1), ALL).unwrap(), Some(START));
    assert_eq!(store.locate(TraceId(1), START + SECOND..START + HOUR).unwrap(), None);
    assert_eq!(store.locate(TraceId(1 << 70), ALL).unwrap(), None);
    fixture.wait(25 * HOUR);
    assert_eq!(store.locate(slowest, ALL).unwrap(), Some(start));
}

#[test]
fn a_queue_is_found_in_the_whole_slices_of_a_large_range() {
    let (mut fixture, mut free, mut spans) = (Fixture::new(ROOMY), 0, Vec::new());
    // One worker takes a millisecond for each, and every two seconds thirty come at once.
    for nth in 0..100_000 {
        let arrival = 2 * MILLISECOND * if nth % 1000 < 30 { nth / 1000 * 1000 } else { nth };
        let arrival = arrival + nth % 1000 * 317;
        let wait = (free - arrival).max(0) + 1000;
        free = arrival + wait + MILLISECOND;
        spans.extend(request(
            nth as u64 + 1,
            arrival,
            "embed",
            &[("queue", wait), ("forward", MILLISECOND)],
        ));
    }
    fixture.send(&spans);
    fixture.wait(0);
    let [whole, sliced, sampled] = [1 << 20, 200_000, 50_000].map(|it| fixture.analyze(ALL, it));
    let cause = |it: &Analysis| it.groups[0].findings[0].cause.name();
    assert_eq!([cause(&whole), cause(&sliced)], ["saturation"; 2]);
    assert_ne!(cause(&sampled), "saturation");
    let [sliced, whole] = [sliced, whole].map(|it| it.groups[0].clone());
    assert_eq!(sliced.estimated_requests.round(), 100_000.0);
    assert!((sliced.latency_ms.p99 / whole.latency_ms.p99 - 1.0).abs() < 0.01);
}
