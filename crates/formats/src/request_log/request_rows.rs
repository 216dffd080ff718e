//! Turns a row that is a whole request into a root span and its stages.

use tailsight_model::stage_names::kind_from_name;
use tailsight_model::time::{MAX_DURATION, to_ms};
use tailsight_model::{
    Clock, Nanos, NewSpan, Origin, Recording, Role, SpanId, SpanKind, StageKind, Status, Sym,
    TraceId, Value,
};

use super::durations::{StageColumn, is_beyond_rounding};
use super::fields::FieldReader;
use super::meaning::{Meaning, TTFT_KEY};
use super::place::Place;
use super::request_layout::RequestLayout;
use super::table::Column;
use super::time_column::{Fault, RowResult, TimeColumn};
use crate::clients::untimed_failure;
use crate::dialects::is_server_timing;
use crate::ids::{span_id, trace_id};
use crate::row::Row;

pub(super) const UNNAMED_REQUEST: &str = "request";
pub(super) static END_TO_END: Role = Role::new(None, Origin::Derived, "a logged duration");

pub(super) struct RequestRows<'a> {
    layout: &'a RequestLayout,
    stage_names: Vec<Sym>,
    /// Stages that the head of the file did not have, in the order of their names.
    late_stages: Vec<(StageColumn, Sym)>,
    late_ttft: Option<TimeColumn>,
    unnamed: Sym,
    ttft_key: Option<Sym>,
    instants: Vec<Option<Nanos>>,
    /// Each stage that ran: its index, and its start and end within the request.
    stages: Vec<(usize, Nanos, Nanos)>,
    /// The first value of the row that had to be left out.
    flaw: Option<Fault<'a>>,
}

impl<'a> RequestRows<'a> {
    pub(super) fn new(layout: &'a RequestLayout, piece: &mut Recording) -> RequestRows<'a> {
        let names = layout.stages.iter().map(|stage| &stage.name);
        let names = names.chain(layout.intervals.iter().map(|interval| &interval.name));
        let has_ttft = layout.ttft.is_some() || layout.timeline.first_output.is_some();
        RequestRows {
            layout,
            stage_names: names.map(|name| piece.strings.intern(name)).collect(),
            late_stages: Vec::new(),
            late_ttft: None,
            unnamed: piece.strings.intern(UNNAMED_REQUEST),
            ttft_key: has_ttft.then(|| piece.strings.intern(TTFT_KEY)),
            instants: Vec::new(),
            stages: Vec::new(),
            flaw: None,
        }
    }

    /// Takes a key that first occurs late for a stage or the first token's time, if it can be one.
    pub(super) fn add_timing(&mut self, column: &Column, piece: &mut Recording) -> bool {
        let (layout, leaf) = (self.layout, column.header.leaf());
        let is_among_stages = column.header.parent().is_some_and(|parent| {
            let is_sibling =
                |title: &str| title.strip_prefix(parent).is_some_and(|it| it.starts_with('.'));
            layout.stages.iter().any(|stage| is_sibling(&stage.column.title))
        });
        let Some(unit) = leaf.unit.or(layout.unit) else { return false };
        let time = TimeColumn::of_late_key(column, unit);
        if column.meaning == Meaning::Ttft && self.ttft_key.is_none() {
            (self.late_ttft, self.ttft_key) = (Some(time), Some(piece.strings.intern(TTFT_KEY)));
            return true;
        }
        let is_stage = (column.meaning == Meaning::Duration || is_among_stages)
            && layout.intervals.is_empty()
            && !leaf.words.is_empty()
            && !is_server_timing(&column.header.title);
        if is_stage {
            let name = leaf.words.join("_");
            let sym = piece.strings.intern(&name);
            self.late_stages.push((StageColumn { name, column: time }, sym));
            self.late_stages.sort_by(|a, b| a.0.column.title.cmp(&b.0.column.title));
        }
        is_stage
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        row: &Row,
        place: Place,
        fields: &mut FieldReader,
        piece: &mut Recording,
    ) -> RowResult<'a> {
        let layout = self.layout;
        if layout.has_other_messages && layout.is_other_message(row, &fields.fields) {
            return Ok(None);
        }
        self.stages.clear();
        self.flaw = None;
        let (origin, end) = layout.timeline.read_series(row, &mut self.instants)?;
        let status = fields.status(row);
        let timed = match self.lay_out(row, origin, end.map(|end| end - origin)) {
            Ok(0) if status != Status::Ok && layout.is_zero_untimed => None,
            Err(_) if status != Status::Ok => None,
            length => Some(length?),
        };
        if timed.is_none() {
            self.flaw = None;
            self.stages.clear();
        }
        let length = self.add_late_stages(row, timed);
        if length > MAX_DURATION {
            return Err(Fault::Other("the request lasts more than a year"));
        }
        let start = layout.timeline.start(row, origin, length)?;

        if let (Some(key), Some(ttft)) =
            (self.ttft_key, timed.and_then(|_| self.ttft(row, origin, length)))
        {
            piece.spans.add_attribute(key, Value::Float(to_ms(ttft)));
        }
        let (trace, id) = self.ids(row, place);
        let name = layout.names.iter().find_map(|&column| row.value(column));
        let mut name =
            name.map_or(self.unnamed, |it| piece.strings.intern_bytes(without_query(it)));
        if timed.is_none() {
            name = piece.strings.intern(&untimed_failure(piece.strings.get(name)));
        }
        let root = NewSpan {
            trace,
            id,
            name,
            resource: fields.describe(row, piece),
            start: Some(start),
            end: start.checked_add(length),
            kind: SpanKind::Server,
            status,
            ..NewSpan::default()
        };
        piece.push(&root);
        for (nth, &(idx, from, to)) in self.stages.iter().enumerate() {
            let late = || self.late_stages[idx - self.stage_names.len()].1;
            piece.push(&NewSpan {
                // Which late keys are known depends on the chunk.
                id: id.derived(if idx < self.stage_names.len() {
                    idx
                } else {
                    self.stage_names.len() + nth
                } as u64),
                parent: id,
                name: self.stage_names.get(idx).copied().unwrap_or_else(late),
                start: start.checked_add(from),
                end: start.checked_add(to),
                kind: SpanKind::Internal,
                status: Status::Ok,
                role: Some(layout.intervals.get(idx).map_or(&END_TO_END, |interval| interval.role)),
                ..root
            });
        }
        Ok(self.flaw)
    }

    /// Fills in `self.stages` and returns the request's length.
    #[inline]
    fn lay_out(
        &mut self,
        row: &Row,
        origin: Nanos,
        series_length: Result<Nanos, Fault<'a>>,
    ) -> Result<Nanos, Fault<'a>> {
        let layout = self.layout;
        let stated = match layout.total.as_ref().map(|total| total.require(row)) {
            Some(Err(Fault::Missing(_))) | None if layout.series_is_whole => Some(series_length?),
            // Its stages are all that is known of a request that was cut off.
            Some(Err(fault @ Fault::Missing(_))) => {
                self.flaw = Some(fault);
                None
            }
            total => total.transpose()?,
        };
        if let Some(stated) = stated.filter(|_| !layout.intervals.is_empty()) {
            let length = stated.max(series_length.unwrap_or(0));
            self.place_intervals(origin, length);
            return Ok(length);
        }
        let mut sum: Nanos = 0;
        for (idx, stage) in layout.stages.iter().enumerate() {
            match stage.column.read(row) {
                Ok(Some(duration)) => {
                    self.stages.push((idx, sum, sum.saturating_add(duration)));
                    sum = sum.saturating_add(duration);
                }
                Ok(None) => {}
                Err(fault) if stated.is_none() => return Err(fault),
                Err(fault) => self.flaw = Some(fault),
            }
        }
        let Some(length) = stated else {
            let nothing = self.flaw.unwrap_or(Fault::Other("no stage has a duration"));
            return if self.stages.is_empty() { Err(nothing) } else { Ok(sum) };
        };
        if is_beyond_rounding(sum, length, layout.rounding) {
            self.flaw = Some(Fault::Other("the stages add up to more than the request"));
            self.stages.clear();
        } else if sum > length {
            for (_, from, to) in &mut self.stages {
                (*from, *to) = (squeezed(*from, sum, length), squeezed(*to, sum, length));
            }
        }
        Ok(length)
    }

    /// Puts them after the others, or a queue before, and returns the request's length. One that
    /// the total has no room for holds other stages.
    #[inline]
    fn add_late_stages(&mut self, row: &Row, length: Option<Nanos>) -> Nanos {
        let Some(mut length) = length.filter(|&it| it <= MAX_DURATION) else {
            return length.unwrap_or(0);
        };
        let mut sum = self.stages.last().map_or(0, |stage| stage.2);
        for (nth, (stage, _)) in self.late_stages.iter().enumerate() {
            let Some(mut duration) = stage.column.get(row) else { continue };
            if !self.layout.states_length() && length <= MAX_DURATION {
                length = length.saturating_add(duration);
            } else if is_beyond_rounding(sum + duration, length, self.layout.rounding) {
                self.flaw = Some(Fault::Other("a stage that the first records lack does not fit"));
                continue;
            }
            duration = duration.min(length - sum);
            let idx = self.stage_names.len() + nth;
            if kind_from_name(&stage.name) == Some(StageKind::Queue) {
                self.stages
                    .iter_mut()
                    .for_each(|it| *it = (it.0, it.1 + duration, it.2 + duration));
                self.stages.insert(0, (idx, 0, duration));
            } else {
                self.stages.push((idx, sum, sum + duration));
            }
            sum += duration;
        }
        length
    }

    fn place_intervals(&mut self, origin: Nanos, length: Nanos) {
        for (idx, interval) in self.layout.intervals.iter().enumerate() {
            let column = |instant: usize| &self.layout.timeline.series[instant].column;
            let is_pair = self.layout.timeline.series[interval.from].partner.is_some();
            match (self.instants[interval.from], self.instants[interval.to]) {
                (Some(from), Some(to)) if origin <= from && from <= to && to - origin <= length => {
                    self.stages.push((idx, from - origin, to - origin));
                }
                (Some(_), Some(_)) => self.flaw = Some(Fault::Backwards(column(interval.to))),
                (Some(_), None) if is_pair => self.flaw = Some(Fault::Missing(column(interval.to))),
                _ => {}
            }
        }
    }

    #[inline]
    fn ttft(&mut self, row: &Row, origin: Nanos, length: Nanos) -> Option<Nanos> {
        if let Some(column) = &self.late_ttft {
            return column.get(row);
        }
        match self.layout.ttft.as_ref().map(|column| column.read(row)) {
            Some(ttft) => ttft.inspect_err(|&fault| self.flaw = Some(fault)).ok()?,
            None => {
                let first_output = self.layout.timeline.first_output.as_ref()?.get(row)?;
                Some(first_output - origin).filter(|ttft| (0..=length).contains(ttft))
            }
        }
    }

    /// Ids come from the whole row, so only a true repeat of it has the same.
    #[inline]
    fn ids(&self, row: &Row, place: Place) -> (TraceId, SpanId) {
        let layout = self.layout;
        let cell = |column: Option<usize>| row.value(column?);
        let trace = cell(layout.trace_id).map(trace_id).filter(|trace| trace.0 != 0);
        let is_identified =
            trace.is_some() || cell(layout.request_id).is_some() || layout.has_fine_times;
        let own = match layout.timeline.clock {
            _ if !is_identified => place.unique_id(),
            Clock::Wall => TraceId::hashed(&row.content()),
            Clock::Monotonic | Clock::Absent => place.id_within_file(&row.content()),
        };
        let sent = trace.and(cell(layout.span_id)).map(span_id).filter(|id| !id.is_none());
        (trace.unwrap_or(own), sent.unwrap_or(SpanId((own.0 as u64).max(1))))
    }
}

/// Where `offset` lands when stages that add up to `sum` are fitted into `length`.
pub(super) fn squeezed(offset: Nanos, sum: Nanos, length: Nanos) -> Nanos {
    (i128::from(offset) * i128::from(length) / i128::from(sum)) as Nanos
}

/// A query would make a group of each request, and may hold a secret.
#[inline]
pub(super) fn without_query(name: &[u8]) -> &[u8] {
    name.split(|&byte| byte == b'?').next().unwrap_or(name)
}
