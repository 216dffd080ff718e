//! What a file's name says about whose scrape it holds, and when that was taken.

use std::ops::Range;
use std::time::UNIX_EPOCH;

use tailsight_model::time::{MAX_INSTANT, Unit};
use tailsight_model::{Nanos, TimeSource};

use crate::parse_timestamp;

const SEPARATORS: [char; 2] = ['/', '\\'];

pub(crate) struct Origin {
    /// The folder, if the file's name is only a time. Otherwise the file without any time in its
    /// name, which `join_targets` may yet join to its neighbours.
    pub target: String,
    pub time: Nanos,
    pub time_source: TimeSource,
}

impl Origin {
    pub(crate) fn of(path: &str) -> Origin {
        if let Some((target, time)) = timed_target(path) {
            return Origin { target, time, time_source: TimeSource::FileName };
        }
        let (time, time_source) = match modified(path) {
            Some(time) => (time, TimeSource::FileModified),
            None => (0, TimeSource::Unknown),
        };
        Origin { target: path.to_owned(), time, time_source }
    }
}

/// `None` unless the file's name holds a time.
pub(crate) fn timed_target(path: &str) -> Option<(String, Nanos)> {
    let (folder, file) = split_path(path);
    let (place, time) = time_in(file)?;
    let rest = format!("{}{}", &file[..place.start], &file[place.end..]);
    let stem = stem(&rest).trim_matches(|c: char| !c.is_alphanumeric());
    Some((if stem.is_empty() { folder.to_owned() } else { format!("{folder}/{stem}") }, time))
}

/// The folder and the file's name.
pub(super) fn split_path(path: &str) -> (&str, &str) {
    path.rsplit_once(SEPARATORS).unwrap_or((".", path))
}

/// Without its extensions. A part that starts with a digit, as in an address, is none.
pub(super) fn stem(mut file: &str) -> &str {
    while let Some((stem, extension)) = file.rsplit_once('.') {
        let is_word = extension.bytes().all(|byte| byte.is_ascii_alphabetic());
        if !is_word || (extension.len() > 4 && extension != "metrics") {
            break;
        }
        file = stem;
    }
    file
}

/// A pipe's time says nothing about its content.
fn modified(path: &str) -> Option<Nanos> {
    let metadata = std::fs::metadata(path).ok().filter(std::fs::Metadata::is_file)?;
    let age = metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    age.as_nanos().try_into().ok().filter(|time| *time <= MAX_INSTANT)
}

/// The first Unix time, or date with a time of day, in `text`, and where it stands.
pub(super) fn time_in(text: &str) -> Option<(Range<usize>, Nanos)> {
    let bytes = text.as_bytes();
    let starts_number =
        |&at: &usize| bytes[at].is_ascii_digit() && (at == 0 || !bytes[at - 1].is_ascii_digit());
    (0..bytes.len()).filter(starts_number).find_map(|at| {
        let (len, time) = civil_time(&bytes[at..]).or_else(|| unix_time(&bytes[at..]))?;
        (0..=MAX_INSTANT).contains(&time).then_some((at..at + len, time))
    })
}

fn count_digits(text: &[u8]) -> usize {
    text.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// The length of a leading `.123`.
fn fraction_len(text: &[u8]) -> usize {
    match text.strip_prefix(b".").map(count_digits) {
        Some(digits @ 1..) => digits + 1,
        _ => 0,
    }
}

fn unix_time(text: &[u8]) -> Option<(usize, Nanos)> {
    let digits = count_digits(text);
    let (unit, len) = match digits {
        10 => (Unit::Seconds, digits + fraction_len(&text[digits..])),
        13 => (Unit::Milliseconds, digits),
        16 => (Unit::Microseconds, digits),
        19 => (Unit::Nanoseconds, digits),
        _ => return None,
    };
    // Until 2033. Ten digits that start with 2 are more likely a date and an hour.
    (text[0] == b'1').then_some((len, unit.decimal(&text[..len])?))
}

/// `20260301T093000`, `2026-03-01_09-30-00`, `2026-03-01T09:30:00.250+01:00` and the like.
fn civil_time(text: &[u8]) -> Option<(usize, Nanos)> {
    let mut iso = String::new();
    let mut at = 0;
    for (width, joint) in [(4, ""), (2, "-"), (2, "-"), (2, "T"), (2, ":"), (2, ":")] {
        at += usize::from(b"-_:T. ".contains(text.get(at)?));
        let field = text.get(at..at + width).filter(|field| count_digits(field) == width)?;
        iso.extend([joint, str::from_utf8(field).ok()?]);
        at += width;
    }
    let rest = &text[at..];
    let fraction = fraction_len(rest);
    let zone = match &rest[fraction..] {
        [b'Z', ..] => 1,
        [b'+' | b'-', _, _, b':', minutes @ ..] if count_digits(minutes) == 2 => 6,
        [b'+', offset @ ..] if count_digits(offset) == 4 => 5,
        _ => 0,
    };
    iso += str::from_utf8(&rest[..fraction + zone]).ok()?;
    let is_whole = text.starts_with(b"20") && count_digits(rest) == 0;
    is_whole.then_some((at + fraction + zone, parse_timestamp(&iso)?))
}
