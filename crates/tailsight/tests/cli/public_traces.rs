//! Other people's traces, through the whole analysis.

use std::collections::BTreeMap;

use crate::support::*;

#[test]
#[ignore = "needs ../shared"]
fn every_public_trace_gives_a_report_that_adds_up() {
    let folders = ["otlp-json", "tempo", "otel-python-console", "jaeger", "zipkin", "nezha-csv"];
    let files =
        folders.iter().flat_map(|folder| entries(&shared(&format!("public/traces/{folder}"))));
    let has_no_spans = |file: &str| {
        ["no-spans", "search-reply", "labels.tsv"].iter().any(|part| file.contains(part))
    };
    let mut groups = 0;
    for file in files {
        if has_no_spans(&file) {
            assert_contains(&tailsight(&["analyze", &file]).error(), &file);
            continue;
        }
        for group in items(&analyze(&[&file])["groups"]) {
            let excess: f64 =
                items(&group["stages"]).iter().map(|stage| number(&stage["tail_excess_ms"])).sum();
            assert_close(&group["tail_excess_ms"], excess + number(&group["outliers_ms"]), 1e-6);
            groups += 1;
        }
    }
    assert!(groups >= 50, "only {groups} groups");
}

/// Where siblings overlap slightly, CRISP gives each its whole length and takes the difference
/// from the parent, so its times are no partition: in 19 to 21 it leaves the parent nothing,
/// although no child covers the first 10 us. We end the earlier sibling where the later starts.
const OURS_WHERE_CRISP_COUNTS_AN_OVERLAP_TWICE: &[(&str, [i64; 4])] = &[
    ("10.json", [402, 199, 99, 300]),
    ("19.json", [10, 195, 95, 300]),
    ("20.json", [10, 195, 95, 300]),
    ("21.json", [10, 195, 95, 300]),
];

#[test]
#[ignore = "needs ../shared"]
fn critical_paths_match_crisp() {
    let cases = entries(&shared("public/traces/jaeger-crisp"));
    assert_eq!(cases.len(), 33);
    for case in cases {
        let file = read_json(&case);
        let testing = [&file["testing"], &file["data"][0]["testing"]]
            .into_iter()
            .find(|it| !it.is_null())
            .unwrap();
        let exclusive = testing.get("opTimeExclusive").unwrap_or(&testing[0]).as_object().unwrap();
        let mut expected: BTreeMap<String, i64> =
            exclusive.iter().map(|(op, us)| (op.clone(), us.as_i64().unwrap())).collect();
        let ours = OURS_WHERE_CRISP_COUNTS_AN_OVERLAP_TWICE
            .iter()
            .find(|(name, _)| case.ends_with(&format!("/{name}")));
        if let Some((_, times)) = ours {
            expected.values_mut().zip(times).for_each(|(theirs, ours)| *theirs = *ours);
        }
        expected.retain(|_, us| *us != 0);

        // CRISP books a gap to the span around it.
        let mut actual = BTreeMap::new();
        let report = tailsight(&["explain", "--json", &case]).json();
        for row in items(&report["request"]["rows"]).iter().filter(|row| row["critical_ms"] != 0.0)
        {
            let operation = &row[if row["origin"] == "unobserved" { "parent" } else { "name" }];
            let key =
                format!("[{}] {}", row["service"].as_str().unwrap(), operation.as_str().unwrap());
            *actual.entry(key).or_default() +=
                (number(&row["critical_ms"]) * 1000.0).round() as i64;
        }
        assert_eq!(actual, expected, "{case}");
    }
}
