//! Marks the stages of a request, and exports them as OpenTelemetry.
