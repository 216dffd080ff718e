//! The times that programs put on the lines of their logs.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tailsight_model::time::{MICROSECOND, SECOND, Unit};
use tailsight_model::{Nanos, digits};

use super::numbers::DecimalMark;
use super::table::{EPOCH_SECONDS, UNITS};
use crate::timestamp::{DateOrder, parse_date_and_time};

#[inline]
pub(super) fn date_or_epoch(cell: &[u8], mark: DecimalMark) -> Option<Nanos> {
    if cell.contains(&b':') {
        return date(cell).or_else(|| parse_date_and_time(cell, DateOrder::DayFirst));
    }
    let number = mark.number(cell)?;
    let is_epoch = |unit: &Unit| EPOCH_SECONDS.contains(&(number * unit.nanos() as f64 / 1e9));
    mark.duration(cell, Some(UNITS.into_iter().find(is_epoch)?))
}

/// Many lines in a row have one date, if it is in whole seconds.
#[derive(Default)]
pub(super) struct LastDate {
    text: Vec<u8>,
    time: Option<Nanos>,
}

/// Whatever wrapped a line put its own time before the program's.
#[inline]
pub(super) fn last_date_in(text: &[u8], last: &mut LastDate) -> Option<Nanos> {
    let clock = text.windows(8).rposition(is_clock)?;
    let end = clock + clock_len(&text[clock..]);
    let before = &text[..clock];
    let date_len = match before {
        [.., b'0'..=b'9', _, _, _, b'-' | b'/', _, _, b'-' | b'/', _, _, b'T' | b' '] => 11,
        [.., _, _, b'/', _, _, _, b'/', _, _, _, _, b':'] => 12,
        [.., _, _, _, _, b'/', _, _, b'/', _, _, b' ', b'-', b' '] => 13,
        [.., _, _, b'-', _, _, b' '] => return in_the_last_year(&text[clock - 6..end]),
        [.., b'A'..=b'Z', _, _, b' ', _, _, b' '] => {
            return in_the_last_year(&text[clock - 7..end]);
        }
        _ => return None,
    };
    let text = &text[clock - date_len..end];
    if last.text != text {
        text.clone_into(&mut last.text);
        last.time = date(text);
    }
    last.time
}

#[inline]
pub(super) fn is_clock(text: &[u8]) -> bool {
    matches!(text, [a, b, b':', c, d, b':', e, f, ..] if [a, b, c, d, e, f].iter().all(|it| it.is_ascii_digit()))
}

/// Of `09:20:00`, with its fraction and its offset.
#[inline]
pub(super) fn clock_len(text: &[u8]) -> usize {
    let n_digits = |from: usize| text[from..].iter().take_while(|it| it.is_ascii_digit()).count();
    let mut len = 8;
    if let [b'.' | b',', b'0'..=b'9', ..] = text[len..] {
        len += 1 + n_digits(len + 1);
    }
    len + match text[len..] {
        [b'Z', ..] => 1,
        [b'+' | b'-', _, _, b':', _, _, ..] => 6,
        [b'+' | b'-', ..] if n_digits(len + 1) == 4 => 5,
        [b' ', b'+' | b'-', ..] if n_digits(len + 2) == 4 => 6,
        _ => 0,
    }
}

/// llama.cpp's minutes, seconds, milliseconds and microseconds, as in `12.01.622.494`.
pub(super) fn uptime(text: &[u8]) -> Option<Nanos> {
    text.split(|&byte| byte == b' ').find_map(|word| {
        let [minutes @ .., b'.', a, b, b'.', c, d, e, b'.', f, g, h] = word else { return None };
        let minutes = digits(minutes).filter(|_| minutes.len() < 8)? as Nanos;
        let micros = digits(&[*a, *b, *c, *d, *e, *f, *g, *h])? as Nanos;
        Some(minutes * 60 * SECOND + micros * MICROSECOND)
    })
}

#[inline]
fn date(text: &[u8]) -> Option<Nanos> {
    parse_date_and_time(text, DateOrder::MonthFirst)
}

/// vLLM and syslog write no year.
fn in_the_last_year(text: &[u8]) -> Option<Nanos> {
    let now = Timestamp::now();
    // A zone east of UTC is ahead by less than a day.
    let latest = (now.as_second() + 24 * 3600).checked_mul(SECOND)?;
    let year = TimeZone::UTC.to_datetime(now).year();
    [year + 1, year, year - 1].into_iter().find_map(|year| {
        date(&[format!("{year} ").as_bytes(), text].concat()).filter(|&time| time <= latest)
    })
}
