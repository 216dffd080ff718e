//! Whether a run measured the server, or the client.

use tailsight_net::FailureKind;
use tailsight_report::Flag;
use tailsight_report::number::{count, counted, duration, percent};

use super::stats::Stats;
use crate::{Arrivals, Plan};

/// Lag matters from this size on, if it is also this share of what was measured.
const LEAST_LAG_MS: f64 = 1.0;
const LAG_SHARE: f64 = 0.1;
/// Longer than any scheduler keeps a thread waiting.
const LEAST_PAUSE_MS: f64 = 500.0;
/// A thread that is this busy keeps replies waiting, which no send lag shows in a closed loop.
const MAX_BUSY: f64 = 0.9;
/// In a shorter run, starting up is most of the work.
const MIN_BUSY_RUN_MS: f64 = 500.0;

/// Each reason comes with its remedy.
pub(super) fn invalid_reasons(
    plan: &Plan,
    stats: &Stats,
    busy: f64,
    length_ms: f64,
) -> Vec<String> {
    let mut reasons = Vec::new();
    if stats.was_full {
        reasons.push(format!(
            "Requests were held back because {} were in flight. Lower the rate, or raise {}.",
            count(plan.max_in_flight as u64),
            Flag::MaxInFlight
        ));
    } else if let Arrivals::Concurrency(_) = plan.arrivals {
        reasons.extend(pause(stats));
    } else {
        reasons.extend(lateness(stats));
    }
    if stats.unsent > 0 {
        let unsent = counted(stats.unsent, "request");
        reasons.push(format!("The client was too far behind to send {unsent}. Lower the rate."));
    }
    if let Some(&failed @ 1..) = stats.failures.get(&FailureKind::ClientLimit) {
        reasons.push(format!(
            "{} failed because the client ran out of files or ports. Raise ulimit -n, or lower \
             {}.",
            counted(failed, "request"),
            Flag::Timeout
        ));
    }
    if busy > MAX_BUSY && length_ms >= MIN_BUSY_RUN_MS {
        reasons.push(format!(
            "The client was busy {} of the time, so replies waited to be read. {}.",
            percent(busy),
            more_power()
        ));
    }
    reasons
}

fn more_power() -> String {
    format!("Raise {}, or run it where the server does not share its cores", Flag::Threads)
}

/// A closed loop has no send lag to show it.
fn pause(stats: &Stats) -> Option<String> {
    let pause_ms = stats.longest_pause.as_secs_f64() * 1e3;
    (pause_ms > LEAST_PAUSE_MS && pause_ms > LAG_SHARE * stats.latency.percentile_ms(99.0)?)
        .then(|| format!("The client stood still for {}. Run it again.", duration(pause_ms)))
}

fn lateness(stats: &Stats) -> Option<String> {
    let (measured, name) = match stats.ttft.count() {
        0 => (&stats.latency, "latency"),
        _ => (&stats.ttft, "time to the first token"),
    };
    [99.0, 50.0].into_iter().find_map(|percentile| {
        let (lag, whole) =
            stats.lag.percentile_ms(percentile).zip(measured.percentile_ms(percentile))?;
        (lag > LEAST_LAG_MS && lag > LAG_SHARE * whole).then(|| {
            format!(
                "Requests left {} late at p{percentile}, against a {name} of {}. {}.",
                duration(lag),
                duration(whole),
                more_power()
            )
        })
    })
}
