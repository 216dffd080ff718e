//! The text reports' sentences and tables as markup.

use maud::html;

use super::Html;
use super::markup::{join, name, text, with_whole_times};
use crate::text::outline::{self, Block, Line, Tone};
use crate::{Input, Report};

const MAX_TABLE_ROWS: usize = 100;
const MAX_HEADING_LINES: usize = 2;
const FINDING_LABELS: &[&str] = &["Why", "Also", "Fix", "Next", ""];

/// Any report, in the words of its text. `arguments` go into the commands that it suggests.
pub fn of_report(report: &impl Report, arguments: &str) -> Html {
    titled(&outline::of_report(report, arguments), |_, rest| rest)
}

/// What was read, and what was wrong with it.
pub fn of_input(input: &Input) -> Html {
    blocks(&outline::of_input(input))
}

pub(super) fn blocks(all: &[Block]) -> Html {
    join(all.iter().map(block))
}

/// A whole text report: under each title its verdict, its findings, and then whatever `arrange`
/// makes of the title's number and a card with the rest.
pub(super) fn titled(all: &[Block], arrange: impl Fn(usize, Html) -> Html) -> Html {
    let is_title = |block: &Block| matches!(block, Block::Title { .. });
    let is_lead = |block: &&Block| matches!(block, Block::Title { .. } | Block::Paragraph { .. });
    let is_labelled = |block: &Block, labels: &[&str]| matches!(block, Block::Note { label, .. } if labels.contains(&label.as_str()));
    let card = |class: &str, parts: &[&[Block]]| {
        let has_content = parts.iter().any(|part| !part.is_empty());
        html! { @if has_content { section.(class) { @for part in parts { (blocks(part)) } } } }
    };
    let mut titles = 0..;
    let section = |section: &[Block]| {
        let (lead, rest) = section.split_at(section.iter().take_while(is_lead).count());
        let (before, rest) =
            rest.split_at(rest.iter().take_while(|it| !is_labelled(it, &["Why"])).count());
        let (findings, after) =
            rest.split_at(rest.iter().take_while(|it| is_labelled(it, FINDING_LABELS)).count());
        let figures = card("card", &[before, after]);
        let body = match section.first().filter(|first| is_title(first)).and_then(|_| titles.next())
        {
            Some(nth) => arrange(nth, figures),
            None => figures,
        };
        html! { article { header { (blocks(lead)) } (card("card finding", &[findings])) (body) } }
    };
    join(all.chunk_by(|_, next| !is_title(next)).map(section))
}

pub(super) fn block(block: &Block) -> Html {
    match block {
        Block::Title { name: title, figures } => {
            html! { h1 { (name(title)) " " small { (text(figures)) } } }
        }
        Block::Paragraph { tone, text } => {
            html! { p.(class(*tone)) { (sentences(text)) } }
        }
        Block::Note { label, text: command, is_command: true } => {
            note(label, html! { code { (text(command)) } })
        }
        // Set as close as it is here, "Not" before "Ruled out" would say the opposite.
        Block::Note { label, text, .. } if label == "Not" => note("Causes", sentences(text)),
        Block::Note { label, text, .. } => note(label, sentences(text)),
        Block::Table(lines) => table(lines),
    }
}

/// Without the offer of `--all`, which adds nothing to a page.
fn sentences(text: &str) -> Html {
    with_whole_times(
        &text.replace("; --all shows them", "").replace("; --all shows each in full", ""),
    )
}

pub fn note(label: &str, content: Html) -> Html {
    html! { div.note { b { (text(label)) } div { (content) } } }
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "plain",
        Tone::Strong => "strong",
        Tone::Quiet => "quiet",
        Tone::Culprit => "culprit",
    }
}

/// The first heading is that of the names.
pub fn table_of(headings: &[&str], rows: impl Iterator<Item = (String, Vec<String>)>) -> Html {
    let owned: Vec<String> = headings.iter().map(|&heading| heading.to_owned()).collect();
    let heading = owned.split_first().map(|(name, cells)| Line {
        tone: Tone::Quiet,
        name: name.clone(),
        cells: cells.to_vec(),
    });
    let rows = rows.map(|(name, cells)| Line { tone: Tone::Plain, name, cells });
    table(&heading.into_iter().chain(rows).collect::<Vec<_>>())
}

/// A column that is empty below its heading is left out, and so is a table without rows.
fn table(lines: &[Line]) -> Html {
    // A heading that runs over two lines has no name in the first.
    let unnamed = lines.iter().take_while(|line| line.name.is_empty()).count();
    let (headings, rows) = lines.split_at((unnamed + 1).min(MAX_HEADING_LINES).min(lines.len()));
    let Some(last_heading) = headings.last().filter(|_| !rows.is_empty()) else {
        return Html::default();
    };
    let cell = |line: &Line, column: usize| line.cells.get(column).cloned().unwrap_or_default();
    let columns: Vec<usize> = (0..last_heading.cells.len())
        .filter(|&column| rows.iter().any(|row| !cell(row, column).is_empty()))
        .collect();
    let heading = |&column: &usize| {
        let words: Vec<String> = headings.iter().map(|line| cell(line, column)).collect();
        words.join(" ").trim().to_owned()
    };
    let headings = [last_heading.name.clone()].into_iter().chain(columns.iter().map(heading));
    let row = |row: &Line| TableRow {
        class: class(row.tone),
        name: html! { (name(&row.name)) },
        cells: columns.iter().map(|&at| html! { (text(&cell(row, at))) }).collect(),
    };
    let more = rows.len().saturating_sub(MAX_TABLE_ROWS);
    html! {
        (table_of_markup(&Vec::from_iter(headings), rows.iter().take(MAX_TABLE_ROWS).map(row)))
        @if more > 0 { p.quiet { (more) " more rows; --json has them all." } }
    }
}

pub struct TableRow {
    pub class: &'static str,
    pub name: Html,
    pub cells: Vec<Html>,
}

/// Each cell carries its heading, for a screen on which a row has to wrap.
pub fn table_of_markup(headings: &[impl AsRef<str>], rows: impl Iterator<Item = TableRow>) -> Html {
    let headings = || headings.iter().map(|it| text(it.as_ref()));
    html! {
        div.scrolls { table {
            thead { tr { @for heading in headings() { th { (heading) } } } }
            tbody { @for row in rows { tr.(row.class) {
                th { (row.name) }
                @for (cell, heading) in row.cells.into_iter().zip(headings().skip(1)) {
                    td data-label=(heading) { (cell) }
                }
            } } }
        } }
    }
}
