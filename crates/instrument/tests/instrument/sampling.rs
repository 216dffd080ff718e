//! Which requests are kept, and with what weight.

use std::time::{Duration, Instant};

use crate::support::*;

fn serve(probe: &Probe, name: impl Into<String>, latency: Duration, fails: bool) {
    let start = Instant::now();
    let request = probe.tracer.request(name.into()).since(start);
    if fails {
        request.fail("broken");
    }
    request.end_at(start + latency);
}

fn weights<'a>(spans: impl IntoIterator<Item = &'a Seen>) -> Vec<u64> {
    spans.into_iter().map(|span| span.tags["sampleRate"].as_u64().unwrap()).collect()
}

#[test]
fn slow_and_failed_requests_are_all_kept_and_the_weights_count_the_rest() {
    let probe = Probe::with(|builder| builder.keep_one_in(20));
    for nth in 1..=4000 {
        serve(&probe, "embed", ms(if nth % 100 == 0 { 90 } else { 10 }), nth % 100 == 1);
        // Slower than the other endpoint's tail, and ordinary all the same.
        serve(&probe, "rerank", ms(500), false);
    }
    let spans = probe.spans();
    let embed = spans.all("embed");
    let notable = embed.iter().filter(|span| span.duration() > ms(10) || span.error().is_some());
    assert_eq!(weights(notable.copied()), [1; 80]);
    for name in ["embed", "rerank"] {
        let weights = weights(spans.all(name));
        assert!(weights.iter().sum::<u64>().abs_diff(4000) < 20 && weights.len() < 330, "{name}");
    }
    let stats = probe.tracer.stats();
    assert_eq!((stats.exported, stats.sampled_out + stats.exported), (spans.0.len() as u64, 8000));
}

#[test]
fn a_stated_threshold_holds_even_when_most_requests_pass_it() {
    let probe = Probe::with(|builder| builder.keep_one_in(20).keep_slower_than(ms(200)));
    (0..500).for_each(|_| serve(&probe, "embed", ms(200), false));
    assert_eq!(weights(&probe.spans().0), [1; 500]);
}

#[test]
fn traffic_in_step_with_the_sampler_is_not_hidden() {
    let probe = Probe::with(|builder| builder.keep_one_in(2));
    for nth in 0..2000 {
        let request = probe.tracer.request("embed");
        request.tag("odd", nth % 2 == 1);
        let start = Instant::now();
        request.since(start).end_at(start + ms(10));
    }
    let spans = probe.spans();
    let odd: u64 = weights(spans.0.iter().filter(|span| span.tags["odd"] == true)).iter().sum();
    // Nine standard deviations.
    assert!((700..1300).contains(&odd), "{odd}");
}

#[test]
fn endless_names_are_still_sampled() {
    let probe = Probe::with(|builder| builder.keep_one_in(20));
    (0..4000).for_each(|nth| serve(&probe, format!("user {nth}"), ms(10), false));
    let weights = weights(&probe.spans().0);
    assert!(weights.iter().sum::<u64>().abs_diff(4000) < 20 && weights.len() < 500);
}
