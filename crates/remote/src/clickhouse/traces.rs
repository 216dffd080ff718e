//! Fetches whole traces by their ids, a few thousand to a query, in order of time.
//!
//! No usual table is ordered by trace. What keeps a query cheap is that it names only the moments
//! at which its traces ran.

use std::ops::Range;

use foldhash::HashSet;
use futures_util::{StreamExt, stream};
use tailsight_model::Nanos;
use tailsight_report::number::count;

use super::connection::ClickHouse;
use super::otlp::{Record, Span};
use super::rows::Row;
use super::sql::{joined, list, literal};
use super::table::Table;
use crate::{Error, widened};

/// A query may be 256 KiB long, unless the server is told otherwise.
const MAX_ID_BYTES: usize = 150_000;
const MAX_SPANS_A_QUERY: f64 = 25_000.0;
const MAX_WINDOWS: usize = 48;
const QUERIES_AT_ONCE: usize = 2;
/// Links are followed to at most this many traces for each that was asked for.
const MAX_LINKED: usize = 3;

pub(super) struct TraceRef {
    pub trace: Vec<u8>,
    /// When it is known to have run.
    pub during: Range<Nanos>,
    /// About how many it has.
    pub spans: f64,
    /// A batch may be a trace of its own, tied to the request by a link in either direction.
    pub with_linked: bool,
}

impl ClickHouse {
    /// Those with a span that starts in `window`.
    pub(super) async fn traces_in(
        &self,
        window: Range<Nanos>,
        service: Option<&str>,
    ) -> Result<Vec<TraceRef>, Error> {
        let (mut pending, mut found) = (vec![window], Vec::<TraceRef>::new());
        while let Some(window) = pending.pop() {
            let filter = self.table.filter(std::slice::from_ref(&window), service);
            match self.traces_where(&format!("WHERE {filter}"), "").await {
                Err(error) if error.is_too_large() && window.end - window.start > 1 => {
                    let middle = window.start.midpoint(window.end);
                    pending.extend([window.start..middle, middle..window.end]);
                }
                traces => found.extend(traces?),
            }
        }
        // Without a service, the batches of that time are among them already.
        found.iter_mut().for_each(|trace| trace.with_linked = service.is_some());
        Ok(found)
    }

    pub(super) async fn traces_where(
        &self,
        clauses: &str,
        limit: &str,
    ) -> Result<Vec<TraceRef>, Error> {
        let (Table { name, trace, duration, .. }, start) = (&self.table, self.table.start.nanos());
        let query = format!(
            "SELECT {trace} AS _trace, min({start}), max({start} + {duration}), count() FROM {name} \
             {clauses} GROUP BY _trace {limit}"
        );
        let wanted = |row: &mut Row| {
            let (trace, during) = (row.bytes()?.to_vec(), row.int()?..row.int()?);
            Ok(TraceRef { trace, during, spans: row.count()? as f64, with_linked: false })
        };
        let mut traces = self.client.rows(&query, wanted).await?;
        traces.retain(|it| !it.trace.is_empty());
        Ok(traces)
    }
}

impl Table {
    /// The rows that start within `reach` of these traces, and where `column` is one of their ids.
    pub(super) fn filter_traces<'a>(
        &self,
        column: &str,
        traces: impl Iterator<Item = &'a TraceRef> + Clone,
        reach: Nanos,
    ) -> String {
        let times = self.filter_around(traces.clone(), reach);
        format!("{times} AND {column} IN ({})", list(traces.map(|it| literal(&it.trace))))
    }

    fn filter_around<'a>(
        &self,
        traces: impl Iterator<Item = &'a TraceRef>,
        reach: Nanos,
    ) -> String {
        let around = |TraceRef { during, .. }: &TraceRef| {
            widened(&(during.start..during.end.max(during.start)), reach, reach + 1)
        };
        self.filter(&joined(traces.map(around).collect(), MAX_WINDOWS), None)
    }
}

/// The traces fetched so far, as a file of OTLP.
pub(super) struct TraceFetcher<'a> {
    store: &'a ClickHouse,
    reach: Nanos,
    progress: &'a dyn Fn(&str),
    bytes: Vec<u8>,
}

impl<'a> TraceFetcher<'a> {
    pub(super) fn new(
        store: &'a ClickHouse,
        reach: Nanos,
        progress: &'a dyn Fn(&str),
    ) -> TraceFetcher<'a> {
        TraceFetcher { store, reach, progress, bytes: Vec::new() }
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    pub(super) async fn add(&mut self, wanted: Vec<TraceRef>) -> Result<(), Error> {
        let wanted = distinct(wanted);
        let linked = self.fetch(&wanted).await?;
        let known: HashSet<&[u8]> = wanted.iter().map(|it| &it.trace[..]).collect();
        let mut linked =
            distinct(linked.into_iter().filter(|it| !known.contains(&it.trace[..])).collect());
        linked.truncate(MAX_LINKED * wanted.len());
        self.fetch(&linked).await.map(drop)
    }

    /// Returns the traces that are linked with them.
    async fn fetch(&mut self, wanted: &[TraceRef]) -> Result<Vec<TraceRef>, Error> {
        let (store, reach) = (self.store, self.reach);
        let (mut pending, mut linked, mut done) = (chunks(wanted), Vec::new(), 0);
        while !pending.is_empty() {
            let ask = |chunk| async move { (chunk, store.spans_of(chunk, reach).await) };
            let replies =
                stream::iter(std::mem::take(&mut pending)).map(ask).buffered(QUERIES_AT_ONCE);
            let mut replies = std::pin::pin!(replies);
            while let Some((chunk, reply)) = replies.next().await {
                let (reply, linking) = match reply {
                    Err(error) if error.is_too_large() && chunk.len() > 1 => {
                        pending.extend(chunk.chunks(chunk.len().div_ceil(4)));
                        continue;
                    }
                    reply => reply?,
                };
                linked.extend(linking);
                self.keep(chunk, &reply, &mut linked)?;
                done += chunk.len();
                (self.progress)(&format!(
                    "{} of {} traces fetched",
                    count(done as u64),
                    count(wanted.len() as u64)
                ));
            }
        }
        Ok(linked)
    }

    fn keep(
        &mut self,
        chunk: &[TraceRef],
        reply: &[u8],
        linked: &mut Vec<TraceRef>,
    ) -> Result<(), Error> {
        let followed: HashSet<&[u8]> =
            chunk.iter().filter(|it| it.with_linked).map(|it| &it.trace[..]).collect();
        let (mut rest, mut record) = (Row(reply), Record::default());
        while !rest.0.is_empty() {
            let span = Span::read(&self.store.table, &mut rest)
                .map_err(|_| self.store.client.cut_short())?;
            for (trace, _) in span.links.iter().filter(|_| followed.contains(span.trace)) {
                let during = span.start..span.end;
                linked.push(TraceRef {
                    trace: trace.to_vec(),
                    during,
                    spans: 1.0,
                    with_linked: false,
                });
            }
            record.add(&span);
        }
        record.append_to(&mut self.bytes);
        Ok(())
    }
}

impl ClickHouse {
    /// Their rows, and the traces that link to them.
    async fn spans_of(
        &self,
        traces: &[TraceRef],
        reach: Nanos,
    ) -> Result<(Vec<u8>, Vec<TraceRef>), Error> {
        let table = &self.table;
        let filter = table.filter_traces(&table.trace, traces.iter(), reach);
        let query = format!("SELECT {} FROM {} WHERE {filter}", table.span_columns(), table.name);
        let rows = self.client.bytes(&query).await?;
        let followed = traces.iter().filter(|it| it.with_linked);
        let (Some([links, _]), Some(_)) = (&table.links, followed.clone().next()) else {
            return Ok((rows, Vec::new()));
        };
        // A batch runs while its requests do, so no reach is needed.
        let times = table.filter_around(followed.clone(), 0);
        let any =
            format!("SELECT 1 FROM {} WHERE {times} AND notEmpty({links}) LIMIT 1", table.name);
        if self.client.bytes(&any).await?.is_empty() {
            return Ok((rows, Vec::new()));
        }
        let filter = table.filter_traces("_linked", followed, 0);
        let clauses = format!("ARRAY JOIN {links} AS _linked WHERE {filter}");
        Ok((rows, self.traces_where(&clauses, "").await?))
    }
}

/// Each trace once, in order of time.
fn distinct(mut wanted: Vec<TraceRef>) -> Vec<TraceRef> {
    wanted.sort_unstable_by(|a, b| a.trace.cmp(&b.trace));
    wanted.dedup_by(|again, first| {
        again.trace == first.trace && {
            first.during =
                first.during.start.min(again.during.start)..first.during.end.max(again.during.end);
            first.with_linked |= again.with_linked;
            true
        }
    });
    wanted.sort_by_key(|it| it.during.start);
    wanted
}

fn chunks(mut rest: &[TraceRef]) -> Vec<&[TraceRef]> {
    let mut chunks = Vec::new();
    while !rest.is_empty() {
        let (mut bytes, mut spans) = (0, 0.0);
        let fits = |it: &&TraceRef| {
            (bytes, spans) = (bytes + literal(&it.trace).len() + 1, spans + it.spans);
            bytes <= MAX_ID_BYTES && spans <= MAX_SPANS_A_QUERY
        };
        let (chunk, later) = rest.split_at(rest.iter().take_while(fits).count().max(1));
        chunks.push(chunk);
        rest = later;
    }
    chunks
}
