//! Spans that arrive late, twice, out of order or with endless names.

use tailsight_analysis::{Instant, KindRules, Options, Study};
use tailsight_causes::analyze_requests as analyze;
use tailsight_model::StageKind;
use tailsight_model::time::{MILLISECOND, SECOND};
use tailsight_model::vocabulary::gpu::TEMPERATURE;
use tailsight_store::{GPU_TARGET, Query, Source, Summary, Upkeep};

use crate::support::*;

fn counts(totals: &Summary) -> Vec<(&str, f64)> {
    totals.endpoints.iter().map(|it| (it.name.as_str(), it.requests())).collect()
}

#[test]
fn the_totals_do_not_depend_on_how_the_spans_arrive() {
    let spans = traffic(0..600, 170 * MILLISECOND);
    let mut in_order = Fixture::new(ROOMY);
    in_order.send(&spans);
    in_order.wait(0);

    let mut scattered = Fixture::new(ROOMY);
    for name in ["forward", "embed", "tokenize"] {
        let part: Vec<_> = spans.iter().rev().filter(|span| span.name == name).cloned().collect();
        assert_eq!((scattered.send(&part), scattered.send(&part)), (600, 0));
        scattered.send(&part[100..300]);
        scattered.wait(0);
    }
    assert_eq!(counts(&scattered.totals()), [("embed", 600.0)]);
    assert_eq!(scattered.totals(), in_order.totals());
    assert_eq!(scattered.analyze(ALL, 10_000).groups, in_order.analyze(ALL, 10_000).groups);
}

#[test]
fn a_long_request_is_counted_once_whichever_end_comes_last() {
    let spans = request(1, 0, "generate", &[("prefill", 40 * SECOND), ("tool call", SECOND)]);
    for order in [[0, 1, 2], [2, 0, 1], [1, 2, 0]] {
        let mut fixture = Fixture::new(ROOMY);
        for at in order {
            fixture.send(&spans[at..=at]);
            fixture.wait(0);
        }
        let totals = fixture.totals();
        assert_eq!(counts(&totals), [("generate", 1.0)], "{order:?}");
        let stages = totals.endpoints[0].stages.iter().map(|it| (&*it.name, it.critical.sum / 1e9));
        assert_eq!(Vec::from_iter(stages), [("prefill", 40.0), ("tool call", 1.0)], "{order:?}");
        let group = &fixture.analyze(START..START + SECOND, 100).groups[0];
        assert_eq!(group.stages.len(), 2, "a range must bring its requests whole");
    }
}

#[test]
fn a_range_can_take_the_requests_that_end_in_it() {
    // Ten a second, of which one takes a minute.
    let one = |nth: u64| {
        let time = if nth.is_multiple_of(10) { 60 * SECOND } else { 50 * MILLISECOND };
        request(nth + 1, nth as i64 * 100 * MILLISECOND, "generate", &[("decode", time)])
    };
    let mut fixture = Fixture::new(ROOMY);
    fixture.send(&(0..1000).flat_map(one).collect::<Vec<_>>());
    fixture.wait(0);
    let range = START + 80 * SECOND..START + 90 * SECOND;
    for max_spans in [10_000, 190] {
        let query = Query { range: range.clone(), max_spans, trace: None };
        let mut extract = fixture.writer.store.extract_ended(&query).unwrap();
        let mut recording = extract.load("store").unwrap();
        let from = extract.ended.unwrap().choose(&mut recording).start;
        let [from, to] = [from, range.end].map(|time| Some(Instant::Wall(time)));
        let study = Study::new(recording, Options { from, to, ..Options::default() }).unwrap();
        let group = &analyze(&study).groups[0];
        assert_eq!(from, Some(Instant::Wall(START + 20 * SECOND)));
        assert_eq!((group.estimated_requests, group.latency_ms.mean.round()), (100.0, 6045.0));
    }
}

#[test]
fn numbered_stages_are_folded_and_a_stage_without_its_root_is_marked() {
    let mut fixture = Fixture::new(ROOMY);
    for nth in 0..25 {
        let stage = format!("job {nth}");
        fixture.send(&request(nth + 1, nth as i64 * SECOND, "run", &[(&stage, MILLISECOND)]));
        fixture.wait(0);
    }
    fixture.send(&request(99, 30 * SECOND, "chat", &[("retrieve", MILLISECOND)])[..1]);
    fixture.wait(0);
    let totals = fixture.totals();
    let run = totals.find("", "run").unwrap();
    assert_eq!(Vec::from_iter(run.stages.iter().map(|it| &*it.id)), ["job {id}"]);
    assert_eq!([run.unfinished, totals.find("", "retrieve").unwrap().unfinished], [0.0, 1.0]);
}

#[test]
fn endless_names_take_bounded_room_and_lose_no_request() {
    let word = |nth: u64| -> String {
        nth.to_string().bytes().map(|digit| char::from(digit - b'0' + b'k')).collect()
    };
    let one = |nth: u64| match nth % 2 {
        0 => request(nth + 1, nth as i64 * 2 * MILLISECOND, &word(nth), &[("work", MILLISECOND)]),
        _ => request(nth + 1, nth as i64 * 2 * MILLISECOND, "real", &[(&word(nth), MILLISECOND)]),
    };
    let mut fixture = Fixture::new(ROOMY);
    fixture.send(&(0..5000).flat_map(one).collect::<Vec<_>>());
    fixture.wait(0);
    let totals = fixture.totals();
    assert!(totals.endpoints.len() <= 200, "{}", totals.endpoints.len());
    assert_eq!(totals.endpoints.iter().map(|it| it.requests()).sum::<f64>(), 5000.0);
    let real = totals.find("", "real").unwrap();
    assert!(real.stages.len() <= 100, "{}", real.stages.len());
    assert_eq!(real.stages.iter().map(|it| it.critical.sum).sum::<f64>(), 2500.0 * 1e6);
}

#[test]
fn other_kinds_rebuild_what_was_derived() {
    let mut fixture = Fixture::new(ROOMY);
    fixture.send(&traffic(0..100, SECOND));
    fixture.wait(0);
    let kind = |totals: Summary| totals.endpoints[0].stage("forward").unwrap().kind.clone();
    assert_eq!(kind(fixture.totals()), "compute");

    let kinds = KindRules(vec![("forward".into(), StageKind::Decode)]);
    fixture.upkeep = Upkeep::new(fixture.writer.clone(), ROOMY, kinds).unwrap();
    fixture.wait(0);
    assert_eq!(kind(fixture.totals()), "decode");
    assert_eq!(counts(&fixture.totals()), [("embed", 100.0)]);
}

#[test]
fn gpu_samples_come_back_as_one_series() {
    let fixture = Fixture::new(ROOMY);
    for (nth, degrees) in [(0, 60), (1, 61)] {
        let time = START + nth * SECOND;
        let line = format!("{TEMPERATURE}{{gpu=\"0\"}} {degrees} {}\n", time / MILLISECOND);
        fixture.writer.add_scrape(GPU_TARGET, time, line.as_bytes()).unwrap();
    }
    let query = Query { range: ALL, max_spans: 1, trace: None };
    let recording = fixture.writer.store.extract(&query).unwrap().load("store").unwrap();
    let [series] = recording.series.all() else { panic!("not one series") };
    assert_eq!(Vec::from_iter(series.points.iter().map(|point| point.value)), [60.0, 61.0]);
}
