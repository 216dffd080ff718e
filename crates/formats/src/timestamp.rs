//! Dates and times as text.

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use tailsight_model::time::{SECOND, Unit};
use tailsight_model::{Nanos, digits};

const MONTHS: [&[u8; 3]; 12] = [
    b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec",
];

/// How to read a date such as `01/02/2026`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DateOrder {
    MonthFirst,
    DayFirst,
}

/// Reads an ISO 8601 date and time as nanoseconds since the epoch. Without a zone it is UTC.
pub fn parse_timestamp(text: &str) -> Option<Nanos> {
    let text = text.trim();
    let timestamp = text
        .parse::<Timestamp>()
        .ok()
        .or_else(|| TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok())?;
    timestamp.as_nanosecond().try_into().ok()
}

/// Reads a date, a time and perhaps an offset, as logs and spreadsheets spell them. It takes the
/// parts one by one, since a list of `strptime` patterns would have to hold every combination.
pub(crate) fn parse_date_and_time(text: &[u8], order: DateOrder) -> Option<Nanos> {
    // Access logs put a colon after the year too.
    let clock_start = memchr::memchr_iter(b':', text).find_map(|colon| {
        let n_digits = text[..colon].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        (1..=2).contains(&n_digits).then_some(colon - n_digits)
    })?;
    let (date, rest) = text.split_at(clock_start);
    let clock_len = rest.iter().take_while(|byte| matches!(byte, b'0'..=b':' | b'.' | b','));
    let (clock, zone) = rest.split_at(clock_len.count());
    let (time, zone) = with_half_of_day(parse_clock(clock)?, zone.trim_ascii_start());
    let since_epoch = parse_date(date, order)?.duration_since(civil::date(1970, 1, 1));
    since_epoch.as_secs().checked_mul(SECOND)?.checked_add(time - utc_offset(zone)?)
}

/// `9:05` or `09:05:30.25` as the time since midnight.
pub(crate) fn parse_clock(text: &[u8]) -> Option<Nanos> {
    let mut parts = text.splitn(3, |&byte| byte == b':');
    let (hours, minutes) = (small(parts.next()?, 23)?, small(parts.next()?, 59)?);
    let mut seconds = parts.next().unwrap_or(b"0").splitn(2, |byte| matches!(byte, b'.' | b','));
    let whole = small(seconds.next()?, 60)?;
    let fraction = seconds.next().unwrap_or(b"0");
    let fraction = &fraction[..fraction.len().min(9)];
    let nanos = digits(fraction)? as Nanos * Nanos::pow(10, 9 - fraction.len() as u32);
    Some(((hours * 60 + minutes) * 60 + whole) * SECOND + nanos)
}

fn parse_date(text: &[u8], order: DateOrder) -> Option<civil::Date> {
    // Go and .NET write a time that was never set as the year 0001.
    let text =
        Some(text.strip_suffix(b"T").unwrap_or(text)).filter(|text| !text.starts_with(b"000"))?;
    let mut numbers = [0; 3];
    let (mut n_numbers, mut named_month) = (0, None);
    for part in text.split(|byte| !byte.is_ascii_alphanumeric()).filter(|part| !part.is_empty()) {
        if part[0].is_ascii_digit() {
            *numbers.get_mut(n_numbers)? = small(part, 9999)?;
            n_numbers += 1;
        } else if let Some(start) = part.get(..3) {
            let month = MONTHS.iter().position(|month| start.eq_ignore_ascii_case(*month));
            named_month = month.map(|idx| idx as i64 + 1).or(named_month);
        }
    }
    let (year, month, day) = match (named_month, &numbers[..n_numbers]) {
        (Some(month), &[year @ 100..=9999, day] | &[day, year]) => (year, month, day),
        (None, &[year @ 100..=9999, month, day]) => (year, month, day),
        (None, &[day, month, year]) if order == DateOrder::DayFirst || text.contains(&b'.') => {
            (year, month, day)
        }
        (None, &[month, day, year]) => (year, month, day),
        _ => return None,
    };
    let year = if year < 100 { year + 2000 } else { year };
    civil::Date::new(year as i16, month.try_into().ok()?, day.try_into().ok()?).ok()
}

fn with_half_of_day(time: Nanos, rest: &[u8]) -> (Nanos, &[u8]) {
    let noon = 12 * Unit::Hours.nanos();
    let rest = rest.strip_prefix("\u{202f}".as_bytes()).unwrap_or(rest);
    match rest {
        [b'A' | b'a', b'M' | b'm', zone @ ..] => (time % noon, zone),
        [b'P' | b'p', b'M' | b'm', zone @ ..] => (time % noon + noon, zone),
        _ => (time, rest),
    }
}

/// A zone's name alone, such as `CST`, stands for several offsets and is refused.
pub(crate) fn utc_offset(zone: &[u8]) -> Option<Nanos> {
    let zone = zone.trim_ascii();
    let names: [&[u8]; 4] = [b"Z", b"z", b"UTC", b"GMT"];
    let zone = names.iter().find_map(|name| zone.strip_prefix(*name)).unwrap_or(zone);
    let (sign, rest) = match zone {
        [] | [b']'] => return Some(0),
        [b'+', rest @ ..] => (1, rest),
        [b'-', rest @ ..] => (-1, rest),
        _ => return None,
    };
    let offset = rest.split(|byte| matches!(byte, b' ' | b'[' | b']')).next()?;
    let (hours, minutes) = match offset {
        [hours @ .., b':', _, _] | [hours @ .., _, _] if offset.len() > 2 => {
            (hours, &offset[offset.len() - 2..])
        }
        _ => (offset, &b"0"[..]),
    };
    Some(sign * (small(hours, 23)? * 60 + small(minutes, 59)?) * Unit::Minutes.nanos())
}

fn small(text: &[u8], max: u64) -> Option<i64> {
    digits(text).filter(|&number| number <= max).map(|number| number as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_was_never_set_is_no_time() {
        assert_eq!(parse_date_and_time(b"0001-01-01T00:00:00Z", DateOrder::MonthFirst), None);
    }

    #[test]
    fn every_spelling_of_an_instant_is_the_same_instant() {
        let expected = parse_timestamp("2026-03-14T22:05:09.25Z");
        for text in [
            "2026-03-14T22:05:09.250Z",
            "2026-03-14 22:05:09,250",
            "2026-03-15T03:35:09.25+05:30",
            "2026-03-14 17:05:09.25 -0500 EST",
            "2026-03-14 23:05:09.25+01",
            "2026/03/14 22:05:09.25 UTC",
            "3/14/26 10:05:09.25 PM",
            "14.03.2026 22:05:09,25",
            "[14/Mar/2026:22:05:09.25 +0000]",
            "Sat, 14 Mar 2026 22:05:09.25 GMT",
            "March 14, 2026 @ 22:05:09.250",
        ] {
            let read = parse_date_and_time(text.as_bytes(), DateOrder::MonthFirst);
            assert_eq!(read, expected, "{text}");
        }
        for text in ["2026-02-30 10:00", "2026-03-14 25:00", "2026-03-14 10:00 CST", "10:00"] {
            assert_eq!(parse_date_and_time(text.as_bytes(), DateOrder::DayFirst), None, "{text}");
        }
    }
}
