//! Figures as people read them: two or three significant digits, and a bare zero.

/// `1,234,567`.
pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let mut grouped = String::new();
    for (idx, digit) in digits.chars().enumerate() {
        if idx > 0 && (digits.len() - idx).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// `1 request`, `2 requests`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `0`, `0.04`, `9.3`, `28`, `1,250`.
pub fn figure(value: f64) -> String {
    let sign = if value < 0.0 { "-" } else { "" };
    match value.abs() {
        size if size < 0.005 => "0".to_owned(),
        size if size < 0.995 => format!("{sign}{size:.2}"),
        size if size < 9.95 => format!("{sign}{size:.1}"),
        size => format!("{sign}{}", count(size.round() as u64)),
    }
}

/// Three significant digits, since neighbouring rates differ by a few per cent: `0.25`, `10.4`.
pub fn rate(per_second: f64) -> String {
    if !(0.001..99.95).contains(&per_second) {
        return figure(per_second);
    }
    let decimals = (2.0 - per_second.log10().floor()) as usize;
    format!("{per_second:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// As [`figure`], with a plus sign.
pub fn change(value: f64) -> String {
    let figure = figure(value);
    if value > 0.0 && figure != "0" { format!("+{figure}") } else { figure }
}

/// Milliseconds in the unit that suits them.
pub fn duration(ms: f64) -> String {
    let (amount, unit) = match ms.abs() {
        0.0 => (0.0, "ms"),
        size if size < 0.1 => (ms * 1000.0, "us"),
        size if size < 10_000.0 => (ms, "ms"),
        size if size < 600_000.0 => (ms / 1000.0, "s"),
        size if size < 36_000_000.0 => (ms / 60_000.0, "min"),
        _ => (ms / 3_600_000.0, "h"),
    };
    format!("{} {unit}", figure(amount))
}

/// Nanoseconds since the epoch as RFC 3339, to the millisecond.
pub fn timestamp(nanos: i64) -> String {
    jiff::Timestamp::from_nanosecond(nanos.into())
        .map_or_else(|_| String::new(), |time| format!("{time:.3}"))
}

/// A share of one as a whole percentage.
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 100.0).round() as i64)
}

/// As [`percent`], with a plus sign.
pub fn signed_percent(share: f64) -> String {
    format!("{}{}", if share >= 0.005 { "+" } else { "" }, percent(share))
}

/// `+25%`, or `12x` for a large rise. `None` for a rise from next to nothing.
pub fn relative(before: f64, after: f64) -> Option<String> {
    match after / before {
        // Rounded, it would seem to have vanished.
        factor @ ..0.005 if factor > 0.0 => {
            Some(format!("-{}%", (1000.0 * (1.0 - factor)).floor() / 10.0))
        }
        factor @ ..10.0 => Some(signed_percent(factor - 1.0)),
        factor @ ..1000.0 => Some(format!("{}x", figure(factor))),
        _ => None,
    }
}

/// As [`percent`], but a small share keeps its digits: `0.25%`.
pub fn fine_percent(share: f64) -> String {
    match share * 100.0 {
        percent if percent > 0.0 && percent < 0.005 => "under 0.01%".to_owned(),
        percent => format!("{}%", figure(percent).trim_end_matches(".0")),
    }
}

/// `a`, `a and b`, `a, b and c`.
pub fn list(items: &[String]) -> String {
    match items {
        [] => String::new(),
        [only] => only.clone(),
        [rest @ .., last] => format!("{} and {last}", rest.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_adds_a_digit_or_a_sign_to_zero() {
        let figures = [-0.001, 0.044, 0.996, 9.96, 1249.6].map(figure);
        assert_eq!(figures, ["0", "0.04", "1.0", "10", "1,250"]);
        assert_eq!([0.001, 2.0, -2.0].map(change), ["0", "+2.0", "-2.0"]);
        assert_eq!([0.05, 285.0, 48_000.0].map(duration), ["50 us", "285 ms", "48 s"]);
        assert_eq!([0.0, 0.25, 10.0, 10.44, 99.96].map(rate), ["0", "0.25", "10", "10.4", "100"]);
        assert_eq!([0.0025, 0.05, 0.192].map(fine_percent), ["0.25%", "5%", "19%"]);
    }
}
