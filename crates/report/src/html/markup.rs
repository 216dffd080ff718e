//! Values on their way into markup. maud escapes whatever is spliced in. A string that comes from
//! a recording or a request must also go through [`text`] or [`name`], and a float through [`num`].

use std::fmt::{self, Display, Formatter};

use maud::{Render, html};

use super::Html;
use crate::text::printable;

/// Longer text is cut, so that no attribute or name can swell a page.
const MAX_TEXT_CHARS: usize = 2000;
pub(super) const MAX_NAME_CHARS: usize = 100;

/// Of a bounded length, and with its control characters spelled out.
pub struct Text(String);

impl Render for Text {
    fn render_to(&self, out: &mut String) {
        *out += &self.0.render().into_string().replace('\'', "&#39;");
    }
}

impl Display for Text {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

pub fn text(text: &str) -> Text {
    Text(printable(&shortened(text, MAX_TEXT_CHARS)))
}

pub fn name(name: &str) -> Text {
    text(&shortened(name, MAX_NAME_CHARS))
}

pub fn shortened(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A coordinate. A browser reports `NaN` as an error.
pub fn num(value: f64) -> f64 {
    if value.is_finite() { (value * 100.0).round() / 100.0 } else { 0.0 }
}

/// A coordinate in percent.
pub fn pct(value: f64) -> String {
    format!("{}%", num(value))
}

/// Also for a part that may be absent.
pub fn join(parts: impl IntoIterator<Item = Html>) -> Html {
    html! { @for part in parts { (part) } }
}

/// A line must not break at a date's hyphens.
pub fn with_whole_times(sentence: &str) -> Html {
    let is_time = |word: &str| {
        let start = word
            .trim_start_matches('(')
            .bytes()
            .take(11)
            .map(|it| if it.is_ascii_digit() { b'0' } else { it });
        word.len() <= 30 && start.eq(*b"0000-00-00T")
    };
    let word = |word: &str| match word.trim_end_matches(' ') {
        time if is_time(time) => html! { time { (text(time)) } (&word[time.len()..]) },
        _ => html! { (text(word)) },
    };
    join(shortened(sentence, MAX_TEXT_CHARS).split_inclusive(' ').map(word))
}
