//! Damage on disk, and steps of the wall clock.

use tailsight_analysis::KindRules;
use tailsight_model::Nanos;
use tailsight_model::time::{MILLISECOND, SECOND};
use tailsight_store::{Query, Retention, Source, Upkeep};

use crate::support::*;

#[test]
fn a_damaged_index_is_made_again_and_a_damaged_batch_loses_no_other() {
    let mut fixture = Fixture::new(ROOMY);
    (0..3).for_each(|nth| _ = fixture.send(&traffic(nth * 100..(nth + 1) * 100, MILLISECOND)));
    fixture.wait(0);
    let sound = fixture.analyze(ALL, 10_000);
    let file = rusqlite::Connection::open(fixture.folder.path().join("tailsight.db")).unwrap();
    let damage =
        |change| file.execute(&format!("UPDATE batches SET {change} WHERE id = 2"), []).unwrap();
    // The second is as the first stores have it, without a checksum.
    for change in ["traces = substr(traces, 9)", "traces = zeroblob(800)", "traces = x''"] {
        damage(change);
        let report = fixture.analyze(ALL, 10_000);
        assert!(report.groups == sound.groups && report.input.problems.is_empty(), "{change}");
    }
    damage("body = substr(body, 1, 99)");
    let report = fixture.analyze(ALL, 10_000);
    assert_eq!(report.groups[0].requests, 200);
    assert!(report.input.problems[0].message.contains("300 spans that are damaged"));
}

#[test]
fn a_damaged_summary_is_made_again_or_told_of_and_holds_up_nothing() {
    for is_noticed in [true, false] {
        let mut fixture = Fixture::new(ROOMY);
        fixture.send(&traffic(0..100, 100 * MILLISECOND));
        while fixture.upkeep.hurry(fixture.now).unwrap() {}
        let file = rusqlite::Connection::open(fixture.folder.path().join("tailsight.db")).unwrap();
        let damage = |cells| {
            file.execute(&format!("UPDATE cells SET summary = x'28b52ffd' WHERE {cells}"), [])
                .unwrap()
        };
        damage("start % 60 = 3");
        assert_eq!(fixture.writer.store.usual(ALL).unwrap().endpoints[0].requests(), 90.0);
        for wider in ["width > 1", "0"].into_iter().filter(|_| is_noticed) {
            assert!(fixture.writer.store.totals(ALL).is_err());
            fixture.wait(0);
            assert_eq!(fixture.totals().endpoints[0].requests(), 100.0);
            damage(wider);
        }
        fixture.wait(25 * HOUR);
        let report = fixture.analyze(ALL, 10_000);
        assert_eq!(report.groups[0].requests, if is_noticed { 100 } else { 90 });
        assert_eq!(
            format!("{:?}", report.input.problems).contains("30 spans that are damaged"),
            !is_noticed
        );
    }
}

#[test]
fn a_request_that_is_dated_ahead_is_judged_when_it_arrives_and_not_again() {
    let mut fixture = Fixture::new(ROOMY);
    fixture.now = START - 600 * SECOND;
    fixture.send(&traffic(0..100, MILLISECOND));
    fixture.wait(0);
    for (start, judged) in [(START - 610 * SECOND, 100), (START - 10 * SECOND, 0)] {
        let query = Query { range: start..start + 30 * SECOND, max_spans: 10_000, trace: None };
        let mut extract = fixture.writer.store.extract_ended(&query).unwrap();
        let mut recording = extract.load("store").unwrap();
        assert!(extract.ended.unwrap().choose(&mut recording).contains(&START));
        let unjudged = recording.coverage().trace_weights.values().filter(|it| **it == 0.0).count();
        assert_eq!(recording.spans.trace_ids().len() - unjudged, judged);
    }
}

#[test]
fn a_step_of_the_clock_or_a_stop_makes_nothing_older() {
    const BRIEF: Retention = Retention { whole: 100 * SECOND, thinned: 100 * SECOND, ..ROOMY };
    const YEAR: Nanos = 8760 * HOUR;
    let run = |fixture: &mut Fixture, seconds| {
        for _ in 0..seconds / 5 {
            fixture.upkeep.read_clock(fixture.now).unwrap();
            while fixture.upkeep.step(fixture.now, drop).unwrap() {}
            fixture.now += 5 * SECOND;
        }
        fixture.totals().endpoints.iter().map(|it| it.requests()).sum::<f64>()
    };
    for restarts in [false, true] {
        let mut fixture = Fixture::new(BRIEF);
        fixture.send(&traffic(0..10, MILLISECOND));
        assert_eq!(run(&mut fixture, 30), 10.0);
        fixture.now += YEAR;
        if restarts {
            fixture.upkeep =
                Upkeep::new(fixture.writer.clone(), BRIEF, KindRules::default()).unwrap();
        }
        assert_eq!(run(&mut fixture, 30), 10.0);
        assert_eq!(run(&mut fixture, 120), 0.0);

        // What arrived under the wrong clock must not keep all that follows it for a year.
        fixture.send(&traffic(1000..1010, SECOND));
        fixture.now -= YEAR;
        assert_eq!(run(&mut fixture, 30), 10.0);
        assert_eq!(run(&mut fixture, 150), 0.0);
    }
}
