//! Which metrics are worth asking a store for.

use super::{DIALECTS, container};

const GPU_PREFIXES: &[&str] = &["DCGM_FI_DEV_", "nv_gpu_", "tailsight_gpu_"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MetricUse {
    Always,
    /// Every program or container of a cluster has it. It matters only where `label` has the value
    /// that it has for an inference server.
    Beside {
        label: &'static str,
    },
}

/// `None` for a metric that no dialect reads.
pub fn metric_use(name: &str) -> Option<MetricUse> {
    if container::PROCESS.look_up(name).is_some() {
        return Some(MetricUse::Beside { label: "instance" });
    }
    if container::CPU_QUOTA.look_up(name).is_some() {
        return Some(MetricUse::Beside { label: "pod" });
    }
    let is_gpu = GPU_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    let is_read = is_gpu || DIALECTS.iter().any(|dialect| dialect.look_up(name).is_some());
    is_read.then_some(MetricUse::Always)
}
