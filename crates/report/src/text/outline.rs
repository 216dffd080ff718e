//! The text reports' prose and tables before they are laid out, so that a web page says the same.

use anstyle::Style;

use super::page::{BOLD, DIM, PLAIN, Page};
use super::{activity, analyze, findings, input};
use crate::{Analysis, Company, Finding, Group, Input, Report};

pub(crate) enum Block {
    Title {
        name: String,
        figures: String,
    },
    Paragraph {
        tone: Tone,
        text: String,
    },
    /// An empty label carries on from the note before.
    Note {
        label: String,
        text: String,
        is_command: bool,
    },
    /// The first lines are the headings.
    Table(Vec<Line>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tone {
    Plain,
    Strong,
    Quiet,
    Culprit,
}

pub(crate) struct Line {
    pub tone: Tone,
    pub name: String,
    pub cells: Vec<String>,
}

impl Block {
    pub(super) fn command(label: &str, command: &str) -> Block {
        Block::Note { label: label.to_owned(), text: command.to_owned(), is_command: true }
    }

    pub(super) fn prose(margin: &[(Style, &str)], style: Style, text: &str) -> Block {
        let text = text.to_owned();
        match margin {
            [(BOLD, label)] => {
                Block::Note { label: label.trim().to_owned(), text, is_command: false }
            }
            _ => Block::Paragraph { tone: tone(style), text },
        }
    }
}

impl Line {
    pub(super) fn new(style: Style, indent: usize, name: &str, cells: &[String]) -> Line {
        Line { tone: tone(style), name: "\u{2002}".repeat(indent) + name, cells: cells.to_vec() }
    }
}

fn tone(style: Style) -> Tone {
    match style {
        PLAIN => Tone::Plain,
        BOLD => Tone::Strong,
        DIM => Tone::Quiet,
        _ => Tone::Culprit,
    }
}

fn outline(write: impl FnOnce(&mut Page)) -> Vec<Block> {
    let mut page = Page::new(0);
    page.outline = Some(Vec::new());
    write(&mut page);
    page.outline.unwrap_or_default()
}

/// `arguments` go into the commands that it suggests.
pub(crate) fn of_report(report: &impl Report, arguments: &str) -> Vec<Block> {
    outline(|page| {
        page.arguments = arguments.to_owned();
        report.write_text(page);
    })
}

pub(crate) struct GroupOutline {
    /// The title, then a paragraph of percentiles.
    pub heading: Vec<Block>,
    pub verdict: Vec<Block>,
    pub tables: Vec<Block>,
    pub notes: Vec<Block>,
}

pub(crate) fn of_group(report: &Analysis, group: &Group) -> GroupOutline {
    let (percentile, is_ttft) = (report.percentile, report.metric == "ttft");
    GroupOutline {
        heading: outline(|page| analyze::write_heading(page, group, percentile, is_ttft)),
        verdict: outline(|page| analyze::write_verdict(page, group, percentile, is_ttft)),
        tables: outline(|page| {
            analyze::write_stages(page, group, percentile);
            if let Some(streams) = &group.streams {
                analyze::write_streams(page, streams, is_ttft);
            }
            activity::write_replicas(page, &group.replicas);
        }),
        notes: outline(|page| {
            page.shows_all = true;
            analyze::write_notes(page, group);
        }),
    }
}

/// The first note is `cause (size and evidence): summary`.
pub(crate) fn of_finding(finding: &Finding) -> Vec<Block> {
    outline(|page| findings::write(page, std::slice::from_ref(finding)))
}

pub(crate) fn of_company(all: &[Company]) -> Vec<Block> {
    outline(|page| all.iter().for_each(|company| activity::write_company(page, company)))
}

pub(crate) fn of_input(read: &Input) -> Vec<Block> {
    outline(|page| {
        input::write(page, read);
        read.warnings().iter().for_each(|warning| page.labelled("Fault", warning));
    })
}
