//! Users' text and our numbers as pieces of a query. Old servers cannot bind parameters.

use std::fmt::{Display, Write};
use std::ops::Range;

use tailsight_model::Nanos;

/// A string of exactly these bytes.
pub(super) fn literal(bytes: impl AsRef<[u8]>) -> String {
    quoted(bytes.as_ref(), '\'')
}

/// The name of a database, a table or a column.
pub(super) fn identifier(name: &str) -> String {
    quoted(name.as_bytes(), '`')
}

/// Only what is plainly harmless is written as it is.
fn quoted(bytes: &[u8], quote: char) -> String {
    let mut text = String::from(quote);
    for &byte in bytes {
        match byte.is_ascii_alphanumeric() || b" _.-/".contains(&byte) {
            true => text.push(byte.into()),
            false => write!(text, "\\x{byte:02X}").expect("a string takes anything"),
        }
    }
    text.push(quote);
    text
}

pub(super) fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// Always with an exponent, so that an array of them is of floats.
pub(super) fn float(number: f64) -> String {
    format!("{number:e}")
}

/// In order, with those that overlap joined, and then the nearest until at most `most` are left.
pub(super) fn joined(mut windows: Vec<Range<Nanos>>, most: usize) -> Vec<Range<Nanos>> {
    let join_within = |windows: &mut Vec<Range<Nanos>>, gap: Nanos| {
        windows.dedup_by(|later, earlier| {
            later.start - earlier.end <= gap && {
                earlier.end = earlier.end.max(later.end);
                true
            }
        });
    };
    windows.sort_unstable_by_key(|window| window.start);
    join_within(&mut windows, 0);
    if windows.len() > most {
        let mut gaps: Vec<Nanos> = windows.windows(2).map(|it| it[1].start - it[0].end).collect();
        let widest_joined = *gaps.select_nth_unstable(windows.len() - most - 1).1;
        join_within(&mut windows, widest_joined);
    }
    windows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_end_its_quotes() {
        assert_eq!(literal("a'b\\ é"), r"'a\x27b\x5C \xC3\xA9'");
        assert_eq!(identifier("Links.`x`"), r"`Links.\x60x\x60`");
    }

    #[test]
    fn the_nearest_windows_are_joined_first() {
        let windows = || vec![50..60, 0..10, 5..8, 12..20, 100..110];
        assert_eq!(joined(windows(), 9), [0..10, 12..20, 50..60, 100..110]);
        assert_eq!(joined(windows(), 2), [0..60, 100..110]);
    }
}
