//! Takes a line of text apart by a template, in one pass and with no backtracking.
//!
//! | in a template | stands for |
//! | --- | --- |
//! | `<name>` | that field, up to the first place where the next text follows |
//! | `<name> <name>` | one field of two words |
//! | `<a><b>` | the last word as `b`, and what is before it as `a` |
//! | `<>` | anything |
//! | `<*>` | the rest of the line, as `name=value` pairs |
//! | `<?text>` | nothing, but the line must have that text somewhere |

use memchr::memchr;
use memchr::memmem::Finder;

use super::layout::{Layout, Use};
use crate::request_log::meaning::Meaning;
use crate::row::Row;

pub(super) struct Template {
    steps: Vec<Step>,
    needs: Option<Finder<'static>>,
    ends_in_pairs: bool,
}

/// What lies before some text, and that text.
struct Step {
    field: Option<Capture>,
    last_word: Option<Capture>,
    until: Finder<'static>,
}

#[derive(Clone, Copy)]
struct Capture {
    column: usize,
    fits: fn(&[u8]) -> bool,
}

impl Template {
    pub(super) fn new(text: &'static str, layout: &Layout) -> Template {
        let mut template = Template { steps: Vec::new(), needs: None, ends_in_pairs: false };
        let mut before = None;
        let mut pieces = text.split('<').filter_map(|piece| piece.split_once('>')).peekable();
        while let Some((name, until)) = pieces.next() {
            if let Some(needed) = name.strip_prefix('?') {
                template.needs = Some(Finder::new(needed));
                continue;
            }
            template.ends_in_pairs = name == "*";
            let column = layout.column(name).filter(|_| !name.is_empty());
            debug_assert!(column.is_some() || matches!(name, "" | "*"), "no field {name}");
            let capture = column.map(|column| Capture { column, fits: test_for(layout, column) });
            if until.is_empty() && pieces.peek().is_some() {
                before = Some(capture);
                continue;
            }
            let (field, last_word) =
                before.take().map_or((capture, None), |field| (field, capture));
            template.steps.push(Step { field, last_word, until: Finder::new(until) });
        }
        template
    }

    /// Fills `row` if the line fits, and returns the text that holds its pairs.
    #[inline]
    pub(super) fn read<'a>(&self, line: &'a [u8], row: &mut Row) -> Option<&'a [u8]> {
        if self.needs.as_ref().is_some_and(|needed| needed.find(line).is_none()) {
            return None;
        }
        let (mut at, mut previous) = (0, None::<(usize, usize)>);
        for (nth, step) in self.steps.iter().enumerate() {
            let rest = &line[at..];
            let len = match step.until.needle() {
                [] if self.ends_in_pairs => return Some(rest),
                [] => rest.len(),
                // What follows the last word may be left out.
                b" " if nth + 2 >= self.steps.len() => word_len(rest),
                b" " => Some(word_len(rest)).filter(|&len| len < rest.len())?,
                &[byte] => memchr(byte, rest)?,
                _ => step.until.find(rest)?,
            };
            let mut end = at + len;
            if let Some(capture) = step.last_word {
                end = at + memchr::memrchr(b' ', &rest[..len]).unwrap_or(0);
                capture.set(&line[end..at + len], row)?;
            }
            if let Some(capture) = step.field {
                let start = previous.filter(|it| it.0 == capture.column).map_or(at, |it| it.1);
                capture.set(&line[start..end], row)?;
                previous = Some((capture.column, start));
            }
            at = line.len().min(at + len + step.until.needle().len());
        }
        Some(&[])
    }
}

impl Capture {
    #[inline]
    fn set(self, text: &[u8], row: &mut Row) -> Option<()> {
        (self.fits)(text.trim_ascii()).then(|| row.set(self.column, text))
    }
}

/// These keep a line of some other log from fitting by chance.
fn test_for(layout: &Layout, column: usize) -> fn(&[u8]) -> bool {
    match layout.columns().nth(column).map(|(_, usage)| usage) {
        Some(Use::Total | Use::Stage(_) | Use::Gauge(..)) => {
            |text| matches!(text, [b'0'..=b'9' | b'-', ..]) && !text.contains(&b' ')
        }
        Some(Use::Attempts(_)) => |text| matches!(text, [b'0'..=b'9' | b'-', ..]),
        Some(Use::Method) => is_method,
        Some(Use::Is(Meaning::Outcome(_))) => |text| {
            matches!(text, [b'0' | b'-'] | [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9'])
                || !text.is_empty() && text.iter().all(|&it| it.is_ascii_uppercase() || it == b'_')
        },
        _ => |_| true,
    }
}

/// Those of HTTP, and Ray Serve's own.
pub(super) fn is_method(text: &[u8]) -> bool {
    const METHODS: &[&[u8]] = &[
        b"POST", b"GET", b"PUT", b"PATCH", b"DELETE", b"HEAD", b"OPTIONS", b"CONNECT", b"CALL",
        b"GRPC", b"WS",
    ];
    METHODS.contains(&text)
}

/// nginx's lists, `0.1, 0.2 : 0.3`, are one word.
#[inline]
fn word_len(text: &[u8]) -> usize {
    let mut at = 0;
    while let Some(space) = text[at..].iter().position(|&byte| byte == b' ' || byte == b'\t') {
        let (word, after) = (&text[at..at + space], &text[at + space..]);
        let is_listed = matches!(after, [b' ', b'0'..=b'9' | b'-' | b'[' | b'u', ..])
            && (word.ends_with(b",") || word == b":");
        if !is_listed && !after.starts_with(b" : ") {
            return at + space;
        }
        at += space + 1;
    }
    text.len()
}

/// Calls `visit` with each `name=value` or `name:value`, and with an empty name for any other word.
#[inline]
pub(super) fn for_each_pair<'a>(mut text: &'a [u8], mut visit: impl FnMut(&'a [u8], &'a [u8])) {
    while let [first, ..] = text {
        let is_name =
            |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'@');
        let n_name = text.iter().take_while(is_name).count();
        let is_named = !first.is_ascii_digit() && matches!(text.get(n_name), Some(b'=' | b':'));
        let (name, rest) = match is_named {
            true if text[n_name..].starts_with(b": ") => (&text[..n_name], &text[n_name + 2..]),
            true => (&text[..n_name], &text[n_name + 1..]),
            false => (&text[..0], text),
        };
        let enclosed = |close| memchr(close, &rest[1..]).map(|len| (&rest[1..=len], len + 2));
        let (value, len) = match rest.first() {
            Some(b'"') => enclosed(b'"'),
            Some(b'[') => enclosed(b']'),
            _ => None,
        }
        .unwrap_or_else(|| {
            let word = &rest[..word_len(rest)];
            (word.strip_suffix(b",").unwrap_or(word), word.len())
        });
        visit(name, value);
        text = rest[len..].trim_ascii_start();
    }
}
