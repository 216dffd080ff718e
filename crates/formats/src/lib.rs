//! Turns files, folders and streams into one [`Recording`](tailsight_model::Recording).
//!
//! A *format* is an encoding, recognised by its content; each has one reader. A *dialect* is what
//! one server means by its spans, and runs once everything is read.
//!
//! This crate is internal to Tailsight: its API may change in any release.

mod anchors;
mod chunks;
mod clients;
mod console;
mod csv_rows;
mod dialects;
mod error;
mod export;
mod exports;
mod files;
mod format;
mod gpu;
mod ids;
mod input;
mod jaeger;
mod json;
mod limits;
mod load;
mod manifest;
mod otlp;
mod parallel;
mod parquet;
pub mod private;
mod profiles;
mod prometheus;
mod refusal;
mod request_log;
mod row;
mod sampling;
mod skipped;
mod tags;
mod text;
mod timestamp;
mod triton;
mod zipkin;

pub use clients::{ASKED_TOKENS, LOAD_SUMMARY, LOAD_VERSION};
pub use clients::{PROXY_KEY, PROXY_SUMMARY, PROXY_VERSION, proxy_lines_as_otlp};
pub use dialects::metrics::{MetricUse, metric_use, stated_settings};
pub use error::ReadError;
pub use export::is_export;
pub use format::{ReadOptions, Stamp};
pub use gpu::Zone;
pub use ids::{span_id, trace_id};
pub use load::{InMemory, Progress, load, load_bytes, load_with, open_text};
pub use manifest::{ClockReading, Manifest};
pub use otlp::write::{Encoder, write_otlp_export};
pub use otlp::{OtlpEncoding, encode, read_otlp_export, wire};
pub use prometheus::withhold_labels;
pub use request_log::LogPattern;
pub use text::decode_text;
pub use timestamp::parse_timestamp;
pub use triton::config::ModelConfig;
pub use triton::read_triton_file_as_otel;
