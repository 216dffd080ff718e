//! Who waited for a core: as Tailsight samples it, and as node_exporter and cAdvisor export it.

use tailsight_model::signals::Counter::{self, *};
use tailsight_model::signals::{Gauge, Server, Signal};

use super::rules::*;

pub(super) const SAMPLED: Dialect = Dialect {
    server: Server { name: "host samples", ..Server::UNDESCRIBED },
    prefixes: &[tailsight_model::vocabulary::HOST_SAMPLES],
    rules: &[
        seconds(CpuPressureMs, &["cpu_pressure_seconds"]),
        seconds(CpuStealMs, &["steal_seconds"]),
        seconds(ThreadRunMs, &["run_seconds"]),
        seconds(ThreadWaitMs, &["wait_seconds"]),
        seconds(LongestThreadWaitMs, &["longest_wait_seconds"]),
        seconds(ThreadStolenMs, &["stolen_seconds"]),
        seconds(NeighbourCpuMs, &["others_seconds"]),
        seconds(NamedNeighbourCpuMs, &["neighbour_seconds"]),
        seconds(OwnCpuMs, &["own_seconds"]),
        counter(CpuPeriods, &["periods"]),
        counter(CpuThrottledPeriods, &["throttled_periods"]),
        seconds(CpuThrottledMs, &["throttled_seconds"]),
        scaled(Signal::Gauge(Gauge::NewestProcess), SECONDS, &["newest_process_seconds"]),
    ],
    ..Dialect::EMPTY
};

pub(super) const CONTAINER_PRESSURE: Dialect = Dialect {
    server: Server { name: "cAdvisor", ..Server::UNDESCRIBED },
    prefixes: &["container_pressure_"],
    rules: &[seconds(CpuPressureMs, &["cpu_waiting_seconds"])],
    ..Dialect::EMPTY
};

pub(super) const NODE_EXPORTER: Dialect = Dialect {
    server: Server { name: "node_exporter", ..Server::UNDESCRIBED },
    prefixes: &["node_"],
    rules: &[
        seconds(CpuPressureMs, &["pressure_cpu_waiting_seconds"]),
        seconds(CpuPressureMs, &["schedstat_waiting_seconds"]),
        // Only where its label `mode` says so.
        seconds(CpuStealMs, &["cpu_seconds"]),
    ],
    ..Dialect::EMPTY
};

const fn seconds(counter: Counter, names: &'static [&'static str]) -> Rule {
    scaled(Signal::Counter(counter), SECONDS, names)
}
