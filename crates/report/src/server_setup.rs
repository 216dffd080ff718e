//! Other programs' flags, for messages that say how to start a server.

/// Triton sends its traces over OTLP.
pub const TRITON_TRACES_TO_OTLP: &str = "--trace-config mode=opentelemetry";
/// Triton writes its traces to files.
pub const TRITON_TRACES_TO_FILE: &str = "--trace-config triton,file=PATH";
