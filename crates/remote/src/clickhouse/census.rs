//! The engine's count of every request of a range, by endpoint and latency.

use std::collections::BTreeMap;

use tailsight_formats::{span_id, trace_id};
use tailsight_model::{Nanos, SpanId, TraceId};
use tailsight_report::Flag;

use super::connection::{ClickHouse, Extent};
use super::entries::EntryRule;
use super::rows::{Read, Row};
use super::sql::{list, literal};
use super::table::Table;
use super::traces::TraceRef;
use crate::{Ask, Error};

/// So that the latencies of one bin differ by 0.4% at most.
const BINS_PER_E: u32 = 250;
/// Smaller endpoints are counted together.
const MAX_ENDPOINTS: usize = 40;
const MAX_LISTED: usize = 500;
/// The engine holds a hash of each, to count a duplicate once.
const MAX_REQUESTS_A_QUERY: f64 = 10_000_000.0;

pub(super) struct Census {
    /// The largest endpoints, and last all the others.
    pub strata: Vec<Stratum>,
    /// True of the rows that were counted, but for their time.
    pub rule: String,
    /// A row's index into `strata`.
    pub stratum: String,
    pub bin: String,
    /// Also those of the endpoints that were not asked for.
    pub all_requests: f64,
}

#[derive(Default)]
pub(super) struct Stratum {
    pub bins: BTreeMap<i64, Bin>,
}

pub(super) struct Bin {
    pub requests: f64,
    pub slowest: SampledRequest,
}

/// A request of the sample.
#[derive(Clone, Debug, Default)]
pub(super) struct SampledRequest {
    pub stratum: usize,
    pub bin: i64,
    pub trace: Vec<u8>,
    pub span: Vec<u8>,
    pub start: Nanos,
    pub duration: Nanos,
    pub is_served: bool,
    /// Known only of those that were drawn.
    pub has_failed: bool,
    /// How many requests it stands for.
    pub weight: f64,
}

impl SampledRequest {
    pub(super) fn read(row: &mut Row) -> Read<SampledRequest> {
        Ok(SampledRequest {
            stratum: row.int()? as usize,
            bin: row.int()?,
            trace: row.bytes()?.into(),
            span: row.bytes()?.into(),
            start: row.int()?,
            duration: row.int()?,
            is_served: row.truth()?,
            has_failed: false,
            weight: 1.0,
        })
    }

    pub(super) fn id(&self) -> (TraceId, SpanId) {
        (trace_id(&self.trace), span_id(&self.span))
    }

    /// A batch that was drawn for its own sake needs none of its requests.
    pub(super) fn trace_ref(&self, spans: f64) -> TraceRef {
        let during = self.start..self.start + self.duration;
        TraceRef { trace: self.trace.clone(), during, spans, with_linked: self.is_served }
    }
}

struct Operation {
    key: u64,
    name: Vec<u8>,
    rows: u64,
}

impl Stratum {
    pub(super) fn requests(&self) -> f64 {
        self.bins.values().map(|bin| bin.requests).sum()
    }

    /// The bin of the request at this share of the ranks.
    pub(super) fn bin_at(&self, share: f64) -> i64 {
        // As the analysis rounds, so that it lands in the same bin.
        let mut missing = self.requests() * (share - 1e-11);
        let reached = self.bins.iter().find(|(_, bin)| {
            missing -= bin.requests;
            missing <= 0.0
        });
        reached.or(self.bins.last_key_value()).map_or(0, |(&bin, _)| bin)
    }
}

impl Census {
    pub(super) async fn take(
        store: &ClickHouse,
        ask: &Ask<'_>,
        extent: &Extent,
        entries: &EntryRule,
    ) -> Result<Census, Error> {
        (ask.progress)("counting requests");
        let table = &store.table;
        let mut rule = format!("{} AND {} >= 0", entries.rule, table.duration);
        let mut operations = operations(store, ask, &entries.rule).await?;
        let all_requests = operations.iter().map(|it| it.rows as f64).sum::<f64>();
        if operations.is_empty() {
            return Err(store.client.caller.error(format!(
                "has spans in {}, but none is a root or a server's, so they cannot be sampled. \
                 Map the column of their kind, take a shorter range, or raise {}",
                table.shown,
                Flag::MaxSpans
            )));
        }
        let mut is_listed_whole = operations.len() < MAX_LISTED;
        let is_asked = |it: &Operation| ask.endpoint.is_some_and(|name| name.as_bytes() == it.name);
        if operations.iter().any(is_asked) {
            operations.retain(is_asked);
            is_listed_whole = true;
        }
        if is_listed_whole {
            // It lets the table's order pass over the spans inside requests.
            let names = list(operations.iter().map(|it| literal(&it.name)));
            rule = format!("{} IN ({names}) AND {rule}", table.operation);
        }
        let own = &operations[..operations.len().min(MAX_ENDPOINTS)];
        let stratum = match is_listed_whole && operations.len() == 1 {
            true => "materialize(toInt64(0))".to_owned(),
            false => format!(
                "toInt64(transform({}, [{}], [{}], {}))",
                table.operation_key(),
                list(own.iter().map(|it| it.key)),
                list(0..own.len()),
                own.len()
            ),
        };
        let strata = (0..=own.len()).map(|_| Stratum::default()).collect();
        let bin = format!("toInt64(log({} + 1) * {BINS_PER_E})", table.duration);
        let mut census = Census { strata, rule, stratum, bin, all_requests };
        let rows = if is_listed_whole { all_requests } else { extent.spans as f64 };
        census.count(store, ask, extent, (rows / MAX_REQUESTS_A_QUERY).ceil() as Nanos).await?;
        census.all_requests = all_requests.max(census.requests());
        Ok(census)
    }

    pub(super) fn requests(&self) -> f64 {
        self.strata.iter().map(Stratum::requests).sum()
    }

    /// An expression for a row's entry of `values`, which has one for each stratum.
    pub(super) fn by_stratum(&self, value: impl Fn(&Stratum) -> String) -> String {
        format!("arrayElement([{}], {} + 1)", list(self.strata.iter().map(value)), self.stratum)
    }

    /// Whether a row is at or above its endpoint's percentile.
    pub(super) fn is_tail(&self, percentile: f64) -> String {
        format!(
            "({} >= {})",
            self.bin,
            self.by_stratum(|it| it.bin_at(percentile / 100.0).to_string())
        )
    }

    /// A duplicate starts when its original does, so the pieces of a range add up.
    async fn count(
        &mut self,
        store: &ClickHouse,
        ask: &Ask<'_>,
        extent: &Extent,
        pieces: Nanos,
    ) -> Result<(), Error> {
        let table = &store.table;
        let Table { name, trace, span, duration, is_served, .. } = table;
        let step = (extent.range.end - extent.range.start) / pieces + 1;
        for nth in 0..pieces {
            (ask.progress)(&format!("counting requests, {}%", 100 * nth / pieces));
            let start = extent.range.start + nth * step;
            let piece = start..ask.range.end.min(start + step);
            let of_slowest =
                [trace, span, &table.start.nanos(), duration, &format!("toUInt8({is_served})")];
            let query = format!(
                "SELECT {} AS _stratum, {} AS _bin, {}, uniqExact(cityHash64({trace}, {span})) FROM {name} \
                 WHERE {} AND {} GROUP BY _stratum, _bin",
                self.stratum,
                self.bin,
                list(of_slowest.map(|column| format!("argMax({column}, {duration})"))),
                table.filter(&[piece], ask.service),
                self.rule
            );
            let read = |row: &mut Row| Ok((SampledRequest::read(row)?, row.count()? as f64));
            for (slowest, requests) in store.client.rows(&query, read).await? {
                let stratum =
                    self.strata.get_mut(slowest.stratum).ok_or_else(|| store.client.cut_short())?;
                let bin = stratum
                    .bins
                    .entry(slowest.bin)
                    .or_insert(Bin { requests: 0.0, slowest: slowest.clone() });
                bin.requests += requests;
                if slowest.duration > bin.slowest.duration {
                    bin.slowest = slowest;
                }
            }
        }
        Ok(())
    }
}

/// The largest first.
async fn operations(
    store: &ClickHouse,
    ask: &Ask<'_>,
    rule: &str,
) -> Result<Vec<Operation>, Error> {
    let table = &store.table;
    let Table { name, operation, .. } = table;
    let query = format!(
        "SELECT toUInt64({}) AS _key, any({operation}), count() AS _rows FROM {name} \
         WHERE {} AND {rule} GROUP BY _key ORDER BY _rows DESC, _key LIMIT {MAX_LISTED}",
        table.operation_key(),
        table.filter(std::slice::from_ref(&ask.range), ask.service)
    );
    let read = |row: &mut Row| {
        Ok(Operation { key: row.count()?, name: row.bytes()?.into(), rows: row.count()? })
    };
    store.client.rows(&query, read).await
}
