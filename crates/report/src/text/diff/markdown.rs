//! A diff as a comment on a pull request.

use super::{cells, hidden_groups};
use crate::text::printable;
use crate::{Diff, GroupDiff};

impl Diff {
    pub fn markdown(&self, shows_all: bool) -> String {
        let mut blocks = Vec::from_iter(cells::tally(self).map(|tally| format!("**{tally}**")));
        let (detailed, listed, n_hidden) = self.shown_groups(shows_all);
        detailed.iter().for_each(|group| blocks.extend(self.group_blocks(group, shows_all)));
        if !listed.is_empty() {
            let rows = listed.iter().map(|group| (escaped(&group.name), cells::of_group(group)));
            blocks.push(table(&cells::GROUP_HEADINGS, rows.collect()));
        }
        blocks.extend((n_hidden > 0).then(|| hidden_groups(n_hidden)));
        blocks.extend(cells::notes(self, shows_all).iter().map(|sentence| escaped(sentence)));
        let [before, after] =
            [0, 1].map(|side| Vec::from_iter(self.runs(side).map(|it| &*it.name)).join(", "));
        let inputs = format!("Before: {before}. After: {after}.");
        blocks.push(escaped(&format!("{inputs} {}", cells::KEY)));
        blocks.join("\n\n") + "\n"
    }

    fn group_blocks(&self, group: &GroupDiff, shows_all: bool) -> Vec<String> {
        let mut blocks = vec![
            format!("### {}: {}", escaped(&group.name), group.verdict.name()),
            escaped(&group.summary),
        ];
        let (rows, hidden) = cells::rows(self, group, shows_all);
        if !rows.is_empty() {
            let named = |row: cells::Row| {
                let indent = if row.is_stage { "&emsp;" } else { "" };
                (format!("{indent}{}", escaped(row.name)), row.cells)
            };
            let headings = cells::headings(self);
            let rows = rows.into_iter().map(named).collect();
            blocks.push(table(&headings.each_ref().map(String::as_str), rows));
        }
        let notes = [Some(cells::requests(group) + "."), cells::comparability(group), hidden];
        let notes = notes.iter().flatten().chain(&group.caveats);
        blocks.push(Vec::from_iter(notes.map(|note| format!("- {}", escaped(note)))).join("\n"));
        blocks
    }
}

/// The last heading is that of the name, as in a terminal, but here the name comes first. A column
/// that is empty in every row is left out.
fn table(headings: &[&str], rows: Vec<(String, Vec<String>)>) -> String {
    let Some((name, headings)) = headings.split_last() else { return String::new() };
    let cell = |cells: &[String], column: usize| escaped(cells.get(column).map_or("", |it| it));
    let columns: Vec<usize> = (0..headings.len())
        .filter(|&column| rows.iter().any(|(_, cells)| !cell(cells, column).is_empty()))
        .collect();
    let line = |first: &str, text: &dyn Fn(usize) -> String| {
        columns.iter().fold(format!("| {first} |"), |line, &at| format!("{line} {} |", text(at)))
    };
    let mut lines =
        vec![line(name, &|at| headings[at].to_owned()), line(":--", &|_| "--:".to_owned())];
    lines.extend(rows.iter().map(|(name, cells)| line(name, &|at| cell(cells, at))));
    lines.join("\n")
}

/// Text that cannot become markup, a link or a mention. It must not begin a line with a user's words.
fn escaped(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in printable(text).chars() {
        match c {
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => safe.extend(['\\', c]),
            '<' => safe.push_str("&lt;"),
            '>' => safe.push_str("&gt;"),
            '&' => safe.push_str("&amp;"),
            // Forges find mentions and links after unescaping, so only a break in the text helps.
            '@' | '#' => safe.extend([c, '\u{200b}']),
            '/' if safe.ends_with(':') => safe.extend(['\u{200b}', c]),
            '.' if safe.ends_with("www") => safe.extend(['\u{200b}', c]),
            _ => safe.push(c),
        }
    }
    safe
}
