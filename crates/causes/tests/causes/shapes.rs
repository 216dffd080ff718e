//! Causes where no span is named for them, and services that only look as if they had one.

use tailsight_report::{CauseId, Evidence, Finding, Victims};

use crate::services::{bursts, independent};
use crate::timeline::{Dice, Span, Timeline, Workers, in_turn, request, span};

#[track_caller]
fn first(timeline: &Timeline, cause: CauseId) -> Finding {
    let findings = timeline.diagnose().findings;
    assert_eq!(findings.first().map(|it| it.cause), Some(cause), "{findings:#?}");
    findings[0].clone()
}

#[test]
fn four_slow_requests_are_the_whole_tail() {
    let mut dice = Dice::new(1);
    let each = |nth: u32| {
        let stuck = if nth % 32 == 20 { 180.0 } else { 0.0 };
        in_turn(
            f64::from(nth) * 300.0,
            &[("vendor", dice.about(5.0) + stuck), ("forward", dice.spread(20.0, 0.2))],
        )
        .edit(0, Span::call)
    };
    let finding = first(&(0..130).map(each).collect(), CauseId::SlowDependency);
    assert!((170.0..190.0).contains(&finding.explains_ms), "{finding:?}");
    assert_eq!(finding.victims, Victims::Slowest { hit: 4, of: 4, is_sample: false });
}

#[test]
fn a_dependency_with_ordinary_spread_is_healthy() {
    for seed in 1..=5 {
        let each = |dice: &mut Dice, at| {
            in_turn(at, &[("vendor", dice.spread(100.0, 0.45)), ("forward", 5.0)])
                .edit(0, Span::call)
        };
        let group = independent(&mut Dice::new(seed), each).diagnose();
        assert!(group.latency_ms.p99 > 2.3 * group.latency_ms.p50);
        assert!(group.tail_is_ordinary && group.findings.is_empty(), "{:#?}", group.findings);
    }
}

#[test]
fn a_pool_is_found_inside_the_calls_span() {
    let (mut dice, mut pool) = (Dice::new(1), Workers::new(3));
    let each =
        |at: f64| request(at, [span("GET", at, pool.serve(at, dice.spread(25.0, 0.2)).1).call()]);
    let finding =
        first(&bursts(&mut Dice::new(2)).into_iter().map(each).collect(), CauseId::PoolWait);
    assert!(matches!(finding.evidence, Evidence::Pool { ceiling: Some(3), .. }), "{finding:?}");
}

#[test]
fn a_spell_of_delay_is_no_pool_and_no_lock() {
    let timeline = independent(&mut Dice::new(1), |dice, at| {
        let delay = if at % 20_000.0 > 18_000.0 { 400.0 } else { 0.0 };
        request(
            at,
            [span("UPDATE", at, at + delay + dice.spread(20.0, 0.2))
                .call()
                .with("db.system", "postgresql")],
        )
    });
    first(&timeline, CauseId::SlowDependency);
}

#[test]
fn updates_that_end_together_while_others_pass_waited_for_a_lock() {
    let timeline = independent(&mut Dice::new(1), |dice, at| {
        let is_locked = at % 9000.0 > 8300.0 && dice.chance(0.5);
        let start = if is_locked { (at / 9000.0).ceil() * 9000.0 } else { at };
        request(
            at,
            [span("UPDATE", at, start + dice.spread(3.0, 0.3))
                .call()
                .with("db.system", "postgresql")],
        )
    });
    assert!(first(&timeline, CauseId::LockWait).summary().contains("while others passed"));
    assert_eq!(
        timeline.diagnose().recurrence.and_then(|it| it.every_ms).map(|it| (it / 1000.0).round()),
        Some(9.0)
    );
}

/// Batches of up to four within `window`, of which a request's one span shows only the end.
fn behind_a_batcher(window: f64, work: impl Fn(&[f64]) -> f64) -> Timeline {
    let mut dice = Dice::new(1);
    let (times, mut worker, mut requests, mut next) =
        (dice.arrivals(1500, 25.0), Workers::new(1), Vec::new(), 0);
    while let Some(&first) = times.get(next) {
        let members = &times[next..]
            [..times[next..].iter().take(4).take_while(|&&at| at < first + window).count()];
        let lengths = Vec::from_iter(
            members
                .iter()
                .map(|_| if dice.chance(0.01) { 600.0 } else { dice.spread(20.0, 0.3).round() }),
        );
        let (_, end) = worker
            .serve(members.get(3).copied().unwrap_or(first + window), dice.about(work(&lengths)));
        requests.extend(
            members
                .iter()
                .zip(lengths)
                .map(|(&at, length)| request(at, [span("submit", at, end)]).with("n", length)),
        );
        next += members.len();
    }
    Timeline::from_iter(requests)
}

#[test]
fn batches_are_known_by_their_common_end() {
    first(&behind_a_batcher(150.0, |_| 5.0), CauseId::BatchWindow);
    let padded =
        |lengths: &[f64]| 0.2 * lengths.len() as f64 * lengths.iter().copied().fold(0.0, f64::max);
    first(&behind_a_batcher(60.0, padded), CauseId::Padding);
}

#[test]
fn calls_to_different_places_are_no_retry_but_an_extra_step() {
    let timeline = independent(&mut Dice::new(1), |dice, at| {
        let post = |path: &str, from, to| {
            span("POST", from, to).call().with("url.full", format!("http://vendor/{path}"))
        };
        let token = dice.chance(0.03).then(|| post("token", at, at + dice.about(150.0)));
        let start = token.as_ref().map_or(at, |it| it.end + 10.0);
        request(at, token.into_iter().chain([post("answer", start, start + dice.about(20.0))]))
    });
    assert!(first(&timeline, CauseId::ExtraStep).summary().contains("POST to vendor/token"));
}

#[test]
fn a_length_is_a_length_under_any_name() {
    let timeline = independent(&mut Dice::new(1), |dice, at| {
        let pages =
            if dice.chance(0.02) { dice.spread(80.0, 0.2) } else { dice.spread(3.0, 0.4) }.ceil();
        in_turn(at, &[("zap", dice.about(4.0 * pages))]).with("pg", pages)
    });
    assert!(first(&timeline, CauseId::LongInput).summary().contains(" pg,"));
}

#[test]
fn the_only_host_of_a_rare_call_is_not_blamed() {
    let timeline = independent(&mut Dice::new(1), |dice, at| {
        let rare = dice.chance(0.03).then(|| {
            in_turn(at + 1.0, &[("ship", dice.about(300.0))]).on("shipping", "shipping-1")
        });
        request(at, [span("forward", at, at + 1.0)].into_iter().chain(rare))
    });
    let findings = timeline.diagnose().findings;
    assert_eq!(Vec::from_iter(findings.iter().map(|it| it.cause)), [CauseId::ExtraStep]);
}

#[test]
fn no_default_is_proposed_for_a_write_and_no_batch_for_a_loop() {
    let slow_call = |name: &'static str| {
        independent(&mut Dice::new(1), |dice, at| {
            let length = if dice.chance(0.03) { 300.0 } else { 20.0 };
            in_turn(at, &[(name, dice.about(length))]).edit(0, Span::call)
        })
    };
    assert!(first(&slow_call("SELECT"), CauseId::SlowDependency).trial.is_some());
    assert_eq!(first(&slow_call("UPDATE"), CauseId::SlowDependency).trial, None);
    let agent = independent(&mut Dice::new(1), |dice, at| {
        let steps = [("think", 20.0), ("tool", 2.0)].repeat(if dice.chance(0.03) { 12 } else { 1 });
        let root = in_turn(at, &steps);
        Span { children: root.children.iter().cloned().map(Span::call).collect(), ..root }
    });
    assert_eq!(first(&agent, CauseId::SerialCalls).trial, None);
}

#[test]
fn explain_names_the_request_that_held_this_one_up() {
    for (cause, held_in) in [
        (CauseId::BlockedProcess, "tally"),
        (CauseId::HeadOfLine, "forward"),
        (CauseId::LockWait, "UPDATE"),
    ] {
        let timeline = crate::planted::service(cause, 1);
        let example = &first(&timeline, cause).examples[0];
        let holder = tailsight_causes::explain(&timeline.study(), Some(example)).unwrap().holder;
        let holder = holder.unwrap_or_else(|| panic!("{cause}"));
        assert_eq!((holder.cause, &*holder.spans[1].name), (cause, held_in));
    }
}

#[test]
fn a_slow_spell_of_long_and_varied_calls_is_no_pool() {
    for seed in 1..=5 {
        let mut dice = Dice::new(seed);
        let each = |at: f64| {
            let slowness = if (100_000.0..130_000.0).contains(&at) { 3.0 } else { 1.0 };
            request(at, [span("POST", at, at + slowness * dice.spread(1900.0, 0.25)).call()])
        };
        let timeline =
            Timeline::from_iter(Dice::new(seed + 10).arrivals(1000, 400.0).into_iter().map(each));
        let findings = timeline.diagnose().findings;
        assert_eq!(Vec::from_iter(findings.iter().map(|it| it.cause)), [CauseId::SlowDependency]);
    }
}
