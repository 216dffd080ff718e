//! Groups, filters and the config file.

use serde_json::Value;

use crate::support::spans::{otlp, pipeline, requests, span};
use crate::support::*;

fn groups(report: &Value) -> Vec<String> {
    let groups = items(&report["groups"]).iter();
    groups
        .map(|group| format!("{} x{}", group["name"].as_str().unwrap(), group["requests"]))
        .collect()
}

/// A gateway that calls a model twice in every request; every fifth is from another tenant.
fn gateway() -> String {
    otlp(&requests(20, |nth| {
        let mut spans = vec![
            span(1, 0, "POST /rank", 0.0, 30.0)
                .with("app.tenant", if nth % 5 == 0 { "b" } else { "a" }),
        ];
        for (id, start) in [(10, 0.0), (20, 15.0)] {
            spans.push(span(id, 1, "call", start, start + 15.0).kind("client"));
            let serve = span(id + 1, id, "predict", start + 1.0, start + 11.0).kind("server");
            spans.push(serve.service("ranker").with("gen_ai.usage.prompt_tokens", nth * 10));
        }
        spans
    }))
}

#[test]
fn endpoints_are_groups_with_their_ids_folded_and_probes_set_aside() {
    let spans = requests(40, |nth| match nth % 8 {
        0..=3 => vec![span(1, 0, &format!("GET /users/{nth}"), 0.0, 5.0)],
        4 | 5 => vec![span(1, 0, "POST", 0.0, 5.0).with("http.route", "/embed")],
        6 => vec![span(1, 0, "GET /healthz", 0.0, 1.0)],
        _ => vec![span(1, 0, "reload model", 0.0, 900.0).kind("internal")],
    });
    let report = analyze_text(&otlp(&spans), &[]);
    assert_eq!(groups(&report), ["GET /users/{id} x20", "POST /embed x10"]);
    assert_eq!(names(&report["input"]["set_aside"]), ["GET /healthz", "reload model"]);
    assert_eq!(
        groups(&analyze_text(&otlp(&spans), &["--where", "name=reload model"])),
        ["reload model x5"]
    );
}

#[test]
fn service_takes_each_of_its_entry_spans_as_a_request() {
    let report = analyze_text(&gateway(), &["--service", "ranker"]);
    assert_eq!(groups(&report), ["predict x40"]);
    assert_eq!(report["groups"][0]["latency_ms"]["p99"], 10.0);
    let error = piped(&["analyze", "-", "--service", "rankr"], gateway().as_bytes()).error();
    assert_contains(&error, "Did you mean \"ranker\"?");
}

#[test]
fn by_and_where_see_attributes_of_any_span_under_their_usual_names() {
    let select = |flags: &[&str]| groups(&analyze_text(&gateway(), flags));
    assert_eq!(
        select(&["--by", "tenant"]),
        ["POST /rank [tenant=a] x16", "POST /rank [tenant=b] x4"]
    );
    assert_eq!(select(&["--where", "app.tenant=b"]), ["POST /rank x4"]);
    assert_eq!(
        select(&["--where", "tenant!=b", "--where", "input_tokens>=150"]),
        ["POST /rank x4"]
    );
    let refused =
        |flags: &[&str]| piped(&[&["analyze", "-"], flags].concat(), gateway().as_bytes()).error();
    assert_contains(&refused(&["--by", "app.tennant"]), "Did you mean \"app.tenant\"?");
    assert_contains(&refused(&["--where", "tenant=zzz"]), "The values are: a, b");
}

#[test]
fn from_and_to_take_dates_unix_times_and_offsets() {
    let count = |flags: &[&str]| analyze_text(&gateway(), flags)["input"]["requests"].clone();
    assert_eq!(count(&["--from", "5s", "--to", "12s"]), 7);
    assert_eq!(count(&["--from", "2026-01-01T01:00:05+01:00", "--to", "1767225612"]), 7);
    assert_eq!(count(&["--from", "-3s"]), 3);
    let error = piped(&["analyze", "-", "--from", "1h"], gateway().as_bytes()).error();
    assert_contains(&error, "starts at 2026-01-01T00:00:00.000Z and lasts 19 s");
}

#[test]
fn percentile_moves_the_tail() {
    let spans = otlp(&requests(1000, |nth| {
        let (queue, model) =
            (if nth % 10 == 5 { 40.0 } else { 1.0 }, if nth % 50 == 0 { 100.0 } else { 10.0 });
        pipeline("request", &[("queue", queue), ("model", model)])
    }));
    let top = |percentile| {
        analyze_text(&spans, &["--percentile", percentile])["groups"][0]["stages"][0]["name"]
            .clone()
    };
    assert_eq!([top("90"), top("p99")], ["queue", "model"]);
    assert_contains(&tailsight(&["analyze", "-", "--percentile", "0.99"]).error(), "such as 99.9");
}

#[test]
fn failures_stay_in_and_are_counted_apart() {
    let spans = requests(100, |nth| match nth {
        0..5 => vec![span(1, 0, "request", 0.0, 900.0).with("http.response.status_code", 504)],
        5..8 => vec![span(1, 0, "request", 0.0, 1.0).with("http.status_code", "429")],
        _ => vec![span(1, 0, "request", 0.0, 10.0).with("http.response.status_code", 200)],
    });
    let group = &analyze_text(&otlp(&spans), &[])["groups"][0];
    let failures = &group["failures"];
    assert_eq!([&failures["total"], &failures["timed_out"], &failures["rejected"]], [8, 5, 3]);
    assert_eq!(
        [&group["latency_ms"]["p99"], &failures["successful_latency_ms"]["p99"]],
        [900.0, 10.0]
    );
}

#[test]
fn a_kind_comes_from_the_attribute_then_the_config_then_the_name() {
    let mut spans = pipeline(
        "request",
        &[("crunch 1", 1.0), ("crunch 2", 1.0), ("tokenise", 1.0), ("audit", 1.0)],
    );
    spans[2] = spans[2].clone().with("tailsight.stage", "prefill");
    let config = Folder::with(&[(
        "t.toml",
        "\u{feff}[stages]\r\n\"crunch *\" = \"compute\"\r\n".as_bytes(),
    )]);
    let report = analyze_text(&otlp(&spans), &["--config", &config.path("t.toml")]);
    let kinds = ["crunch 1", "crunch 2", "tokenise", "audit"]
        .map(|name| &named(&report["groups"][0]["stages"], name)["kind"]);
    assert_eq!(kinds, ["compute", "prefill", "tokenize", "other"]);
    assert_eq!(report["groups"][0]["typical_split"]["model_ms"], 2.0);
}

#[test]
fn a_mistake_in_the_config_gets_its_line() {
    let refused = |text: &str| {
        let config = Folder::with(&[("t.toml", text.as_bytes())]);
        tailsight(&["analyze", "-", "--config", &config.path("t.toml")]).error()
    };
    assert_contains(
        &refused("[stages]\n\nrun = \"comput\""),
        "t.toml, line 3: \"comput\" is not a stage kind. Did you mean \"compute\"?",
    );
    assert_contains(&refused("# kinds\n[stage]\n"), "t.toml, line 2: unknown field `stage`");
}
