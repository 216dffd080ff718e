//! What surrounds any server: its container's CPU quota, from cAdvisor, and its process.

use tailsight_model::signals::Counter::*;
use tailsight_model::signals::{Server, Signal};

use super::rules::*;

pub(super) const CPU_QUOTA: Dialect = Dialect {
    server: Server { name: "cAdvisor", ..Server::UNDESCRIBED },
    prefixes: &["container_cpu_cfs_"],
    rules: &[
        counter(CpuPeriods, &["periods"]),
        counter(CpuThrottledPeriods, &["throttled_periods"]),
        scaled(Signal::Counter(CpuThrottledMs), SECONDS, &["throttled_seconds"]),
    ],
    ..Dialect::EMPTY
};

pub(super) const PROCESS: Dialect = Dialect {
    prefixes: &["process_"],
    rules: &[scaled(Signal::StartTime, 1.0, &["start_time_seconds"])],
    ..Dialect::EMPTY
};
