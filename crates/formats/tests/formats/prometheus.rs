//! Prometheus text, OpenMetrics and query results.

use std::path::{Path, PathBuf};

use proptest::prelude::*;
use tailsight_formats::{ReadOptions, load, load_bytes};
use tailsight_model::{Recording, Repair, TimeSource};

fn read(name: &str, text: &str) -> Recording {
    load_bytes(&[(name, text.as_bytes())], &ReadOptions::default()).unwrap()
}

/// Each series as `name{key=value} value@ms ...`.
fn lines(recording: &Recording) -> Vec<String> {
    let text = |sym| recording.strings.get(sym);
    let line = |series: &tailsight_model::Series| {
        let labels: String = series
            .key
            .labels
            .iter()
            .map(|&(key, value)| format!("{{{}={}}}", text(key), text(value)))
            .collect();
        let points: String = series
            .points
            .iter()
            .map(|point| format!(" {}@{}", point.value, point.time / 1_000_000))
            .collect();
        format!("{}{labels}{points}", text(series.key.name))
    };
    recording.series.all().iter().map(line).collect()
}

fn time_source(recording: &Recording) -> TimeSource {
    recording.series.targets.values().next().unwrap().time_source
}

#[test]
fn labels_may_hold_anything_and_exemplars_are_passed_over() {
    let text = "a_total{q=\"} \\\"x\\\", # \\\\\",empty=\"\",} 1e3 # {id=\"7\"} 0.5\r\n{\"my.name\", \"k.1\"=\"v\"}\t+Inf\n";
    assert_eq!(
        lines(&read("-", text)),
        ["a_total{q=} \"x\", # \\} 1000@0", "my.name{k.1=v} inf@0"]
    );
}

#[test]
fn a_bad_line_is_counted_and_loses_nothing_else() {
    let recording = read("-", "a_x 1\nb_x{oops 2\nc_x 3\n");
    assert_eq!(lines(&recording), ["a_x 1@0", "c_x 3@0"]);
    assert!(recording.log.problems().next().unwrap().message.starts_with("line 2: "));
}

#[test]
fn a_time_comes_from_the_samples_or_else_from_the_name() {
    let names = [
        "http://host:8002/metrics/1800000000000.prom",
        "m/scrape-1800000000.txt.gz",
        "2027-01-15T08:00:00Z.prom",
        "pod_20270115-080000",
        "2027-01-15T09:00:00+01:00",
    ];
    for name in names {
        let recording = read(name, "a_x 1\n");
        assert_eq!(
            (lines(&recording).concat(), time_source(&recording)),
            ("a_x 1@1800000000000".to_owned(), TimeSource::FileName),
            "{name}"
        );
    }
    for text in [
        "a_x 1 1800000000500\n",
        "a_x 1 1800000000.5\n# EOF\n",
        "# scraped at 1800000000.5\na_x 1\n",
    ] {
        assert_eq!(lines(&read(names[0], text)), ["a_x 1@1800000000500"], "{text}");
    }
}

#[test]
fn scrapes_after_one_another_are_told_apart() {
    let untimed = read("-", "a_x 1\nb_x 5\nb_x 5\na_x 1\nb_x 6\n");
    assert_eq!(lines(&untimed), ["a_x 1@0 1@1000", "b_x 5@0 6@1000"]);
    assert_eq!(time_source(&untimed), TimeSource::Unknown);
    let dated = read("-", "1800000000\na_x 1\n1800000015\na_x 2\n");
    assert_eq!(lines(&dated), ["a_x 1@1800000000000 2@1800000015000"]);
    assert_eq!(time_source(&dated), TimeSource::Samples);
}

#[test]
fn a_series_written_twice_does_not_split_its_scrape() {
    let recording = read("-", "a_x 1\nb_x 2\nc_x 3\nc_x 4\nd_x 5\ne_x 6\n");
    assert_eq!(lines(&recording), ["a_x 1@0", "b_x 2@0", "c_x 3@0", "d_x 5@0", "e_x 6@0"]);
    assert_eq!(recording.log.repairs.get(Repair::BadValue), 1);
}

#[test]
fn a_last_line_torn_anywhere_is_left_out() {
    let (whole, last) =
        ("gpu_x{gpu=\"0\"} 70 1800000000250\n", "gpu_x{gpu=\"0\"} 71 1800000001250");
    for cut in 1..last.len() {
        let recording = read("gpu.prom", &format!("{whole}{whole}{}", &last[..cut]));
        assert_eq!(lines(&recording), ["gpu_x{gpu=0} 70@1800000000250"], "{}", &last[..cut]);
        assert_eq!(recording.log.repairs.get(Repair::CutShort), 1);
    }
}

#[test]
fn a_query_result_reads_in_chunks_of_any_size() {
    let text = r#"{"status":"success","data":{"resultType":"matrix","result":[
        {"metric":{"__name__":"a_x","pod":"p"},"values":[[1800000000.5,"1"],[1800000015,"NaN"]]},
        {"metric":{"pod":"p"},"values":[[1800000000,"1"]]},
        {"value":[1800000000,"2"],"metric":{"__name__":"b_x"}}]}}"#;
    for chunk_bytes in [1, 1 << 20] {
        let options = ReadOptions { chunk_bytes, ..ReadOptions::default() };
        let recording = load_bytes(&[("range.json", text.as_bytes())], &options).unwrap();
        assert_eq!(
            lines(&recording),
            ["a_x{pod=p} 1@1800000000500 NaN@1800000015000", "b_x 2@1800000000000"]
        );
        assert!(recording.log.problems().next().unwrap().message.contains("Query the raw metrics"));
    }
}

#[test]
fn a_failed_query_says_why() {
    let reply = br#"{"status":"error","errorType":"bad_data","error":"too many points"}"#;
    let error = load_bytes(&[("range.json", reply)], &ReadOptions::default()).unwrap_err();
    assert!(error.to_string().starts_with("range.json: the query failed (too many points)"));
}

proptest! {
    #[test]
    fn no_line_spoils_the_one_before(noise in r##"[a_{}="\\,# .:eE+0-9é\n-]{0,60}"##) {
        let recording = read(&noise, &format!("# TYPE first gauge\nfirst 7 1000\n{noise}"));
        prop_assert_eq!(&lines(&recording)[0], "first 7@1000");
    }
}

fn public_files(folder: &str) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/public").join(folder);
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn every_valid_public_scrape_reads_whole() {
    let files = ["traces/openmetrics/valid", "traces/prometheus-text", "llm/metrics"]
        .map(public_files)
        .concat();
    assert_eq!(files.len(), 53);
    for file in files {
        let recording = load(std::slice::from_ref(&file), &ReadOptions::default(), &()).unwrap();
        assert_eq!(recording.sources[0].format, Some("Prometheus text"), "{file:?}");
        assert_eq!(recording.log.repairs.get(Repair::BadRecord), 0, "{file:?}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn invalid_scrapes_and_unusable_queries_are_read_or_refused_by_name() {
    for file in
        ["traces/openmetrics/invalid", "traces/prometheus-query-range"].map(public_files).concat()
    {
        match load(std::slice::from_ref(&file), &ReadOptions::default(), &()) {
            Ok(recording) => {
                assert!(recording.sources[0].format.unwrap().starts_with("Prometheus"), "{file:?}")
            }
            Err(error) => assert!(error.to_string().contains(file.to_str().unwrap())),
        }
    }
}
