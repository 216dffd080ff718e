//! Dates and times as text.

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use tailsight_model::Nanos;

/// Reads an ISO 8601 date and time as nanoseconds since the epoch. Without a zone it is UTC.
pub fn parse_timestamp(text: &str) -> Option<Nanos> {
    let text = text.trim();
    let timestamp = text
        .parse::<Timestamp>()
        .ok()
        .or_else(|| TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok())?;
    timestamp.as_nanosecond().try_into().ok()
}
