//! One test binary for the crate, so that it is linked once.

mod gpu_telemetry;
mod prometheus;
mod request_logs;
mod trace_formats;
