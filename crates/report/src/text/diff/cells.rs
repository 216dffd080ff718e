//! The cells and sentences that the text and the Markdown of a diff share.

use crate::number::{change, count, counted, figure, list, relative};
use crate::{Diff, DiffVerdict, FigureChange, GroupDiff, StageChange};

pub(super) const KEY: &str = "~ could be noise: the range of the change includes zero, or there is too little data for one. Stages are mean times on the critical path.";
pub(super) const GROUP_HEADINGS: [&str; 5] = ["verdict", "requests", "mean", "p99", "group"];

const MAX_STAGES: usize = 8;
const MAX_UNMATCHED: usize = 5;
/// A stage is shown if it holds, or changed by, this share of the mean or of the tail.
const MIN_SHOWN_SHARE: f64 = 0.02;

pub(super) struct Row<'a> {
    pub name: &'a str,
    pub cells: Vec<String>,
    pub is_stage: bool,
    pub is_notable: bool,
}

pub(super) fn headings(diff: &Diff) -> [String; 7] {
    let name = format!("{} (ms)", diff.metric);
    ["before", "after", "change", "range", "%", "in tail", &name].map(str::to_owned)
}

/// The figures, then the stages under the mean that they add up to, and a word on those left out.
pub(super) fn rows<'a>(
    diff: &Diff,
    group: &'a GroupDiff,
    shows_all: bool,
) -> (Vec<Row<'a>>, Option<String>) {
    let larger = |pair: [f64; 2]| pair[0].max(pair[1]);
    let mean: f64 = group.stages.iter().map(|stage| larger(stage.mean_ms)).sum();
    let tail: f64 = group.stages.iter().filter_map(|stage| stage.tail_ms.map(larger)).sum();
    let is_large_in_tail = |stage: &StageChange, share: f64| {
        stage.tail_change_ms.is_some_and(|ms| ms.abs() > share * tail)
    };
    let is_shown = |&(nth, stage): &(usize, &StageChange)| {
        let is_large = larger(stage.mean_ms) >= MIN_SHOWN_SHARE * mean
            || is_large_in_tail(stage, MIN_SHOWN_SHARE);
        shows_all || is_large && (nth < MAX_STAGES || is_large_in_tail(stage, diff.threshold))
    };
    let figures = group.figures.iter().map(|it| Row {
        name: &it.name,
        cells: compared([it.before_ms, it.after_ms], it.interval_ms, it.is_significant),
        is_stage: false,
        is_notable: it.is_significant && it.change_ms.abs() >= diff.threshold * it.before_ms,
    });
    let stages = group.stages.iter().enumerate().filter(is_shown).map(|(_, stage)| {
        let mut cells =
            compared(stage.mean_ms, stage.mean_change_interval_ms, stage.is_significant);
        let is_clear = stage.tail_change_interval_ms.is_some_and(|[low, high]| low * high > 0.0);
        cells.extend(stage.tail_change_ms.map(|ms| marked(change(ms), is_clear)));
        let is_notable = group.moved.iter().flatten().any(|name| *name == stage.name);
        Row { name: &stage.name, cells, is_stage: true, is_notable }
    });
    let rows: Vec<Row> = figures.chain(stages).collect();
    let n_hidden = (group.figures.len() + group.stages.len() - rows.len()) as u64;
    let hidden = format!("{} not shown; --all shows them.", counted(n_hidden, "smaller stage"));
    (rows, (n_hidden > 0).then_some(hidden))
}

fn compared([before, after]: [f64; 2], interval: Option<[f64; 2]>, is_clear: bool) -> Vec<String> {
    vec![
        figure(before),
        figure(after),
        marked(change(after - before), is_clear),
        interval.map(|ends| ends.map(change).join("..")).unwrap_or_default(),
        relative(before, after).filter(|_| is_clear).unwrap_or_default(),
    ]
}

fn marked(change: String, is_clear: bool) -> String {
    if is_clear || change == "0" { change } else { format!("~{change}") }
}

pub(super) fn of_group(group: &GroupDiff) -> Vec<String> {
    let cell = |name: &str| {
        let shown = |it: &FigureChange| marked(change(it.change_ms), it.is_significant) + " ms";
        group.figures.iter().find(|it| it.name == name).map(shown).unwrap_or_default()
    };
    vec![group.verdict.name().to_owned(), count(group.requests[1]), cell("mean"), cell("p99")]
}

pub(super) fn requests(group: &GroupDiff) -> String {
    if group.requests == [0, 0] {
        return "requests not counted".to_owned();
    }
    let paired = if group.is_paired { ", the same arrivals" } else { "" };
    let [before, after] = group.requests;
    format!("{} before, {} after{paired}", counted(before, "request"), count(after))
}

/// `None` for a single group, whose own verdict says it all.
pub(super) fn tally(diff: &Diff) -> Option<String> {
    let with = |verdict: DiffVerdict| {
        let number = diff.groups.iter().filter(|group| group.verdict == verdict).count() as u64;
        (number > 0).then(|| format!("{} {}", count(number), verdict.name()))
    };
    let parts: Vec<String> = DiffVerdict::ALL.into_iter().filter_map(with).collect();
    let groups = counted(diff.groups.len() as u64, "group");
    (diff.groups.len() > 1).then(|| format!("{groups}: {}.", list(&parts)))
}

pub(super) fn comparability(group: &GroupDiff) -> Option<String> {
    let sentence = |opening: &str, differs: bool| {
        let conditions = group.comparability.iter().filter(|it| it.differs == differs);
        let parts: Vec<String> = conditions.map(|it| it.summary.clone()).collect();
        (!parts.is_empty()).then(|| format!("{opening}: {}.", list(&parts)))
    };
    let sentences = [sentence("Different", true), sentence("Alike within noise", false)];
    sentences.into_iter().flatten().reduce(|first, second| format!("{first} {second}"))
}

pub(super) fn notes(diff: &Diff, shows_all: bool) -> Vec<String> {
    let sentence = |(presence, opening): (&str, &str)| {
        let mut names: Vec<String> = (diff.unmatched_groups.iter())
            .filter(|group| group.presence == presence)
            .map(|group| format!("{} ({})", group.name, counted(group.requests, "request")))
            .collect();
        if names.len() > MAX_UNMATCHED && !shows_all {
            let more = names.split_off(MAX_UNMATCHED).len();
            names.push(format!("{} more", count(more as u64)));
        }
        (!names.is_empty()).then(|| format!("{opening}, and so not compared: {}.", list(&names)))
    };
    let doubts = (!diff.doubts.is_empty())
        .then(|| format!("No gate can pass on this: {}.", list(&diff.doubts)));
    let drift = match diff.allows_for_drift {
        true => {
            let [before, after] = [0, 1].map(|side| diff.runs(side).count() as u64);
            let runs = counted(before, "run");
            format!(
                "Figures are means of {runs} before and {after} after. Ranges allow for drift between them."
            )
        }
        false => {
            "One run a side cannot show drift between runs, which looks like a change.".to_owned()
        }
    };
    [("new", "New"), ("vanished", "Vanished")]
        .into_iter()
        .filter_map(sentence)
        .chain(doubts)
        .chain([drift])
        .collect()
}
