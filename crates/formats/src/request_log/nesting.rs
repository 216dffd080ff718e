//! Builds requests from rows that name no parent, and orders requests that have no clock.
//!
//! The rows of one request may lie anywhere in the file, so this runs once all are read.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use tailsight_model::time::{MAX_DURATION, MAX_INSTANT, SECOND};
use tailsight_model::{
    Nanos, NewSpan, Recording, Repair, SourceId, SpanId, SpanKind, Spans, Sym, Value,
};

use super::durations::is_beyond_rounding;
use super::header::Header;
use super::meaning;
use super::request_rows::{UNNAMED_REQUEST, squeezed, without_query};
use super::span_rows::SpanLayout;

/// Gives every row of `log` a parent: the row for its whole request, or a root made to cover it.
/// A made root is named by the first of the attributes `name_keys` that its rows have.
pub(super) fn nest(log: &mut Recording, source: SourceId, layout: &SpanLayout, name_keys: &[&str]) {
    let spans = &log.spans;
    let mut rows: Vec<usize> = (0..spans.len()).collect();
    if layout.is_end_to_end {
        rows.sort_by_key(|&row| spans.trace[row]);
    } else {
        rows.sort_by_key(|&row| (spans.trace[row], spans.start[row], Reverse(spans.end[row])));
    }
    let by_id: Vec<&[usize]> = rows.chunk_by(|&a, &b| spans.trace[a] == spans.trace[b]).collect();
    let root_names = root_names(log, &by_id, layout);
    let name_keys = log.keys(name_keys);
    let mut nester = Nester { log, source, layout, root_names, name_keys };
    for mut rows in by_id {
        while !rows.is_empty() {
            let (request, rest) = rows.split_at(nester.n_rows_of_first_request(rows));
            nester.nest_request(request);
            rows = rest;
        }
    }
}

/// Lays the traces end to end, in the order in which the file first names them.
pub(super) fn order_by_row(spans: &mut Spans) {
    let mut extents = vec![(Nanos::MAX, Nanos::MIN); spans.trace_ids().len()];
    for (row, &trace) in spans.trace.iter().enumerate() {
        let (start, end) = &mut extents[trace as usize];
        (*start, *end) = (spans.start[row].min(*start), spans.end[row].max(*end));
    }
    let mut next: Nanos = 0;
    let shift = |(start, end): (Nanos, Nanos)| match end.checked_sub(start) {
        Some(length @ 0..=MAX_DURATION) => {
            let shift = next - start;
            next = (next + length.max(1)).min(MAX_INSTANT / 2);
            shift
        }
        _ => 0,
    };
    let shifts: Vec<Nanos> = extents.into_iter().map(shift).collect();
    for row in 0..spans.len() {
        let shift = shifts[spans.trace[row] as usize];
        spans.start[row] += shift;
        spans.end[row] += shift;
    }
}

/// The names that say "total", and those of rows that nearly always contain the rest. Deciding by
/// name keeps a long stage from becoming the root of the few requests that it happens to span.
fn root_names(log: &Recording, by_id: &[&[usize]], layout: &SpanLayout) -> HashSet<Sym> {
    let spans = &log.spans;
    let mut tallies: HashMap<Sym, (usize, usize)> = HashMap::default();
    for &rows in by_id {
        let sum = rows.iter().map(|&row| length(spans, row)).fold(0, Nanos::saturating_add);
        let last_end = rows.iter().map(|&row| spans.end[row]).max();
        for &row in rows {
            let (own, rest) = (length(spans, row), sum - length(spans, row));
            let contains_the_rest = if layout.is_end_to_end {
                rows.len() > 2 && (own / 5 * 4..=own + own / 100).contains(&rest)
            } else {
                rest > 0
                    && spans.start[row] == spans.start[rows[0]]
                    && Some(spans.end[row]) == last_end
            };
            let (n_containing, n_seen) = tallies.entry(spans.name[row]).or_default();
            if rows.len() > 1 {
                *n_containing += usize::from(contains_the_rest);
                *n_seen += 1;
            }
        }
    }
    let header = |name: Sym| Header::new(log.strings.get(name));
    let totals: HashSet<Sym> =
        tallies.keys().copied().filter(|&name| meaning::names_the_whole(&header(name))).collect();
    if !totals.is_empty() {
        return totals;
    }
    tallies.retain(|_, &mut (n_containing, n_seen)| n_seen > 0 && 10 * n_containing >= 9 * n_seen);
    if layout.is_end_to_end {
        // One stage can be about as long as all the others by chance.
        tallies.retain(|&name, &mut (_, n_seen)| {
            n_seen >= 3 && !meaning::names_a_stage(&header(name))
        });
    }
    tallies.into_keys().collect()
}

fn length(spans: &Spans, row: usize) -> Nanos {
    spans.end[row] - spans.start[row]
}

struct Nester<'a> {
    log: &'a mut Recording,
    source: SourceId,
    layout: &'a SpanLayout,
    root_names: HashSet<Sym>,
    name_keys: Vec<Sym>,
}

impl Nester<'_> {
    /// An id may be used again, as when two runs share a file.
    fn n_rows_of_first_request(&self, rows: &[usize]) -> usize {
        let spans = &self.log.spans;
        let first = rows[0];
        let is_root = |row: usize| self.root_names.contains(&spans.name[row]);
        let mut end = spans.end[first];
        let mut has_root = is_root(first);
        for (idx, &row) in rows.iter().enumerate().skip(1) {
            let starts_over =
                spans.name[row] == spans.name[first] && spans.id[row] != spans.id[first];
            let idle = spans.start[row].saturating_sub(end);
            let is_long_after = idle > SECOND && idle / 10 > end - spans.start[first];
            let is_apart = self.layout.is_end_to_end || idle >= 0;
            if starts_over && (is_long_after || has_root && is_apart) {
                return idx;
            }
            end = end.max(spans.end[row]);
            has_root |= is_root(row);
        }
        rows.len()
    }

    fn nest_request(&mut self, rows: &[usize]) {
        let spans = &self.log.spans;
        let roots = rows.iter().copied().filter(|&row| self.root_names.contains(&spans.name[row]));
        let root = roots.max_by_key(|&row| (length(spans, row), Reverse(row)));
        if self.layout.is_end_to_end {
            self.lay_end_to_end(rows, root);
        }
        let id = match root {
            Some(root) => self.log.spans.id[root],
            None => self.make_root(rows),
        };
        let spans = &mut self.log.spans;
        for &row in rows {
            if spans.id[row] == id {
                spans.kind[row] = SpanKind::Server;
            } else {
                spans.parent[row] = id;
            }
        }
    }

    fn lay_end_to_end(&mut self, rows: &[usize], root: Option<usize>) {
        let spans = &mut self.log.spans;
        let start = rows.iter().map(|&row| spans.start[row]).min().unwrap_or(0);
        let stages = || rows.iter().copied().filter(|&row| Some(row) != root);
        let sum = stages().map(|row| length(spans, row)).fold(0, Nanos::saturating_add);
        let whole = root.map_or(sum.min(MAX_DURATION), |root| length(spans, root));
        let rounding = self.layout.rounding.saturating_mul(rows.len() as Nanos);
        let overlap = is_beyond_rounding(sum, whole, rounding);
        let mut offset: Nanos = 0;
        let start = start.min(MAX_INSTANT - MAX_DURATION);
        let place =
            |offset| start + if sum > whole { squeezed(offset, sum, whole) } else { offset };
        for row in stages() {
            let end = offset.saturating_add(length(spans, row));
            (spans.start[row], spans.end[row], offset) = (place(offset), place(end), end);
            spans.retired[row] = overlap;
        }
        if let Some(root) = root {
            (spans.start[root], spans.end[root]) = (start, start + whole);
        }
        if overlap {
            let id = self.request_id(rows[0]);
            self.log.log.repaired(Repair::BadValue, self.source, || {
                format!(
                    "request {id}: the stages add up to more than the total, so they overlap, and were \
                     left out. Log a start and an end for each"
                )
            });
        }
    }

    fn request_id(&self, row: usize) -> String {
        let keys = self.log.keys(tailsight_model::vocabulary::REQUEST_ID);
        match self.log.spans.first_attribute(row as u32, &keys) {
            Some(id) => format!("{:?}", id.text(&self.log.strings)),
            None => self.log.spans.trace_id(row as u32).to_string(),
        }
    }

    /// The root gets the attributes on which its rows agree, and the worst of their statuses.
    fn make_root(&mut self, rows: &[usize]) -> SpanId {
        let Recording { spans, strings, .. } = &mut *self.log;
        let mut shared: Vec<(Sym, Option<Value>)> = Vec::new();
        for (key, value) in rows.iter().flat_map(|&row| spans.attributes(row as u32)) {
            match shared.iter_mut().find(|(known, _)| *known == key) {
                Some((_, agreed)) => *agreed = agreed.filter(|&agreed| agreed == value),
                None => shared.push((key, Some(value))),
            }
        }
        let agreed = |key: &Sym| shared.iter().find(|(known, _)| known == key)?.1;
        let name = match self.name_keys.iter().find_map(agreed) {
            Some(name) => without_query(name.text(strings).as_bytes()).to_vec(),
            None => UNNAMED_REQUEST.into(),
        };
        for (key, value) in shared.iter().filter_map(|&(key, value)| Some((key, value?))) {
            spans.add_attribute(key, value);
        }
        let first = spans.row(rows[0] as u32);
        let root = NewSpan {
            id: first.id.derived(0),
            name: strings.intern_bytes(&name),
            start: rows.iter().map(|&row| spans.start[row]).min(),
            end: rows.iter().map(|&row| spans.end[row]).max(),
            kind: SpanKind::Server,
            status: rows.iter().map(|&row| spans.status[row]).max().unwrap_or_default(),
            role: None,
            ..first
        };
        self.log.push(&root);
        root.id
    }
}
