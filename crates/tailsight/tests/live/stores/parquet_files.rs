//! Parquet files, flat and nested.

use std::sync::Arc;

use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::assert_same_diagnosis;
use super::rows::{analyze_file, embedding_service, texts};
use super::servers::Chdb;
use crate::support::spans::{EPOCH_US, Span};
use crate::support::{Folder, analyze, assert_contains, piped, repairs};

/// With raw ids, a timestamp, and a row group for each thousand spans.
fn flat(spans: &[Span]) -> Vec<u8> {
    let schema = "message spans {
        required int64 start (TIMESTAMP(MICROS, true)); required int64 duration_us;
        required binary trace_id; required binary span_id; required binary parent_span_id;
        required binary name (STRING); required binary batch_id (STRING); required binary input_tokens (STRING);
    }";
    let numbers: [fn(&Span) -> i64; 2] =
        [|it| EPOCH_US + it.start_us, |it| it.end_us - it.start_us];
    fn attribute(span: &Span, key: &str) -> Vec<u8> {
        texts(span).get(key).and_then(|value| value.as_str()).unwrap_or_default().into()
    }
    let bytes: [fn(&Span) -> Vec<u8>; 6] = [
        |it| u128::from(it.trace).to_be_bytes().into(),
        |it| it.id.to_be_bytes().into(),
        |it| it.parent.to_be_bytes().into(),
        |it| it.name.clone().into(),
        |it| attribute(it, "batch.id"),
        |it| attribute(it, "gen_ai.usage.input_tokens"),
    ];
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    for spans in spans.chunks(1000) {
        let mut group = writer.next_row_group().unwrap();
        for nth in 0..numbers.len() + bytes.len() {
            let mut column = group.next_column().unwrap().unwrap();
            let written = match numbers.get(nth) {
                Some(cell) => column.typed::<Int64Type>().write_batch(
                    &Vec::from_iter(spans.iter().map(cell)),
                    None,
                    None,
                ),
                None => {
                    let cells: Vec<_> =
                        spans.iter().map(bytes[nth - 2]).map(ByteArray::from).collect();
                    column.typed::<ByteArrayType>().write_batch(&cells, None, None)
                }
            };
            written.unwrap();
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    writer.into_inner().unwrap()
}

#[test]
fn a_flat_table_gives_the_diagnosis_of_the_file() {
    let spans = embedding_service();
    let report = piped(&["analyze", "-", "--json"], &flat(&spans)).json();
    assert_same_diagnosis(&report, &analyze_file(&spans, &[]));
    assert_eq!(report["input"]["formats"][0]["format"], "Parquet");
}

#[test]
fn a_damaged_row_group_loses_only_itself_and_a_cut_file_is_refused() {
    let mut file = flat(&embedding_service());
    assert_contains(
        &piped(&["analyze", "-"], &file[..file.len() - 9]).error(),
        "cut short or damaged",
    );
    file[20..60].fill(0xff);
    file[5] = 0x7f;
    let report = piped(&["analyze", "-", "--json"], &file).json();
    assert_eq!(
        (report["input"]["spans"].as_u64(), &*repairs(&report)[0]),
        (Some(5000), "bad_record=1")
    );
    assert_contains(&report["input"]["problems"].to_string(), "row group 1 cannot be read");
}

#[test]
#[ignore = "needs chDB"]
fn nested_tables_in_every_compression_give_the_diagnosis_of_the_file() {
    let (spans, server, folder) = (embedding_service(), Chdb::start(), Folder::with(&[]));
    server.insert("otel_traces", &spans, false);
    let like_otlp = |attributes: &str| {
        format!(
            "SELECT unhex(TraceId) AS trace_id, unhex(SpanId) AS span_id, nullIf(unhex(ParentSpanId), '') AS parent_span_id, \
             SpanName AS name, toUnixTimestamp64Nano(Timestamp) AS start_time_unix_nano, \
             start_time_unix_nano + toInt64(Duration) AS end_time_unix_nano, {attributes} AS attributes FROM otel_traces"
        )
    };
    let pairs = "CAST(arrayMap((k, v) -> (k, tuple(v)), mapKeys(SpanAttributes), mapValues(SpanAttributes)), \
                 'Array(Tuple(key String, value Tuple(stringValue String)))')";
    let tables = [
        ("SELECT * FROM otel_traces".to_owned(), "zstd"),
        ("SELECT * FROM otel_traces".to_owned(), "lz4"),
        (like_otlp("toJSONString(SpanAttributes)"), "gzip"),
        (like_otlp(pairs), "snappy"),
    ];
    let expected = analyze_file(&spans, &[]);
    for (select, codec) in tables {
        server.write_parquet(&select, &folder.path(codec), codec);
        assert_same_diagnosis(&analyze(&[folder.path(codec)]), &expected);
    }
}

/// Two requests of 12 ms with JSON attributes, of which one failed.
fn with_float_duration(name: &str, duration: &str) -> Vec<u8> {
    let texts = [
        ("trace_id", ["a1", "a2"]),
        ("span_id", ["b1", "b2"]),
        ("parent_id", [""; 2]),
        (name, ["GET /"; 2]),
        ("start", ["2026-01-01T00:00:00Z", "2026-01-01T00:00:01Z"]),
        ("attributes", ["{}"; 2]),
        ("status", ["200", "500"]),
    ];
    let columns = texts.map(|(name, _)| format!("required binary {name} (STRING);")).concat();
    let schema = format!("message spans {{ {columns} required double {duration}; }}");
    let schema = Arc::new(parse_message_type(&schema).unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    for cells in texts.map(|(_, cells)| cells.map(ByteArray::from)) {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<ByteArrayType>().write_batch(&cells, None, None).unwrap();
        column.close().unwrap();
    }
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<DoubleType>().write_batch(&[12.0; 2], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn a_nested_table_has_no_guessed_unit_and_its_http_codes_count() {
    for (name, duration) in [("span_name", "duration"), ("SpanName", "Duration")] {
        let file = with_float_duration(name, duration);
        assert_contains(&piped(&["analyze", "-"], &file).error(), "Give one with --unit");
        let group = &piped(&["analyze", "-", "--json", "--unit", "ms"], &file).json()["groups"][0];
        assert_eq!(group["latency_ms"]["p50"], 12.0);
        assert_eq!(group["failures"]["errors"], 1);
    }
}
