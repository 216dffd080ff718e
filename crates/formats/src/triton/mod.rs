//! NVIDIA Triton. Both of its trace modes hold the same named timestamps, which become the same
//! stages.

mod array;
mod as_otel;
mod clock_check;
pub(crate) mod config;
mod file;
mod otel;
mod records;
mod roles;
mod stages;
mod statistics;
mod trace;

pub use as_otel::read_triton_file_as_otel;
pub(crate) use clock_check::contradicts_scrapes;
pub(crate) use file::FILE;
pub(crate) use otel::rewrite_otel_spans;
pub(crate) use statistics::STATISTICS;
