//! `tailsight diff` on made-up traces: verdicts, comparability, the gate and the formats.

use serde_json::{Value, json};

use crate::support::spans::{EPOCH_US, Span, otlp, pipeline, requests};
use crate::support::{check_schema, *};

const COUNT: u64 = 200;

pub fn diff_of(before: &str, after: &str, flags: &[&str]) -> Run {
    let folder = Folder::with(&[("before", before.as_bytes()), ("after", after.as_bytes())]);
    tailsight(&[&["diff", &folder.path("before"), &folder.path("after")], flags].concat())
}

#[track_caller]
pub fn assert_verdict(group: &Value, verdict: &str, words: &str) {
    assert_eq!(group["verdict"], verdict, "{}", group["summary"]);
    assert_contains(group["summary"].as_str().unwrap(), words);
}

fn group(before: &[Span], after: &[Span]) -> Value {
    diff_of(&otlp(before), &otlp(after), &["--json"]).json()["groups"][0].clone()
}

/// Each stage wobbles by up to 2% from one request to the next.
fn request(nth: u64, stages: &[(&str, f64)]) -> Vec<Span> {
    let wobble = 1.0 + (nth * 7 % 11) as f64 / 500.0;
    pipeline("predict", &Vec::from_iter(stages.iter().map(|&(name, ms)| (name, ms * wobble))))
}

fn steady(queue_ms: f64, model_ms: f64) -> Vec<Span> {
    requests(COUNT, |nth| request(nth, &[("queue", queue_ms), ("model", model_ms)]))
}

/// Sets an attribute on every `period`th request.
fn marked(spans: Vec<Span>, period: u64, key: &str, value: Value) -> Vec<Span> {
    let mark = |span: Span| match span.parent == 0 && span.trace.is_multiple_of(period) {
        true => span.with(key, value.clone()),
        false => span,
    };
    spans.into_iter().map(mark).collect()
}

/// The same requests, arriving `gap_ms` apart.
fn paced(spans: Vec<Span>, gap_ms: i64) -> Vec<Span> {
    let moved = |span: Span| {
        let shift = (span.trace as i64 - 1) * (gap_ms - 1000) * 1000;
        Span { start_us: span.start_us + shift, end_us: span.end_us + shift, ..span }
    };
    spans.into_iter().map(moved).collect()
}

#[test]
fn each_verdict_has_its_case() {
    let before = steady(10.0, 10.0);
    let slower = group(&before, &steady(10.0, 15.0));
    assert_verdict(&slower, "regressed", "The largest rise is in model");
    assert_eq!(slower["attribution"], "service");
    assert_close(&slower["change_ms"]["p50"], 5.05, 0.01);
    assert_close(&named(&slower["stages"], "model")["tail_change_ms"], 5.1, 0.01);
    assert_verdict(&group(&before, &steady(5.0, 10.0)), "improved", "(-25%)");
    assert_verdict(&group(&before, &steady(10.0, 10.5)), "unchanged", "within 10%");
    let moved = group(&before, &steady(4.0, 16.0));
    assert_verdict(&moved, "moved", "queue takes 6.1 ms less and model takes 6.1 ms more");
    assert_eq!(moved["moved"], json!(["queue", "model"]));
}

#[test]
fn a_slower_tail_is_a_regression_though_the_typical_request_gains() {
    let after = requests(COUNT, |nth| {
        request(nth, &[("queue", if nth % 10 == 0 { 60.0 } else { 1.0 }), ("model", 10.0)])
    });
    assert_verdict(&group(&steady(10.0, 10.0), &after), "regressed", "In exchange, p50 fell");
}

#[test]
fn one_burst_is_inconclusive_and_asks_for_more_requests() {
    let after = requests(COUNT, |nth| {
        let queue_ms = if (45..57).contains(&nth) { 200.0 } else { 10.0 };
        request(nth, &[("queue", queue_ms), ("model", 10.0)])
    });
    let burst = group(&steady(10.0, 10.0), &after);
    assert_verdict(&burst, "inconclusive", "more requests in each run");
    assert!(number(&burst["more_requests_needed"]) >= 100.0);
}

#[test]
fn a_handful_of_requests_proves_nothing() {
    let few = |ms| requests(5, |nth| request(nth, &[("model", ms)]));
    let group = group(&few(10.0), &few(30.0));
    assert_verdict(&group, "inconclusive", "only 5 requests");
    assert_eq!(group["more_requests_needed"], 95);
}

#[test]
fn a_queue_that_grew_with_the_traffic_is_put_down_to_the_workload() {
    let busier = group(&steady(10.0, 10.0), &paced(steady(20.0, 10.0), 500));
    assert_verdict(&busier, "regressed", "not the service: more traffic (1.0/s to 2.0/s)");
    assert_eq!(busier["attribution"], "workload");
    let quieter = group(&steady(10.0, 10.0), &paced(steady(2.0, 10.0), 2000));
    assert_verdict(&quieter, "inconclusive", "Repeat it with the same workload");
}

#[test]
fn longer_inputs_are_told_from_a_slower_model() {
    let run = |long_of_four: u64, ms_a_token: f64| {
        requests(COUNT, |nth| {
            let tokens = if nth % 4 < long_of_four { 400 } else { 100 };
            let spans = request(nth, &[("model", tokens as f64 * ms_a_token)]);
            marked(spans, 1, "gen_ai.usage.input_tokens", json!(tokens))
        })
    };
    let longer = group(&run(1, 0.1), &run(3, 0.1));
    assert_verdict(&longer, "regressed", "longer inputs (175 tokens to 325 tokens)");
    assert_eq!(longer["attribution"], "workload");
    assert_eq!(group(&run(1, 0.1), &run(3, 0.2))["attribution"], "unclear");
    assert_eq!(group(&run(1, 0.1), &run(1, 0.2))["attribution"], "service");
}

#[test]
fn versions_cache_hits_and_sampling_are_compared() {
    let run = |version: &str, hit_period, weight: i64| {
        let spans = marked(steady(10.0, 10.0), hit_period, "cache.hit", json!(true));
        marked(marked(spans, 1, "model.version", json!(version)), 1, "sampleRate", json!(weight))
    };
    let after = paced(run("2", 10, 2), 2000);
    let text = diff_of(&otlp(&run("1", 2, 1)), &otlp(&after), &[]).text();
    assert_contains(&text, "fewer cache hits (50% to 10%), other versions (v1 to v2)");
    assert_contains(
        &text,
        "other sampling (100% traced to 50% traced). Alike within noise: rate (1.0/s)",
    );
}

#[test]
fn a_prompt_cache_that_went_cold_is_part_of_the_workload() {
    let run = |cached: u64, ms: f64| {
        let spans = marked(steady(1.0, ms), 1, "gen_ai.usage.input_tokens", json!(100));
        marked(spans, 1, "gen_ai.usage.cache_read.input_tokens", json!(cached))
    };
    let colder = group(&run(90, 10.0), &run(10, 80.0));
    assert_verdict(&colder, "regressed", "may be why: fewer cached tokens (90% to 10%)");
}

#[test]
fn a_gain_bought_with_failures_or_fallbacks_says_so() {
    let (before, faster) = (steady(10.0, 10.0), || steady(2.0, 10.0));
    let shedding = marked(faster(), 10, "http.response.status_code", json!(503));
    assert_verdict(
        &group(&before, &shedding),
        "regressed",
        "bought with more failures (0% to 10%)",
    );
    let degraded = marked(faster(), 5, "fallback.used", json!(true));
    assert_verdict(
        &group(&before, &degraded),
        "improved",
        "bought with more fallbacks (0% to 20%)",
    );
}

#[test]
fn one_burst_of_failures_is_inconclusive() {
    let after = requests(COUNT, |nth| {
        let status = if (40..55).contains(&nth) { 504 } else { 200 };
        let spans = request(nth, &[("queue", 10.0), ("model", 10.0)]);
        marked(spans, 1, "http.response.status_code", json!(status))
    });
    assert_verdict(&group(&steady(10.0, 10.0), &after), "inconclusive", "came in bursts");
}

#[test]
fn requests_that_never_reached_the_server_count_as_failures() {
    let files = |run: &str, queue_ms: f64, n_rejected: u64| {
        let served = requests(COUNT, |nth| {
            let spans = request(nth, &[("queue", queue_ms), ("model", 10.0)]);
            marked(spans, 1, "request.id", json!(format!("request-{nth}")))
        });
        // The rejections are spread evenly among the requests that were served.
        let row = |nth: u64| {
            let (second, latency_ms, status) = match nth.checked_sub(COUNT) {
                None => (nth, queue_ms + 12.0, 200),
                Some(rejected) => (rejected * COUNT / n_rejected, 1.0, 503),
            };
            format!(
                "{},request-{nth},{latency_ms},{status}\n",
                EPOCH_US + second as i64 * 1_000_000
            )
        };
        let rows: String = (0..COUNT + n_rejected).map(row).collect();
        let log = format!("timestamp_us,request_id,latency_ms,status\n{rows}");
        [(format!("{run}/server.jsonl"), otlp(&served)), (format!("{run}/client.csv"), log)]
    };
    let files = [files("before", 10.0, 0), files("after", 2.0, 50)].concat();
    let folder = Folder::with(&Vec::from_iter(files.iter().map(|it| (&*it.0, it.1.as_bytes()))));
    let diff = |after| tailsight(&["diff", &folder.path("before"), &folder.path(after), "--json"]);
    assert_verdict(&diff("after").json()["groups"][0], "regressed", "more failures (0% to 20%)");
    let one_sided = diff("after/server.jsonl").json();
    assert_verdict(&one_sided["groups"][0], "inconclusive", "timing from another place");
}

#[test]
fn a_renamed_stage_is_new_and_vanished_but_no_move() {
    let after = requests(COUNT, |nth| request(nth, &[("queue", 10.0), ("forward", 10.1)]));
    let group = group(&steady(10.0, 10.0), &after);
    assert_eq!(group["verdict"], "unchanged");
    assert_eq!(named(&group["stages"], "forward")["presence"], "new");
    assert_contains(&group["caveats"].to_string(), "Vanished stage: model (in 100% of requests");
}

#[test]
fn the_gravest_group_comes_first_and_a_new_one_is_listed() {
    let run = |names: [&str; 3], slow_ms: f64| {
        otlp(&requests(3 * COUNT, |nth| {
            pipeline(
                names[nth as usize % 3],
                &[("model", if nth % 3 == 1 { slow_ms } else { 9.0 })],
            )
        }))
    };
    let before = run(["a", "b", "old"], 9.0);
    let text = diff_of(&before, &run(["a", "b", "fresh"], 20.0), &[]).text();
    assert!(text.starts_with("2 groups: 1 regressed and 1 unchanged.\n\nb "), "{text}");
    assert_contains(&text, "New, and so not compared: fresh (200 requests).");
    assert_contains(&text, "Vanished, and so not compared: old (200 requests).");
    let strangers = diff_of(&before, &run(["x", "y", "z"], 9.0), &[]).error();
    assert_contains(&strangers, "no group in common: the earlier has a, b and old");
}

#[test]
fn one_source_is_split_in_time() {
    let spans =
        requests(2 * COUNT, |nth| request(nth, &[("model", [10.0, 20.0][(nth / COUNT) as usize])]));
    let split = |time| piped(&["diff", "-", "--json", "--split", time], otlp(&spans).as_bytes());
    for time in ["200s", "2026-01-01T00:03:20Z"] {
        let group = &split(time).json()["groups"][0];
        assert_verdict(group, "regressed", "(+100%)");
        assert_eq!(group["requests"], json!([COUNT, COUNT]));
    }
    assert_contains(&split("1h").error(), "after --split: none of the 400 requests");
}

#[test]
fn the_gate_fails_only_on_the_verdicts_named() {
    let (before, after) = (otlp(&steady(10.0, 10.0)), otlp(&steady(10.0, 13.0)));
    let run = |flags: &[&str]| diff_of(&before, &after, flags);
    let failed = run(&["--fail-on", "moved,regressed"]);
    assert_eq!((failed.code, failed.stderr.as_str()), (Some(1), ""));
    assert_contains(&failed.stdout, "Regressed:");
    assert_eq!(run(&["--fail-on", "moved"]).code, Some(0));
    assert_eq!(run(&["--fail-on", "regressed", "--threshold", "20%"]).code, Some(0));
    assert_contains(&run(&["--fail-on", "worse"]).error(), "use one or more of regressed, moved");
    assert_contains(&run(&["--threshold", "0.1"]).error(), "such as 5%");
    assert_contains(&tailsight(&["diff", "only"]).error(), "or one source and --split TIME");
}

#[test]
fn a_name_stays_text_in_markdown_and_fits_a_terminal() {
    let name = "<img src=x>|[a](http://b) @team `c`\u{1b}[2J\n# d";
    let run = |ms| otlp(&requests(COUNT, |_| pipeline(name, &[(name, ms), ("model", 9.0)])));
    let markdown = diff_of(&run(5.0), &run(9.0), &["--markdown"]).text();
    assert_contains(&markdown, "| p50 | 14 | 18 | +4.0 | +4.0..+4.0 | +29% |");
    assert_contains(&markdown, r"### &lt;img src=x&gt;\|\[a\]");
    for markup in ["<img", "://", "@team", " `", "\u{1b}", "\n# "] {
        assert!(!markdown.contains(markup), "{markup:?} in {markdown}");
    }
    let text = diff_of(&run(5.0), &run(9.0), &[]).text();
    assert!(!text.contains('\u{1b}') && text.lines().all(|it| it.chars().count() <= 80), "{text}");
}

#[test]
fn a_run_against_itself_is_unchanged_and_has_the_committed_schema() {
    let example = "examples/embedding-service.otlp.jsonl.gz";
    let report = tailsight(&["diff", example, example, "--json"]).json();
    assert_verdict(&report["groups"][0], "unchanged", "the very same times");
    check_schema::<tailsight_report::Diff>("diff", &report);
}
