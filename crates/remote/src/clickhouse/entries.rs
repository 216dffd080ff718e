//! Which rows the engine should count as requests.
//!
//! The analysis finds them by linking whole traces, which in the engine would be a join of the
//! table with itself. So a few traces are linked here, to learn a rule that needs one row at a
//! time. The rule errs on the wide side: a row that turns out to be no request is only wasted.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tailsight_model::Nanos;
use tailsight_model::time::SECOND;

use super::connection::{ClickHouse, Extent};
use super::rows::Row;
use super::sql::list;
use super::table::Table;
use crate::{Ask, Error};

const WINDOWS: Nanos = 4;
const SPANS_A_WINDOW: f64 = 2000.0;
const TRACES: usize = 300;
const REACH: Nanos = 10 * SECOND;

pub(super) struct EntryRule {
    /// True of the outermost span of every request.
    pub rule: String,
    /// The spans of whole traces for each span of the service.
    pub spread: f64,
    /// The spans of whole traces for each request.
    pub spans_each: Option<f64>,
}

struct SpanRow {
    trace: Vec<u8>,
    span: Vec<u8>,
    parent: Vec<u8>,
    operation: u64,
    is_ours: bool,
    is_root: bool,
    is_served: bool,
}

#[derive(Default)]
struct ParentCounts {
    with_parent: usize,
    /// Their parent is missing, or another service's.
    outermost: usize,
    is_served: bool,
}

impl EntryRule {
    pub(super) async fn learn(
        store: &ClickHouse,
        ask: &Ask<'_>,
        extent: &Extent,
    ) -> Result<EntryRule, Error> {
        let spans = some_traces(store, ask.service, extent).await?;
        let is_ours: HashMap<_, _> =
            spans.iter().map(|it| ((&it.trace, &it.span), it.is_ours)).collect();
        let mut tallies = BTreeMap::<u64, ParentCounts>::new();
        for span in spans.iter().filter(|span| span.is_ours && !span.is_root) {
            let tally = tallies.entry(span.operation).or_default();
            tally.with_parent += 1;
            tally.outermost +=
                usize::from(is_ours.get(&(&span.trace, &span.parent)) != Some(&true));
            tally.is_served |= span.is_served;
        }
        let is_entry = |tally: &ParentCounts| match tally.is_served {
            true => tally.outermost > 0,
            false => 10 * tally.outermost >= tally.with_parent,
        };
        let keys = |is_wanted: &dyn Fn(&ParentCounts) -> bool| {
            list(tallies.iter().filter(|(_, tally)| is_wanted(tally)).map(|(key, _)| key))
        };
        let (Table { is_root, is_served, .. }, key) = (&store.table, store.table.operation_key());
        let mut rule = match keys(&|tally| tally.is_served && !is_entry(tally)) {
            nested if nested.is_empty() => format!("{is_root} OR {is_served}"),
            nested => format!("{is_root} OR ({is_served} AND {key} NOT IN ({nested}))"),
        };
        let unmarked = keys(&|tally| !tally.is_served && is_entry(tally));
        if !unmarked.is_empty() {
            rule += &format!(" OR {key} IN ({unmarked})");
        }
        let ours = || spans.iter().filter(|span| span.is_ours);
        let requests = ours().filter(|it| it.is_root || is_entry(&tallies[&it.operation])).count();
        Ok(EntryRule {
            rule: format!("({rule})"),
            spread: (spans.len() as f64 / ours().count().max(1) as f64).max(1.0),
            spans_each: (requests > 0).then(|| spans.len() as f64 / requests as f64),
        })
    }
}

async fn some_traces(
    store: &ClickHouse,
    service: Option<&str>,
    extent: &Extent,
) -> Result<Vec<SpanRow>, Error> {
    let table = &store.table;
    let length = extent.range.end - extent.range.start;
    let each = (length as f64 * SPANS_A_WINDOW / extent.spans as f64) as Nanos + 1;
    let starts = (0..WINDOWS).map(|nth| extent.range.start + length / WINDOWS * nth);
    let filter =
        table.filter(&starts.map(|start| start..start + each).collect::<Vec<_>>(), service);
    let limit = format!("ORDER BY cityHash64(_trace) LIMIT {TRACES}");
    let traces = store.traces_where(&format!("WHERE {filter}"), &limit).await?;
    if traces.is_empty() {
        return Ok(Vec::new());
    }
    let Table { name, trace, span, parent, is_root, is_served, .. } = table;
    let query = format!(
        "SELECT {trace}, {span}, {parent}, toUInt64({}), {}, toUInt8({is_root}), toUInt8({is_served}) \
         FROM {name} WHERE {} LIMIT 200000",
        table.operation_key(),
        table.service,
        table.filter_traces(trace, traces.iter(), REACH)
    );
    let seen = |row: &mut Row| {
        let (trace, span, parent) = (row.bytes()?.into(), row.bytes()?.into(), row.bytes()?.into());
        let (operation, own_service) = (row.count()?, row.bytes()?);
        let is_ours = service.is_none_or(|name| name.as_bytes() == own_service);
        Ok(SpanRow {
            trace,
            span,
            parent,
            operation,
            is_ours,
            is_root: row.truth()?,
            is_served: row.truth()?,
        })
    };
    store.client.rows(&query, seen).await
}
