//! `--html`, read as text.

use crate::support::scrapes::{every, run_on, triton};
use crate::support::spans::{csv, otlp, pipeline, requests, span};
use crate::support::{EMBEDDING, Folder, SCRIPT, analyze, assert_contains, shared, tailsight};

const MAX_BYTES: usize = 3_000_000;

/// Runs a command with `--html page.html` in `folder`, and reads the page.
pub fn page_in(folder: &Folder, args: &[&str]) -> String {
    let path = folder.path("page.html");
    tailsight(&[args, &["--html", &path]].concat()).text();
    std::fs::read_to_string(path).unwrap()
}

fn page_of(input: &str) -> String {
    let folder = Folder::with(&[("input", input.as_bytes())]);
    page_in(&folder, &["analyze", &folder.path("input")])
}

/// Every name, id and attribute is `SCRIPT`.
pub fn named_like_a_script() -> String {
    otlp(&requests(200, |nth| {
        let slow = if nth % 50 == 7 { 90.0 } else { 5.0 };
        let mut spans = pipeline(SCRIPT, &[(SCRIPT, slow), ("forward", 10.0)]);
        spans[0] = spans[0].clone().with("request.id", format!("{SCRIPT}{nth}"));
        spans.into_iter().map(|span| span.service(SCRIPT).with("k", SCRIPT)).collect()
    }))
}

#[track_caller]
fn assert_in_order(page: &str, parts: &[&str]) {
    let mut rest = page.split_once("<body>").unwrap().1;
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is missing or early")).1;
    }
}

#[test]
fn the_verdict_comes_first_and_the_means_to_repeat_it_last() {
    let page = page_in(&Folder::with(&[]), &["analyze", EMBEDDING]);
    let verdict = page.split(r#"<p class="strong">"#).nth(1).unwrap().split('<').next().unwrap();
    assert!(verdict.starts_with("The slowest"), "{verdict}");
    assert_contains(&tailsight(&["analyze", EMBEDDING]).text(), verdict);
    let group = &analyze(&[EMBEDDING])["groups"][0];
    assert_in_order(
        &page,
        &[
            verdict,
            group["findings"][0]["examples"][0].as_str().unwrap().get(..6).unwrap(),
            "Stages from p50 to p99.9",
            "<span>p99.9 ",
            "How long each stage takes",
            "Latency over time",
            "Queue depth",
            "Latency against input length",
            "Batch composition",
            "Control",
            &format!("tailsight analyze {EMBEDDING} --html"),
            "Interval",
            "largest batch",
            "Sample trace",
        ],
    );
}

#[test]
fn every_link_has_its_target() {
    for input in [EMBEDDING, "examples/triton-ensemble.json.gz"] {
        let page = page_in(&Folder::with(&[]), &["analyze", input]);
        let targets: Vec<_> =
            page.split("href=\"#").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
        assert!(targets.len() > 3);
        for target in targets {
            assert_eq!(page.matches(&format!(" id=\"{target}\"")).count(), 1, "{target}");
        }
    }
}

#[test]
fn a_percentile_is_divided_as_its_own_requests_are() {
    let page = page_of(&otlp(&requests(200, |nth| {
        pipeline("GET /", &[("queue", if nth % 50 == 7 { 90.0 } else { 2.0 }), ("forward", 10.0)])
    })));
    assert_in_order(
        &page,
        &["<span>p95 ", "queue: 2.0 ms, 17%", "<span>p99 ", "queue: 90 ms, 90%"],
    );
}

#[test]
fn many_short_calls_are_one_row_of_a_waterfall() {
    let page = page_of(&otlp(&requests(5, |_| pipeline("GET /", &[("lookup", 1.0); 200]))));
    assert_in_order(&page, &["lookup x 200", "200 ms on the critical path"]);
}

#[test]
fn names_ids_and_attributes_are_escaped() {
    let page = page_of(&named_like_a_script());
    assert!(page.contains("&quot;&#39;&gt;&lt;/title&gt;&lt;/svg&gt;&lt;script&gt;"));
    assert!(!page.contains("<script") && !page.contains("<img"));
}

#[test]
fn secrets_and_prompts_stay_out() {
    let spans =
        requests(20, |_| vec![span(1, 0, "chat", 0.0, 9.0).with("gen_ai.prompt", "hunter2")]);
    let folder = Folder::with(&[("in", otlp(&spans).as_bytes())]);
    let page = page_in(&folder, &["analyze", &folder.path("in"), "--header", "X-Key: hunter2"]);
    assert!(page.contains("--header") && !page.contains("hunter2"));
}

#[test]
fn many_groups_wide_traces_and_long_names_make_a_bounded_page() {
    let long = "&".repeat(300);
    let page = page_of(&csv(&requests(750, |nth| {
        let letters = |number: u64| -> String {
            [number / 26, number % 26].map(|n| (b'a' + n as u8) as char).iter().collect()
        };
        let group = if nth < 600 { nth % 6 } else { nth - 590 };
        let names: Vec<String> =
            (0..if nth < 600 { 40 } else { 1 }).map(|at| letters(at) + &long).collect();
        let length = if nth % 97 < 3 { 9.0 } else { 1.0 };
        let stages: Vec<_> = names.iter().map(|name| (name.as_str(), length)).collect();
        pipeline(&format!("GET /{}", letters(group)), &stages)
    })));
    assert_in_order(&page, &["9 shorter rows left out", "150 more groups", "50 more rows"]);
    assert!(page.len() < MAX_BYTES, "{} bytes", page.len());
}

#[test]
fn a_page_stops_growing_with_the_number_of_requests() {
    let size = |count| {
        let scattered = |nth: u64| 1.01f64.powi((nth * nth % 997) as i32 / 2);
        page_of(&csv(&requests(count, |nth| vec![span(1, 0, "GET /", 0.0, scattered(nth))]))).len()
    };
    let (some, many) = (size(20_000), size(60_000));
    assert!(many < some * 11 / 10 && many < MAX_BYTES / 10, "{some} and {many} bytes");
}

#[test]
fn one_request_of_no_length_has_a_page() {
    let page = page_of(&otlp(&[span(1, 0, "GET /", 0.0, 0.0)]));
    assert_in_order(&page, &["1 request", "Not drawn: latency over time", "Sample trace"]);
}

#[test]
fn metrics_alone_give_means_over_time_and_counter_increases() {
    let folder = Folder::with(&[]);
    let scrapes =
        (0..6).map(|nth| triton("ranker", 100 * nth, 300.0 * nth as f64, 500.0 * nth as f64));
    run_on("analyze", &every(10, "scrapes", scrapes), &["--html", &folder.path("page.html")])
        .text();
    let page = std::fs::read_to_string(folder.path("page.html")).unwrap();
    assert_in_order(
        &page,
        &["ranker", "Mean latency", "model=ranker", "<th>requests</th>", ">500<", ">1,500<"],
    );
}

#[test]
#[ignore = "needs ../shared"]
fn kv_use_lies_beneath_latency() {
    let page =
        page_in(&Folder::with(&[]), &["analyze", &shared("recordings/llm/vllm/kv-preemption")]);
    assert_in_order(
        &page,
        &["kv preemption", "Latency over time", "KV cache in use", "<th>preemptions<"],
    );
}

#[test]
fn a_gpu_clock_lies_beneath_latency() {
    let spans = otlp(&requests(30, |_| pipeline("GET /", &[("forward", 10.0)])));
    let rows = (0..30).map(|at| {
        format!("2026/01/01 00:00:{at:02}.000, 0, {} MHz\n", if at < 20 { 1980 } else { 1200 })
    });
    let log = "timestamp, index, clocks.current.sm [MHz]\n".to_owned() + &rows.collect::<String>();
    let folder = Folder::with(&[("in/spans", spans.as_bytes()), ("in/gpu.csv", log.as_bytes())]);
    let page = page_in(&folder, &["analyze", &folder.path("in"), "--gpu-timezone", "+00:00"]);
    assert_in_order(&page, &["Latency over time", "GPU clock", "1,200 to 1,980 MHz"]);
}

#[test]
fn a_diff_shows_its_verdict_and_both_runs_even_when_its_gate_fails() {
    let run = |forward| {
        otlp(&requests(200, |nth| {
            pipeline("GET /", &[(SCRIPT, 2.0), ("forward", forward + (nth % 5) as f64)])
        }))
    };
    let folder = Folder::with(&[("a", run(10.0).as_bytes()), ("b", run(30.0).as_bytes())]);
    let [before, after, path] = ["a", "b", "page.html"].map(|name| folder.path(name));
    let gate = tailsight(&["diff", &before, &after, "--fail-on", "regressed", "--html", &path]);
    assert_eq!(gate.code, Some(1), "{}", gate.stderr);
    let page = std::fs::read_to_string(path).unwrap();
    assert!(page.contains("<title>GET /: regressed") && !page.contains("<script"));
    assert_in_order(
        &page,
        &[
            "What changed",
            "+20 ms",
            "p50 <small>before",
            "forward: 12 ms",
            "p50 <small>after",
            "forward: 32 ms",
            "Latency over time, after",
            "typical one, after",
            "tailsight diff",
            "Sample trace",
        ],
    );
}

#[test]
fn a_bad_destination_is_refused_and_no_input_is_overwritten() {
    let folder = Folder::with(&[("a.jsonl", b"{}")]);
    let refusal = |name| tailsight(&["analyze", "--html", &folder.path(name), EMBEDDING]).error();
    assert_contains(&refusal("a.jsonl"), "name a file such as report.html");
    assert_eq!(std::fs::read(folder.path("a.jsonl")).unwrap(), b"{}");
    assert_contains(&refusal("missing/page.html"), "page.html; give --html a file in a folder");
}
