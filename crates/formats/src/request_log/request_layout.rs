//! Settles how to read a log with one row for each request.

use tailsight_model::time::{SECOND, Unit};
use tailsight_model::{Clock, Nanos, Origin, Role, StageKind, Status};

use super::durations::{self, StageColumn, columns};
use super::fields::Fields;
use super::instants::{Hints, InstantColumn, QUEUED};
use super::meaning::{Edge, Meaning};
use super::statistics::most;
use super::table::{Column, Content, Table};
use super::time_column::{TimeColumn, titles};
use super::timeline::Timeline;
use crate::dialects::is_server_timing;
use crate::row::Row;

pub(super) const NO_TIMES: &str = "no column says how long a request took. Tailsight expects a \
    total such as `latency_ms`, stages such as `queue_ms`, or a `start` and an `end`, as numbers \
    or dates";

/// Fewer rows without timings are faults, and no kind of message.
const MIN_OTHER_MESSAGES: usize = 5;

static BETWEEN_INSTANTS: Role = Role::new(None, Origin::Observed, "two timestamp columns");
/// The name `tokenized_to_batched` must not be taken for tokenising.
static UNNAMED_GAP: Role =
    Role::new(Some(StageKind::Other), Origin::Observed, "two timestamp columns");

/// A stage between two instants of the series.
#[derive(Clone, Debug)]
pub(super) struct Interval {
    pub name: String,
    pub from: usize,
    pub to: usize,
    pub role: &'static Role,
}

#[derive(Clone, Debug)]
pub(super) struct RequestLayout {
    pub timeline: Timeline,
    /// Whether the series ends where the request does.
    pub series_is_whole: bool,
    pub total: Option<TimeColumn>,
    /// Either these or `intervals` are empty.
    pub stages: Vec<StageColumn>,
    pub intervals: Vec<Interval>,
    /// By how much the stages can exceed the total through rounding alone.
    pub rounding: Nanos,
    /// Given by the user.
    pub unit: Option<Unit>,
    /// No request that succeeded took no time, so a failure that did was never timed.
    pub is_zero_untimed: bool,
    pub has_other_messages: bool,
    pub ttft: Option<TimeColumn>,
    /// The first with a value names the request.
    pub names: Vec<usize>,
    pub request_id: Option<usize>,
    pub trace_id: Option<usize>,
    pub span_id: Option<usize>,
    /// Two requests can share a whole second, and all else; they cannot share a finer time.
    pub has_fine_times: bool,
}

impl RequestLayout {
    pub(super) fn settle(
        table: &Table,
        unit: Option<Unit>,
        notes: &mut Vec<String>,
    ) -> Result<RequestLayout, String> {
        let mut total = durations::total(table);
        let mut stages = durations::stages(table, notes);
        let hints = Hints {
            unit,
            total: total.as_ref().filter(|total| !total.lacks_unit()),
            has_durations: total.is_some() || !stages.is_empty(),
        };
        let timeline = Timeline::settle(table, &hints, notes)?;
        durations::settle_units(table, &timeline, unit, &mut total, &mut stages, notes)?;

        if total.is_none() && timeline.series.is_empty() {
            total = durations::take_unnamed_total(table, &mut stages);
            notes.extend(total.iter().map(|total| {
                format!(
                    "`{}` holds the other stages, and was taken for the whole request. Name it \
                     `total` to silence this",
                    total.title
                )
            }));
        }

        let mut intervals = intervals(&timeline.series);
        if intervals.len() >= stages.len() {
            stages.retain(|stage| !intervals.iter().any(|it| stage.name.starts_with(&it.name)));
            if !stages.is_empty() {
                notes.push(format!(
                    "the stages were taken from the timestamps, and {} kept as attributes. Log a \
                     start and an end for each stage, or a duration for each",
                    titles(columns(&stages))
                ));
            }
            stages.clear();
        } else {
            intervals.clear();
            durations::put_in_order_of_time(&mut stages, notes);
        }
        let mut is_closed = timeline.series.last().is_some_and(closes_the_request);
        if total.is_none() && timeline.is_too_coarse(table) {
            is_closed &= stages.is_empty();
            let effect = if is_closed {
                "latencies are rough"
            } else {
                "a request is the sum of its stages"
            };
            notes.push(format!(
                "the timestamps are whole seconds, so {effect}. Log milliseconds, or a `total_ms`"
            ));
        }
        let dating_column = timeline.dating_column();
        let mut layout = RequestLayout {
            series_is_whole: is_closed && (stages.is_empty() || has_plain_ends(&timeline.series))
                || !intervals.is_empty() && total.is_none(),
            has_fine_times: dating_column.is_some_and(|column| column.resolution(table) < SECOND),
            timeline,
            total,
            stages,
            intervals,
            rounding: 0,
            unit,
            is_zero_untimed: false,
            has_other_messages: false,
            ttft: ttft(table, unit),
            names: name_columns(table),
            request_id: table.first(Meaning::RequestId),
            trace_id: table.first(Meaning::TraceId),
            span_id: table.first(Meaning::SpanId).or(table.first(Meaning::ParentId)),
        };
        layout.check_stages(table, notes)?;
        layout.check_series(table, notes);
        layout.check_ids(table, notes);
        layout.name_unused(table, notes);
        let outcomes = Fields::settle(table, &[], Clock::Absent, "", &mut Vec::new());
        let took_no_time =
            |row: &&Row| layout.total.as_ref().is_some_and(|it| it.get(row) == Some(0));
        let is_zero_timed =
            table.rows.iter().filter(took_no_time).any(|row| outcomes.status(row) == Status::Ok);
        layout.is_zero_untimed = !is_zero_timed;
        let n_others =
            table.rows.iter().filter(|row| layout.is_other_message(row, &outcomes)).count();
        layout.has_other_messages = n_others >= MIN_OTHER_MESSAGES.max(table.rows.len() / 10);
        if layout.has_other_messages {
            notes.push(
                "many records have no timing and no status, and were passed over as other messages \
                 of the program. Leave them out to silence this"
                    .to_owned(),
            );
        }
        Ok(layout)
    }

    /// Such as the line that a server writes when a request comes in.
    #[inline]
    pub(super) fn is_other_message(&self, row: &Row, fields: &Fields) -> bool {
        let mut timings = columns(&self.stages).chain(&self.total);
        self.timeline.series.is_empty()
            && timings.all(|column| row.cell(column.idx).is_empty())
            && !fields.has_outcome(row)
    }

    pub(super) fn states_length(&self) -> bool {
        self.total.is_some() || self.series_is_whole
    }

    /// The columns that make spans, and are no attributes.
    pub(super) fn used_columns(&self) -> Vec<usize> {
        let times = columns(&self.stages).chain(&self.total).chain(&self.ttft);
        let span_id = self.trace_id.and(self.span_id);
        times.map(|column| column.idx).chain(self.trace_id).chain(span_id).collect()
    }

    fn check_stages(&mut self, table: &Table, notes: &mut Vec<String>) -> Result<(), String> {
        if !self.states_length() {
            if self.stages.iter().all(|stage| stage.column.content == Content::Empty) {
                return Err(NO_TIMES.to_owned());
            }
            durations::refuse_instants(table, &self.stages)?;
            // Decoding starts at the first token, so without it the sum would miss most waiting.
            let is_decoding = |name: &str| name.starts_with("decod") || name.starts_with("gen");
            if let Some(ttft) = &self.ttft
                && self.stages.iter().all(|stage| is_decoding(&stage.name))
            {
                self.stages
                    .insert(0, StageColumn { name: "ttft".to_owned(), column: ttft.clone() });
            }
        }
        let steps = columns(&self.stages).chain(&self.total).map(|column| column.resolution(table));
        self.rounding = steps.sum();
        if self.total.is_none() {
            self.rounding += self.timeline.resolution(table);
        }
        let length = |row: &Row| match &self.total {
            Some(total) => total.get(row),
            None => self.timeline.length(row),
        };
        let whole = self.states_length().then_some(&length as durations::RowLength);
        durations::remove_overlaps(table, whole, self.rounding, &mut self.stages, notes);
        Ok(())
    }

    /// Timings that are neither the request nor a stage, though their names would allow it.
    fn name_unused(&self, table: &Table, notes: &mut Vec<String>) {
        for column in table.all(Meaning::Stored) {
            let (date, start) = (TimeColumn::new(table, column), self.timeline.dating_column());
            if most(table.rows.iter().filter_map(|row| Some(date.get(row)? < start?.get(row)?))) {
                notes.push(format!(
                    "`{}` lies long before each request's start, and was not used. If the requests \
                     waited since then, name it `queued_at`",
                    date.title
                ));
            }
        }
        let used = self.used_columns();
        let of_server = |column: &&Column| is_server_timing(&column.header.title);
        let servers =
            Vec::from_iter(table.columns.iter().filter(of_server).map(|it| it.header.parent()));
        let is_unused = |column: &&Column| {
            let (parent, leaf) = (column.header.parent(), column.header.leaf());
            let is_timing = match Meaning::of(&leaf) {
                Meaning::Total | Meaning::Ttft => parent.is_none() || leaf.unit.is_some(),
                Meaning::Duration => parent.is_some() && leaf.unit.is_some(),
                _ => false,
            };
            is_timing
                && matches!(column.content, Content::Numbers | Content::Durations)
                && !matches!(column.meaning, Meaning::Instant(_))
                && !used.contains(&column.idx)
                && !servers.contains(&parent)
        };
        let unused =
            Vec::from_iter(table.columns.iter().filter(is_unused).map(|it| &*it.header.title));
        if !unused.is_empty() {
            notes.push(format!(
                "`{}` may overlap other timings, or lacks a unit, and was kept as an attribute. A \
                 stage needs a column of its own with a name such as `model_ms`",
                unused.join("`, `")
            ));
        }
    }

    fn check_ids(&self, table: &Table, notes: &mut Vec<String>) {
        let Some(column) = self.request_id.or(self.trace_id) else { return };
        // The program's other messages about a request carry its id too.
        let is_timed = |row: &&Row| self.total.as_ref().is_none_or(|it| it.get(row).is_some());
        let ids =
            Vec::from_iter(table.rows.iter().filter(is_timed).filter_map(|row| row.value(column)));
        let n_ids = ids.iter().collect::<foldhash::HashSet<_>>().len();
        if self.stages.is_empty() && n_ids > 0 && 2 * n_ids <= ids.len() {
            notes.push(format!(
                "the ids in `{}` repeat, and each row was taken for a request. If the rows are \
                 stages, name the column that says which `stage`",
                table.columns[column].header.title
            ));
        }
    }

    /// Says where the instants tell another story than the total, or only part of it.
    fn check_series(&self, table: &Table, notes: &mut Vec<String>) {
        let [first, .., last] = &self.timeline.series[..] else { return };
        let (from, to) = (&first.column.title, &last.column.title);
        if let Some(total) = &self.total {
            let rounding = self.timeline.resolution(table) + total.resolution(table);
            let differ = table.rows.iter().filter_map(|row| {
                let (stated, measured) = (total.get(row)?, self.timeline.length(row)?);
                let (long, short) = (stated.max(measured), stated.min(measured));
                Some(durations::is_beyond_rounding(long, short, rounding + short / 10))
            });
            if self.series_is_whole && has_plain_ends(&self.timeline.series) && most(differ) {
                let used = if self.intervals.is_empty() { "the former" } else { "the longer" };
                notes.push(format!(
                    "`{}` differs from the time between `{from}` and `{to}` in most rows; {used} \
                     was used. Check its unit, and leave out whichever is not the whole request",
                    total.title
                ));
            }
            return;
        }
        let opens = matches!(first.edge, Edge::Start | Edge::Stamp | Edge::StageStart)
            || self.timeline.anchor.is_none() && QUEUED.contains(&&*first.label);
        if self.series_is_whole && !(opens && closes_the_request(last)) {
            notes.push(format!(
                "requests were measured from `{from}` to `{to}`; any time outside those is not \
                 counted. To count it, log a start and an end on the same clock"
            ));
        }
    }
}

/// The columns that can name a request, the best first.
pub(super) fn name_columns(table: &Table) -> Vec<usize> {
    use Meaning::{Endpoint, Operation};
    let names = [Endpoint(0), Endpoint(1), Operation, Endpoint(2)].into_iter();
    let mut names: Vec<_> = names.flat_map(|meaning| table.all(meaning)).collect();
    names.sort_by_key(|column| {
        column.meaning == Operation && !column.header.words[0].starts_with("op")
    });
    names.into_iter().map(|column| column.idx).collect()
}

fn ttft(table: &Table, unit: Option<Unit>) -> Option<TimeColumn> {
    let columns = table.all(Meaning::Ttft).filter(|column| column.content != Content::Text);
    columns.map(|column| TimeColumn::new(table, column)).find_map(|mut column| {
        column.unit = column.unit.or(unit);
        (!column.lacks_unit()).then_some(column)
    })
}

fn closes_the_request(instant: &InstantColumn) -> bool {
    matches!(instant.edge, Edge::End | Edge::StageEnd)
        || instant.label.starts_with("last_")
        || instant.label.contains("respon") && !instant.label.starts_with("first_")
        || ["completion", "reply", "replied", "departure"].contains(&&*instant.label)
}

fn has_plain_ends(series: &[InstantColumn]) -> bool {
    matches!(series, [first, .., last] if first.edge <= Edge::Stamp && last.edge == Edge::End)
}

/// The stages with a start and an end of their own, and the gaps between the other instants.
fn intervals(series: &[InstantColumn]) -> Vec<Interval> {
    let mut intervals = Vec::new();
    for (from, instant) in series.iter().enumerate() {
        let next = series.get(from + 1).filter(|next| next.partner.is_none() && series.len() > 2);
        let (name, to) = match (instant.partner, next) {
            (Some(to), _) if instant.edge == Edge::StageStart => (Some(&*instant.label), to),
            (None, Some(next)) => (gap_name(instant, next), from + 1),
            _ => continue,
        };
        let role = if name.is_some() { &BETWEEN_INSTANTS } else { &UNNAMED_GAP };
        let name = name
            .map_or_else(|| format!("{}_to_{}", instant.label, series[to].label), str::to_owned);
        intervals.push(Interval { name, from, to, role });
    }
    intervals
}

fn gap_name<'a>(from: &'a InstantColumn, to: &'a InstantColumn) -> Option<&'a str> {
    let is_scheduled = |instant: &InstantColumn| {
        ["scheduled", "first_scheduled", "dequeued", "dequeue", "dispatched"]
            .contains(&&*instant.label)
    };
    let is_waiting = QUEUED.contains(&&*from.label) || from.edge == Edge::Start;
    match (from.edge, to.edge) {
        (Edge::StageStart, Edge::StageEnd) => None,
        (Edge::StageStart, _) => Some(&from.label),
        (_, Edge::StageEnd) => Some(&to.label),
        _ if is_waiting && (is_scheduled(to) || to.label.starts_with("start")) => Some("queue"),
        (_, Edge::StageStart) if QUEUED.contains(&&*from.label) => Some("queue"),
        _ if is_scheduled(from) && to.label == "first_token" => Some("prefill"),
        _ if from.label == "first_token" && closes_the_request(to) => Some("decode"),
        _ => None,
    }
}
