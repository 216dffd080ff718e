//! Numbers and durations as people write them: `1,234.5`, `1 234,5`, `12.3ms`, `0:00:01.5`.

use tailsight_model::time::{Unit, parse_duration};
use tailsight_model::{Nanos, digits};

use crate::row::quoted;
use crate::timestamp::parse_clock;

const MAX_NUMBER_BYTES: usize = 48;

/// What separates a file's whole numbers from their fractions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DecimalMark {
    Point,
    Comma,
    /// Nothing has shown it. A point is taken for the mark, and a comma is refused.
    Unproven,
}

impl DecimalMark {
    /// Settles the mark from cells that hold times. `commas_are_likely` in a file with semicolons.
    pub(super) fn settle<'a>(
        cells: impl Iterator<Item = &'a [u8]>,
        commas_are_likely: bool,
    ) -> Result<DecimalMark, String> {
        let (mut n_points, mut n_commas, mut has_whole_numbers) = (0, 0, false);
        let (mut doubtful_point, mut doubtful_comma) = (None, None);
        for cell in cells {
            let (number, _) = split_suffix(cell);
            let readings = [DecimalMark::Point, DecimalMark::Comma].map(|mark| mark.number(number));
            match readings {
                [Some(_), None] => n_points += 1,
                [None, Some(_)] => n_commas += 1,
                [Some(one), Some(other)] if one == other => has_whole_numbers |= one != 0.0,
                [Some(_), Some(_)] if number.contains(&b',') => doubtful_comma = Some(cell),
                [Some(_), Some(_)] => doubtful_point = Some(cell),
                [None, None] => {}
            }
        }
        if n_points + n_commas > 0 {
            return Ok(if n_commas > n_points { DecimalMark::Comma } else { DecimalMark::Point });
        }
        match doubtful_comma.or(doubtful_point.filter(|_| commas_are_likely && has_whole_numbers)) {
            None => Ok(DecimalMark::Unproven),
            Some(cell) => Err(format!(
                "the separator in {} is ambiguous: it may mark decimals or thousands. Export the \
                 log with a decimal point and no thousands separators",
                quoted(cell)
            )),
        }
    }

    #[inline]
    pub(super) fn number(self, cell: &[u8]) -> Option<f64> {
        let parse = |text: &[u8]| str::from_utf8(text).ok()?.parse::<f64>().ok();
        self.read(cell, parse).filter(|number| number.is_finite())
    }

    /// A unit in the cell wins over the column's `unit`.
    #[inline]
    pub(super) fn duration(self, cell: &[u8], unit: Option<Unit>) -> Option<Nanos> {
        if let Some((whole, unit)) = digits(cell).zip(unit) {
            return Nanos::try_from(whole).ok()?.checked_mul(unit.nanos());
        }
        let amount = |text, unit: Unit| self.read(text, |plain| unit.decimal(plain));
        let (number, suffix) = split_suffix(cell);
        let unit = match suffix {
            b"" => unit,
            b"ms" => Some(Unit::Milliseconds),
            b"s" => Some(Unit::Seconds),
            b"us" | b"\xc2\xb5s" => Some(Unit::Microseconds),
            b"ns" => Some(Unit::Nanoseconds),
            _ => Some(Unit::parse(str::from_utf8(suffix).ok()?)?),
        };
        match unit {
            Some(unit) => amount(number, unit),
            None => (self.number(cell) == Some(0.0)).then_some(0),
        }
        .or_else(|| compound_duration(cell))
    }

    /// Hands `parse` the number with a decimal point and no other separator.
    #[inline]
    fn read<T>(self, cell: &[u8], parse: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
        if cell.iter().all(u8::is_ascii_alphanumeric) {
            return parse(cell);
        }
        if self != DecimalMark::Comma
            && let Some(number) = parse(cell)
        {
            return Some(number);
        }
        // Addresses and versions come here, and have nothing to leave out.
        let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b",'".contains(byte);
        if self != DecimalMark::Comma && cell.iter().all(is_plain) {
            return None;
        }
        let mut plain = [0; MAX_NUMBER_BYTES];
        let len = self.write_plain(str::from_utf8(cell).ok()?, &mut plain)?;
        parse(&plain[..len])
    }

    fn write_plain(self, text: &str, plain: &mut [u8]) -> Option<usize> {
        let (mark, thousands) = match self {
            DecimalMark::Point => ('.', ','),
            DecimalMark::Comma => (',', '.'),
            DecimalMark::Unproven => ('.', ' '),
        };
        let is_separator = |c: char| c == thousands || c.is_whitespace() || matches!(c, '\'' | '’');
        let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
        let mut groups = whole.trim_start_matches(['-', '+']).split(is_separator);
        let first = groups.next()?;
        let can_lead = (1..=3).contains(&first.len()) && !first.starts_with('0');
        if !groups.all(|group| can_lead && group.len() == 3) || fraction.contains(is_separator) {
            return None;
        }
        let mut len = 0;
        for c in text.chars().filter(|&c| !is_separator(c)) {
            *plain.get_mut(len)? = if c == mark { b'.' } else { c.try_into().ok()? };
            len += 1;
        }
        Some(len)
    }
}

/// Whether the cell is a number, with either mark.
pub(super) fn is_number(cell: &[u8]) -> bool {
    [DecimalMark::Point, DecimalMark::Comma].iter().any(|mark| mark.number(cell).is_some())
}

/// Whether the cell is a duration that states its own unit.
pub(super) fn is_duration(cell: &[u8]) -> bool {
    let marks = [DecimalMark::Point, DecimalMark::Comma];
    !is_number(cell) && marks.iter().any(|mark| mark.duration(cell, None).is_some())
}

#[inline]
fn split_suffix(cell: &[u8]) -> (&[u8], &[u8]) {
    let end = cell.iter().rposition(|byte| byte.is_ascii_digit() || *byte == b'.');
    let (number, suffix) = cell.split_at(end.map_or(0, |at| at + 1));
    (number, suffix.trim_ascii_start())
}

/// Go's `1m30s`, and the `0:00:01.5` of Python, pandas and .NET.
#[cold]
fn compound_duration(cell: &[u8]) -> Option<Nanos> {
    let n_colons = cell.iter().filter(|&&byte| byte == b':').count();
    match n_colons {
        0 if cell.iter().filter(|byte| matches!(byte, b'h' | b'm' | b's')).count() > 1 => {
            let (number, _) = split_suffix(cell);
            let has_two_parts = number.iter().any(u8::is_ascii_alphabetic);
            parse_duration(str::from_utf8(cell).ok().filter(|_| has_two_parts)?)
        }
        2 => parse_clock(cell.strip_prefix(b"0 days ").unwrap_or(cell)),
        _ => None,
    }
}
