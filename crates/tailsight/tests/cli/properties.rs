//! What must hold for any traces at all.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tailsight_analysis::{Options, Study};
use tailsight_formats::ReadOptions;
use tailsight_report::Group;

use crate::support::spans::{self, Span, pipeline, requests, span};

fn study(files: &[String]) -> Study {
    let files: Vec<(&str, &[u8])> = files.iter().map(|text| ("file", text.as_bytes())).collect();
    let recording = tailsight_formats::load_bytes(&files, &ReadOptions::default()).unwrap();
    Study::new(recording, Options::default()).unwrap()
}

fn groups(files: &[String]) -> Vec<Group> {
    tailsight_causes::analyze_requests(&study(files)).groups
}

/// A tree whose spans overlap, touch, stick out and cross clocks at random.
fn request() -> impl Strategy<Value = Vec<Span>> {
    let kinds = prop::sample::select(vec![
        "internal", "internal", "internal", "client", "server", "producer",
    ]);
    let child =
        (any::<prop::sample::Index>(), 0..4, -5..60, 1..60, kinds, prop::bool::weighted(0.2));
    (1..100, prop::collection::vec(child, 0..10)).prop_map(|(length, children)| {
        let mut spans = vec![span(1, 0, "request", 0.0, f64::from(length))];
        for (parent, name, offset, length, kind, is_remote) in children {
            let parent = parent.get(&spans);
            let start = (parent.start_us / 1000) as f64 + f64::from(offset);
            let child = span(
                spans.len() as u64 + 1,
                parent.id,
                ["a", "b", "c", "d"][name as usize],
                start,
                start + f64::from(length),
            );
            spans.push(child.kind(kind).service(if is_remote { "other" } else { "api" }));
        }
        spans
    })
}

fn traces(most: usize) -> impl Strategy<Value = Vec<Span>> {
    prop::collection::vec(request(), 1..most)
        .prop_map(|all| requests(all.len() as u64, |nth| all[nth as usize].clone()))
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn segments_sum_to_the_requests_duration(spans in request()) {
        let report = tailsight_causes::explain(&study(&[spans::otlp(&spans)]), None).unwrap();
        let duration = (spans[0].end_us / 1000) as f64;
        prop_assert_eq!(report.request.rows.iter().map(|row| row.critical_ms).sum::<f64>(), duration);
        prop_assert_eq!(report.stages.iter().map(|stage| stage.request_ms).sum::<f64>(), duration);
        prop_assert!(report.request.rows.iter().all(|row| (0.0..=row.end_ms - row.start_ms).contains(&row.critical_ms)));
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn excesses_sum_to_the_gap_and_no_fix_makes_things_worse(spans in traces(130)) {
        let group = &groups(&[spans::otlp(&spans)])[0];
        let mut latencies: Vec<f64> = spans.iter().filter(|span| span.parent == 0).map(|root| (root.end_us - root.start_us) as f64 / 1000.0).collect();
        latencies.sort_by(|a, b| b.total_cmp(a));
        let tail = latencies[..group.tail_requests as usize].iter().sum::<f64>() / group.tail_requests as f64;
        let typical: f64 = group.stages.iter().map(|stage| stage.typical_ms).sum();
        let excess: f64 = group.stages.iter().map(|stage| stage.tail_excess_ms).sum();
        prop_assert!((excess + group.outliers_ms - group.tail_excess_ms).abs() < 1e-6);
        prop_assert!((tail - typical - group.tail_excess_ms).abs() < 1e-6);
        prop_assert!(group.stages.iter().filter_map(|stage| stage.if_fixed_ms).all(|fixed| fixed <= group.latency_ms.p99));
    }

    #[test]
    fn order_file_splits_and_format_change_nothing(
        (spans, shuffled) in traces(130).prop_flat_map(|spans| (Just(spans.clone()), Just(spans).prop_shuffle())),
        files in 1..5usize,
    ) {
        let expected = groups(&[spans::otlp(&spans)]);
        let formats = [spans::otlp, spans::jaeger, spans::zipkin, spans::csv];
        for format in formats {
            prop_assert_eq!(&groups(&[format(&shuffled)]), &expected);
        }
        let parts = shuffled.chunks(shuffled.len().div_ceil(files)).zip(formats);
        prop_assert_eq!(&groups(&parts.map(|(part, format)| format(part)).collect::<Vec<_>>()), &expected);
    }

    #[test]
    fn one_freak_request_does_not_change_the_top_stage(
        noise in prop::collection::vec([1.0..5.0, 1.0..5.0, 1.0..5.0], 60..400),
        culprit in 0..3usize,
        freak in any::<prop::sample::Index>(),
        stall in 100.0..1e6,
    ) {
        let names = ["parse", "queue", "model"];
        let freak = freak.index(noise.len());
        let spans = requests(noise.len() as u64, |nth| {
            let mut lengths: [f64; 3] = noise[nth as usize];
            lengths[culprit] += if nth % 6 == 0 { 40.0 } else { 0.0 };
            lengths[(culprit + 1) % 3] += if nth as usize == freak { stall } else { 0.0 };
            pipeline("request", &[0, 1, 2].map(|stage| (names[stage], lengths[stage])))
        });
        prop_assert_eq!(&groups(&[spans::otlp(&spans)])[0].stages[0].name, names[culprit]);
    }

    #[test]
    fn if_fixed_equals_capping_the_stage_by_hand(lengths in prop::collection::vec([1..50, 1..50, 1..50], 1..300)) {
        // a, then b beside c.
        let latency = |[a, b, c]: [i32; 3]| f64::from(a + b.max(c));
        let spans = requests(lengths.len() as u64, |nth| {
            let [a, b, c] = lengths[nth as usize].map(f64::from);
            vec![span(1, 0, "request", 0.0, a + b.max(c)), span(2, 1, "a", 0.0, a), span(3, 1, "b", a, a + b), span(4, 1, "c", a, a + c)]
        });
        let rank = |mut values: Vec<f64>, percent: usize| {
            values.sort_by(f64::total_cmp);
            values[(values.len() * percent).div_ceil(100) - 1]
        };
        let group = &groups(&[spans::otlp(&spans)])[0];
        for (idx, name) in ["a", "b", "c"].into_iter().enumerate() {
            let median = rank(lengths.iter().map(|request: &[i32; 3]| f64::from(request[idx])).collect(), 50) as i32;
            let capped = lengths.iter().map(|&(mut request)| {
                request[idx] = request[idx].min(median);
                latency(request)
            });
            let fixed = group.stages.iter().find(|stage| stage.name == name).unwrap().if_fixed_ms.unwrap();
            prop_assert!((fixed - rank(capped.collect(), 99)).abs() < 1e-5, "{name}: {fixed}");
        }
    }
}
