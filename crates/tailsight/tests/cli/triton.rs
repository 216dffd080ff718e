//! Triton's trace file, on small inputs of our own.

use serde_json::Value;

use crate::support::*;

/// The records of one trace. Times are milliseconds.
fn trace(id: u64, identity: &str, stamps: &[(&str, f64)]) -> String {
    let stamp = |(name, ms): &(&str, f64)| {
        let ns = 5_000_000_000 + (ms * 1e6).round() as i64;
        format!(r#",{{"id":{id},"timestamps":[{{"name":"{name}","ns":{ns}}}]}}"#)
    };
    format!(
        r#"{{"id":{id},"model_version":1,{identity}}}{}"#,
        stamps.iter().map(stamp).collect::<String>()
    )
}

/// Waits 2 ms, then computes for `infer`.
fn core(at: f64, infer: f64) -> Vec<(&'static str, f64)> {
    let names = [
        "REQUEST_START",
        "QUEUE_START",
        "COMPUTE_START",
        "COMPUTE_INPUT_END",
        "COMPUTE_OUTPUT_START",
        "COMPUTE_END",
        "REQUEST_END",
    ];
    names
        .into_iter()
        .zip([0.0, 0.0, 2.0, 2.0, 2.0 + infer, 3.0 + infer, 3.0 + infer].map(|ms| at + ms))
        .collect()
}

fn http(start: f64, end: f64) -> Vec<(&'static str, f64)> {
    vec![
        ("HTTP_RECV_START", start),
        ("HTTP_RECV_END", start),
        ("HTTP_SEND_START", end),
        ("HTTP_SEND_END", end),
    ]
}

/// A request of `infer` + 3 ms.
fn plain(id: u64, request_id: &str, at: f64, infer: f64) -> String {
    let identity = format!(r#""model_name":"m","request_id":"{request_id}""#);
    trace(id, &identity, &[core(at, infer), http(at, at + infer + 3.0)].concat())
}

fn file(traces: &[String]) -> String {
    format!("[{}]", traces.join(","))
}

fn typical(report: &Value, stage: &str) -> f64 {
    number(&named(&report["groups"][0]["stages"], stage)["typical_ms"])
}

#[test]
fn an_ensemble_step_takes_over_inside_its_producers_output_stage() {
    let step = |id, model, stamps: Vec<_>| {
        trace(id, &format!(r#""model_name":"{model}","parent_id":1"#), &stamps)
    };
    let root = [
        http(0.0, 27.5),
        vec![("REQUEST_START", 0.0), ("QUEUE_START", 0.0), ("REQUEST_END", 27.5)],
    ]
    .concat();
    let input = file(&[
        step(2, "first", core(0.0, 2.0)),
        step(3, "side", core(4.5, 5.0)),
        step(4, "main", core(4.5, 20.0)),
        trace(1, r#""model_name":"both""#, &root),
    ]);
    let report = analyze_text(&input, &[]);
    assert_eq!((names(&report["groups"]), repairs(&report).len()), (vec!["both"], 0));
    let stages =
        ["first compute_infer", "first compute_output", "side compute_infer", "main compute_infer"];
    assert_eq!(stages.map(|stage| typical(&report, stage)), [2.0, 0.5, 0.0, 20.0]);
}

#[test]
fn calls_and_a_backends_own_activities_are_taken_out_of_infer() {
    let custom = vec![("PLAN_START", 3.0), ("PLAN_END", 7.0)];
    let input = file(&[
        trace(2, r#""model_name":"callee","parent_id":1"#, &core(10.0, 7.0)),
        trace(1, r#""model_name":"caller""#, &[core(0.0, 30.0), http(0.0, 33.0), custom].concat()),
    ]);
    let report = analyze_text(&input, &[]);
    let stages = ["caller compute_infer", "caller PLAN", "callee compute_infer"];
    assert_eq!(stages.map(|stage| typical(&report, stage)), [16.0, 4.0, 7.0]);
}

#[test]
fn a_request_that_never_ran_is_a_hit_a_time_out_or_a_rejection() {
    let never_ran = |id, wait, is_released| {
        let mut stamps =
            [http(0.0, wait), vec![("REQUEST_START", 0.0), ("QUEUE_START", 0.0)]].concat();
        stamps.extend(Some(("REQUEST_END", wait)).filter(|_| is_released));
        trace(id, r#""model_name":"m""#, &stamps)
    };
    let report = analyze_text(
        &file(&[never_ran(1, 0.05, true), never_ran(2, 150.0, true), never_ran(3, 0.02, false)]),
        &[],
    );
    let group = &report["groups"][0];
    assert_eq!(
        [
            &group["failures"]["total"],
            &group["failures"]["timed_out"],
            &group["failures"]["rejected"]
        ],
        [2, 1, 1]
    );
    let lengths = ["m cache hit", "m queue (timed out)", "m queue (full)"]
        .map(|name| &named(&group["stages"], name)["duration_ms"]["max"]);
    assert_eq!(lengths, [0.05, 150.0, 0.02]);
}

#[test]
fn unescaped_request_ids_are_recovered() {
    for id in [r#"say "hi""#, r#"ends in \"#, r#"{"user":"a","n":1}"#, "two\nlines", r#"a"}b"#] {
        let input = file(&[
            plain(1, "one", 0.0, 5.0),
            plain(2, id, 100.0, 50.0),
            plain(3, "three", 200.0, 5.0),
        ]);
        let report = piped(&["explain", "-", "--json", "--request", id], input.as_bytes()).json();
        assert_eq!(
            (&report["request"]["latency_ms"], &report["group_requests"]),
            (&53.0.into(), &3.into())
        );
        assert_eq!(repairs(&report), ["unescaped_text=1"]);
    }
}

#[test]
fn ids_that_start_again_stay_apart_and_copies_do_not() {
    let run = |at: f64| [plain(1, "a", at, 5.0), plain(2, "b", at + 50.0, 5.0)];
    let (first, second) = (file(&run(0.0)), file(&run(9000.0)));
    let count = |input: &str| analyze_text(input, &[])["input"]["requests"].clone();
    assert_eq!(count(&format!("{first}{second}")), 4);
    assert_eq!(count(&format!("{}{second}", first.trim_end_matches(']'))), 4);
    assert_eq!(count(&file(&[run(0.0), run(9000.0)].concat())), 4);
    assert_eq!(count(&format!("{first}\n{first}")), 2);

    let pods = Folder::with(&[
        ("a/trace.json.0", first.as_bytes()),
        ("b/trace.json.0", second.as_bytes()),
    ]);
    let report = analyze(&[&pods.path(""), "--by", "instance"]);
    assert_eq!(
        items(&report["groups"]).iter().map(|group| &group["requests"]).collect::<Vec<_>>(),
        [2, 2]
    );
}

#[test]
fn a_file_cut_anywhere_keeps_its_whole_requests_and_invents_none() {
    let traces = [plain(1, "a", 0.0, 5.0), plain(2, "b", 50.0, 5.0)];
    let input = file(&traces);
    for cut in traces[0].len() + 1..input.len() - 1 {
        let recording = tailsight_formats::load_bytes(
            &[("cut", &input.as_bytes()[..cut])],
            &Default::default(),
        );
        let report = tailsight_causes::analyze_requests(
            &tailsight_analysis::Study::new(recording.unwrap(), Default::default()).unwrap(),
        );
        assert_eq!(
            (report.input.requests, report.groups[0].failures.total),
            (1, 0),
            "cut at {cut}"
        );
        assert_eq!(report.input.repairs[0].kind, "cut_short", "cut at {cut}");
    }
}

#[test]
fn the_size_of_a_chunk_indentation_and_order_change_nothing() {
    let request = |id: u64| {
        let at = id as f64 * 500.0;
        let call = trace(
            1000 + id,
            &format!(r#""model_name":"n","parent_id":{id}"#),
            &core(at + 2.5, 0.1),
        );
        let own = plain(id, "r", at, 3.0 + id as f64);
        if id.is_multiple_of(2) { [own, call] } else { [call, own] }
    };
    let families: Vec<_> = (1..=100).map(request).collect();
    let input = file(&families.concat());
    let apart =
        file(&[0, 1].map(|nth| Vec::from_iter(families.iter().map(|it| it[nth].clone()))).concat());
    let indented =
        serde_json::to_string_pretty(&serde_json::from_str::<Value>(&input).unwrap()).unwrap();
    let read = |text: &str, chunk_bytes| {
        let options = tailsight_formats::ReadOptions { chunk_bytes, ..Default::default() };
        let recording =
            tailsight_formats::load_bytes(&[("trace", text.as_bytes())], &options).unwrap();
        tailsight_causes::analyze_requests(
            &tailsight_analysis::Study::new(recording, Default::default()).unwrap(),
        )
    };
    let whole = read(&input, 1 << 20);
    assert_eq!((whole.input.requests, whole.groups[0].latency_ms.max), (100, 106.0));
    for (text, chunk_bytes) in [(&input, 7), (&input, 30_000), (&indented, 64), (&apart, 30_000)] {
        assert_eq!(read(text, chunk_bytes), whole, "{chunk_bytes}");
    }
}

#[test]
fn a_date_cannot_select_from_a_monotonic_clock() {
    let run = piped(
        &["analyze", "-", "--from", "2026-01-01T00:00:00Z"],
        file(&[plain(1, "a", 0.0, 5.0)]).as_bytes(),
    );
    assert_contains(&run.error(), "has no wall-clock time");
}
