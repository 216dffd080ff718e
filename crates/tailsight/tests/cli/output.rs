//! What people and programs read: text, the JSON Schemas, and the README's example.

use crate::support::spans::{otlp, pipeline, requests};
use crate::support::{check_schema, *};

const EMBEDDING: &str = "examples/embedding-service.otlp.jsonl.gz";
const ENSEMBLE: &str = "examples/triton-ensemble.json.gz";

#[test]
fn the_readme_shows_what_its_first_command_prints() {
    let readme = std::fs::read_to_string(repository().join("README.md")).unwrap();
    assert_contains(&readme, &format!("cargo run --release -- analyze {EMBEDDING}"));
    let output = tailsight(&["analyze", EMBEDDING]).text();
    assert!(readme.contains(&output), "the README should show:\n{output}");
}

#[test]
fn an_ensemble_reads_well() {
    insta::assert_snapshot!("analyze_ensemble", tailsight(&["analyze", ENSEMBLE]).text());
    insta::assert_snapshot!("explain_ensemble", tailsight(&["explain", ENSEMBLE]).text());
}

#[test]
fn colour_only_repeats_the_text() {
    let [plain, coloured] =
        ["never", "always"].map(|when| tailsight(&["explain", ENSEMBLE, "--color", when]).text());
    assert!(coloured.contains('\u{1b}'));
    assert_eq!(anstream::adapter::strip_str(&coloured).to_string(), plain);
}

#[test]
fn any_name_fits_in_80_columns_and_stays_text() {
    let name = format!("\u{1b}[2J\u{7}{}", "very/long/name/".repeat(20));
    let spans = otlp(&requests(150, |nth| {
        pipeline(&name, &[(&name, 1.0 + (nth * nth * nth) as f64 / 20.0), ("model", 9.0)])
    }));
    for command in ["analyze", "explain"] {
        let text = piped(&[command, "-", "--all"], spans.as_bytes()).text();
        assert!(text.contains("\\u{1b}[2J") && !text.contains(['\u{1b}', '\u{7}']));
        assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    }
}

#[test]
fn the_committed_schemas_describe_the_reports() {
    check_schema::<tailsight_report::AnalyzeReport>("analyze", &analyze(&[ENSEMBLE]));
    check_schema::<tailsight_report::Explanation>(
        "explain",
        &tailsight(&["explain", ENSEMBLE, "--json"]).json(),
    );
}

#[test]
fn the_promised_keys_are_there() {
    let report = analyze(&[EMBEDDING]);
    let promised = [
        ("", "schema metric percentile input groups"),
        ("/input", "spans requests sampling problems"),
        (
            "/groups/0",
            "name requests tail_requests latency_ms tail_excess_ms outliers_ms stages findings ruled_out not_checked",
        ),
        ("/groups/0/latency_ms", "p50 p95 p99"),
        (
            "/groups/0/stages/0",
            "id name kind duration_ms typical_ms tail_ms tail_excess_ms tail_excess_interval_ms if_fixed_ms",
        ),
    ];
    for (object, keys) in promised {
        for key in keys.split(' ') {
            assert!(
                report.pointer(&format!("{object}/{key}")).is_some_and(|value| !value.is_null()),
                "{object}/{key}"
            );
        }
    }
}
