//! `analyze --export` and `explain --perfetto`, read back.

use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::RowAccessor;

use crate::support::spans::{EPOCH_US, otlp, pipeline, requests, span};
use crate::support::*;

const ENSEMBLE: &str = "examples/triton-ensemble.json.gz";

/// Two groups, with names that a spreadsheet would run or that clash with a column.
fn export_awkward_names(path: &str) {
    let spans = requests(3, |nth| match nth {
        0 | 1 => pipeline("=1+1", &[("@a,\"b\"", 20.0), ("Latency", 2.5)]),
        _ => vec![span(1, 0, "b", 0.0, 1.0).with("http.status_code", 504).with("sampleRate", 4)],
    });
    piped(&["analyze", "-", "--export", path], otlp(&spans).as_bytes()).text();
}

fn read_csv(path: &str) -> Vec<Vec<String>> {
    let reader = csv::ReaderBuilder::new().has_headers(false).from_path(path).unwrap();
    reader.into_deserialize().map(Result::unwrap).collect()
}

#[test]
fn csv_has_a_row_for_each_request_and_no_formulas() {
    let folder = Folder::with(&[]);
    export_awkward_names(&folder.path("out.CSV"));
    let rows = read_csv(&folder.path("out.CSV"));
    let without_ids: Vec<_> =
        rows.iter().map(|row| [&row[..1], &row[3..]].concat().join("|")).collect();
    let expected = [
        "group|start|offset_ms|latency_ms|outcome|weight|'@a,\"b\"_ms|stage Latency_ms|unobserved_ms",
        "'=1+1|2026-01-01T00:00:00.000Z|0|22.5|ok|1|20|2.5|0",
        "'=1+1|2026-01-01T00:00:01.000Z|1000|22.5|ok|1|20|2.5|0",
        "b|2026-01-01T00:00:02.000Z|2000|1|timed_out|4|0|0|1",
    ];
    assert_eq!(without_ids, expected);
}

#[test]
fn parquet_has_types_and_keeps_text_as_it_is() {
    let folder = Folder::with(&[]);
    export_awkward_names(&folder.path("out.parquet"));
    let reader = SerializedFileReader::try_from(folder.path("out.parquet")).unwrap();
    let rows: Vec<_> = reader.get_row_iter(None).unwrap().map(Result::unwrap).collect();
    assert_eq!((rows.len(), rows[1].get_string(0).unwrap().as_str()), (3, "=1+1"));
    assert_eq!(rows[1].get_timestamp_micros(3).unwrap(), EPOCH_US + 1_000_000);
    assert_eq!([5, 7, 8, 9].map(|at| rows[1].get_double(at).unwrap()), [22.5, 1.0, 20.0, 2.5]);
    assert_eq!(rows[2].get_string(6).unwrap(), "timed_out");
}

#[test]
fn the_stages_of_a_row_sum_to_its_latency() {
    let folder = Folder::with(&[]);
    let report = analyze(&[ENSEMBLE, "--export", &folder.path("out.csv")]);
    let rows = read_csv(&folder.path("out.csv"));
    assert_eq!(report["input"]["requests"], rows.len() - 1);
    for row in &rows[1..] {
        let sum: f64 = row[8..].iter().map(|ms| ms.parse::<f64>().unwrap()).sum();
        assert!(
            (sum - row[5].parse::<f64>().unwrap()).abs() < 1e-6 && row[3].is_empty(),
            "{row:?}"
        );
    }
}

#[test]
fn an_export_that_cannot_be_made_is_refused() {
    let log = b"request_id,total_ms,queue_ms\na,10,4\nb,12,5\n";
    let folder = Folder::with(&[("log.csv", log)]);
    let export =
        |name| tailsight(&["analyze", &folder.path("log.csv"), "--export", &folder.path(name)]);
    assert_contains(&export("out.xlsx").error(), "end the name in .csv or .parquet");
    assert_contains(&export("missing/out.csv").error(), "cannot write");
    assert_contains(&export("log.csv").error(), "is an input");
    assert_eq!(std::fs::read(folder.path("log.csv")).unwrap(), log);
}

#[test]
fn perfetto_puts_overlapping_spans_on_separate_tracks() {
    let spans = requests(20, |nth| {
        vec![
            span(1, 0, "POST /a", 0.0, 40.0 + nth as f64),
            span(2, 1, "left", 0.0, 20.0),
            span(3, 1, "right", 5.0, 30.0),
            span(4, 3, "inner", 6.0, 25.0),
            span(5, 1, "last", 30.0, 40.0 + nth as f64),
        ]
    });
    let folder = Folder::with(&[]);
    piped(&["explain", "-", "--perfetto", &folder.path("t.json")], otlp(&spans).as_bytes()).text();
    let trace = read_json(&folder.path("t.json"));
    for process in [1, 2] {
        let own = items(&trace["traceEvents"]).iter().filter(|event| event["pid"] == process);
        let events = own.cloned().collect();
        let [root, left, right, inner, last] =
            ["POST /a", "left", "right", "inner", "last"].map(|name| named(&events, name));
        assert!(right["tid"] == root["tid"] && last["tid"] == root["tid"]);
        assert!(left["tid"] != root["tid"] && inner["tid"] == right["tid"]);
        assert_eq!([number(&right["ts"]), number(&right["dur"])], [5000.0, 25_000.0]);
    }
}
