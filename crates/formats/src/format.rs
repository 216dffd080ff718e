//! The list of formats, and the choice between them.

use tailsight_model::Recording;

use crate::input::Input;
use crate::{
    ReadError, ReadOptions, clients, console, gpu, jaeger, otlp, prometheus, request_log, triton,
    zipkin,
};

pub(crate) struct Format {
    pub name: &'static str,
    /// Given the start of the file, decompressed and without a byte-order mark.
    pub recognises: fn(head: &[u8]) -> bool,
    pub read: fn(&mut Input, &ReadOptions, &mut Recording) -> Result<(), ReadError>,
}

/// The first match wins, so looser formats come later.
const FORMATS: &[&Format] = &[
    &crate::parquet::FORMAT,
    &clients::LOAD,
    &otlp::PROTOBUF,
    &otlp::JSON,
    &clients::GUIDELLM,
    &clients::AIPERF,
    &clients::VLLM_BENCH,
    &gpu::AIPERF_TELEMETRY,
    &gpu::NVIDIA_SMI,
    &crate::manifest::FORMAT,
    &triton::FILE,
    &triton::STATISTICS,
    &prometheus::QUERY_RESULT,
    &jaeger::FORMAT,
    &zipkin::FORMAT,
    &console::FORMAT,
    &prometheus::TEXT,
    &request_log::JSON_LINES,
    &request_log::DELIMITED,
];

pub(crate) fn recognise(head: &[u8]) -> Option<&'static Format> {
    FORMATS.iter().copied().find(|format| (format.recognises)(head))
}
