//! This machine's name and clocks.

use std::time::{SystemTime, UNIX_EPOCH};

use tailsight_formats::ClockReading;
use tailsight_model::Nanos;

/// The wall clock.
pub fn now() -> Nanos {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_nanos() as Nanos
}

pub(crate) fn read_clocks() -> ClockReading {
    // Being descheduled between the two clocks would skew the anchor: keep the tightest try.
    let bracketed = |_| (now(), monotonic(), now());
    let tightest = (0..3).map(bracketed).min_by_key(|(before, _, after)| after - before);
    let (before, monotonic_ns, after) = tightest.unwrap_or_default();
    ClockReading { wall_ns: before.midpoint(after), monotonic_ns }
}

#[cfg(unix)]
fn monotonic() -> Option<Nanos> {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Some(std::time::Duration::try_from(time).ok()?.as_nanos() as Nanos)
}

#[cfg(not(unix))]
fn monotonic() -> Option<Nanos> {
    None
}

#[cfg(unix)]
pub fn name() -> Option<String> {
    Some(rustix::system::uname().nodename().to_str().ok()?.to_owned())
}

#[cfg(not(unix))]
pub fn name() -> Option<String> {
    std::env::var("COMPUTERNAME").ok()
}
