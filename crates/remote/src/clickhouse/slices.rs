//! Counts the requests and the slow requests of each moment, so that slices can be chosen.

use tailsight_model::timeline::{Cell, MIN_ENDPOINT_SHARE, Timeline};

use super::census::Census;
use super::connection::{ClickHouse, Extent};
use super::rows::Row;
use crate::{Ask, Error};

impl ClickHouse {
    pub(super) async fn timeline(
        &self,
        ask: &Ask<'_>,
        extent: &Extent,
        census: &Census,
        affordable: f64,
    ) -> Result<Timeline, Error> {
        let requests = census.requests();
        let large =
            census.strata.iter().filter(|it| it.requests() >= MIN_ENDPOINT_SHARE * requests);
        let slow = large.filter_map(|it| it.bins.get(&it.bin_at(ask.percentile.max(99.0) / 100.0)));
        let slow_latency = slow.map(|bin| bin.slowest.duration).max().unwrap_or(0);
        let mut timeline = Timeline::new(extent.range.clone(), requests, slow_latency, affordable);

        let table = &self.table;
        let query = format!(
            "SELECT toInt64(intDiv({} - {}, {})) AS _cell, count(), countIf({}) FROM {} \
             WHERE {} AND {} GROUP BY _cell ORDER BY _cell",
            table.start.nanos(),
            extent.range.start,
            timeline.step,
            census.is_tail(ask.percentile),
            table.name,
            table.filter(std::slice::from_ref(&ask.range), ask.service),
            census.rule
        );
        let cell = |row: &mut Row| {
            Ok(Cell { nth: row.int()?, requests: row.count()? as f64, slow: row.count()? as f64 })
        };
        timeline.cells = self.client.rows(&query, cell).await?;
        Ok(timeline)
    }
}
