//! `tailsight check` on requests: what passes, what fails, and what is said to be undecided.

use serde_json::Value;

use crate::support::spans::{Span, otlp, pipeline, requests, span};
use crate::support::{check_schema, *};

/// Runs `check` with these lines as the budget, after its version.
pub fn run(budget: &str, input: &str, flags: &[&str]) -> Run {
    let folder = Folder::with(&[("budget.toml", format!("version = 1\n{budget}").as_bytes())]);
    let budget = folder.path("budget.toml");
    piped(&[&["check", "--budget", &budget, "-"], flags].concat(), input.as_bytes())
}

/// The JSON of a run, whose exit code must agree with its verdict.
#[track_caller]
pub fn report(run: Run) -> Value {
    let report: Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
    assert_eq!(run.code, Some(if report["verdict"] == "passed" { 0 } else { 1 }));
    report
}

/// The limits with this outcome, as `name statistic`.
pub fn with_outcome(report: &Value, outcome: &str) -> Vec<String> {
    let title = |limit: &Value| {
        let words = ["name", "statistic"].iter().filter_map(|key| limit[key].as_str());
        words.collect::<Vec<_>>().join(" ")
    };
    let limits = items(&report["groups"]).iter().flat_map(|group| items(&group["limits"]));
    limits.filter(|limit| limit["outcome"] == outcome).map(title).collect()
}

#[track_caller]
fn check(budget: &str, spans: &[Span]) -> Value {
    report(run(budget, &otlp(spans), &["--json"]))
}

#[track_caller]
fn failures(budget: &str, spans: &[Span]) -> Vec<String> {
    let report = check(budget, spans);
    let failures = with_outcome(&report, "failed");
    assert_eq!(report["verdict"] == "passed", failures.is_empty(), "{}", report["summary"]);
    failures
}

/// The nth request waits n + 1 ms, and computes for 10.
fn ramp(count: u64) -> Vec<Span> {
    requests(count, |nth| pipeline("POST /a", &[("queue", nth as f64 + 1.0), ("forward", 10.0)]))
}

const NONE: [&str; 0] = [];

#[test]
fn a_limit_holds_up_to_its_value_and_no_further() {
    let budget = |most| format!("latency = {{ p99 = '{most}', 'p97.5' = '1s', mean = '60.5ms' }}");
    assert_eq!(failures(&budget("109ms"), &ramp(100)), NONE);
    assert_eq!(failures(&budget("108.999ms"), &ramp(100)), ["latency p99"]);
    let with_network = format!("network = '1us'\n{}", budget("109ms"));
    assert_eq!(failures(&with_network, &ramp(100)), ["latency p99", "latency mean"]);
}

#[test]
fn a_narrow_miss_has_the_digits_that_show_it() {
    let spans = requests(100, |_| pipeline("POST /a", &[("forward", 49.04)]));
    let text = run("latency = { p50 = \"49ms\" }", &otlp(&spans), &[]).stdout;
    assert_contains(&text, "is 49.04 ms, over its limit of 49 ms");
}

#[test]
fn a_failure_reads_well() {
    let budget = "timeout = '100ms'\nnetwork = '5ms'\nlatency = { p50 = '80ms', 'p99.9' = '1s' }\n\
                  [stages]\nqueue = { p99 = '90ms' }\nforward = { p99 = '20ms', max_share = '50%' }";
    let run = run(budget, &otlp(&ramp(100)), &[]);
    assert_eq!(run.code, Some(1));
    insta::assert_snapshot!("check_failed", run.stdout);
    let report = check(budget, &ramp(100));
    let queue = named(&report["groups"][0]["limits"], "queue");
    assert_eq!([number(&queue["headroom"]), number(&queue["share_of_budget"])], [-9.0, 0.99]);
    check_schema::<tailsight_report::BudgetCheck>("check", &report);
}

#[test]
fn rates_count_by_weight_and_late_requests_have_fates() {
    let spans = requests(100, |nth| {
        let root = span(1, 0, "POST /a", 0.0, if nth < 4 { 300.0 } else { 10.0 });
        vec![match nth {
            0 => root.with("http.status_code", 504),
            1 => root.with("http.status_code", 500),
            2 => root.with("fallback.used", true),
            99 => root.with("sampleRate", 101),
            _ => root,
        }]
    });
    let budget = |timeouts, others| {
        format!(
            "timeout = '200ms'\nmax_timeout_rate = '{timeouts}'\n\
             max_error_rate = '{others}'\nmax_fallback_rate = '{others}'"
        )
    };
    let report = check(&budget("2%", "0.4%"), &spans);
    assert_eq!(with_outcome(&report, "failed"), ["error rate", "fallback rate"]);
    assert_eq!(failures(&budget("1.9%", "1%"), &spans), ["timeout rate"]);
    let past = &report["groups"][0]["past_timeout"];
    let keys = ["share", "completed", "fell_back", "timed_out", "errors", "rejected"];
    assert_eq!(keys.map(|key| number(&past[key])), [0.02, 1.0, 1.0, 1.0, 1.0, 0.0]);
}

#[test]
fn too_few_requests_are_said_and_never_enough_to_pass() {
    let both = "latency = { p50 = '1s', p99 = '1s' }";
    assert_eq!(run(both, &otlp(&ramp(99)), &[]).code, Some(1));
    let text = run(both, &otlp(&ramp(99)), &["--allow-partial"]).text();
    assert_contains(&text, "PASSED in part: 1 limit holds, and 1 could not be checked.");
    assert_contains(&text, "latency p99. Too few requests: 99, where it takes 100.");
    assert_eq!(run(both, &otlp(&ramp(99)), &["--strict"]).code, Some(1));
    assert_eq!(check("latency = { p99 = '1s' }", &ramp(99))["verdict"], "failed");
    assert_eq!(failures("latency = { p99 = '12ms' }", &ramp(5)), ["latency p99"]);
}

#[test]
fn a_budget_that_matches_no_data_fails() {
    for (budget, said) in [
        ("[[group]]\nname = 'POST /b'", "matches no data (line 4). Did you mean \"POST /a\"?"),
        ("[stages]\n'*' = {}\nforwrad = { p50 = '1s' }", "Did you mean \"forward\"?"),
        ("ttft = { p50 = '1s' }", "ttft p50 matches no data (line 3)"),
    ] {
        let run = run(&format!("timeout = '1s'\n{budget}"), &otlp(&ramp(100)), &[]);
        assert_eq!(run.code, Some(1));
        assert_contains(&run.stdout, said);
    }
    let optional = "timeout = '1s'\n[stages]\n'*' = {}\nretry = { p50 = '1s', optional = true }";
    assert_eq!(failures(optional, &ramp(100)), NONE);
}

#[test]
fn a_group_overrides_the_rules_for_all() {
    let spans = requests(200, |nth| match nth % 2 {
        0 => pipeline("POST /fast", &[("forward", 5.0)]),
        _ => pipeline("POST /slow", &[("queue", 40.0), ("forward", 50.0)]),
    });
    let for_all = "latency = { p99 = '10ms' }\n[stages]\nqueue = { p99 = '41ms' }\nforward = {}\n";
    assert_eq!(failures(for_all, &spans), ["latency p99"]);
    let groups = "[[group]]\nname = 'POST /slow'\nlatency = { p99 = '90ms' }\n\
                  [[group]]\nname = 'POST *'\nlatency = { p99 = '6ms' }";
    assert_eq!(failures(&format!("{for_all}{groups}"), &spans), NONE);
    let split = run(groups, &otlp(&spans), &["--by", "service", "--json"]);
    assert_eq!(with_outcome(&report(split), "passed").len(), 2);
}

#[test]
fn stages_of_one_kind_count_once_where_they_overlap() {
    let spans = requests(10, |_| {
        let read = |id, name, from, to| {
            span(id, 1, name, from, to).with("tailsight.stage", "feature_fetch")
        };
        vec![span(1, 0, "POST /a", 0.0, 30.0), read(2, "a", 0.0, 20.0), read(3, "b", 1.0, 30.0)]
    });
    let budget = |most| format!("[stages]\n'kind:feature_fetch' = {{ p50 = '{most}' }}");
    assert_eq!(failures(&budget("30ms"), &spans), NONE);
    assert_eq!(failures(&budget("29ms"), &spans), ["kind:feature_fetch p50"]);
}

#[test]
fn only_what_requests_wait_for_is_an_unknown_stage() {
    let budget = "timeout = '1s'\n[stages]\nforward = {}\n'kind:queue' = {}";
    let with = |end: f64, extra: &[Span]| {
        let known = [span(1, 0, "POST /a", 0.0, end), span(2, 1, "forward", 0.0, 100.0)];
        failures(budget, &requests(100, |_| [&known, extra].concat()))
    };
    assert_eq!(with(102.0, &[]), NONE);
    assert_eq!(with(150.0, &[]), ["kind:unobserved"]);
    assert_eq!(with(101.0, &[span(3, 1, "audit", 100.0, 140.0).kind("producer")]), NONE);
    let call = span(3, 1, "audit", 100.0, 100.3).kind("client");
    assert_eq!(with(101.0, std::slice::from_ref(&call)), ["audit"]);
    assert_eq!(with(101.0, &[call, span(4, 3, "queue", 100.0, 100.3)]), ["audit"]);
}

#[test]
fn streams_have_their_own_limits() {
    let spans = requests(10, |_| {
        let root = span(1, 0, "chat", 0.0, 140.0).with("tailsight.ttft_ms", 40);
        vec![root.with("output_tokens", 11)]
    });
    let budget = |first, each| {
        format!("network = '5ms'\nttft.p50 = '{first}'\ntime_per_token.p50 = '{each}'")
    };
    assert_eq!(failures(&budget("45ms", "10ms"), &spans), NONE);
    assert_eq!(failures(&budget("44ms", "9ms"), &spans), ["ttft p50", "time per token p50"]);
}

#[test]
fn junit_has_a_case_for_each_limit_and_keeps_names_as_text() {
    let folder = Folder::with(&[]);
    let spans = otlp(&requests(10, |_| pipeline("<a>&\"\u{1}", &[("forward", 10.0)])));
    let budget = "latency = { mean = '1ms', p50 = '1s', p99 = '1s' }";
    assert_eq!(run(budget, &spans, &["--junit", &folder.path("out.xml")]).code, Some(1));
    let xml = std::fs::read_to_string(folder.path("out.xml")).unwrap();
    let name = r#"name="&lt;a&gt;&amp;&quot;\u{1}""#;
    assert_contains(&xml, &format!(r#"{name} tests="3" failures="1" errors="0" skipped="1">"#));
    assert_contains(&xml, r#"name="latency mean"><failure message="latency mean is 10 ms, over"#);
}

#[test]
fn a_proposed_budget_passes_its_run_and_catches_a_slower_one() {
    let name = "it's \"odd\"\\\n* [x]";
    let spans = |ms: f64| {
        otlp(&requests(200, |nth| pipeline(name, &[(name, ms + (nth % 7) as f64), ("b", 40.0)])))
    };
    let folder = Folder::with(&[]);
    let budget = folder.path("budget.toml");
    let init = || piped(&["check", "--init", "--budget", &budget, "-"], spans(20.0).as_bytes());
    init().text();
    assert_contains(&init().error(), "budget.toml exists");
    let check = |ms| piped(&["check", "--strict", "--budget", &budget, "-"], spans(ms).as_bytes());
    assert_eq!([20.0, 24.0, 40.0].map(|ms| check(ms).code), [0, 0, 1].map(Some));
}

#[test]
fn a_proposed_budget_does_not_need_a_stage_that_few_requests_have() {
    let spans = |retried: u64| {
        let stages = [("forward", 40.0), ("retry", 5.0)];
        otlp(&requests(200, |nth| pipeline("POST /a", &stages[..1 + usize::from(nth < retried)])))
    };
    let budget = piped(&["check", "--init", "-"], spans(40).as_bytes()).text();
    assert_contains(&run(&budget.replace("version = 1", ""), &spans(0), &[]).text(), "PASSED:");
}

#[test]
#[ignore = "needs ../shared"]
fn a_proposed_budget_passes_every_recording_and_an_honest_rerun() {
    let check = |healthy: &str, other: &str| {
        let folder =
            Folder::with(&[("b", tailsight(&["check", "--init", healthy]).text().as_bytes())]);
        // Some of the recordings are of a server that was killed.
        let flags = ["--json", "--allow-partial", "--budget", &folder.path("b")];
        let report = report(tailsight(&[&["check", other], &flags[..]].concat()));
        assert_eq!(report["verdict"], "passed", "{other}: {}", report["summary"]);
    };
    check(
        &shared("recordings/pipelines/embed-fifo"),
        &shared("recordings/pipelines/embed-fifo-again"),
    );
    let runs = ["recordings/pipelines", "recordings/triton"].map(|folder| entries(&shared(folder)));
    runs.concat().iter().for_each(|run| check(run, run));
}
