//! Markup that is safe by construction: `html!` escapes every argument that is not markup already.

use std::fmt::{self, Display, Formatter, Write};

use crate::text::printable;

/// Longer text is cut, so that no attribute or name can swell a page.
const MAX_TEXT_CHARS: usize = 2000;
const MAX_NAME_CHARS: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Html(String);

/// As `format!`. Attribute values must be quoted. `concat!` forbids `{name}`, which would go
/// unescaped.
#[macro_export]
macro_rules! html {
    ($template:literal $(, $content:expr)* $(,)?) => {
        $crate::html::Html::formatted(format_args!(
            concat!($template) $(, $crate::html::markup::Escaped(&$content))*
        ))
    };
}

impl Html {
    /// For `html!` alone.
    pub fn formatted(markup: fmt::Arguments) -> Html {
        Html(markup.to_string())
    }

    pub fn fixed(markup: &'static str) -> Html {
        Html(markup.to_owned())
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<Parts: IntoIterator<Item = Html>>(parts: Parts) -> Html {
        Html(parts.into_iter().map(Html::into_string).collect())
    }
}

pub fn name(text: &str) -> String {
    shortened(text, MAX_NAME_CHARS)
}

pub fn shortened(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A line must not break at a date's hyphens.
pub fn with_whole_times(text: &str) -> Html {
    let is_time = |word: &str| {
        let start = word.bytes().take(11).map(|it| if it.is_ascii_digit() { b'0' } else { it });
        word.len() <= 30 && start.eq(*b"0000-00-00T")
    };
    let word = |word: &str| match word.trim_end_matches(' ') {
        time if is_time(time) => html!("<time>{}</time>{}", time, &word[time.len()..]),
        _ => html!("{}", word),
    };
    shortened(text, MAX_TEXT_CHARS).split_inclusive(' ').map(word).collect()
}

pub trait Content {
    fn write(&self, out: &mut Formatter) -> fmt::Result;
}

pub struct Escaped<'a>(pub &'a dyn Content);

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.0.write(out)
    }
}

impl Content for Html {
    fn write(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl Content for str {
    fn write(&self, out: &mut Formatter) -> fmt::Result {
        printable(&shortened(self, MAX_TEXT_CHARS)).chars().try_for_each(|c| match c {
            '&' => out.write_str("&amp;"),
            '<' => out.write_str("&lt;"),
            '>' => out.write_str("&gt;"),
            '"' => out.write_str("&quot;"),
            '\'' => out.write_str("&#39;"),
            _ => out.write_char(c),
        })
    }
}

impl Content for String {
    fn write(&self, out: &mut Formatter) -> fmt::Result {
        self.as_str().write(out)
    }
}

/// A coordinate. A browser reports `NaN` as an error.
impl Content for f64 {
    fn write(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}", if self.is_finite() { (self * 100.0).round() / 100.0 } else { 0.0 })
    }
}

impl Content for usize {
    fn write(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{self}")
    }
}

impl<T: Content> Content for Option<T> {
    fn write(&self, out: &mut Formatter) -> fmt::Result {
        self.iter().try_for_each(|content| content.write(out))
    }
}

impl<T: Content + ?Sized> Content for &T {
    fn write(&self, out: &mut Formatter) -> fmt::Result {
        (**self).write(out)
    }
}
