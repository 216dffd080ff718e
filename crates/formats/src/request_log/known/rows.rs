//! Turns the fields of one request in a known layout into its spans.

use foldhash::HashMap;
use tailsight_model::StageKind::{Downstream, Network};
use tailsight_model::time::{MAX_DURATION, MILLISECOND, SECOND, Unit, to_ms};
use tailsight_model::{
    Clock, Nanos, NewSpan, Point, Recording, ResourceId, SeriesKey, SpanId, SpanKind, Status, Sym,
    Target, TraceId, Value, vocabulary,
};

use super::binding::{Binding, first};
use super::layout::{Entry, HOST, POD, Records, Stage, Use, stage};
use crate::clients::untimed_failure;
use crate::request_log::durations::is_beyond_rounding;
use crate::request_log::fields::FieldReader;
use crate::request_log::meaning::Meaning;
use crate::request_log::outcome::OutcomeKind;
use crate::request_log::place::Place;
use crate::request_log::request_rows::{UNNAMED_REQUEST, squeezed, without_query};
use crate::request_log::stamps::LastDate;
use crate::request_log::time_column::{Fault, RowResult};
use crate::row::Row;

/// Timers round to a millisecond, and nginx's for upstreams advances only with the kernel's tick.
pub(super) const ROUNDING: Nanos = 5 * MILLISECOND;
/// More than any proxy makes.
const MAX_ATTEMPTS: usize = 64;
const UNREADABLE: Fault = Fault::Other("a timing is not a usable time");

static CONNECT: Stage = stage("upstream connect", Network, "upstream_connect_time");
static BODY: Stage =
    stage("upstream body", Downstream, "upstream_response_time less upstream_header_time");

pub(in crate::request_log) struct KnownRows<'a> {
    binding: &'a Binding,
    file: &'a str,
    request_id: Option<usize>,
    outcome: Option<usize>,
    amended: Row,
    last_date: LastDate,
    pieces: Vec<Piece>,
    name: Vec<u8>,
    /// For each process's own clock: its last reading, and what is added since it began anew.
    uptimes: HashMap<ResourceId, (Nanos, Nanos)>,
    pub note: Option<&'static str>,
}

/// A stage of the request in hand.
struct Piece {
    stage: &'static Stage,
    length: Nanos,
    /// Which call to an upstream it is part of.
    attempt: Option<usize>,
}

/// What a row's timings come to.
#[derive(Default)]
struct Timings {
    total: Option<Nanos>,
    sum: Nanos,
    /// The tool says that a stage never ended.
    is_open: bool,
    /// The piece that gets what the others leave.
    rest: Option<usize>,
    outside: Option<(Nanos, &'static str)>,
}

impl<'a> KnownRows<'a> {
    pub(in crate::request_log) fn new(binding: &'a Binding, file: &'a str) -> KnownRows<'a> {
        KnownRows {
            binding,
            file,
            request_id: binding.table.first(Meaning::RequestId),
            outcome: binding
                .table
                .columns
                .iter()
                .position(|it| matches!(it.meaning, Meaning::Outcome(_))),
            amended: Row::default(),
            last_date: LastDate::default(),
            pieces: Vec::new(),
            name: Vec::new(),
            uptimes: HashMap::default(),
            note: None,
        }
    }

    #[inline]
    pub(in crate::request_log) fn push(
        &mut self,
        row: &Row,
        place: Place,
        fields: &mut FieldReader,
        piece: &mut Recording,
    ) -> RowResult<'static> {
        let layout = self.binding.layout;
        let Some(amend) = layout.amend else { return self.push_amended(row, place, fields, piece) };
        let mut amended = std::mem::take(&mut self.amended);
        amended.copy_from(row);
        amend(&mut Entry { layout, row: &mut amended, mark: self.binding.table.decimal_mark });
        let result = self.push_amended(&amended, place, fields, piece);
        self.amended = amended;
        result
    }

    /// Whether the stages in `row` are too long for the total in `other`.
    pub(super) fn outlasts(&mut self, row: &Row, other: &Row) -> bool {
        let total = self.read_timings(other).ok().and_then(|timings| timings.total);
        let sum = self.read_timings(row).map_or(0, |timings| timings.sum);
        total.is_some_and(|total| is_beyond_rounding(sum, total, ROUNDING))
    }

    #[inline]
    fn push_amended(
        &mut self,
        row: &Row,
        place: Place,
        fields: &mut FieldReader,
        piece: &mut Recording,
    ) -> RowResult<'static> {
        let (binding, status) = (self.binding, fields.status(row));
        let (timings, [start, end]) =
            (self.read_timings(row)?, binding.dates(row, &mut self.last_date));
        let is_summed = binding.layout.sums_stages && !timings.is_open && !self.pieces.is_empty();
        let measured = || end?.checked_sub(start?);
        let timed = timings.total.or(is_summed.then_some(timings.sum)).or_else(measured);
        let length = match timed {
            Some(length @ 0..=MAX_DURATION) => length,
            Some(_) => return Err(UNREADABLE),
            None if status != Status::Ok => 0,
            None if self.outcome.is_some_and(|column| row.value(column).is_some()) => {
                return Err(Fault::Other("it does not say how long the request took"));
            }
            // Another message of the same program.
            None => return self.push_gauges(row, end, piece).map(|()| None),
        };
        let flaw = self.fit(&timings, timed);
        if let Some((_, note)) = timings.outside.filter(|&(outside, _)| outside > length) {
            self.note = Some(note);
        }

        let resource = fields.describe(row, piece);
        let Some(start) = self.start(row, [start, end], length, resource) else {
            piece.spans.discard_pending();
            return Err(Fault::Other("it has no usable timestamp"));
        };
        let first_token = first(row, &binding.columns.first_token);
        let ttft = first_token
            .and_then(|cell| binding.date(cell, &mut self.last_date)?.checked_sub(start));
        // A reply that was not streamed has its first token at its end.
        if let Some(ttft) = ttft.filter(|ttft| (1..length - MILLISECOND).contains(ttft)) {
            piece.add_attribute(vocabulary::TTFT_MS, Value::Float(to_ms(ttft)));
        }
        let (trace, id) = self.ids(row, place, [start, length]);
        let root = NewSpan {
            trace,
            id,
            name: self.name(row, timed.is_some(), piece),
            resource,
            start: Some(start),
            end: start.checked_add(length),
            kind: SpanKind::Server,
            status,
            ..NewSpan::default()
        };
        if piece.push(&root).is_some() {
            self.push_stages(row, &root, start, piece);
        }
        Ok(flaw)
    }

    /// Fills in `self.pieces`.
    #[inline]
    fn read_timings(&mut self, row: &Row) -> Result<Timings, Fault<'static>> {
        let (binding, mut timings) = (self.binding, Timings::default());
        self.pieces.clear();
        let (mut is_last_known, mut needs_last) = (false, false);
        for &(column, usage, unit) in &binding.measures {
            let time = || row.value(column).map_or(Ok(None), |cell| time(binding, cell, unit));
            let n_before = self.pieces.len();
            match usage {
                Use::Total => timings.total = time()?,
                Use::Outside(note) => timings.outside = time()?.map(|length| (length, *note)),
                Use::Stage(stage) | Use::Milestone(stage) => {
                    let is_milestone = matches!(usage, Use::Milestone(_));
                    let length = time()?.filter(|&length| length > 0 || !is_milestone);
                    timings.is_open |= length.is_none() && row.value(column).is_some();
                    is_last_known = length.is_some();
                    let length = length.map(|it| if is_milestone { it - timings.sum } else { it });
                    self.pieces.extend(length.map(|it| Piece::new(stage, it.max(0))));
                }
                Use::Attempts(stage) => {
                    self.read_attempts(row, (column, unit), stage, &mut timings)?;
                    is_last_known = self.pieces.len() > n_before;
                }
                Use::Rest(stage) | Use::Bulk(stage) if timings.rest.is_none() => {
                    (timings.rest, needs_last) = (Some(n_before), matches!(usage, Use::Rest(_)));
                    self.pieces.push(Piece::new(stage, 0));
                }
                _ => continue,
            }
            let added = self.pieces[n_before..].iter().map(|piece| piece.length);
            timings.sum = added.fold(timings.sum, Nanos::saturating_add);
        }
        if let Some(rest) = timings.rest.take_if(|_| needs_last && !is_last_known) {
            self.pieces.remove(rest);
        }
        Ok(timings)
    }

    #[inline]
    fn read_attempts(
        &mut self,
        row: &Row,
        (column, unit): (usize, Unit),
        stage: &'static Stage,
        timings: &mut Timings,
    ) -> Result<(), Fault<'static>> {
        let binding = self.binding;
        let connected = first(row, &binding.columns.connected);
        let headers = first(row, &binding.columns.headers_came);
        let has_peer = first(row, &binding.columns.peer).is_some();
        for (nth, cell) in items(row.cell(column)).take(MAX_ATTEMPTS).enumerate() {
            let attempt = Some(nth);
            let Some(length) = time(binding, cell, unit)? else {
                // The upstream never answered, so the time that is left was spent on it.
                timings.is_open = true;
                if has_peer && timings.rest.is_none() {
                    timings.rest = Some(self.pieces.len());
                    self.pieces.push(Piece { stage, length: 0, attempt });
                }
                continue;
            };
            let milestone = |list: Option<&[u8]>| {
                time(binding, items(list?).nth(nth)?, unit).ok()?.map(|at| at.min(length))
            };
            let connected = milestone(connected).unwrap_or(0);
            let headers = milestone(headers).unwrap_or(length).max(connected);
            let parts =
                [(&CONNECT, connected), (stage, headers - connected), (&BODY, length - headers)];
            for (part, length) in parts {
                if length > 0 || std::ptr::eq(part, stage) {
                    self.pieces.push(Piece { stage: part, length, attempt });
                }
            }
        }
        Ok(())
    }

    /// Makes the pieces fill the request, or at least not exceed it.
    #[inline]
    fn fit(&mut self, timings: &Timings, length: Option<Nanos>) -> Option<Fault<'static>> {
        let sum = timings.sum;
        let Some(length) = length.filter(|&it| !is_beyond_rounding(sum, it, ROUNDING)) else {
            self.pieces.clear();
            return length.map(|_| Fault::Other("the stages add up to more than the request"));
        };
        if sum > length {
            self.pieces.iter_mut().for_each(|it| it.length = squeezed(it.length, sum, length));
        } else if let Some(rest) = timings.rest {
            self.pieces[rest].length = length - sum;
        }
        None
    }

    #[inline]
    fn start(
        &mut self,
        row: &Row,
        [start, end]: [Option<Nanos>; 2],
        length: Nanos,
        resource: ResourceId,
    ) -> Option<Nanos> {
        let binding = self.binding;
        match binding.clock {
            Clock::Absent => Some(0),
            Clock::Wall => start.or_else(|| end?.checked_sub(length)),
            Clock::Monotonic => {
                if let Some(cell) = first(row, &binding.columns.offset) {
                    return time(binding, cell, binding.layout.unit).ok()?;
                }
                let (uptime, (last, added)) =
                    (binding.uptime(row)?, self.uptimes.entry(resource).or_default());
                // A server that was started again appends to the same log.
                if uptime + SECOND < *last {
                    *added = added.saturating_add(*last);
                }
                *last = uptime;
                uptime.checked_add(*added - length)
            }
        }
    }

    /// A line that is there twice gets the same ids, if something shows that it is one request.
    #[inline]
    fn ids(&self, row: &Row, place: Place, [start, length]: [Nanos; 2]) -> (TraceId, SpanId) {
        let request = self.request_id.and_then(|column| row.value(column)).map(TraceId::hashed);
        let is_fine = self.binding.clock == Clock::Wall
            && [start, start.wrapping_add(length)].iter().all(|time| time % MILLISECOND != 0);
        let own = match request {
            None if !is_fine => place.unique_id(),
            _ => {
                let times = (i128::from(start) << 64 | i128::from(length)).to_le_bytes();
                TraceId(TraceId::hashed(&times).0 ^ request.map_or(0, |id| id.0))
            }
        };
        let shared = request.filter(|_| self.binding.layout.records == Records::Hops);
        (shared.unwrap_or(own), SpanId((own.0 as u64).max(1)))
    }

    #[inline]
    fn name(&mut self, row: &Row, is_timed: bool, piece: &mut Recording) -> Sym {
        let mut method = first(row, &self.binding.columns.method);
        let mut name = first(row, &self.binding.columns.name);
        if let Some(line) = name.filter(|name| !name.starts_with(b"/")) {
            let mut words = line.split(|&byte| byte == b' ');
            if let (first, Some(target), Some([b'H', b'T', b'T', b'P', b'/', ..])) =
                (words.next(), words.next(), words.next())
            {
                (method, name) = (first, Some(target));
            }
        }
        self.name.clear();
        if let Some(method) = method {
            self.name.extend_from_slice(method);
            self.name.push(b' ');
        }
        self.name.extend_from_slice(name.map_or(UNNAMED_REQUEST.as_bytes(), path_of));
        match is_timed {
            true => piece.strings.intern_bytes(&self.name),
            false => piece.strings.intern(&untimed_failure(&String::from_utf8_lossy(&self.name))),
        }
    }

    #[inline]
    fn push_stages(&self, row: &Row, root: &NewSpan, mut at: Nanos, piece: &mut Recording) {
        let list = |columns| first(row, columns).unwrap_or(&[]);
        let peers = list(&self.binding.columns.peer);
        let statuses = list(&self.binding.columns.peer_status);
        // A colon parts the calls of an internal redirect, which is no retry.
        let n_retries =
            list(&self.binding.columns.attempts).windows(2).filter(|pair| pair == b", ").count();
        for (nth, &Piece { stage, length, attempt }) in self.pieces.iter().enumerate() {
            let is_optional =
                matches!(stage.role.kind, Some(Network | tailsight_model::StageKind::Unobserved));
            if length == 0 && is_optional {
                continue;
            }
            let mut span = NewSpan {
                id: root.id.derived(nth as u64),
                parent: root.id,
                name: piece.strings.intern(stage.name),
                start: Some(at),
                end: at.checked_add(length),
                kind: SpanKind::Internal,
                status: Status::Ok,
                role: Some(&stage.role),
                ..*root
            };
            if let Some(attempt) = attempt {
                // The label `ua` may hold a user agent instead.
                let is_address = |peer: &&[u8]| peer.contains(&b':') && !peer.contains(&b' ');
                let peer = items(peers).nth(attempt).filter(is_address);
                if let Some(peer) = peer.and_then(|peer| piece.text_value(peer)) {
                    piece.add_attribute(vocabulary::PEER_ADDRESS[0], peer);
                }
                if n_retries > 0 {
                    piece.add_attribute("retry.count", Value::Int(n_retries as i64));
                }
                if stage.role.kind == Some(Downstream) {
                    span.kind = SpanKind::Client;
                }
                let status = items(statuses).nth(attempt).filter(|&it| it != b"-");
                span.status = status.map_or(Status::Ok, |it| OutcomeKind::Unspecified.status(it));
            }
            piece.push(&span);
            at = at.saturating_add(length);
        }
    }

    fn push_gauges(
        &self,
        row: &Row,
        time: Option<Nanos>,
        piece: &mut Recording,
    ) -> Result<(), Fault<'static>> {
        for &(column, usage, _) in &self.binding.measures {
            let (Use::Gauge(name, scale), Some(cell)) = (usage, row.value(column)) else {
                continue;
            };
            let value = self.binding.table.decimal_mark.number(cell).ok_or(UNREADABLE)? * scale;
            let time = time.ok_or(Fault::Other("it has no usable timestamp"))?;
            let engine = first(row, &self.binding.columns.writer);
            let labels = [("engine", engine), ("pod", row.value(POD).or(row.value(HOST)))];
            let strings = &mut piece.strings;
            let labels = labels
                .into_iter()
                .filter_map(|(key, value)| {
                    Some((strings.intern(key), strings.intern_bytes(value?)))
                })
                .collect();
            let target = strings.intern(self.file);
            let key = SeriesKey { target, name: strings.intern(name), labels };
            piece.series.extend(key, [Point { time, value }]);
            piece.series.add_target(target, Target::default());
        }
        Ok(())
    }
}

impl Piece {
    fn new(stage: &'static Stage, length: Nanos) -> Piece {
        Piece { stage, length, attempt: None }
    }
}

/// `None` for a dash or a negative number, by which tools say that there is no such time.
#[inline]
fn time(binding: &Binding, cell: &[u8], unit: Unit) -> Result<Option<Nanos>, Fault<'static>> {
    if matches!(cell, [] | [b'-', ..]) {
        return Ok(None);
    }
    let time = binding.table.decimal_mark.duration(cell, Some(unit));
    time.filter(|time| (0..=MAX_DURATION).contains(time)).map(Some).ok_or(UNREADABLE)
}

/// Of one of nginx's lists, such as `0.1, 0.2 : 0.3`. An empty list has one empty item.
#[inline]
fn items(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = list.split(|&byte| byte == b' ').filter(|&word| word != b":");
    words.map(|word| word.strip_suffix(b",").unwrap_or(word))
}

/// A URL's host may come with credentials, and its query with a key.
#[inline]
fn path_of(name: &[u8]) -> &[u8] {
    let name = without_query(name);
    let after_scheme = [&b"http://"[..], b"https://"].iter().find_map(|it| name.strip_prefix(*it));
    after_scheme.map_or(name, |rest| memchr::memchr(b'/', rest).map_or(b"/", |at| &rest[at..]))
}
