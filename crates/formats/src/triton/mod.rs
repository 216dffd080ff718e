//! NVIDIA Triton. Both of its trace modes hold the same named timestamps, which become the same
//! stages.

pub(crate) mod config;
mod file;
mod otel;
mod roles;
mod stages;
mod statistics;
mod trace;

pub(crate) use file::FILE;
pub(crate) use otel::rewrite_otel_spans;
pub(crate) use statistics::STATISTICS;
