//! Finds the requests that a window misses by going by their start: the long and the late.
//!
//! A table does not say when a row was written. So the requests of the last hour are
//! remembered, and one that was not there at the last look has arrived since. Only the stretches
//! whose count of spans has changed are listed again.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use tailsight_formats::{span_id, trace_id};
use tailsight_model::time::SECOND;
use tailsight_model::{Nanos, SpanId, TraceId};

use super::connection::{ClickHouse, REACH};
use super::rows::Row;
use super::sql::{joined, list};
use super::table::Table;
use super::traces::{TraceFetcher, TraceRef};
use crate::Error;

const MEMORY: Nanos = 3600 * SECOND;
const STRETCH: Nanos = 10 * SECOND;
const MAX_WINDOWS: usize = 48;
/// Of an endpoint with more in that time, a sample by trace is remembered.
const MAX_OF_ENDPOINT: u64 = 20_000;
/// The same for all the smaller endpoints together.
const MAX_OF_THE_REST: u64 = 100_000;
const MAX_LARGE_ENDPOINTS: usize = 10;
/// Once traffic has grown to this, the sample is chosen anew.
const MAX_REMEMBERED: usize = 500_000;
const MAX_FETCHED: usize = 20_000;

#[derive(Default)]
pub struct Ledger {
    /// An expression: one in this many of a row's kind is remembered.
    rate: Option<String>,
    /// The requests that start before this have been listed.
    listed_to: Nanos,
    spans_by_stretch: BTreeMap<Nanos, u64>,
    /// By trace and span.
    requests: HashMap<(Vec<u8>, Vec<u8>), Entry>,
}

struct Entry {
    during: Range<Nanos>,
    weight: f64,
    /// The end of the window in which it was found, if it was missing when its time was listed.
    arrived: Option<Nanos>,
}

/// A request that started before the window, and counts in it.
pub struct Straggler {
    pub id: (TraceId, SpanId),
    pub start: Nanos,
    pub weight: f64,
}

impl ClickHouse {
    /// Those that ended or arrived in `window`, and their traces as a file of OTLP.
    pub async fn stragglers(
        &self,
        ledger: &mut Ledger,
        window: &Range<Nanos>,
    ) -> Result<(Vec<Straggler>, Vec<u8>), Error> {
        self.update(ledger, window).await?;
        let counts = |entry: &Entry| {
            entry.during.start < window.start
                && entry.during.end < window.end
                && (entry.during.end >= window.start
                    || entry.arrived.is_some_and(|it| it > window.start))
        };
        let mut found = Vec::from_iter(ledger.requests.iter().filter(|(_, entry)| counts(entry)));
        // Evenly from the slowest down, which keeps the percentiles.
        found.sort_unstable_by_key(|(id, it)| (it.during.start - it.during.end, *id));
        let (mut stragglers, mut wanted) = (Vec::new(), Vec::new());
        for alike in found.chunks(found.len().div_ceil(MAX_FETCHED).max(1)) {
            let ((trace, span), Entry { during, .. }) = alike[0];
            let weight = alike.iter().map(|(_, it)| it.weight).sum();
            stragglers.push(Straggler {
                id: (trace_id(trace), span_id(span)),
                start: during.start,
                weight,
            });
            wanted.push(TraceRef {
                trace: trace.clone(),
                during: during.clone(),
                spans: 10.0,
                with_linked: false,
            });
        }
        let mut fetcher = TraceFetcher::new(self, REACH, &|_| {});
        fetcher.add(wanted).await?;
        Ok((stragglers, fetcher.into_bytes()))
    }

    async fn update(&self, ledger: &mut Ledger, window: &Range<Nanos>) -> Result<(), Error> {
        let past = (window.start - MEMORY) / STRETCH * STRETCH..window.end;
        ledger.requests.retain(|_, it| it.during.start >= past.start);
        if ledger.requests.len() > MAX_REMEMBERED || window.end < ledger.listed_to {
            *ledger = Ledger::default();
        }
        let (table, start) = (&self.table, self.table.start.nanos());
        let Table { name, trace, span, duration, is_root, is_served, .. } = table;
        let filter = table.filter(std::slice::from_ref(&past), None);
        let query = format!(
            "SELECT toInt64(intDiv({start}, {STRETCH})) AS _stretch, count() FROM {name} \
             WHERE {filter} GROUP BY _stretch"
        );
        let counts =
            self.client.rows(&query, |row| Ok((row.int()? * STRETCH, row.count()?))).await?;
        let changed =
            counts.iter().filter(|(it, spans)| ledger.spans_by_stretch.get(it) != Some(spans));
        let changed = Vec::from_iter(changed.map(|&(it, _)| it..past.end.min(it + STRETCH)));
        if !changed.is_empty() {
            let is_request = format!("({is_root} OR {is_served})");
            if ledger.rate.is_none() {
                ledger.rate = Some(self.rate(&format!("{filter} AND {is_request}")).await?);
            }
            let query = format!(
                "SELECT {trace}, {span}, {start}, {duration}, toUInt64({}) AS _rate FROM {name} \
                 WHERE {} AND {is_request} AND cityHash64({trace}) % _rate = 0 LIMIT {}",
                ledger.rate.as_deref().unwrap_or_default(),
                table.filter(&joined(changed, MAX_WINDOWS), None),
                MAX_REMEMBERED + 1,
            );
            let read = |row: &mut Row| {
                let (id, start) = ((row.bytes()?.to_vec(), row.bytes()?.to_vec()), row.int()?);
                let (during, weight) =
                    (start..start.saturating_add(row.int()?), row.count()? as f64);
                Ok((
                    id,
                    Entry {
                        during,
                        weight,
                        arrived: (start < ledger.listed_to).then_some(window.end),
                    },
                ))
            };
            for (id, entry) in self.client.rows(&query, read).await? {
                ledger.requests.entry(id).or_insert(entry);
            }
        }
        (ledger.spans_by_stretch, ledger.listed_to) = (counts.into_iter().collect(), past.end);
        Ok(())
    }

    /// Powers of two, so that a trace which is chosen at one rate is chosen at each lower one.
    async fn rate(&self, filter: &str) -> Result<String, Error> {
        let (key, name) = (self.table.operation_key(), &self.table.name);
        let query = format!(
            "SELECT toUInt64({key}) AS _key, count() AS _rows FROM {name} WHERE {filter} \
             GROUP BY _key ORDER BY _rows DESC LIMIT {MAX_LARGE_ENDPOINTS}"
        );
        let large = self.client.rows(&query, |row| Ok((row.count()?, row.count()?))).await?;
        let all = self
            .client
            .rows(&format!("SELECT count() FROM {name} WHERE {filter}"), |it| it.count())
            .await?;
        let rest = all.iter().sum::<u64>().saturating_sub(large.iter().map(|it| it.1).sum());
        let rate = |rows: u64, most| rows.div_ceil(most).next_power_of_two();
        let cases = large
            .iter()
            .map(|&(own, rows)| format!("{key} = {own}, {}", rate(rows, MAX_OF_ENDPOINT)));
        let cases = list(cases.chain(["0, 1".to_owned()]));
        Ok(format!("multiIf({cases}, {})", rate(rest, MAX_OF_THE_REST)))
    }
}
