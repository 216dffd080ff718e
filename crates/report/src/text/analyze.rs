//! `analyze` as text: for each group the verdict, one ranked table, and the caveats.

use super::page::{BOLD, CULPRIT, DIM, PLAIN, Page};
use super::table::Table;
use super::{activity, findings};
use crate::number::{change, count, counted, duration, figure, fine_percent, percent};
use crate::{
    Analysis, CauseId, Finding, Group, NextCheck, Replica, Report, Split, Stage, Streams, Strength,
};

const MAX_GROUPS_IN_FULL: usize = 3;
const MAX_GROUPS_LISTED: usize = 12;
const MAX_STAGE_ROWS: usize = 5;
/// A page has more room than a terminal's first screen.
const MAX_STAGE_ROWS_ON_PAGE: usize = 10;
/// A stage below this share of both the tail's excess and the typical request is a detail.
const MINOR_SHARE: f64 = 0.01;

impl Report for Analysis {
    fn write_text(&self, page: &mut Page) {
        if self.groups.is_empty() {
            page.paragraph(
                BOLD,
                "No requests to analyse: no span has a start, an end and a place in a request.",
            );
        }
        // A stray request, or a small endpoint with nothing wrong, gets a line.
        let largest = self.groups.first().map_or(0, |group| group.requests);
        let is_stray = |group: &Group| {
            20 * group.requests < largest && (group.requests < 30 || group.findings.is_empty())
                || is_untimed(group) && self.groups.len() > 1
        };
        let (mut in_full, mut rest, shows_all) = (0, Vec::new(), page.shows_all);
        for group in &self.groups {
            if shows_all || (in_full < MAX_GROUPS_IN_FULL && !is_stray(group)) {
                in_full += 1;
                write_group(page, group, self.percentile, self.metric == "ttft");
            } else {
                rest.push(group);
            }
        }
        write_other_groups(page, &rest);
        super::input::write(page, &self.input);
        let has_command = |group: &Group| {
            matches!(
                group.findings.first().and_then(Finding::next_check),
                Some(NextCheck::Command(_))
            )
        };
        if self.groups.first().is_some_and(|group| !has_command(group)) {
            page.command("Next", &format!("tailsight explain {}", page.arguments));
        }
    }
}

fn write_group(page: &mut Page, group: &Group, percentile: f64, is_ttft: bool) {
    page.gap();
    write_heading(page, group, percentile, is_ttft);
    if let Some(sampling) = &group.tail_sampling {
        page.paragraph(BOLD, &sampling.sentence());
    }
    if let Some(streams) = &group.streams {
        write_streams(page, streams, is_ttft);
    }
    page.gap();
    write_verdict(page, group, percentile, is_ttft);
    page.gap();
    write_stages(page, group, percentile);
    page.gap();
    let is_of_replica =
        |it: &Finding| matches!(it.cause, CauseId::Imbalance | CauseId::SlowInstance);
    let blamed = group.findings.first().filter(|it| is_of_replica(it)).map(Finding::summary);
    // A random id is named by its address, with its start in brackets.
    let is_named = |it: &Replica| {
        let mut parts = it.name.split([' ', '(', ')']).filter(|it| !it.is_empty());
        blamed.as_ref().is_some_and(|summary| parts.any(|part| summary.contains(part)))
    };
    for replicas in group.replicas.chunk_by(|a, b| a.service == b.service) {
        if page.shows_all || replicas.iter().any(is_named) {
            activity::write_replicas(page, replicas);
        }
    }
    findings::write(page, &group.findings);
    write_notes(page, group);
}

pub(super) fn write_verdict(page: &mut Page, group: &Group, percentile: f64, is_ttft: bool) {
    if group.requests > 1 {
        page.paragraph(BOLD, &verdict(group, percentile, is_ttft));
    }
    if let Some(slo) = &group.slo {
        let typical =
            if group.latency_ms.p50 > slo.limit_ms { ", the typical one too" } else { "" };
        let over = format!(
            "{} of requests miss the objective of {}",
            fine_percent(slo.share_over),
            duration(slo.limit_ms)
        );
        page.paragraph(BOLD, &format!("{over}{typical}."));
    }
    // With no stage known to be the model, its share is not known either.
    let has_model = group.typical_split.model_ms + group.tail_split.model_ms > 0.0;
    if has_model && (page.has_room() || group.findings.is_empty()) {
        page.paragraph(PLAIN, &splits(group));
    }
}

pub(super) fn write_notes(page: &mut Page, group: &Group) {
    let were_sought = !(group.ruled_out.is_empty() && group.not_checked.is_empty());
    if group.findings.is_empty() && group.tail_is_notable && were_sought && !is_healthy(group) {
        page.labelled("Why", "No cause stands out.");
    }
    findings::write_when(page, group);
    group.inside.iter().for_each(|inside| super::profile::write_inside(page, inside));
    // An engine's limits are what the remedy for a wait in it turns on.
    let is_of_engine = |it: &Finding| {
        matches!(it.cause, CauseId::Saturation | CauseId::HeadOfLine | CauseId::KvPreemption)
            && group.workers.iter().any(|it| it.engine.is_some())
    };
    if page.has_room() || group.findings.first().is_none_or(is_of_engine) {
        activity::write_workers(page, &group.workers);
    }
    // What was not checked could not overturn a mechanism that was seen.
    let is_settled = is_healthy(group)
        || group
            .findings
            .first()
            .is_some_and(|it| matches!(it.strength, Strength::Direct | Strength::Counters));
    let ruled_out = if page.has_room() { &group.ruled_out[..] } else { &[] };
    let not_checked = if page.has_room() || !is_settled { &group.not_checked[..] } else { &[] };
    findings::write_the_rest(page, ruled_out, not_checked);
    for (nth, caveat) in group.caveats.iter().enumerate() {
        page.labelled(if nth == 0 { "Note" } else { "" }, caveat);
    }
}

pub(super) fn write_heading(page: &mut Page, group: &Group, percentile: f64, is_ttft: bool) {
    let mut size = counted(group.requests, "request");
    if (group.estimated_requests - group.requests as f64).abs() >= 0.5 {
        size += &format!(" sampled from {}", figure(group.estimated_requests));
    }
    if let (Some(recorded), Some(rate)) = (group.recorded_ms, group.requests_per_second) {
        size += &format!(" over {} ({}/s)", duration(recorded), figure(rate));
    }
    page.title(&group.name, &size);
    let latency = &group.latency_ms;
    let mut points = vec![(50.0, latency.p50), (95.0, latency.p95), (99.0, latency.p99)];
    if points.iter().all(|point| point.0 != percentile) {
        points.push((percentile, group.percentile_ms));
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
    }
    let mut figures: Vec<String> =
        points.iter().map(|(at, ms)| format!("p{at} {}", duration(*ms))).collect();
    figures.push(format!("max {}", duration(latency.max)));
    if group.failures.total > 0 {
        let share = group.failures.share;
        figures.push(format!("{} failed ({})", count(group.failures.total), fine_percent(share)));
    }
    let metric = if is_ttft { "TTFT   " } else { "" };
    page.paragraph(PLAIN, &format!("{metric}{}", figures.join("   ")));
}

pub(super) fn write_streams(page: &mut Page, streams: &Streams, is_ttft: bool) {
    let rows = [
        if is_ttft {
            ("end to end", Some(streams.end_to_end_ms))
        } else {
            ("time to first token", Some(streams.ttft_ms))
        },
        ("time per output token", streams.time_per_output_token_ms),
        ("longest stall", streams.longest_stall_ms),
    ];
    let mut table = Table::new(&["p50", "p95", "p99", "of the streams, in ms"]);
    for (name, times) in rows {
        if let Some(times) = times {
            table.row(PLAIN, [times.p50, times.p95, times.p99].map(figure).to_vec(), name);
        }
    }
    table.write(page);
}

/// An overloaded service has an even spread too, so its queues must be short.
fn is_healthy(group: &Group) -> bool {
    let queued: f64 =
        group.stages.iter().filter(|it| it.kind == "queue").map(|it| it.typical_ms).sum();
    group.tail_is_ordinary
        && group.requests >= 100
        && group.findings.is_empty()
        && group.episodes.is_empty()
        && group.failures.in_tail == 0
        && queued < 0.3 * group.latency_ms.p50
        && group.slo.as_ref().is_none_or(|slo| group.percentile_ms <= slo.limit_ms)
}

fn verdict(group: &Group, percentile: f64, is_ttft: bool) -> String {
    let slowest = match group.tail_requests {
        1 => format!("The slowest of {} takes", count(group.requests)),
        tail if group.tail_widened || group.requests < 100 => {
            format!("The slowest {} of {} take", count(tail), count(group.requests))
        }
        _ => format!("The slowest {}% take", ((100.0 - percentile) * 1e6).round() / 1e6),
    };
    let until = if is_ttft { " to the first token" } else { "" };
    let gap = format!("{} longer{until}", duration(group.tail_excess_ms));
    if !group.tail_is_notable {
        return format!(
            "{slowest} only {gap} than a typical request: there is no tail to speak of."
        );
    }
    let mut verdict = match is_healthy(group) {
        true => format!(
            "The tail is healthy. {slowest} {gap} than a typical request, which is ordinary spread."
        ),
        false => format!("{slowest} {gap} than a typical request."),
    };
    let Some((top, others)) = group.stages.split_first() else { return verdict };
    let of = match group.outliers_ms > 0.0 {
        true => "Outliers aside, ",
        false => "",
    };
    verdict += &match share(group, top) {
        share if share > 1.005 => format!(
            " {of}{} is in {}",
            if of.is_empty() { "All of that" } else { "all of that" },
            top.name
        ),
        share => format!(" {of}{} of that is in {}", percent(share), top.name),
    };
    if let Some(second) = others.first().filter(|stage| share(group, stage) >= 0.25) {
        verdict += &format!(", and {} in {}", percent(share(group, second)), second.name);
    }
    verdict + "."
}

/// Of the excess that the stages account for.
fn share(group: &Group, stage: &Stage) -> f64 {
    match group.tail_excess_ms - group.outliers_ms {
        whole if whole > 0.0 => stage.tail_excess_ms / whole,
        _ => 0.0,
    }
}

fn splits(group: &Group) -> String {
    let shares = |split: &Split| {
        let total = (split.model_ms + split.waiting_ms + split.other_ms).max(f64::MIN_POSITIVE);
        [split.model_ms, split.waiting_ms, split.other_ms].map(|part| percent(part / total))
    };
    let [model, waiting, other] = shares(&group.typical_split);
    let typical = format!("{model} model, {waiting} waiting, {other} other");
    match group.requests {
        1 => format!("This request is {typical}."),
        _ => format!(
            "A typical request is {typical}; a slow one {}.",
            shares(&group.tail_split).join(", ")
        ),
    }
}

pub(super) fn write_stages(page: &mut Page, group: &Group, percentile: f64) {
    let (shown, folded) = choose_rows(group, page);
    let if_fixed = format!("p{percentile} if");
    let mut table = Table::new(&["tail", "95%", "", "", "", "", &if_fixed, ""]).left_aligning(&[1]);
    let has_intervals = shown.iter().any(|stage| stage.tail_excess_interval_ms.is_some());
    let range = if has_intervals { "range" } else { "" };
    let headings = ["excess", range, "share", "p50", "p95", "p99", "fixed"];
    table.row(DIM, headings.map(str::to_owned).to_vec(), "stage (times in ms)");
    for (nth, stage) in shown.iter().enumerate() {
        let mut cells = excess_cells(group, stage.tail_excess_ms, stage.tail_excess_interval_ms);
        let durations = &stage.duration_ms;
        cells.extend([durations.p50, durations.p95, durations.p99].map(figure));
        cells.push(match stage.if_fixed_ms {
            Some(fixed) if fixed < group.percentile_ms * 0.99 => figure(fixed),
            Some(_) => "~".to_owned(),
            None => String::new(),
        });
        // In a model's own group, its name before every phase only takes up room.
        let phase =
            stage.name.strip_prefix(&format!("{} ", group.name.split(" [").next().unwrap_or("")));
        let mut name = phase.filter(|_| stage.basis.is_some()).unwrap_or(&stage.name).to_owned();
        if stage.is_container {
            cells[..3].fill(String::new());
            name += " (whole)";
        } else if stage.kind == "unobserved" && !name.starts_with("unobserved") {
            name += " (unobserved)";
        }
        table.row(if nth == 0 && group.tail_is_notable { CULPRIT } else { PLAIN }, cells, &name);
    }
    if !folded.is_empty() {
        let excess = folded.iter().map(|stage| stage.tail_excess_ms).sum();
        let gaps = folded.iter().all(|stage| stage.kind == "unobserved");
        let noun = if gaps { "unobserved gap" } else { "smaller stage" };
        table.row(DIM, excess_cells(group, excess, None), &counted(folded.len() as u64, noun));
    }
    if group.outliers_ms > 0.0 {
        table.row(PLAIN, vec![change(group.outliers_ms)], "outliers");
    }
    table.write(page);
}

fn excess_cells(group: &Group, excess: f64, interval: Option<[f64; 2]>) -> Vec<String> {
    let whole = group.tail_excess_ms - group.outliers_ms;
    let share = if whole > 0.0 { excess / whole } else { 0.0 };
    let interval = interval.filter(|_| share.abs() >= MINOR_SHARE);
    let range = interval.map(|[low, high]| format!("{}..{}", figure(low), figure(high)));
    vec![change(excess), range.unwrap_or_default(), percent(share)]
}

/// Keeps the stages that matter to the tail or to the typical request, then, on a page with
/// room, the other named ones.
fn choose_rows<'a>(group: &'a Group, page: &Page) -> (Vec<&'a Stage>, Vec<&'a Stage>) {
    let most = if page.has_room() { MAX_STAGE_ROWS_ON_PAGE } else { MAX_STAGE_ROWS };
    let weight = |stage: &Stage| {
        let of_typical = stage.typical_ms / group.latency_ms.p50.max(f64::MIN_POSITIVE);
        share(group, stage).abs().max(of_typical / 2.0)
    };
    let mut ranked: Vec<usize> = (0..group.stages.len()).collect();
    let rank = |&idx: &usize| match (&group.stages[idx], weight(&group.stages[idx])) {
        (_, weight) if weight >= MINOR_SHARE || idx == 0 => Some(1.0 + weight),
        (stage, _) if stage.kind == "unobserved" || !page.has_room() => None,
        (stage, _) if stage.is_container && stage.basis.is_some() => None,
        (stage, _) => Some(stage.duration_ms.p99 / (1.0 + stage.duration_ms.p99)),
    };
    if !page.shows_all {
        ranked.retain(|idx| rank(idx).is_some());
        ranked.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));
        ranked.truncate(most);
        ranked.sort_unstable();
    }
    let (shown, folded): (Vec<_>, Vec<_>) =
        group.stages.iter().enumerate().partition(|(idx, _)| ranked.binary_search(idx).is_ok());
    let [mut shown, folded] =
        [shown, folded].map(|rows| rows.into_iter().map(|row| row.1).collect::<Vec<_>>());
    shown.sort_by_key(|stage| stage.is_container);
    (shown, folded)
}

fn is_untimed(group: &Group) -> bool {
    group.latency_ms.max == 0.0 && group.failures.total == group.requests
}

fn write_other_groups(page: &mut Page, groups: &[&Group]) {
    if groups.is_empty() {
        return;
    }
    page.gap();
    if let [only] = groups {
        let (size, p50) = (counted(only.requests, "request"), duration(only.latency_ms.p50));
        let figures = if is_untimed(only) { size } else { format!("{size}, p50 {p50} (--all)") };
        return page.labelled("More", &format!("{}: {figures}.", only.name));
    }
    let heading = counted(groups.len() as u64, "more group");
    page.paragraph(BOLD, &format!("{heading}; --all shows each in full"));
    let mut table = Table::new(&["requests", "p50", "p99", "group: top stage (times in ms)"]);
    for group in groups.iter().take(MAX_GROUPS_LISTED) {
        let top = group.stages.first().filter(|_| group.tail_is_notable);
        let name = [Some(&group.name), top.map(|stage| &stage.name)].into_iter().flatten();
        let latency = &group.latency_ms;
        let mut cells = vec![count(group.requests), figure(latency.p50), figure(latency.p99)];
        cells.truncate(if is_untimed(group) { 1 } else { 3 });
        table.row(PLAIN, cells, &name.cloned().collect::<Vec<_>>().join(": "));
    }
    if let Some(rest) = groups.get(MAX_GROUPS_LISTED..).filter(|rest| !rest.is_empty()) {
        let requests = rest.iter().map(|group| group.requests).sum();
        table.row(DIM, vec![count(requests)], &counted(rest.len() as u64, "smaller group"));
    }
    table.write(page);
}
