//! The telemetry that would let a cause be checked.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    EveryRequest,
    EveryRequestOrMetrics,
    Timestamps,
    MoreRequests,
    WallClock,
    CpuMetrics,
    CpuMetricsAtThatTime,
    GpuTelemetry,
    GpuTelemetryAtThatTime,
    ServerTraces,
    HostNames,

    ServerTracesOfThese,
    ServerMetrics,
    InputLengths,
    AllocatorRetries,
    BatchId,
    ModelStage,
    Attributes,
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Need::EveryRequest => "a trace of every request",
            Need::EveryRequestOrMetrics => "a trace of every request, or the server's /metrics",
            Need::Timestamps => "timestamps",
            Need::MoreRequests => "at least 100 requests",
            Need::WallClock => "a wall clock for the traces (--anchor, or a folder from `record`)",
            Need::CpuMetrics => "the container's CPU metrics (container_cpu_cfs_*)",
            Need::CpuMetricsAtThatTime => "CPU metrics for the time of the slow requests",
            Need::GpuTelemetry => "GPU clocks or throttle reasons (nvidia-smi, DCGM or `record`)",
            Need::GpuTelemetryAtThatTime => "GPU telemetry for the time of the slow requests",
            Need::HostNames => "k8s.pod.name or host.name on the spans, as the metrics spell it",
            Need::ServerTraces => "the server's own traces",
            Need::ServerTracesOfThese => "the server's trace of these requests",
            Need::ServerMetrics => "the server's /metrics, scraped during the traces",
            Need::InputLengths => "input lengths (gen_ai.usage.input_tokens)",
            Need::AllocatorRetries => "gpu.memory.alloc_retries on the model's span",
            Need::BatchId => "batch.id on the model's span",
            Need::ModelStage => "a stage that is known to be the model (--config)",
            Need::Attributes => "attributes such as tenant or payload size",
        })
    }
}

impl serde::Serialize for Need {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}
