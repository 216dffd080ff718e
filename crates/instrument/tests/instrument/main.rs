//! The library as a service uses it. What Tailsight makes of its output is tested with the binary.

mod export;
mod http_layer;
mod sampling;
mod stages;
mod support;
mod tasks;
mod tracing_layer;
