//! The readers of files, each followed by the dialects.

use std::sync::LazyLock;

use tailsight_formats::{
    LogPattern, OtlpEncoding, ReadError, ReadOptions, load_bytes, read_otlp_export,
};
use tailsight_model::Recording;
use tailsight_model::time::{MAX_INSTANT, Unit};

pub(crate) fn load(bytes: &[u8]) -> Result<Recording, ReadError> {
    let options = ReadOptions {
        // Some inputs are cut at nearly every record.
        chunk_bytes: if bytes.len().is_multiple_of(4) { 61 } else { 16 << 10 },
        unit: bytes.len().is_multiple_of(3).then_some(Unit::Milliseconds),
        ..ReadOptions::default()
    };
    load_bytes(&[("input", bytes)], &options).inspect(assert_sound)
}

pub(crate) fn read_as(formats: &[&str], bytes: &[u8]) -> bool {
    let encoding = match formats {
        ["OTLP JSON"] => Some(OtlpEncoding::Json),
        ["OTLP protobuf"] => Some(OtlpEncoding::Protobuf),
        _ => None,
    };
    if let Some(Ok(received)) = encoding.map(|encoding| read_otlp_export(bytes, encoding)) {
        assert_sound(&received);
    }
    match load(bytes) {
        Ok(recording) => recording.sources[0].format.is_some_and(|it| formats.contains(&it)),
        Err(error) => {
            assert!(error.to_string().contains("input"), "no file is named in: {error}");
            matches!(error, ReadError::Unusable { .. })
        }
    }
}

/// In a layout that some tool fixes. Any text is also read by a pattern.
pub(crate) fn read_as_a_tools(bytes: &[u8]) -> bool {
    static PATTERN: LazyLock<Option<LogPattern>> =
        LazyLock::new(|| LogPattern::new(r"(?<path>/\S*) (?<status>\d+) (?<total_ms>\S+)").ok());
    let options = ReadOptions { pattern: PATTERN.clone(), ..ReadOptions::default() };
    load_bytes(&[("input", bytes)], &options).iter().for_each(assert_sound);
    let is_a_tools = |format: &str| {
        [" log", " results", " replies", "perf_analyzer"].iter().any(|end| format.ends_with(end))
            && format != "request log"
    };
    load(bytes).is_ok_and(|recording| recording.sources[0].format.is_some_and(is_a_tools))
}

/// What the analysis takes for granted.
fn assert_sound(recording: &Recording) {
    let spans = &recording.spans;
    for span in spans.indices() {
        let (start, end) = (spans.start[span as usize], spans.end[span as usize]);
        assert!(-MAX_INSTANT <= start && start <= end && end <= MAX_INSTANT, "{start} to {end}");
        assert!(spans.resource[span as usize].index() < recording.resources().len());
        let texts = spans.attributes(span).map(|(key, _)| key).chain([spans.name[span as usize]]);
        assert!(texts.max().is_some_and(|text| text.index() < recording.strings.count()));
    }
}
