//! Turns a row that is a whole request into a root span and its stages.

use tailsight_model::time::{MAX_DURATION, to_ms};
use tailsight_model::{
    Clock, Nanos, NewSpan, Origin, Recording, Role, SpanId, SpanKind, Status, Sym, TraceId, Value,
};

use super::durations::is_beyond_rounding;
use super::fields::FieldReader;
use super::meaning::TTFT_KEY;
use super::place::Place;
use super::request_layout::RequestLayout;
use super::time_column::{Fault, RowResult};
use crate::ids::{span_id, trace_id};
use crate::row::Row;

pub(super) const UNNAMED_REQUEST: &str = "request";
pub(super) static END_TO_END: Role = Role::new(None, Origin::Derived, "a logged duration");

pub(super) struct RequestRows<'a> {
    layout: &'a RequestLayout,
    stage_names: Vec<Sym>,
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
            unnamed: piece.strings.intern(UNNAMED_REQUEST),
            ttft_key: has_ttft.then(|| piece.strings.intern(TTFT_KEY)),
            instants: Vec::new(),
            stages: Vec::new(),
            flaw: None,
        }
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
        self.stages.clear();
        self.flaw = None;
        let (origin, end) = layout.timeline.read_series(row, &mut self.instants)?;
        let length = self.lay_out(row, origin, end.map(|end| end - origin))?;
        if length > MAX_DURATION {
            return Err(Fault::Other("the request lasts more than a year"));
        }
        let start = layout.timeline.start(row, origin, length)?;

        if let (Some(key), Some(ttft)) = (self.ttft_key, self.ttft(row, origin, length)) {
            piece.spans.add_attribute(key, Value::Float(to_ms(ttft)));
        }
        let (trace, id) = self.ids(row, place);
        let name = layout.names.iter().find_map(|&column| row.value(column));
        let root = NewSpan {
            trace,
            id,
            name: name.map_or(self.unnamed, |name| piece.strings.intern_bytes(without_query(name))),
            resource: fields.describe(row, piece),
            start: Some(start),
            end: start.checked_add(length),
            kind: SpanKind::Server,
            status: fields.status(row),
            ..NewSpan::default()
        };
        piece.push(&root);
        for &(idx, from, to) in &self.stages {
            piece.push(&NewSpan {
                id: id.derived(idx as u64),
                parent: id,
                name: self.stage_names[idx],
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
