//! Which stage and which finding an alert names, beside a standing tail that is not at fault.

use serde_json::Value;

use super::served::*;
use crate::support::spans::{Span, pipeline, span};
use crate::support::*;

const BUDGET: &str = r#"version = 1
[[group]]
name = "why"
stages = { "*" = {}, model = { p50 = "15ms" }, fetch = { p95 = "50ms" } }
[[group]]
name = "errors"
max_error_rate = "1%"
[[group]]
name = "shift"
latency = { p95 = "110ms" }
[[group]]
name = "hang"
latency = { p95 = "500ms" }
[[group]]
name = "wild"
stages = { "*" = { p50 = "20ms" } }
[[group]]
name = "nested"
stages = { "*" = {}, lookup = { p50 = "1ms" } }
"#;
const GAP_US: i64 = 50_000;

fn requests(nth: i64, is_faulty: bool) -> Vec<Vec<Span>> {
    let is_slow = nth % 10 == 0;
    let model = if is_faulty { 45.0 } else { 10.0 };
    let usual =
        |name| pipeline(name, &[("fetch", if is_slow { 80.0 } else { 5.0 }), ("model", model)]);
    let mut errors = usual("errors");
    let code = if nth % 5 == 1 { 500 } else { 200 };
    errors[0] = errors[0].clone().with("http.response.status_code", code);
    let mut nested = pipeline("nested", &[("features", 5.0)]);
    nested.push(span(3, 2, "lookup", 0.0, 5.0));
    let mut all = vec![usual("why"), errors, usual("shift"), usual("wild"), nested];
    // Only those that started long before any window hang, and they end in one.
    let (start, end) = if is_slow && is_faulty { (-120_000.0, 0.0) } else { (0.0, 9.0) };
    all.push(vec![span(1, 0, "hang", start, end), span(2, 1, "model", start, end)]);
    all
}

#[test]
fn an_alert_names_what_broke_its_limit_or_nothing() {
    let files = Folder::with(&[("budget", BUDGET.as_bytes())]);
    let flags = ["--window", "8s", "--hold", "1s", "--min-requests", "50"];
    let mut served = Served::start(&[&["--budget", &files.path("budget")], &flags[..]].concat());
    let now = now_us() / GAP_US;
    let send = |nth: i64, at_us: i64, is_faulty| {
        let numbered = (1..).zip(requests(nth, is_faulty));
        let first = (2 * nth as u64 + u64::from(is_faulty)) * 10;
        numbered.flat_map(move |(own, spans)| placed(spans, first + own, at_us))
    };
    // A healthy past that outweighs the fault, which is written ahead for a busy machine.
    let past = (0..4000).flat_map(|nth| send(nth, (now - 6000) * GAP_US + nth, false));
    let past = past.filter(|span| span.trace % 10 == 3);
    let present = (now - 260..now + 700).flat_map(|nth| send(nth, nth * GAP_US, true));
    served.send(&past.chain(present).collect::<Vec<_>>());

    let expected = [
        ("TailsightStageSlow", "why", Some("model"), Some("model"), None),
        ("TailsightStageSlow", "why", Some("fetch"), Some("fetch"), Some(" in fetch: ")),
        ("TailsightErrors", "errors", None, None, None),
        ("TailsightLatency", "shift", None, Some("model"), None),
        ("TailsightStageDrift", "shift", Some("model"), Some("model"), None),
        ("TailsightLatency", "hang", None, Some("model"), None),
        ("TailsightStageSlow", "wild", Some("*"), Some("model"), None),
        ("TailsightStageSlow", "nested", Some("features > lookup"), Some("lookup"), None),
    ];
    let find = |reply: &Value, name: &str, endpoint: &str, stage: Option<&str>| {
        let is_it = |alert: &&Value| {
            let labels =
                ["alertname", "endpoint", "stage"].map(|key| alert["labels"][key].as_str());
            labels == [Some(name), Some(endpoint), stage] && alert["status"] == "firing"
        };
        items(&reply["alerts"]).iter().find(is_it).map(|alert| alert["annotations"].clone())
    };
    let reply = served.wait_for("alerts", |reply| {
        expected.iter().all(|it| find(reply, it.0, it.1, it.2).is_some())
    });
    for (name, endpoint, label, stage, finding) in expected {
        let said = find(&reply, name, endpoint, label).unwrap();
        assert_eq!(said["stage"].as_str(), stage, "{said}");
        assert_eq!(said["finding"].is_string(), finding.is_some(), "{said}");
        assert_contains(said["finding"].as_str().unwrap_or_default(), finding.unwrap_or_default());
        assert_contains(said["summary"].as_str().unwrap(), stage.unwrap_or_default());
    }
}
