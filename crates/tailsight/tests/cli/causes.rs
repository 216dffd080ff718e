//! Findings, on small services whose faults are known. `cargo xtask scorecard` tries every cause on
//! many more.

use serde_json::Value;

use crate::support::spans::{Span, otlp, pipeline, requests, span};
use crate::support::{causes, findings, *};

fn group(spans: &[Span], flags: &[&str]) -> Value {
    analyze_text(&otlp(spans), flags)["groups"][0].clone()
}

/// One worker that serves (arrival, work) in turn. Times are milliseconds.
fn one_worker(jobs: impl Iterator<Item = (f64, f64)>) -> Vec<Span> {
    let mut free = 0.0;
    let serve = |((arrival, work), trace): ((f64, f64), u64)| {
        let start = arrival.max(free);
        free = start + work;
        let root = span(1, 0, "request", arrival, free).with("request.id", format!("r{trace}"));
        [root, span(2, 1, "queue", arrival, start), span(3, 1, "forward", start, free)]
            .map(|span| Span { trace, ..span })
    };
    jobs.zip(1..).flat_map(serve).collect()
}

/// A request every 20 ms for 10 ms of work; three take 300 ms.
fn long_jobs() -> Vec<Span> {
    one_worker(
        (0..1000).map(|nth| (f64::from(nth) * 20.0, if nth % 300 == 150 { 300.0 } else { 10.0 })),
    )
}

/// The same, but three times thirty requests come at once.
fn bursts() -> Vec<Span> {
    let arrival =
        |nth: u32| if (150..180).contains(&(nth % 300)) { nth / 300 * 300 + 150 } else { nth };
    one_worker((0..1000).map(|nth| (f64::from(arrival(nth)) * 20.0, 10.0)))
}

#[test]
fn a_queue_is_charged_to_what_was_in_front() {
    assert_eq!(findings(&group(&bursts(), &[])), ["saturation in queue"]);

    let blocked = group(&long_jobs(), &[]);
    assert_eq!(findings(&blocked)[0], "head_of_line in queue");
    let culprit = &blocked["findings"][0]["culprits"][0];
    assert_eq!((&culprit["request"], &culprit["victims"]), (&"r151".into(), &14.into()));
    let explained: f64 =
        items(&blocked["findings"]).iter().map(|finding| number(&finding["explains_ms"])).sum();
    assert_close(&blocked["tail_excess_ms"], explained, 1e-6);
    assert_eq!(
        [&blocked["workers"][0]["workers"], &blocked["workers"][0]["queue_depth"]["peak"]],
        [1, 14]
    );
}

#[test]
fn explain_names_those_in_front() {
    let report =
        piped(&["explain", "-", "--json", "--request", "r153"], otlp(&long_jobs()).as_bytes())
            .json();
    let company = &report["request"]["company"][0];
    let ahead: Vec<_> = items(&company["ahead"])
        .iter()
        .map(|job| (job["request"].as_str().unwrap(), job["is_slow"] == true))
        .collect();
    assert_eq!(ahead, [("r151", true), ("r152", false)]);
    assert_eq!([&company["waited_ms"], &company["idle_ms"]], [270.0, 0.0]);
}

#[test]
fn sampled_traces_rebuild_no_queue_and_say_so() {
    let thinned: Vec<Span> = bursts().into_iter().filter(|span| span.trace % 5 == 0).collect();
    let weighted: Vec<Span> =
        thinned.iter().map(|span| span.clone().with("SampleRate", 5)).collect();
    for spans in [thinned, weighted] {
        let group = group(&spans, &[]);
        assert_eq!(findings(&group), ["unexplained in queue"]);
        assert!(causes(&group["not_checked"]).contains(&"saturation"));
    }
}

/// Batches of four, each costing 0.05 ms a padded token; every 25th holds one long input.
fn padded(mark: impl Fn(Span, u64) -> Span) -> Vec<Span> {
    let member = |trace: u64| {
        let (batch, place) = (trace / 4, trace % 4);
        let longest = if batch % 25 == 10 { 400 } else { 20 };
        let (start, tokens) = (batch as f64 * 100.0 + 4.0, if place == 1 { longest } else { 20 });
        let (arrival, end) = (start - 4.0 + place as f64, start + 0.2 * f64::from(longest));
        let root = span(1, 0, "request", arrival, end).with("gen_ai.usage.input_tokens", tokens);
        [root, span(2, 1, "queue", arrival, start), mark(span(3, 1, "forward", start, end), batch)]
            .map(|span| Span { trace: trace + 1, ..span })
    };
    (0..1000).flat_map(member).collect()
}

#[test]
fn batches_are_rebuilt_from_ids_or_from_equal_timestamps() {
    for spans in [padded(|span, batch| span.with("batch.id", batch)), padded(|span, _| span)] {
        let group = group(&spans, &[]);
        assert_eq!(findings(&group)[0], "padding in forward");
        let batches = &group["workers"][0]["batches"];
        assert_eq!(
            [&batches["count"], &batches["mean_size"], &batches["fill_ms"]["p50"]],
            [250.0, 4.0, 4.0]
        );
        assert_close(
            &batches["padding_share"],
            10.0 * 3.0 * 380.0 / (240.0 * 80.0 + 10.0 * 1600.0),
            1e-9,
        );
    }
}

#[test]
fn a_batch_may_be_one_span_that_links_tie_to_its_requests() {
    let whole = padded(|span, _| span);
    let batch_of = |span: &Span| 10_000 + (span.trace - 1) / 4;
    let shared = whole.iter().filter(|span| span.name == "forward" && span.trace % 4 == 1);
    let batch = |first: &Span| Span {
        trace: batch_of(first),
        id: 9,
        parent: 0,
        name: "run".into(),
        ..first.clone()
    };

    let members = |first: &Span| (first.trace..first.trace + 4).map(|trace| (trace, 1)).collect();
    let linking = shared.clone().map(|first| Span { links: members(first), ..batch(first) });
    let without_own = whole.iter().filter(|span| span.name != "forward").cloned().chain(linking);
    let with_own = padded(|span, batch| Span { links: vec![(10_000 + batch, 9)], ..span })
        .into_iter()
        .chain(shared.map(batch));
    for (spans, stage) in
        [(without_own.collect::<Vec<_>>(), "run"), (with_own.collect(), "forward")]
    {
        let group = group(&spans, &[]);
        assert_eq!(findings(&group)[0], format!("padding in {stage}"));
        assert_eq!([&group["requests"], &group["workers"][0]["batches"]["count"]], [1000, 250]);
    }
}

#[test]
fn a_wait_beside_an_idle_gpu_is_charged_to_its_own() {
    let on = |gpu: u64, spans: Vec<Span>| {
        spans
            .into_iter()
            .map(move |span| Span { trace: span.trace + 5000 * gpu, ..span }.with("gpu", gpu))
    };
    let steady = one_worker((0..1000).map(|nth| (f64::from(nth) * 20.0 + 5.0, 10.0)));
    let spans: Vec<Span> = on(0, long_jobs()).chain(on(1, steady)).collect();
    assert_eq!(findings(&group(&spans, &[]))[0], "head_of_line in queue");
}

#[test]
fn a_log_that_stamps_whole_seconds_rebuilds_no_queue() {
    let row = |job: &[Span]| {
        let [queue, forward] = [&job[1], &job[2]].map(|span| (span.end_us - span.start_us) / 1000);
        format!(
            "r{},{},{queue},{forward}\n",
            job[0].trace,
            1_767_225_600 + job[0].start_us / 1_000_000
        )
    };
    let log = "id,timestamp,queue_ms,forward_ms\n".to_owned()
        + &bursts().chunks(3).map(row).collect::<String>();
    let group = &analyze_text(&log, &[])["groups"][0];
    assert!(
        causes(&group["not_checked"]).contains(&"saturation")
            && items(&group["workers"]).is_empty()
    );
}

#[test]
fn a_batch_with_missing_members_is_not_judged() {
    let group =
        group(&padded(|span, batch| span.with("batch.id", batch).with("batch.size", 16)), &[]);
    assert!(causes(&group["not_checked"]).contains(&"padding"));
    assert!(items(&group["workers"]).is_empty());
}

/// One request in twenty is from tenant `b`, and has a long input if `is_long`.
fn tenants(is_long: bool, time: impl Fn(bool, f64) -> f64) -> Vec<Span> {
    requests(1000, |nth| {
        let (is_b, spread) = (nth % 20 == 7, (nth * 37 % 41) as f64);
        let tokens =
            if is_long && (is_b || nth % 100 == 3) { 400.0 + spread } else { 20.0 + spread };
        let mut spans = pipeline("request", &[("tokenize", time(is_b, tokens)), ("forward", 10.0)]);
        let root = spans[0]
            .clone()
            .with("tenant", if is_b { "b" } else { "a" })
            .with("user", format!("u{nth}"));
        spans[0] = root.with("gen_ai.usage.input_tokens", tokens as i64).with("colour", nth % 3);
        spans
    })
}

#[test]
fn an_attribute_is_blamed_only_beyond_what_length_explains() {
    let slow_tenant =
        group(&tenants(false, |is_b, tokens| tokens / 10.0 + if is_b { 40.0 } else { 0.0 }), &[]);
    assert_eq!(findings(&slow_tenant), ["slow_input_class in tokenize"]);
    assert_contains(&slow_tenant["findings"][0]["summary"].to_string(), "tenant=b");
    assert_eq!(slow_tenant["findings"][0]["next_check"], "tailsight analyze - --by tenant");

    let long_tenant = group(&tenants(true, |_, tokens| tokens / 10.0), &[]);
    assert_eq!(findings(&long_tenant), ["long_input in tokenize"]);
    // A class that no attribute names would look the same.
    assert!(!causes(&long_tenant["ruled_out"]).contains(&"slow_input_class"));
}

#[test]
fn requests_are_classed_by_length() {
    let report =
        analyze_text(&otlp(&tenants(true, |_, tokens| tokens / 10.0)), &["--by", "input_length"]);
    assert_eq!(
        names(&report["groups"]),
        ["request [input_length=0-64]", "request [input_length=257-1024]"]
    );
}

#[test]
fn a_small_recording_gets_no_correlated_cause() {
    let spans = tenants(false, |is_b, _| if is_b { 40.0 } else { 1.0 });
    assert!(findings(&group(&spans[..3 * 99], &[])).is_empty());
}

#[test]
fn a_typical_request_that_misses_the_objective_is_explained() {
    let with = |stages: &[(&str, f64)], slo| {
        group(&requests(200, |_| pipeline("request", stages)), &["--slo", slo])
    };
    let tokenizer = with(&[("tokenize", 80.0), ("forward", 10.0)], "50ms");
    assert_eq!(
        (findings(&tokenizer), &tokenizer["findings"][0]["scope"]),
        (vec!["overhead in tokenize".to_owned()], &"typical".into())
    );
    assert_eq!(
        [&tokenizer["slo"]["share_over"], &tokenizer["findings"][0]["explains_ms"]],
        [1.0, 80.0]
    );
    assert!(findings(&with(&[("tokenize", 80.0), ("forward", 10.0)], "90ms")).is_empty());

    let reads = [vec![("redis GET", 2.0); 40], vec![("forward", 10.0)]].concat();
    assert_eq!(findings(&with(&reads, "50ms")), ["serial_calls in redis GET"]);
}

/// A request a second; from the 900th of 1,000 the model takes twice as long.
fn late_slowdown() -> String {
    otlp(&requests(1000, |nth| {
        pipeline("request", &[("forward", if nth >= 900 { 40.0 } else { 20.0 })])
    }))
}

#[test]
fn a_slowdown_is_dated() {
    let episode = &analyze_text(&late_slowdown(), &[])["groups"][0]["episodes"][0];
    assert_eq!([&episode["kind"], &episode["began_at"]], ["ongoing", "2026-01-01T00:15:00.000Z"]);
    assert_eq!([&episode["p50_ms"], &episode["usual_p50_ms"]], [40.0, 20.0]);
}

#[test]
fn a_warm_gpu_whose_clock_holds_is_not_throttling() {
    let with_gpu = |late_clock: u32, late_reasons: &str| {
        let row = |second: u32| {
            let (degrees, clock, reasons) =
                if second >= 900 { (86, late_clock, late_reasons) } else { (60, 1980, "0x0") };
            format!(
                "2026/01/01 00:{:02}:{:02}.000, 0, {degrees}, {clock} MHz, {reasons}\n",
                second / 60,
                second % 60
            )
        };
        let header = "timestamp, index, temperature.gpu, clocks.current.sm [MHz], clocks_event_reasons.active\n";
        let log = header.to_owned() + &(0..1000).map(row).collect::<String>();
        let folder = Folder::with(&[
            ("gpu.csv", log.as_bytes()),
            ("traces.jsonl", late_slowdown().as_bytes()),
        ]);
        analyze(&[folder.path("")])["groups"][0].clone()
    };
    assert_eq!(findings(&with_gpu(900, "0x20")), ["gpu_throttle in forward"]);
    let warm = with_gpu(1980, "0x4");
    assert_eq!(findings(&warm), ["unexplained in forward"]);
    assert!(causes(&warm["ruled_out"]).contains(&"gpu_throttle"));
    assert!(
        causes(&analyze_text(&late_slowdown(), &[])["groups"][0]["not_checked"])
            .contains(&"gpu_throttle")
    );
}
