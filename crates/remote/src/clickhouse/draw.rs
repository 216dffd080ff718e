//! Has the engine draw a sample of requests, at a rate that rises towards the tail.
//!
//! A hash of its ids decides for each request, so a duplicate or another shard decides alike, and
//! the same question gets the same answer.

use std::ops::Range;

use tailsight_model::timeline::Windows;
use tailsight_model::{Nanos, Slice, vocabulary};

use super::census::{Census, SampledRequest, Stratum};
use super::connection::ClickHouse;
use super::rows::Row;
use super::sql::{float, joined, list, literal};
use crate::{Ask, Error};

const BANDS: usize = 5;
/// The part of an endpoint's sample that its fastest band gets. The others share the rest.
const FIRST_BAND_SHARE: f64 = 0.5;
/// Failures are drawn at a rate of their own, so that rare ones are not missed.
const FAILED_SHARE: f64 = 0.1;
const MAX_WINDOWS: usize = 128;
/// As `explain` takes it.
const MIN_TRACE_ID_PREFIX: usize = 6;

/// The chance of a stratum's requests to be drawn.
struct Rates {
    /// The first bin of each band but the first.
    edges: [i64; BANDS - 1],
    by_band: [f64; BANDS],
}

impl Rates {
    fn new(stratum: &Stratum, size: f64, percentile: f64) -> Rates {
        let beyond = 1.0 - percentile / 100.0;
        let mut shares = [0.9, 0.99, 1.0 - beyond, 1.0 - beyond / 10.0];
        shares.sort_by(f64::total_cmp);
        let edges = shares.map(|share| stratum.bin_at(share));
        let mut requests = [0.0; BANDS];
        stratum.bins.iter().for_each(|(&bin, it)| requests[band(&edges, bin)] += it.requests);
        // From the slowest down, so that what a small band cannot take goes to the next.
        let (mut by_band, mut left) = ([1.0; BANDS], size);
        for band in (0..BANDS).rev().filter(|&band| requests[band] > 0.0) {
            let others = requests[1..=band].iter().filter(|&&it| it > 0.0).count();
            let kept_back = if requests[0] > 0.0 { FIRST_BAND_SHARE * size } else { 0.0 };
            let share = if band == 0 { left } else { (left - kept_back) / others as f64 };
            by_band[band] = (share / requests[band]).min(1.0);
            left -= by_band[band] * requests[band];
        }
        Rates { edges, by_band }
    }
}

fn band(edges: &[i64], bin: i64) -> usize {
    edges.partition_point(|&edge| edge <= bin)
}

/// An id has 32 digits or 16, and a column of integers gives it without its leading zero bytes.
fn spellings(hex: &str) -> String {
    let digits = hex.trim_start_matches('0');
    let widths = [digits.len(), digits.len().next_multiple_of(2), 16, 32];
    list(widths.map(|width| literal(format!("{digits:0>width$}"))))
}

impl ClickHouse {
    /// About `size` requests, from `windows` if there are any, and all the slow ones of `slices`.
    pub(super) async fn draw(
        &self,
        ask: &Ask<'_>,
        census: &Census,
        size: f64,
        windows: Option<&Windows>,
        slices: &[Slice],
    ) -> Result<Vec<SampledRequest>, Error> {
        let table = &self.table;
        let cores: Vec<Range<Nanos>> = slices.iter().map(|slice| slice.core.clone()).collect();
        let (mut times, mut window_chance) = (vec![ask.range.clone()], "1".to_owned());
        if let Some(Windows { origin, length, chosen }) = windows {
            let stretch = |(nth, _): &(Nanos, f64)| {
                origin + nth * length..ask.range.end.min(origin + (nth + 1) * length)
            };
            times = joined(chosen.iter().map(stretch).chain(cores.clone()).collect(), MAX_WINDOWS);
            window_chance = format!(
                "transform(toUInt32(intDiv({} - {origin}, {length})), [{}], [{}], 0e0)",
                table.start.nanos(),
                list(chosen.iter().map(|it| it.0)),
                list(chosen.iter().map(|it| float(it.1))),
            );
        }
        let filter = format!("{} AND {}", table.filter(&times, ask.service), census.rule);
        let failures = self.count_failures(census, &filter, &window_chance).await?;
        // By the root of its size, so that a small endpoint has enough for a diagnosis too.
        let roots: f64 = census.strata.iter().map(|it| it.requests().sqrt()).sum();
        let own_size = |it: &Stratum| size * it.requests().sqrt() / roots;
        let rates = |it: &Stratum| Rates::new(it, own_size(it), ask.percentile);
        let failure_rate =
            |(failed, it): (&f64, &Stratum)| float((FAILED_SHARE * own_size(it) / failed).min(1.0));
        let passed = (0..BANDS - 1).map(|nth| {
            format!(
                " + ({} >= {})",
                census.bin,
                census.by_stratum(|it| rates(it).edges[nth].to_string())
            )
        });
        let is_failure = table.is_failure();
        let rate = format!(
            "greatest(arrayElement([{}], {} * {BANDS} + 1{}), {is_failure} * arrayElement([{}], {} + 1))",
            list(census.strata.iter().flat_map(|it| rates(it).by_band).map(float)),
            census.stratum,
            passed.collect::<String>(),
            list(failures.iter().zip(&census.strata).map(failure_rate)),
            census.stratum,
        );
        let is_slow_in_slice = match cores.is_empty() {
            true => "0".to_owned(),
            false => {
                format!("({} AND {})", census.is_tail(ask.percentile), table.filter(&cores, None))
            }
        };
        // A request's whole chance is its band's rate, unless its window's own chance is less.
        let uniform =
            format!("(cityHash64({}, {}) % 1000000007) / 1000000007", table.span, table.trace);
        let chance = format!("greatest(least({rate}, {window_chance}), {is_slow_in_slice})");
        let query = format!(
            "SELECT {}, toFloat64(ifNull({chance}, 0)) AS _chance, toUInt8({is_failure}) FROM {} WHERE {filter} \
             AND _chance > 0 AND {uniform} * {window_chance} < _chance",
            self.member_columns(census),
            table.name,
        );
        let member = |row: &mut Row| {
            let (member, chance) = (SampledRequest::read(row)?, f64::from_bits(row.count()?));
            Ok(SampledRequest { weight: 1.0 / chance, has_failed: row.truth()?, ..member })
        };
        self.client.rows(&query, member).await
    }

    /// For each stratum, how many failed requests the rows of `filter` stand for.
    async fn count_failures(
        &self,
        census: &Census,
        filter: &str,
        window_chance: &str,
    ) -> Result<Vec<f64>, Error> {
        let query = format!(
            "SELECT {} AS _stratum, toFloat64(sum(if({window_chance} > 0, 1 / {window_chance}, 0))) \
             FROM {} WHERE {filter} AND {} GROUP BY _stratum",
            census.stratum,
            self.table.name,
            self.table.is_failure()
        );
        let read = |row: &mut Row| Ok((row.int()? as usize, f64::from_bits(row.count()?)));
        let mut failures = vec![0.0; census.strata.len()];
        for (stratum, failed) in self.client.rows(&query, read).await? {
            *failures.get_mut(stratum).ok_or_else(|| self.client.cut_short())? = failed;
        }
        Ok(failures)
    }

    /// When the trace with this id started, if that was in `range`.
    pub async fn start_of(
        &self,
        trace: tailsight_model::TraceId,
        range: &std::ops::Range<tailsight_model::Nanos>,
    ) -> Result<Option<tailsight_model::Nanos>, Error> {
        let (table, ids) = (&self.table, spellings(&format!("{:032x}", trace.0)));
        let filter = table.filter(std::slice::from_ref(range), None);
        let clause = format!("WHERE {filter} AND {} IN ({ids})", table.trace);
        Ok(self.extent_where(&clause).await?.map(|extent| extent.range.start))
    }

    /// The requests of the traces that have the id which was asked for, as theirs or as an attribute.
    pub(super) async fn find_request(
        &self,
        ask: &Ask<'_>,
        census: &Census,
    ) -> Result<Vec<SampledRequest>, Error> {
        let (table, Some(id)) = (&self.table, ask.request) else { return Ok(Vec::new()) };
        (ask.progress)("looking for the request");
        let hex = id.trim_start_matches("0x").to_ascii_lowercase();
        let by_trace = match hex.len() {
            _ if !hex.bytes().all(|byte| byte.is_ascii_hexdigit()) => None,
            32 => Some(format!("{} IN ({})", table.trace, spellings(&hex))),
            MIN_TRACE_ID_PREFIX..32 => {
                Some(format!("({0} LIKE '{hex}%' OR {0} IN ({1}))", table.trace, spellings(&hex)))
            }
            _ => None,
        };
        let values = table
            .attributes
            .iter()
            .flat_map(|it| vocabulary::REQUEST_ID.iter().filter_map(|key| it.value_of(key)));
        let by_attribute = Some(list(values))
            .filter(|it| !it.is_empty())
            .map(|it| format!("has([{it}], {})", literal(id)));
        for condition in by_trace.into_iter().chain(by_attribute) {
            let filter = table.filter(std::slice::from_ref(&ask.range), ask.service);
            let traces =
                self.traces_where(&format!("WHERE {filter} AND {condition}"), "LIMIT 10").await?;
            if !traces.is_empty() {
                let query = format!(
                    "SELECT {} FROM {} WHERE {filter} AND {} AND {}",
                    self.member_columns(census),
                    table.name,
                    table.filter_traces(&table.trace, traces.iter(), super::connection::REACH),
                    census.rule
                );
                return self.client.rows(&query, SampledRequest::read).await;
            }
        }
        Ok(Vec::new())
    }

    fn member_columns(&self, census: &Census) -> String {
        let table = &self.table;
        let is_served = format!("toUInt8({})", table.is_served);
        list([
            &census.stratum,
            &census.bin,
            &table.trace,
            &table.span,
            &table.start.nanos(),
            &table.duration,
            &is_served,
        ])
    }
}
