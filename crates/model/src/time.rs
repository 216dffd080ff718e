//! Time as integer nanoseconds, and the one place that knows its units.

use crate::digits;

/// An instant on some clock, or a duration.
pub type Nanos = i64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

/// Instants lie within this of zero (the year 2116), so that the difference of any two fits.
pub const MAX_INSTANT: Nanos = Nanos::MAX / 2;
/// A longer span has a wrong timestamp, most often a missing start read as 1970.
pub const MAX_DURATION: Nanos = 366 * 24 * 3600 * SECOND;

pub fn to_ms(nanos: Nanos) -> f64 {
    nanos as f64 / MILLISECOND as f64
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Seconds,
    Minutes,
    Hours,
    Days,
}

impl Unit {
    /// Reads a unit in any usual spelling and case.
    pub fn parse(text: &str) -> Option<Unit> {
        let text = text.trim().to_lowercase();
        let singular = text.strip_suffix('s').filter(|stem| stem.chars().count() > 2);
        Some(match singular.unwrap_or(&text) {
            "ns" | "nsec" | "nano" | "nanosec" | "nanosecond" => Unit::Nanoseconds,
            "us" | "µs" | "μs" | "usec" | "µsec" | "μsec" | "micro" | "microsec"
            | "microsecond" => Unit::Microseconds,
            "ms" | "msec" | "milli" | "millisec" | "millisecond" => Unit::Milliseconds,
            "s" | "sec" | "second" => Unit::Seconds,
            "m" | "min" | "minute" => Unit::Minutes,
            "h" | "hr" | "hour" => Unit::Hours,
            "d" | "day" => Unit::Days,
            _ => return None,
        })
    }

    pub fn nanos(self) -> Nanos {
        match self {
            Unit::Nanoseconds => 1,
            Unit::Microseconds => MICROSECOND,
            Unit::Milliseconds => MILLISECOND,
            Unit::Seconds => SECOND,
            Unit::Minutes => 60 * SECOND,
            Unit::Hours => 3600 * SECOND,
            Unit::Days => 24 * 3600 * SECOND,
        }
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Unit::Nanoseconds => "ns",
            Unit::Microseconds => "us",
            Unit::Milliseconds => "ms",
            Unit::Seconds => "s",
            Unit::Minutes => "min",
            Unit::Hours => "h",
            Unit::Days => "d",
        }
    }

    /// `amount` of this unit, or `None` if that is not finite or out of range.
    pub fn times(self, amount: f64) -> Option<Nanos> {
        let nanos = (amount * self.nanos() as f64).round();
        (nanos.abs() < Nanos::MAX as f64).then_some(nanos as Nanos)
    }

    /// A decimal number of this unit, such as `1798173568.476423919`, without a pass through
    /// `f64`, which would round epoch times to a quarter of a microsecond.
    #[inline]
    pub fn decimal(self, text: &[u8]) -> Option<Nanos> {
        let (sign, unsigned) = match text {
            [b'-', rest @ ..] => (-1, rest),
            [b'+', rest @ ..] => (1, rest),
            _ => (1, text),
        };
        let point = unsigned.iter().position(|&byte| byte == b'.').unwrap_or(unsigned.len());
        let (whole, fraction) = (&unsigned[..point], unsigned.get(point + 1..).unwrap_or(&[]));
        match digits(whole) {
            Some(whole) if fraction.iter().all(u8::is_ascii_digit) => {
                let whole = Nanos::try_from(whole).ok()?.checked_mul(self.nanos())?;
                let fraction = &fraction[..fraction.len().min(15)];
                let part = digits(fraction).map_or(0.0, |part| {
                    (part as f64 * self.nanos() as f64 / 10f64.powi(fraction.len() as i32)).round()
                });
                Some(sign * whole.checked_add(part as Nanos)?)
            }
            _ => match self.scientific(whole, fraction) {
                Some(nanos) => Some(sign * nanos),
                None => self.times(str::from_utf8(text).ok()?.parse().ok()?),
            },
        }
    }

    /// The two sides of the point in `1.798173568476423919e+09`.
    #[cold]
    fn scientific(self, whole: &[u8], rest: &[u8]) -> Option<Nanos> {
        let (fraction, exponent) = str::from_utf8(rest).ok()?.split_once(['e', 'E'])?;
        let mantissa = digits(&[whole, fraction.as_bytes()].concat())?;
        let nanos = i128::from(mantissa) * i128::from(self.nanos());
        let shift = exponent.parse::<i32>().ok()?.checked_sub(fraction.len() as i32)?;
        let scale = 10i128.checked_pow(shift.unsigned_abs())?;
        let nanos =
            if shift < 0 { (nanos + scale / 2) / scale } else { nanos.checked_mul(scale)? };
        nanos.try_into().ok()
    }
}

/// Reads `200ms`, `1.5 s` or `1h30m`. A bare number has no unit and is refused.
pub fn parse_duration(text: &str) -> Option<Nanos> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.trim();
    let mut total = None;
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let part = Unit::parse(unit)?.decimal(number.as_bytes())?;
        total = Some(part.checked_add(total.unwrap_or(0))?);
        rest = after;
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epoch_seconds_keep_every_nanosecond() {
        let read = |text: &str| Unit::Seconds.decimal(text.as_bytes());
        assert_eq!(read("1798173568.476423919"), Some(1_798_173_568_476_423_919));
        assert_eq!(read("1.798173568476423919E+09"), Some(1_798_173_568_476_423_919));
        assert_eq!(read("-.5"), Some(-500_000_000));
        assert_eq!(read("-1.5e-3"), Some(-1_500_000));
        for refused in
            ["", ".", "nan", "inf", "1e30", "1.0e30", "1.0e", "99999999999", "1.2.3", "12a"]
        {
            assert_eq!(read(refused), None, "{refused:?}");
        }
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(parse_duration("1h30m"), Some(5400 * SECOND));
        assert_eq!(parse_duration("505.264µs"), Some(505_264));
        assert_eq!(parse_duration("2 Seconds"), Some(2 * SECOND));
        assert_eq!(parse_duration("200"), None);
        assert_eq!(parse_duration("ms"), None);
    }
}
