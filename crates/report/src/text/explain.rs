//! `explain` as text: the two requests stage by stage, then a waterfall of each on one scale.

use std::collections::BTreeMap;

use super::input::file_name;
use super::page::{BOLD, CULPRIT, DIM, PLAIN, Page};
use super::table::Table;
use crate::number::{change, count, counted, duration, figure};
use crate::{Explanation, Holder, Report, Row, Timeline};

const BAR_WIDTH: usize = 14;
const MAX_INDENT: usize = 6;
const MAX_ROWS: usize = 40;
const MAX_ATTRIBUTES: usize = 4;
/// Below this share of the latency a gap is left out, and a span's details are.
const MINOR_SHARE: f64 = 0.01;
/// From this share a span keeps a row of its own, however many there are like it.
const MAJOR_SHARE: f64 = 0.2;
const MIN_REPEATS: usize = 4;

impl Report for Explanation {
    fn write_text(&self, page: &mut Page) {
        let size = counted(self.group_requests, "request");
        page.paragraph(BOLD, &format!("{}   {size}", self.group));
        page.gap();
        page.paragraph(BOLD, &self.verdict());
        page.gap();
        self.write_comparison(page);
        if let Some(inside) = &self.inside {
            page.gap();
            super::profile::write_inside(page, inside);
        }

        let scale = self.control.iter().fold(self.request.latency_ms, |a, b| a.max(b.latency_ms));
        let mut sources = Vec::new();
        write_waterfall(page, "Request", &self.request, self.holder.as_ref(), scale, &mut sources);
        if let Some(control) = &self.control {
            write_waterfall(page, "Typical request", control, None, scale, &mut sources);
        }
        page.gap();
        page.labelled("Key", "# holds the request up, - runs beside it, ? is unobserved. \"own\" is a row's own time on the critical path; these never overlap.");
        for (nth, source) in sources.iter().enumerate() {
            page.labelled("", &format!("[{}] {source}", nth + 1));
        }
        for (nth, caveat) in self.caveats.iter().enumerate() {
            page.labelled(if nth == 0 { "Note" } else { "" }, caveat);
        }
        super::input::write(page, &self.input);
    }
}

impl Holder {
    pub(crate) fn in_words(&self) -> String {
        let names = Vec::from_iter(self.spans.iter().map(|it| it.name.as_str())).join(", in ");
        format!("It was held up ({}) by request {}: {names}.", self.cause, self.request)
    }
}

impl Explanation {
    pub(crate) fn verdict(&self) -> String {
        let until = if self.metric == "ttft" { " to its first token" } else { "" };
        let took = format!("This request took {}{until}", duration(self.request.latency_ms));
        let Some(control) = &self.control else { return took + "." };
        let against = format!("{took}, a typical one {}.", duration(control.latency_ms));
        let top = self.stages.first().and_then(|stage| Some((stage, stage.difference_ms?)));
        match top.filter(|_| self.request.latency_ms > control.latency_ms) {
            Some((stage, more)) => {
                format!("{against} It spent {} more in {}.", duration(more), stage.name)
            }
            None => against,
        }
    }

    fn write_comparison(&self, page: &mut Page) {
        let headings = ["this", "typical", "change", "stage (ms on the critical path)"];
        let mut table = Table::new(&headings);
        let control = self.control.as_ref().map(|control| control.latency_ms);
        let cells = |this: f64, typical: Option<f64>| {
            let [typical, change] =
                typical.map(|t| [figure(t), change(this - t)]).unwrap_or_default();
            vec![figure(this), typical, change]
        };
        let is_major = |this: f64, typical: Option<f64>| {
            this >= MINOR_SHARE * self.request.latency_ms
                || typical.zip(control).is_some_and(|(part, whole)| part >= MINOR_SHARE * whole)
        };
        let (shown, folded): (Vec<_>, Vec<_>) = (self.stages.iter())
            .partition(|stage| page.shows_all || is_major(stage.request_ms, stage.control_ms));
        for (nth, stage) in shown.iter().enumerate() {
            let style = if nth == 0 && control.is_some() { CULPRIT } else { PLAIN };
            table.row(style, cells(stage.request_ms, stage.control_ms), &stage.name);
        }
        if !folded.is_empty() {
            let this = folded.iter().map(|stage| stage.request_ms).sum();
            let typical = folded.iter().map(|stage| stage.control_ms).sum();
            table.row(DIM, cells(this, typical), &counted(folded.len() as u64, "smaller stage"));
        }
        table.row(BOLD, cells(self.request.latency_ms, control), "total");
        table.write(page);
    }
}

fn write_waterfall(
    page: &mut Page,
    title: &str,
    timeline: &Timeline,
    holder: Option<&Holder>,
    scale: f64,
    sources: &mut Vec<String>,
) {
    page.gap();
    page.paragraph(BOLD, &format!("{title} {}", timeline.id));
    let mut facts = vec![format!(
        "{} (p{})",
        duration(timeline.latency_ms),
        (timeline.percentile * 10.0).floor() / 10.0
    )];
    facts.extend((timeline.status != "ok").then(|| timeline.status.replace('_', " ")));
    facts.extend(timeline.started_at.as_ref().map(|time| format!("at {time}")));
    facts.extend(timeline.rows.first().into_iter().flat_map(attributes));
    page.paragraph(PLAIN, &facts.join(", "));

    let headings = ["start", "end", "own", "", "timestamps", "span (ms)"];
    let mut table = Table::new(&headings).left_aligning(&[3, 4]);
    let minor = MINOR_SHARE * timeline.latency_ms;
    let lines = lines(timeline, page.shows_all);
    let limit = if page.shows_all { usize::MAX } else { MAX_ROWS };
    // In a long waterfall, what held the request up comes before what merely started early.
    let mut lengths: Vec<f64> = lines.iter().map(Line::importance).collect();
    lengths.sort_by(|a, b| b.total_cmp(a));
    let least = lengths.get(limit).copied().unwrap_or(f64::NEG_INFINITY);
    let mut shown = 0;
    for line in lines.iter().filter(|line| line.importance() > least || line.row.depth == 0) {
        shown += 1;
        let row = line.row;
        let source = describe_source(row);
        let number = sources.iter().position(|known| *known == source).unwrap_or_else(|| {
            sources.push(source);
            sources.len() - 1
        });
        let own = if line.own_ms > 0.0 { figure(line.own_ms) } else { String::new() };
        let origin = format!("[{}] {}", number + 1, row.origin);
        let cells = vec![
            figure(row.start_ms),
            figure(line.end_ms),
            own,
            bar(row.start_ms, line.end_ms, mark(row), scale),
            origin,
        ];
        let indent = (row.depth as usize).min(MAX_INDENT);
        let name = match line.count {
            1 => row.name.clone(),
            many => format!("{} x {}", row.name, count(many)),
        };
        table.indented_row(if row.is_blocking { PLAIN } else { DIM }, cells, indent, &name);
        let mut details: Vec<String> = row.note.iter().cloned().collect();
        if row.depth > 0 && line.count == 1 && (row.critical_ms >= minor || page.shows_all) {
            details.extend(
                row.model
                    .iter()
                    .filter(|model| !row.name.contains(*model))
                    .map(|model| format!("model {model}")),
            );
            details.extend(attributes(row));
        }
        if !details.is_empty() {
            table.indented_row(DIM, Vec::new(), indent + 1, &details.join(", "));
        }
    }
    if shown < lines.len() {
        let more = counted((lines.len() - shown) as u64, "shorter row");
        table.row(DIM, Vec::new(), &format!("{more} (--all)"));
    }
    for (depth, span) in holder.iter().flat_map(|it| it.spans.iter().enumerate()) {
        let cells = vec![
            figure(span.start_ms),
            figure(span.end_ms),
            String::new(),
            bar(span.start_ms, span.end_ms, "=", scale),
            "its holder".to_owned(),
        ];
        table.indented_row(CULPRIT, cells, depth, &span.name);
    }
    table.write(page);
    if let Some(holder) = holder {
        page.labelled("Held", &holder.in_words());
    }
    timeline.company.iter().for_each(|company| super::activity::write_company(page, company));
}

/// A row, or the repeats of a stage, none of which held the request up much by itself.
struct Line<'a> {
    row: &'a Row,
    count: u64,
    end_ms: f64,
    own_ms: f64,
}

impl Line<'_> {
    fn importance(&self) -> f64 {
        let length = self.end_ms - self.row.start_ms;
        if self.row.is_blocking { length } else { -1.0 / (1.0 + length) }
    }
}

fn lines(timeline: &Timeline, shows_all: bool) -> Vec<Line<'_>> {
    let minor = MINOR_SHARE * timeline.latency_ms;
    let mut counts = BTreeMap::<&str, usize>::new();
    timeline.rows.iter().for_each(|row| *counts.entry(&row.stage).or_default() += 1);
    let (mut lines, mut folded) = (Vec::<Line>::new(), BTreeMap::<&str, usize>::new());
    for row in &timeline.rows {
        let is_repeat = counts[row.stage.as_str()] >= MIN_REPEATS
            && row.critical_ms < MAJOR_SHARE * timeline.latency_ms;
        let follows_its_like = |last: &Line| {
            last.row.stage == row.stage && last.row.critical_ms.max(row.critical_ms) < minor
        };
        let into = match is_repeat {
            _ if shows_all => lines.len(),
            true => *folded.entry(&row.stage).or_insert(lines.len()),
            false => lines.len() - usize::from(lines.last().is_some_and(follows_its_like)),
        };
        match lines.get_mut(into) {
            Some(line) => {
                line.count += 1;
                line.end_ms = line.end_ms.max(row.end_ms);
                line.own_ms += row.critical_ms;
            }
            None if !shows_all
                && !is_repeat
                && row.origin == "unobserved"
                && row.end_ms - row.start_ms < minor => {}
            None => lines.push(Line { row, count: 1, end_ms: row.end_ms, own_ms: row.critical_ms }),
        }
    }
    lines.retain(|it| {
        shows_all || it.row.origin != "unobserved" || it.count == 1 || it.own_ms >= minor
    });
    lines
}

fn mark(row: &Row) -> &'static str {
    match (row.origin.as_str(), row.is_blocking) {
        ("unobserved", _) => "?",
        (_, true) => "#",
        (_, false) => "-",
    }
}

fn bar(start_ms: f64, end_ms: f64, mark: &str, scale: f64) -> String {
    let cell = |ms: f64| (ms / scale.max(f64::MIN_POSITIVE) * BAR_WIDTH as f64).round() as usize;
    let first = cell(start_ms).min(BAR_WIDTH - 1);
    let length = cell(end_ms).min(BAR_WIDTH).saturating_sub(first).max(1);
    format!("{:<BAR_WIDTH$}", " ".repeat(first) + &mark.repeat(length))
}

fn attributes(row: &Row) -> Vec<String> {
    // Stock instrumentation puts these on every span, and they tell no request from another.
    const TRANSPORT: [&str; 8] = [
        "http.",
        "net.",
        "network.",
        "url.",
        "server.",
        "client.address",
        "client.port",
        "user_agent.",
    ];
    let is_telling = |key: &str, value: &str| {
        !TRANSPORT.iter().any(|it| key.starts_with(it))
            || (key.ends_with("status_code") && value >= "300")
    };
    let shown = row
        .attributes
        .iter()
        .filter(|(key, value)| value.len() <= 40 && is_telling(key, value))
        .take(MAX_ATTRIBUTES);
    shown.map(|(key, value)| format!("{key}={value}")).collect()
}

fn describe_source(row: &Row) -> String {
    let clock = match row.clock.as_str() {
        "none" => "no clock".to_owned(),
        clock => format!("{clock} clock"),
    };
    let host = row.instance.iter().filter(|instance| !row.source.starts_with(*instance));
    let mut parts = vec![file_name(&row.source).to_owned(), clock];
    parts.extend(row.service.iter().chain(host).cloned());
    parts.join(", ")
}
