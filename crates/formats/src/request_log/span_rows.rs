//! Reads a log with one row for each span.

use foldhash::{HashMap, HashSet};
use tailsight_model::time::{MAX_DURATION, SECOND, Unit};
use tailsight_model::{Clock, Nanos, NewSpan, Recording, SpanId, SpanKind, digits};

use super::durations;
use super::fields::FieldReader;
use super::header::Header;
use super::instants::Hints;
use super::meaning::{self, Edge, Meaning};
use super::place::Place;
use super::request_layout::NO_TIMES;
use super::request_rows::END_TO_END;
use super::statistics::nearly_all;
use super::table::{Content, Table};
use super::time_column::{Fault, RowResult, TimeColumn, titles};
use super::timeline::Timeline;
use crate::ids::{sixteen_hex_digits, span_id, trace_id};
use crate::row::{Row, is_one_of};

/// A `stage` column with these values tells deployments apart.
const ENVIRONMENTS: &[&str] =
    &["prod", "production", "staging", "dev", "test", "canary", "warmup", "warm-up", "steady"];

#[derive(Clone, Debug)]
pub(super) struct SpanLayout {
    pub timeline: Timeline,
    /// The rows do not say when each span started.
    pub is_end_to_end: bool,
    /// By how much rounding can have changed one duration.
    pub rounding: Nanos,
    /// Of the span and of its parent.
    pub links: Option<(usize, usize)>,
    duration: Option<TimeColumn>,
    prefers_duration: bool,
    request: usize,
    is_trace_id: bool,
    name: usize,
    kind: Option<usize>,
    /// Spans are numbered from zero, which elsewhere means "none".
    zero_is_an_id: bool,
}

impl SpanLayout {
    /// `None` if the rows are whole requests.
    pub(super) fn settle(
        table: &Table,
        unit: Option<Unit>,
        notes: &mut Vec<String>,
    ) -> Result<Option<SpanLayout>, String> {
        let links = table.first(Meaning::SpanId).zip(table.first(Meaning::ParentId));
        let Some((request, name)) = identifying_columns(table, links.is_some())? else {
            return Ok(None);
        };
        let narrowed = with_stated_ends_only(table);
        let table = narrowed.as_ref().unwrap_or(table);
        let mut duration = durations::total(table);
        let others = durations::stages(table, notes);
        if let Some(column) = duration.as_mut().filter(|_| is_clickhouse_export(table)) {
            column.unit = column.unit.or(unit).or(Some(Unit::Nanoseconds));
        }
        match &others[..] {
            [only] if duration.is_none() => duration = Some(only.column.clone()),
            [_, _, ..]
                if duration.is_none() && table.first(Meaning::Instant(Edge::End)).is_none() =>
            {
                return Err(format!(
                    "any of {} may be the length of a row's stage. Name that one `duration_ms`",
                    titles(durations::columns(&others))
                ));
            }
            _ => {}
        }
        let total = duration.as_ref().filter(|duration| !duration.lacks_unit());
        let hints = Hints { unit, total, has_durations: duration.is_some() };
        let timeline = Timeline::settle(table, &hints, notes)?;
        let has_end = timeline.series.last().is_some_and(|instant| instant.edge != Edge::Event);
        let settled =
            durations::settle_units(table, &timeline, unit, &mut duration, &mut Vec::new(), notes);
        match settled {
            Err(_) if has_end => duration = None,
            settled => settled?,
        }
        if duration.is_none() && !has_end {
            return Err(NO_TIMES.to_owned());
        }
        if duration.is_none() && timeline.is_too_coarse(table) {
            notes.push(
                "the timestamps are whole seconds, so latencies are rough. Log milliseconds"
                    .to_owned(),
            );
        }
        let rounding = duration.as_ref().map_or(0, |duration| duration.resolution(table));
        let mut layout = SpanLayout {
            prefers_duration: duration.is_some()
                && (!has_end || rounding < timeline.resolution(table)),
            is_end_to_end: timeline.dating_column().is_none(),
            timeline,
            rounding,
            links,
            duration,
            request,
            is_trace_id: table.columns[request].meaning == Meaning::TraceId,
            name,
            kind: table.first(Meaning::SpanKind).filter(|&idx| holds_span_kinds(table, idx)),
            zero_is_an_id: links.is_some_and(|(id, _)| table.values(id).any(|id| id == b"0")),
        };
        if links.is_some() && layout.is_end_to_end {
            return Err("the spans have parents but no start. Add a `start` column".to_owned());
        }
        layout.settle_placement(table);
        Ok(Some(layout))
    }

    /// The columns that make spans, and are no attributes.
    pub(super) fn used_columns(&self) -> Vec<usize> {
        let links = self.links.into_iter().flat_map(|(id, parent)| [id, parent]);
        let trace = self.is_trace_id.then_some(self.request);
        let duration = self.duration.as_ref().map(|column| column.idx);
        links.chain([self.name]).chain(trace).chain(self.kind).chain(duration).collect()
    }

    #[inline]
    pub(super) fn push(
        &self,
        row: &Row,
        place: Place,
        instants: &mut Vec<Option<Nanos>>,
        fields: &mut FieldReader,
        piece: &mut Recording,
    ) -> RowResult<'_> {
        let request = row.value(self.request).ok_or(Fault::Other("the request has no id"))?;
        let (origin, end) = self.timeline.read_series(row, instants)?;
        let length = match (&self.duration, end) {
            (Some(duration), Err(Fault::Missing(_))) => duration.require(row)?,
            (Some(duration), _) if self.prefers_duration => duration.require(row)?,
            (_, end) => end? - origin,
        };
        if length > MAX_DURATION {
            return Err(Fault::Other("the span lasts more than a year"));
        }
        let start = self.timeline.start(row, origin, length)?;
        let (id, parent) = match self.links {
            Some((id, parent)) => (self.id(row, id), self.id(row, parent)),
            None => (SpanId::NONE, SpanId::NONE),
        };
        // Without times, a stage that ran twice looks just like a repeated row.
        let made_id = || match self.is_end_to_end {
            true => SpanId((place.unique_id().0 as u64).max(1)),
            false => SpanId::hashed(&row.content()),
        };
        let span = NewSpan {
            trace: match self.is_trace_id || self.links.is_some() {
                true => trace_id(request),
                false => place.id_within_file(request),
            },
            id: if id.is_none() { made_id() } else { id },
            parent,
            name: piece.strings.intern_bytes(row.cell(self.name)),
            resource: fields.describe(row, piece),
            start: Some(start),
            end: start.checked_add(length),
            kind: self.kind.map_or(SpanKind::Internal, |column| span_kind(row.cell(column))),
            status: fields.status(row),
            role: self.is_end_to_end.then_some(&END_TO_END),
        };
        piece.push(&span);
        Ok(None)
    }

    #[inline]
    fn id(&self, row: &Row, column: usize) -> SpanId {
        if let Some(id) = row.cell(column).try_into().ok().and_then(sixteen_hex_digits) {
            return SpanId(id);
        }
        let Some(cell) = row.value(column).filter(|cell| !is_one_of(cell, &["root", "-1"])) else {
            return SpanId::NONE;
        };
        // pandas writes a column of numbers with a gap in it as floats.
        match cell.strip_suffix(b".0").filter(|whole| digits(whole).is_some()).unwrap_or(cell) {
            b"0" if self.zero_is_an_id => SpanId::hashed(b"0"),
            id => span_id(id),
        }
    }

    /// Works out from neighbouring rows what the instants of a log without parents stand for.
    fn settle_placement(&mut self, table: &Table) {
        let Some(dating) = self.timeline.dating_column().cloned() else { return };
        let mut earliest = HashMap::default();
        for row in &table.rows {
            let first = earliest.entry(row.cell(self.request)).or_insert(Nanos::MAX);
            *first = dating.get(row).map_or(*first, |time| time.min(*first));
        }
        if earliest.len() > 1 && nearly_all(earliest.values().map(|&first| first == 0)) {
            self.timeline.clock = Clock::Absent;
        }
        let (Some(anchor), Some(duration), None) =
            (&mut self.timeline.anchor, &self.duration, self.links)
        else {
            return;
        };
        if !self.timeline.series.is_empty() {
            return;
        }
        // For each two stages in turn: the time between their rows, and their lengths.
        let mut pairs: Vec<[i128; 3]> = Vec::new();
        let mut previous = HashMap::default();
        for row in &table.rows {
            let name = Header::new(&String::from_utf8_lossy(row.cell(self.name)));
            if let Some((time, length)) = dating.get(row).zip(duration.get(row))
                && !meaning::names_the_whole(&name)
                && let Some((time_before, length_before)) =
                    previous.insert(row.cell(self.request), (time, length))
            {
                pairs.push([time - time_before, length_before, length].map(i128::from));
            }
        }
        let step = dating.resolution(table);
        let is_coarse = step == SECOND && self.rounding < SECOND && dating.content.is_wall_time();
        let is_plain = anchor.edge == Edge::Stamp;
        let slack = i128::from(step + self.rounding);
        let misfit =
            |nth: usize| pairs.iter().map(|pair| (pair[0] - pair[nth]).abs()).sum::<i128>();
        if is_coarse || is_plain && nearly_all(pairs.iter().map(|&[gap, ..]| gap == 0)) {
            self.is_end_to_end = true;
        } else if is_plain
            && nearly_all(pairs.iter().map(|&[gap, _, length]| gap > length - slack))
            && misfit(2) < misfit(1)
        {
            anchor.edge = Edge::End;
        }
    }
}

/// A span has no stages, so beside a `start` and an `end` no other instant is of use.
fn with_stated_ends_only(table: &Table) -> Option<Table> {
    let stated = |edge| {
        let columns = table.all(Meaning::Instant(edge));
        let mut columns =
            columns.filter(|it| !matches!(it.content, Content::Empty | Content::Text));
        columns.find(|it| !meaning::is_bookkeeping(&it.header)).map(|it| it.idx)
    };
    let (ends, mut narrowed) = ([stated(Edge::Start)?, stated(Edge::End)?], table.clone());
    let contents = ends.map(|idx| table.columns[idx].content.is_wall_time());
    for column in narrowed.columns.iter_mut().filter(|column| !ends.contains(&column.idx)) {
        if matches!(column.meaning, Meaning::Instant(_))
            && contents == [column.content.is_wall_time(); 2]
        {
            column.meaning = Meaning::Stored;
        }
    }
    Some(narrowed)
}

/// The columns of the request's id and of the span's name, if the rows are spans.
fn identifying_columns(table: &Table, has_links: bool) -> Result<Option<(usize, usize)>, String> {
    let filled = |meaning| table.all(meaning).find(|column| column.content != Content::Empty);
    let stage = filled(Meaning::StageName).filter(|column| {
        column.content == Content::Text
            && !table.values(column.idx).any(|name| is_one_of(name, ENVIRONMENTS))
    });
    let n_durations = table.all(Meaning::Duration).count() + table.all(Meaning::Total).count();
    let is_a_stage =
        |name: &[u8]| meaning::names_a_stage(&Header::new(&String::from_utf8_lossy(name)));
    let lists_stages =
        stage.is_some_and(|stage| n_durations <= 1 && table.values(stage.idx).any(is_a_stage));
    let Some(request) = filled(Meaning::TraceId).or(filled(Meaning::RequestId)) else {
        return match lists_stages {
            true => Err("the rows are stages, but no column says which request each belongs to. \
                         Add a `request_id` column"
                .to_owned()),
            false => Ok(None),
        };
    };
    let linked_name = || {
        let names = [Meaning::Endpoint(0), Meaning::Endpoint(1), Meaning::Service];
        names.into_iter().find_map(filled).filter(|_| has_links)
    };
    let Some(name) = stage.or(filled(Meaning::Operation)).or_else(linked_name) else {
        return Ok(None);
    };
    let named: HashSet<_> =
        table.rows.iter().map(|row| (row.cell(request.idx), row.cell(name.idx))).collect();
    let requests: HashSet<_> = named.iter().map(|(request, _)| request).collect();
    let has_repeats = 4 * requests.len() <= 3 * named.len();
    let has_stage_columns = table.first(Meaning::Duration).is_some() && n_durations > 1;
    let is_spans =
        if has_links { has_repeats || !has_stage_columns } else { has_repeats || lists_stages };
    Ok(is_spans.then_some((request.idx, name.idx)))
}

/// The `otel_traces` table of the OpenTelemetry Collector's exporter counts in nanoseconds.
fn is_clickhouse_export(table: &Table) -> bool {
    ["timestamp", "traceid", "spanid", "parentspanid", "spanname", "duration"]
        .iter()
        .all(|name| table.columns.iter().any(|column| column.header.words.concat() == *name))
        && table.columns.iter().all(|column| !column.header.title.contains("_id"))
}

fn holds_span_kinds(table: &Table, column: usize) -> bool {
    table.columns[column].header.words.len() > 1
        || table.values(column).any(|kind| span_kind(kind) != SpanKind::Internal)
}

#[inline]
fn span_kind(cell: &[u8]) -> SpanKind {
    digits(cell).map_or_else(|| SpanKind::from_name(cell), SpanKind::from_number)
}
