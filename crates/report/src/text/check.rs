//! A budget check: the verdict, then for each group what failed and a table of every limit.

use super::input;
use super::page::{BOLD, CULPRIT, PLAIN, Page};
use super::table::Table;
use crate::number::{count, counted, duration, figure, fine_percent, list, percent};
use crate::{BudgetCheck, CheckedGroup, CheckedLimit, LimitOutcome, LimitUnit, Report};

impl Report for BudgetCheck {
    fn write_text(&self, page: &mut Page) {
        let has_failed = self.verdict == LimitOutcome::Failed;
        page.paragraph(if has_failed { CULPRIT } else { BOLD }, &self.summary);
        let mut groups: Vec<&CheckedGroup> = self.groups.iter().collect();
        groups.sort_by_key(|group| group.with_outcome(LimitOutcome::Failed).next().is_none());
        groups.into_iter().for_each(|group| write_group(page, group));
        page.gap();
        if !self.uncovered_groups.is_empty() {
            let names = list(&self.uncovered_groups);
            page.labelled("Note", &format!("The budget sets nothing for {names}."));
        }
        let mut limits = self.groups.iter().flat_map(|group| &group.limits);
        if limits.any(|limit| limit.headroom.is_some_and(|headroom| headroom < 0.0)) {
            page.command("Next", &format!("tailsight analyze {}", page.arguments));
        }
        input::write(page, &self.input);
    }
}

fn write_group(page: &mut Page, group: &CheckedGroup) {
    page.gap();
    let figures = [
        group.requests.map(|requests| counted(requests, "request")),
        group.timeout_ms.map(|ms| format!("timeout {}", duration(ms))),
        (group.network_ms > 0.0).then(|| format!("network +{}", duration(group.network_ms))),
    ];
    page.title(&group.name, &figures.into_iter().flatten().collect::<Vec<_>>().join("   "));
    page.gap();
    for limit in group.with_outcome(LimitOutcome::Failed) {
        page.hanging(&[(CULPRIT, "FAIL  ")], PLAIN, &limit.message);
    }
    page.gap();
    write_table(page, group);
    page.gap();
    if let Some(sentence) = past_timeout(group) {
        page.labelled("Late", &sentence);
    }
    write_not_checked(page, group);
    group.warnings.iter().for_each(|warning| page.labelled("Note", warning));
}

fn write_table(page: &mut Page, group: &CheckedGroup) {
    let has_figure = |limit: &&CheckedLimit| limit.measured.is_some() || limit.bounds.is_some();
    let mut limits = group.limits.iter().filter(has_figure).peekable();
    if limits.peek().is_none() {
        return;
    }
    let mut table =
        Table::new(&["", "measured", "limit", "headroom", "of budget", ""]).left_aligning(&[0]);
    for limit in limits {
        let (style, mark) = match limit.outcome {
            LimitOutcome::Passed => (PLAIN, "ok"),
            LimitOutcome::Failed => (CULPRIT, "FAIL"),
            LimitOutcome::NotChecked => (PLAIN, "?"),
        };
        let signed = |amount: f64| {
            format!("{}{}", if amount < 0.0 { "-" } else { "" }, limit.unit.show(amount.abs()))
        };
        let cells = [
            Some(mark.to_owned()),
            limit.measured.map(signed).or(limit.bounds.map(|bounds| range(limit.unit, bounds))),
            limit.limit.map(signed),
            limit.headroom.map(signed),
            limit.share_of_budget.map(percent),
        ];
        table.row(style, cells.map(Option::unwrap_or_default).to_vec(), &limit.title());
    }
    table.write(page);
}

fn range(unit: LimitUnit, bounds: (f64, Option<f64>)) -> String {
    match bounds {
        (low, None) => format!("over {}", unit.show(low)),
        (low, Some(high)) if low <= 0.0 => format!("up to {}", unit.show(high)),
        (low, Some(high)) if unit == LimitUnit::Ms => {
            format!("{}-{} ms", figure(low), figure(high))
        }
        (low, Some(high)) => format!("{}-{}", unit.show(low), unit.show(high)),
    }
}

/// Limits with one reason share a line.
fn write_not_checked(page: &mut Page, group: &CheckedGroup) {
    let mut by_reason: Vec<(&str, Vec<String>)> = Vec::new();
    for limit in group.with_outcome(LimitOutcome::NotChecked) {
        match by_reason.iter_mut().find(|(reason, _)| *reason == limit.message) {
            Some((_, titles)) => titles.push(limit.title()),
            None => by_reason.push((&limit.message, vec![limit.title()])),
        }
    }
    for (reason, titles) in by_reason {
        page.labelled("?", &format!("Not checked: {}. {reason}", list(&titles)));
    }
}

fn past_timeout(group: &CheckedGroup) -> Option<String> {
    let past = group.past_timeout.as_ref().filter(|past| past.requests > 0)?;
    let fates = [
        (past.completed, "ran to the end after the caller had given up"),
        (past.fell_back, "used a fallback"),
        (past.timed_out, "ended as timed out"),
        (past.errors, "ended in an error"),
        (past.rejected, "ended as rejected"),
    ];
    let fates: Vec<String> = (fates.iter().filter(|(requests, _)| *requests > 0))
        .map(|(requests, fate)| format!("{} {fate}", count(*requests)))
        .collect();
    Some(format!(
        "{} ({}) went past the timeout: {}.",
        counted(past.requests, "request"),
        fine_percent(past.share),
        list(&fates)
    ))
}
