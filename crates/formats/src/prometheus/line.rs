//! One sample line of Prometheus text or OpenMetrics.

use std::borrow::Cow;

use tailsight_model::Nanos;
use tailsight_model::time::{MAX_INSTANT, Unit};

type Text<'a> = Cow<'a, [u8]>;

pub(super) struct Sample<'a> {
    /// The name and the labels, as they are written.
    pub series: &'a [u8],
    pub name: Text<'a>,
    pub labels: Vec<(Text<'a>, Text<'a>)>,
    pub reading: Reading<'a>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Reading<'a> {
    pub value: f64,
    pub timestamp: Option<&'a [u8]>,
}

/// The error completes "a line that ...".
pub(super) fn parse(line: &[u8]) -> Result<Sample<'_>, &'static str> {
    let (name, mut rest) = split_name(line);
    let mut sample =
        Sample { series: line, name: name.into(), labels: Vec::new(), reading: Reading::default() };
    if let Some(inside) = rest.trim_ascii_start().strip_prefix(b"{") {
        rest = labels(inside, &mut sample).ok_or("has malformed labels")?;
    } else if !rest.first().is_none_or(u8::is_ascii_whitespace) {
        return Err("is not a sample");
    }
    if sample.name.first().is_none_or(u8::is_ascii_digit) {
        return Err("has no metric name");
    }
    Ok(Sample { series: &line[..line.len() - rest.len()], reading: reading(rest)?, ..sample })
}

/// From what follows the labels.
pub(super) fn reading(rest: &[u8]) -> Result<Reading<'_>, &'static str> {
    if let Some(value) = number(rest) {
        return Ok(Reading { value, timestamp: None });
    }
    let before_exemplar = &rest[..memchr::memchr(b'#', rest).unwrap_or(rest.len())];
    let mut words = before_exemplar.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let value = words.next().and_then(number).ok_or("has no number for a value")?;
    let timestamp = words.next();
    match (timestamp.map(number), words.next()) {
        (None, _) => Ok(Reading { value, timestamp }),
        (Some(Some(time)), None) if time.is_finite() => Ok(Reading { value, timestamp }),
        _ => Err("has something other than a timestamp after its value"),
    }
}

/// Prometheus text counts milliseconds and OpenMetrics seconds, but a piece of a file does not say
/// which it is, and hand-made files mix them up. No real time is in doubt: 10^11 is the year 5138
/// in seconds, and 1973 in milliseconds.
pub(super) fn time(timestamp: &[u8], small_unit: Unit) -> Option<Nanos> {
    let unit = match number(timestamp)?.abs() {
        1e11.. => Unit::Milliseconds,
        1e9.. => Unit::Seconds,
        _ => small_unit,
    };
    unit.decimal(timestamp).filter(|time| (-MAX_INSTANT..=MAX_INSTANT).contains(time))
}

fn number(word: &[u8]) -> Option<f64> {
    str::from_utf8(word).ok()?.parse().ok()
}

fn split_name(text: &[u8]) -> (&[u8], &[u8]) {
    let is_of_name = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b':');
    text.split_at(text.iter().position(|byte| !is_of_name(byte)).unwrap_or(text.len()))
}

/// Returns what follows the closing brace.
fn labels<'a>(mut rest: &'a [u8], sample: &mut Sample<'a>) -> Option<&'a [u8]> {
    loop {
        rest = rest.trim_ascii_start();
        let (key, after) = match rest.first()? {
            b'}' => return Some(&rest[1..]),
            b'"' => quoted(rest)?,
            _ => Some(split_name(rest)).map(|(key, after)| (key.into(), after))?,
        };
        rest = match after.trim_ascii_start().strip_prefix(b"=") {
            _ if key.is_empty() => return None,
            Some(value) => {
                let (value, after) = quoted(value.trim_ascii_start())?;
                sample.labels.push((key, value));
                after
            }
            // A name with unusual characters stands inside the braces.
            None if sample.name.is_empty() && rest[0] == b'"' => {
                sample.name = key;
                after
            }
            None => return None,
        };
        rest = match rest.trim_ascii_start() {
            [b',', more @ ..] => more,
            end @ [b'}', ..] => end,
            _ => return None,
        };
    }
}

fn quoted(text: &[u8]) -> Option<(Text<'_>, &[u8])> {
    let mut rest = text.strip_prefix(b"\"")?;
    let mut unescaped = Vec::new();
    loop {
        let (plain, stop) = rest.split_at(memchr::memchr2(b'"', b'\\', rest)?);
        if stop[0] == b'"' && unescaped.is_empty() {
            return Some((plain.into(), &stop[1..]));
        }
        unescaped.extend(plain);
        match stop {
            [b'"', after @ ..] => return Some((unescaped.into(), after)),
            [_, b'n', ..] => unescaped.push(b'\n'),
            [_, byte @ (b'"' | b'\\'), ..] => unescaped.push(*byte),
            _ => unescaped.extend(stop.get(..2)?),
        }
        rest = &stop[2..];
    }
}
