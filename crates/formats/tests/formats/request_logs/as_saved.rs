//! Files as people and spreadsheets save them, and rows that are broken.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tailsight_model::Repair;

use super::*;

const HEADER: &str = "id,endpoint,queue_ms,total_ms,note\n";
const ROWS: &str = "a,/café,1.5,10,x\nb,/café,2.5,20,y\n";
const EXPECTED: &[&str] = &["/café 10: queue 0+1.5", "/café 20: queue 0+2.5"];

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let clean = format!("{HEADER}{ROWS}");
    for log in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace(',', "\t"),
        clean.replace(',', " | "),
        clean.replace("2.5,20", "２．５,２０"),
        clean.replace('\n', ",\n"),
        clean.replace(",x\n", "\n\n  \n,,,,\n# a comment\n"),
        clean.replace(",x\n", &format!(",x\n{HEADER}")),
        clean.replace(",x\n", ",\"one,\n\"\"two\"\"\nc,/z,1,2,3\"\n"),
        clean.replace(",x\n", ", \"one, two\"\n"),
        format!("\u{feff}sep=;\n{}", clean.replace(',', ";").replace('.', ",")),
        format!("Total latency, March\n# in ms\nExported,2026-03-14\n\n{clean}"),
    ] {
        check(log, EXPECTED);
    }
    check(clean.chars().map(|c| c as u8).collect::<Vec<u8>>(), EXPECTED);
    let utf16 =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    check(utf16, EXPECTED);
}

#[test]
fn windows_1252_reads_even_from_a_single_character() {
    let saved = |log: &str| encoding_rs::WINDOWS_1252.encode(log).0.into_owned();
    for name in ["/café", "/año", "/größe", "/blåbær", "/ação", "/à-côté", "/a–b", "/€", "/l’été"]
    {
        check(saved(&format!("endpoint,total_ms\n{name},5\n")), &[&format!("{name} 5")]);
        let line = format!("{{\"request_id\":\"a\",\"endpoint\":\"{name}\",\"total_ms\":5}}\n");
        check(saved(&line), &[&format!("{name} 5")]);
    }
    for log in
        ["total_µs\n1200\n", "total (µs)\n1200\n", "total\n1200µs\n", "total_us\n1\u{a0}200\n"]
    {
        check(saved(log), &["request 1.2"]);
    }
}

#[test]
fn an_encoding_that_shows_only_late_is_pointed_out() {
    let log =
        [format!("{HEADER}{}", "a,/x,1,2,z\n".repeat(30_000)).as_bytes(), b"b,/caf\xe9,1,2,z\n"]
            .concat();
    let log = load_bytes(&[("log", &log)], &ReadOptions::default()).unwrap();
    assert!(problems(&log).concat().contains("Save the file as UTF-8"));
    assert_eq!(roots(&log).len(), 30_001);
}

#[test]
fn one_bad_row_is_named_and_loses_no_other() {
    for (row, problem) in [
        ("c,/x,1,soon,z", "line 2: \"soon\" in `total_ms`"),
        ("c,/x,1,-1,z", "line 2: \"-1\" in `total_ms`"),
        ("c,/x,1,5,3,z", "line 2: the row has 6 cells"),
        ("c,/x,1,5,\"z", "line 2: a quote is never closed"),
        ("c,/x,N/A,N/A,z", "line 2: `total_ms` has no value"),
        ("```", "line 2: `total_ms` has no value"),
        ("Average,,2,15,", "line 2: the summary row \"Average\""),
    ] {
        for line_end in ["\n", "\r\n", "\r"] {
            let log = format!("{HEADER}{row}\n{ROWS}").replace('\n', line_end);
            let log = check_with_problems(log, EXPECTED, &[problem]);
            assert_eq!(log.log.repairs.get(Repair::BadRecord), 1);
        }
    }
    check_with_problems(format!("{HEADER}{ROWS}c,/x,1,1"), EXPECTED, &["line 4: the file ends"]);
}

#[test]
fn a_bad_stage_is_left_out_only_if_a_total_covers_for_it() {
    let problem = &["line 3: \"#DIV/0!\" in `queue_ms`"];
    let expected = &["request 5: queue 0+1", "request 6"];
    check_with_problems("queue_ms,total_ms\n1,5\n#DIV/0!,6\n", expected, problem);
    let expected = &["request 6: queue 0+1, run 1+5"];
    check_with_problems("queue_ms,run_ms\n1,5\n#DIV/0!,6\n", expected, problem);
}

#[test]
fn summary_words_are_data_where_ordinary_rows_follow_them() {
    check("pooling,total_ms\ncls,1\nmean,2\ncls,3\n", &["request 1", "request 2", "request 3"]);
    check_with_problems("endpoint,total_ms\n/a,1\nTotal,1\n", &["/a 1"], &["summary row"]);
}

#[test]
fn a_second_header_with_other_columns_refuses_the_file() {
    check_refused("queue_ms,total_ms\n1,5\ntotal_ms,queue_ms\n5,1\n", "line 3: a second header");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_table_panics_or_makes_a_backward_span(
        titles in prop::sample::subsequence(
            vec!["request_id", "stage", "ts", "start_ns", "end_ns", "a_start_s", "a_end_s", "a_s", "b_ns", "queue", "total_s"],
            2..7,
        ),
        cells in prop::collection::vec(
            prop::sample::select(vec![
                "", "0", "1", "-1", "queue", "total", "1e300", "4600000000000000000", "-4600000000000000000",
                "31000000", "1777000000", "1.5", "9999-01-01 10:00", "\"", "é",
            ]),
            0..40,
        ),
    ) {
        let rows = cells.chunks(titles.len()).map(|row| row.join(",") + "\n");
        let log = titles.join(",") + "\n" + &rows.collect::<String>();
        let options = ReadOptions { unit: Some(Unit::Seconds), chunk_bytes: 16, ..ReadOptions::default() };
        if let Ok(log) = load_bytes(&[("log", log.as_bytes())], &options) {
            prop_assert!(log.spans.indices().all(|span| log.spans.duration(span) >= 0));
        }
    }
}
