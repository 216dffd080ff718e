//! The text of `tailsight diff`: the verdict, the figures behind it, and then the caveats.

mod cells;
mod markdown;

use super::input;
use super::page::{BOLD, CULPRIT, DIM, PLAIN, Page};
use super::table::Table;
use crate::number::counted;
use crate::{Diff, GroupDiff, Report};

/// Further groups get one line each.
const MAX_DETAILED_GROUPS: usize = 3;
const MAX_LISTED_GROUPS: usize = 20;

impl Report for Diff {
    fn write_text(&self, page: &mut Page) {
        if let Some(tally) = cells::tally(self) {
            page.paragraph(BOLD, &tally);
        }
        let (detailed, listed, n_hidden) = self.shown_groups(page.shows_all);
        detailed.iter().for_each(|group| write_group(page, self, group));
        if !listed.is_empty() {
            page.gap();
            let mut table = Table::new(&cells::GROUP_HEADINGS).left_aligning(&[0]);
            listed.iter().for_each(|group| table.row(PLAIN, cells::of_group(group), &group.name));
            table.write(page);
        }
        if n_hidden > 0 {
            page.paragraph(DIM, &format!("  {}", hidden_groups(n_hidden)));
        }
        page.gap();
        for sentence in cells::notes(self, page.shows_all) {
            page.labelled("Note", &sentence);
        }
        if !self.groups.iter().all(|group| group.figures.is_empty()) {
            page.labelled("Key", cells::KEY);
        }
        let runs = |side: usize| self.runs(side).map(move |run| (["Before", "After"][side], run));
        for (nth, (when, side)) in runs(0).chain(runs(1)).enumerate() {
            let label = if nth == 0 { "Read" } else { "" };
            input::write_labelled(page, label, &format!("{when}, {}: ", side.name), &side.input);
        }
    }
}

impl Diff {
    /// Those shown in full, those that get a line, and how many are left out.
    fn shown_groups(&self, shows_all: bool) -> (&[GroupDiff], &[GroupDiff], usize) {
        let n_detailed = if shows_all { usize::MAX } else { MAX_DETAILED_GROUPS };
        let (detailed, rest) = self.groups.split_at(n_detailed.min(self.groups.len()));
        let (listed, hidden) = rest.split_at(MAX_LISTED_GROUPS.min(rest.len()));
        (detailed, listed, hidden.len())
    }
}

fn hidden_groups(count: usize) -> String {
    format!("{} not shown; --all shows them.", counted(count as u64, "more group"))
}

fn write_group(page: &mut Page, diff: &Diff, group: &GroupDiff) {
    page.gap();
    page.title(&group.name, &cells::requests(group));
    page.gap();
    page.paragraph(BOLD, &group.summary);
    if !group.figures.is_empty() {
        page.gap();
        let (rows, hidden) = cells::rows(diff, group, page.shows_all);
        let headings = cells::headings(diff);
        let mut table = Table::new(&headings.each_ref().map(String::as_str));
        for row in rows {
            let style = if row.is_notable { CULPRIT } else { PLAIN };
            table.indented_row(style, row.cells, 2 * usize::from(row.is_stage), row.name);
        }
        table.write(page);
        if let Some(hidden) = hidden {
            page.hanging(&[(PLAIN, "  ")], DIM, &hidden);
        }
    }
    page.gap();
    if let Some(conditions) = cells::comparability(group) {
        page.labelled("Runs", &conditions);
    }
    for (nth, caveat) in group.caveats.iter().enumerate() {
        page.labelled(if nth == 0 { "Note" } else { "" }, caveat);
    }
}
