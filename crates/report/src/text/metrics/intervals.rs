//! A series over time, one row for each interval.

use crate::number::{count, figure, percent, timestamp};
use crate::text::page::{DIM, PLAIN, Page};
use crate::text::table::Table;
use crate::{MetricSeries, Period};

/// The longest stages get a column each.
const MAX_STAGE_COLUMNS: usize = 2;
const DAY_MS: f64 = 86_400_000.0;

type Column<'a> = (&'a str, Box<dyn Fn(&Period) -> Option<String> + 'a>);

pub(super) fn write(page: &mut Page, series: &MetricSeries) {
    if series.intervals.len() < 2 || !super::is_busy(series) {
        return;
    }
    let columns = columns(series);
    let is_timed = series.whole.from.is_some();
    let headings: Vec<&str> = (columns.iter().map(|column| column.0))
        .chain([if is_timed { "from (UTC)" } else { "interval" }])
        .collect();
    let mut table = Table::new(&headings);
    let spans_days = series.whole.from.zip(series.whole.to).is_some_and(|(a, b)| b - a > DAY_MS);
    for (nth, period) in series.intervals.iter().enumerate() {
        let cells = columns.iter().map(|(_, cell)| cell(period).unwrap_or_default()).collect();
        let mut name = period.from.map_or((nth + 1).to_string(), |from| {
            let time = timestamp((from * 1e6) as i64).replace('T', " ");
            time.get(if spans_days { 5..16 } else { 11..19 }).unwrap_or(&time).to_owned()
        });
        if period.resets > 0 {
            name += ", reset";
        }
        table.row(PLAIN, cells, &name);
    }
    page.gap();
    table.write(page);
    if let Some(to) = series.whole.to {
        let end = timestamp((to * 1e6) as i64).replace('T', " ");
        let caption =
            format!("Times are means in ms. The last row ends {}.", end.get(..19).unwrap_or(&end));
        page.hanging(&[(PLAIN, "  ")], DIM, &caption);
    }
}

fn columns(series: &MetricSeries) -> Vec<Column<'_>> {
    let whole = &series.whole;
    let mut columns: Vec<Column> = Vec::new();
    if whole.requests_per_second.is_some() {
        columns.push(("req/s", Box::new(|period| period.requests_per_second.map(figure))));
    } else {
        columns.push(("count", Box::new(|period| period.requests.map(count))));
    }
    if whole.failures > Some(0) {
        columns.push(("failed", Box::new(|period| period.failures.map(count))));
    }
    columns.push(("request", Box::new(|period| period.request_ms().map(figure))));
    let mut longest: Vec<_> = whole.stages.iter().enumerate().collect();
    let size = |stage: &crate::MeanTime| stage.mean_ms.unwrap_or(0.0) * stage.count as f64;
    longest.sort_by(|a, b| size(b.1).total_cmp(&size(a.1)));
    longest.truncate(MAX_STAGE_COLUMNS);
    longest.sort_by_key(|(nth, _)| *nth);
    for (_, stage) in longest {
        let cell = move |period: &Period| {
            period.stages.iter().find(|own| own.name == stage.name)?.mean_ms.map(figure)
        };
        columns.push((&stage.name, Box::new(cell)));
    }
    if whole.batch_size > Some(1.0) {
        columns.push(("batch", Box::new(|period| period.batch_size.map(figure))));
    }
    if whole.queue_depth.is_some_and(|depth| depth.max > 0.0) {
        columns.push(("waiting", Box::new(|period| Some(figure(period.queue_depth?.mean)))));
    }
    if whole.cache_hit_rate > Some(0.0) {
        columns.push(("hits", Box::new(|period| period.cache_hit_rate.map(percent))));
    }
    columns.push(("KV", Box::new(|period| Some(percent(period.kv_usage?.max)))));
    if whole.preemptions > Some(0) {
        columns.push(("preempted", Box::new(|period| period.preemptions.map(count))));
    }
    columns
}
