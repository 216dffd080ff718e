//! Trace formats. Spans are compared as lines of text, one a span.

mod console;
mod exports;
mod jaeger;
mod otlp_json;
mod otlp_messages;
mod otlp_protobuf;
mod recognition;
mod shared_files;
mod shortcuts;
mod zipkin;

use std::io::Write;

use tailsight_formats::{ReadError, ReadOptions, load_bytes};
use tailsight_model::{Recording, Status, Value};

/// 2023-11-14T22:13:20Z. Lines give later times in microseconds from here.
const EPOCH: i64 = 1_700_000_000_000_000_000;

/// The trace that each format's `SAMPLE` holds.
const SAMPLE_SPANS: [&str; 2] = [
    "a1/1<0 api@10.0.0.1 Server 'embed' 0..900 route='/é' tailsight.sampling.weight=4.0",
    "a1/2<1 model@10.0.0.2 Client 'forward' 100..700 Failed peer.service='gpu' !retry@300",
];

fn lines(recording: &Recording) -> Vec<String> {
    let (spans, text) = (&recording.spans, |sym| recording.strings.get(sym));
    let micros = |time: i64| (if time >= EPOCH { time - EPOCH } else { time }) as f64 / 1e3;
    let line = |idx| {
        let (span, resource) = (spans.row(idx), recording.resource_of(idx));
        let mut words = vec![
            format!("{:x}/{:x}<{:x}", span.trace.0, span.id.0, span.parent.0),
            format!("{}@{}", text(resource.service), text(resource.instance)),
            format!("{:?} '{}'", span.kind, text(span.name)),
            format!("{}..{}", micros(span.start.unwrap()), micros(span.end.unwrap())),
        ];
        words.extend((span.status != Status::Ok).then(|| format!("{:?}", span.status)));
        let attributes = spans.attributes(idx).map(|(key, value)| match value {
            Value::Text(sym) => format!("{}='{}'", text(key), text(sym)),
            Value::Float(float) => format!("{}={float:?}", text(key)),
            _ => format!("{}={}", text(key), value.text(&recording.strings)),
        });
        words.extend(attributes.collect::<std::collections::BTreeSet<_>>());
        let (events, links) = (spans.events(idx).iter(), spans.links(idx).iter());
        words.extend(events.map(|event| format!("!{}@{}", text(event.name), micros(event.time))));
        words.extend(links.map(|link| format!("->{:x}/{:x}", link.to_trace.0, link.to_span.0)));
        words.join(" ")
    };
    spans.indices().map(line).collect()
}

fn repairs(recording: &Recording) -> Vec<(&'static str, u64)> {
    recording.log.repairs.iter().map(|(repair, count)| (repair.name(), count)).collect()
}

fn problems(recording: &Recording) -> String {
    recording.log.problems().map(|problem| problem.message + "\n").collect()
}

fn read(bytes: &[u8]) -> Result<Recording, ReadError> {
    load_bytes(&[("input", bytes)], &ReadOptions::default())
}

fn read_in_chunks(bytes: &[u8], chunk_bytes: usize) -> Result<Recording, ReadError> {
    load_bytes(&[("input", bytes)], &ReadOptions { chunk_bytes, ..ReadOptions::default() })
}

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    read(bytes.as_ref()).map(|recording| lines(&recording)).unwrap_err().to_string()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Reads `input` whole, in tiny chunks, compressed, and cut at every byte.
#[track_caller]
fn check(input: impl AsRef<[u8]>, spans: &[&str], expected_repairs: &[(&str, u64)]) -> Recording {
    let bytes = input.as_ref();
    let whole = read(bytes).unwrap();
    assert_eq!(lines(&whole), spans, "{}", problems(&whole));
    assert_eq!(repairs(&whole), expected_repairs, "{}", problems(&whole));
    let outcome =
        |read: &Recording| (lines(read), repairs(read), problems(read), read.log.spans_read);
    for other in [
        read_in_chunks(bytes, 1),
        read_in_chunks(bytes, 37),
        read(&gzip(bytes)),
        read(&zstd(bytes)),
    ] {
        assert_eq!(outcome(&other.unwrap()), outcome(&whole));
    }
    for cut in 0..bytes.len() {
        let Ok(torn) = read_in_chunks(&bytes[..cut], 4096) else { continue };
        // A cut may lose spans but not alter one, unless it takes away a span's fragment.
        if expected_repairs.iter().all(|(name, _)| *name != "fragment") {
            for line in lines(&torn) {
                assert!(spans.contains(&line.as_str()), "cut at {cut}: {line}");
            }
        }
    }
    whole
}

fn one_line(json: &str) -> String {
    json.lines().map(str::trim).collect()
}
