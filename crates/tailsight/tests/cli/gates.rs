//! A gate passes only on evidence, and an output destroys no data.

use crate::check::{report, run, with_outcome};
use crate::support::scrapes::run_on;
use crate::support::spans::{Span, otlp, pipeline, requests};
use crate::support::*;

const BUDGET: &str = "latency = { p50 = '80ms', p99 = '200ms' }";

/// Requests of about 50 ms, of which those from `dies` on fail in 1 ms.
fn service(name: &str, count: u64, dies: u64) -> Vec<Span> {
    requests(count, |nth| {
        let (ms, status) = if nth < dies { (50.0 + (nth % 7) as f64, 200) } else { (1.0, 500) };
        let mut spans = pipeline(name, &[("forward", ms)]);
        spans[0] = spans[0].clone().with("http.response.status_code", status);
        spans
    })
}

fn lines(spans: &[Span]) -> Vec<String> {
    spans.chunks(2).map(|it| otlp(it).trim_end().to_owned() + "\n").collect()
}

#[test]
fn a_run_that_is_not_whole_passes_no_check() {
    let whole = lines(&service("a", 400, 400));
    run(BUDGET, &whole.concat(), &[]).text();
    let cut = whole[..200].concat() + &whole[200][..60];
    let damaged = whole.iter().enumerate().map(|(nth, it)| match nth % 10 {
        5 => it[..60].to_owned() + "\n",
        _ => it.clone(),
    });
    let mut hung = service("a", 400, 400);
    hung.retain(|it| it.parent != 0 || it.trace % 10 != 5);
    for (input, reason) in [
        (cut, "1 file ended early"),
        (damaged.collect(), "could not be used"),
        (otlp(&hung), "never ended"),
    ] {
        let folder = Folder::with(&[]);
        let checked = run(BUDGET, &input, &["--junit", &folder.path("junit.xml")]);
        assert_eq!(checked.code, Some(1), "{reason}");
        let junit = std::fs::read_to_string(folder.path("junit.xml")).unwrap();
        assert!(junit.lines().any(|it| it.contains("<failure") && it.contains(reason)), "{junit}");
        run(BUDGET, &input, &["--allow-partial"]).text();
    }
}

#[test]
fn failures_are_limited_by_default_and_improve_no_latency() {
    let check =
        |budget: &str, dies| report(run(budget, &otlp(&service("a", 400, dies)), &["--json"]));
    assert_eq!(with_outcome(&check(BUDGET, 398), "passed"), ["latency p50", "latency p99"]);
    assert_eq!(with_outcome(&check(BUDGET, 380), "failed"), ["error rate"]);

    let tolerant = "latency = { p50 = '20ms' }\nmax_error_rate = '100%'";
    assert_eq!(with_outcome(&check(tolerant, 100), "failed"), ["latency p50"]);
    let dead = check(tolerant, 0);
    assert_eq!(with_outcome(&dead, "not_checked"), ["latency p50"]);
    assert_eq!(dead["verdict"], "failed");
}

#[test]
fn a_diff_gate_fails_on_a_dead_service_and_on_what_it_cannot_see() {
    let gate = |before: &str, after: &str, flags: &[&str]| {
        let folder = Folder::with(&[("before", before.as_bytes()), ("after", after.as_bytes())]);
        let files = [folder.path("before"), folder.path("after")];
        tailsight(&[&["diff", &files[0], &files[1], "--fail-on", "regressed"], flags].concat())
    };
    let sound = lines(&service("a", 400, 400)).concat();
    gate(&sound, &sound, &[]).text();
    for dies in [280, 388] {
        let died = gate(&sound, &otlp(&service("a", 400, dies)), &["--allow-partial"]);
        assert_eq!(died.code, Some(1), "{}", died.stdout);
    }
    let other = service("b", 400, 400).into_iter().map(|it| Span { trace: it.trace + 1000, ..it });
    let other = Vec::from_iter(other);
    let both = sound.clone() + &otlp(&other);
    for (before, after, reason) in [
        (&both, &sound[..], "b has vanished"),
        (&both, &(sound.clone() + &otlp(&other[..4])), "b has nearly vanished"),
        (&sound, &sound[..sound.len() - 60], "1 file ended early after"),
        (&sound, &otlp(&service("a", 15, 15)), "too few requests"),
    ] {
        let refused = gate(before, after, &["--json"]);
        assert_eq!(refused.code, Some(1), "{reason}");
        assert_contains(&refused.stdout, reason);
        gate(before, after, &["--allow-partial"]).text();
    }
}

const LOG: &[u8] = b"request_id,total_ms,queue_ms\na,10,4\nb,12,5\n";

#[test]
fn an_output_replaces_only_an_earlier_one() {
    let budget = b"version = 1\nlatency = { mean = '1s' }";
    let folder = Folder::with(&[("a.csv", LOG), ("b.csv", LOG), ("budget", budget)]);
    let [first, second, budget] = ["a.csv", "b.csv", "budget"].map(|it| folder.path(it));
    for (command, name) in [
        (&["analyze", "--export"][..], "out.csv"),
        (&["analyze", "--export"], "out.parquet"),
        (&["explain", "--perfetto"], "out.json"),
        (&["check", "--budget", &budget, "--junit"], "out.xml"),
    ] {
        let write = |path: &str| tailsight(&[command, &[path, &second]].concat());
        assert_contains(&write(&first).error(), "a.csv holds other data");
        assert_eq!(std::fs::read(&first).unwrap(), LOG);
        write(&folder.path(name)).text();
        write(&folder.path(name)).text();
    }
}

#[test]
fn an_earlier_report_does_not_outlive_a_run_that_cannot_be_read() {
    let folder = Folder::with(&[("other.xml", b"<?xml version=\"1.0\"?><testsuites/>")]);
    let (sound, ours) = (otlp(&service("a", 100, 100)), folder.path("ours.xml"));
    run(BUDGET, &sound, &["--junit", &ours]).text();
    run(BUDGET, "", &["--junit", &ours]).error();
    assert!(!std::path::Path::new(&ours).exists());
    assert_contains(
        &run(BUDGET, &sound, &["--junit", &folder.path("other.xml")]).error(),
        "other data",
    );
}

#[test]
fn an_export_beside_its_input_is_not_counted_again() {
    let folder = Folder::with(&[("log.csv", LOG)]);
    for name in ["out.csv", "out.parquet"] {
        let report = analyze(&[folder.path(""), "--export".to_owned(), folder.path(name)]);
        assert_eq!(report["input"]["requests"], 2);
    }
    let input = &analyze(&[folder.path("")])["input"];
    assert_eq!((number(&input["requests"]), items(&input["passed_over"]).len()), (2.0, 2));
    assert_eq!(analyze(&[folder.path("out.csv")])["input"]["requests"], 2);
}

#[test]
fn an_export_holds_no_terminal_escape() {
    let folder = Folder::with(&[]);
    analyze_text(&otlp(&service("a\u{1b}[2J", 3, 3)), &["--export", &folder.path("out.csv")]);
    assert_contains(&std::fs::read_to_string(folder.path("out.csv")).unwrap(), "a\\u{1b}[2J");
}

#[test]
fn a_run_that_was_turned_away_passes_no_check() {
    let refused = requests(400, |_| {
        vec![pipeline("a", &[("auth", 1.0)]).remove(0).with("http.status_code", 401)]
    });
    let checked = run(BUDGET, &otlp(&refused), &[]);
    assert_eq!(checked.code, Some(1));
    assert_contains(&checked.stdout, "4xx");
}

#[test]
fn a_load_log_with_fewer_lines_than_its_run_sent_passes_no_check() {
    let line = |nth| format!("{{\"id\":\"{nth}\",\"start_ns\":{nth}000000000,\"latency_ms\":2}}\n");
    let log = "{\"tailsight_load\":1,\"name\":\"a\"}\n".to_owned()
        + &String::from_iter((1..=200).map(line));
    for (total, stopped_early, code) in [(200, false, 0), (201, false, 1), (200, true, 1)] {
        let run = serde_json::json!({"invalid_because": [], "stopped_early": stopped_early, "requests": {"total": total}});
        let summary = format!("{{\"tailsight_load\":1,\"run\":{run}}}");
        let budget = format!("version = 1\n{BUDGET}");
        let files = [("requests.jsonl", &log), ("load.json", &summary), ("budget", &budget)];
        let folder = Folder::with(&files.map(|(name, text)| (name, text.as_bytes())));
        let checked = tailsight(&["check", "--budget", &folder.path("budget"), &folder.path("")]);
        assert_eq!(checked.code, Some(code), "{}", checked.stdout);
    }
}

#[test]
fn a_request_with_a_wrong_date_moves_neither_since_nor_the_rate() {
    const YEAR_US: i64 = 365 * 86_400 * 1_000_000;
    let mut spans = service("a", 100, 100);
    for (span, years) in spans.iter_mut().zip([1, 1, -1, -1]) {
        (span.start_us, span.end_us) =
            (span.start_us + years * YEAR_US, span.end_us + years * YEAR_US);
    }
    let group = |flags: &[&str]| {
        run_on("analyze", &[("t".to_owned(), otlp(&spans))], flags).json()["groups"][0].clone()
    };
    assert_eq!(group(&["--json", "--since", "50s"])["requests"], 50);
    assert_close(&group(&["--json"])["requests_per_second"], 1.0, 0.05);
}

#[test]
fn traces_that_cannot_show_an_error_do_not_pass_a_limit_on_errors() {
    let budget =
        Folder::with(&[("b", b"version = 1\nlatency = { p50 = '9s' }\nmax_error_rate = '50%'")]);
    let traces = "crates/tailsight/tests/fixtures/dialects/triton/trace.json.gz";
    let checked = report(tailsight(&["check", "--budget", &budget.path("b"), traces, "--json"]));
    assert_eq!(with_outcome(&checked, "not_checked"), ["error rate"]);
}
