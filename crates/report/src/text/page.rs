//! Lines of a fixed width. All text passes through here, so none can carry an escape sequence.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::outline::Block;

pub(super) const PLAIN: Style = Style::new();
pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();
pub(super) const CULPRIT: Style = AnsiColor::Yellow.on_default().bold();

/// Text with less room than this beside its margin goes below it.
const MIN_ROOM: usize = 14;

pub struct Page {
    /// Show every group, stage and span, however small.
    pub shows_all: bool,
    /// The inputs and filters as typed, for suggesting the next command.
    pub arguments: String,
    pub(super) width: usize,
    /// If set, prose and tables are kept here and not laid out.
    pub(super) outline: Option<Vec<Block>>,
    text: String,
}

impl Page {
    /// Whether it is for more than a terminal's first screen.
    pub(super) fn has_room(&self) -> bool {
        self.shows_all || self.outline.is_some()
    }

    pub fn new(width: usize) -> Page {
        Page {
            shows_all: false,
            arguments: String::new(),
            width: width.max(2 * MIN_ROOM),
            outline: None,
            text: String::new(),
        }
    }

    /// With ANSI styles, for the caller to strip where they are not wanted.
    pub fn finish(self) -> String {
        self.text
    }

    /// One empty line, however often it is asked for.
    pub(super) fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    pub(super) fn paragraph(&mut self, style: Style, text: &str) {
        self.hanging(&[], style, text);
    }

    /// A name and its figures, on one line if they fit.
    pub(super) fn title(&mut self, name: &str, figures: &str) {
        if let Some(outline) = &mut self.outline {
            outline.push(Block::Title { name: name.to_owned(), figures: figures.to_owned() });
        } else if printable(name).len() + figures.len() + 3 <= self.width {
            self.line(&[(BOLD, name), (PLAIN, "   "), (PLAIN, figures)]);
        } else {
            self.paragraph(BOLD, name);
            self.paragraph(PLAIN, figures);
        }
    }

    /// A paragraph that hangs from a word in the margin.
    pub(super) fn labelled(&mut self, label: &str, text: &str) {
        self.hanging(&[(BOLD, &format!("{label:<6}"))], PLAIN, text);
    }

    /// A command stays on one line, so that it can be copied.
    pub(super) fn command(&mut self, label: &str, command: &str) {
        if let Some(outline) = &mut self.outline {
            return outline.push(Block::command(label, command));
        }
        self.line(&[(BOLD, &format!("{label:<6}")), (PLAIN, command)]);
    }

    /// `text` wrapped in the space to the right of `margin`.
    pub(super) fn hanging(&mut self, margin: &[(Style, &str)], style: Style, text: &str) {
        if let Some(outline) = &mut self.outline {
            return outline.push(Block::prose(margin, style, text));
        }
        let indent: usize = margin.iter().map(|(_, part)| part.width()).sum();
        let room = self.width.saturating_sub(indent);
        if room < MIN_ROOM {
            self.line(margin);
            return self.hanging(&[(PLAIN, &" ".repeat(self.width / 2))], style, text);
        }
        let blank = " ".repeat(indent);
        for (nth, line) in wrap(&printable(text), room).iter().enumerate() {
            let mut parts = if nth == 0 { margin.to_vec() } else { vec![(PLAIN, blank.as_str())] };
            parts.push((style, line));
            self.line(&parts);
        }
    }

    pub(super) fn line(&mut self, parts: &[(Style, &str)]) {
        let end =
            parts.iter().rposition(|(_, text)| !text.trim().is_empty()).map_or(0, |at| at + 1);
        for (nth, (style, text)) in parts[..end].iter().enumerate() {
            let text = if nth + 1 == end { text.trim_end() } else { text };
            let _ = write!(self.text, "{style}{}{style:#}", printable(text));
        }
        self.text.push('\n');
    }
}

/// Control characters, and those that reorder text, spelled out.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}' => {
                safe.extend(c.escape_unicode());
            }
            _ if c.is_control() => safe.extend(c.escape_default()),
            _ => safe.push(c),
        }
    }
    safe
}

/// JSON escapes only the first 32 controls, and some terminals obey the others too.
pub fn printable_json(json: String) -> String {
    let is_control = |c: char| c > '~' && c.is_control();
    if !json.contains(is_control) {
        return json;
    }
    let escaped = |c| if is_control(c) { format!("\\u{:04x}", c as u32) } else { String::from(c) };
    json.chars().map(escaped).collect()
}

/// Breaks at spaces, though not between a figure and its unit; inside a word only if it must.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for word in text.split(' ') {
        let is_unit = ["us", "ms", "s", "min", "h"]
            .contains(&word.trim_end_matches(['.', ',', ';', ')', ':']));
        match words.last_mut() {
            Some(last) if is_unit && last.ends_with(|c: char| c.is_ascii_digit()) => {
                last.extend([" ", word]);
            }
            _ => words.push(word.to_owned()),
        }
    }
    let mut lines = Vec::new();
    let mut line = String::new();
    for word in words {
        if !line.is_empty() && line.width() + 1 + word.width() > width {
            lines.push(std::mem::take(&mut line));
        } else if !line.is_empty() {
            line.push(' ');
        }
        let mut used = line.width();
        for c in word.chars() {
            used += c.width().unwrap_or(0);
            if used > width {
                lines.push(std::mem::take(&mut line));
                used = c.width().unwrap_or(0);
            }
            line.push(c);
        }
    }
    lines.push(line);
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_fit_and_keep_a_figure_with_its_unit() {
        assert_eq!(wrap("it took 288 ms, then", 12), ["it took", "288 ms, then"]);
        assert_eq!(wrap("a 模型模型模型模型", 12), ["a", "模型模型模型", "模型"]);
    }

    #[test]
    fn a_name_cannot_drive_the_terminal() {
        assert_eq!(printable("a\u{1b}[2J\nb\u{202e}é"), "a\\u{1b}[2J\\nb\\u{202e}é");
    }
}
