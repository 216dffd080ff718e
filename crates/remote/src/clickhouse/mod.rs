//! A table of spans in ClickHouse, local or Distributed.
//!
//! A small range is fetched whole. Of a large one the engine counts every request by endpoint and
//! latency, and we fetch a sample that those counts weigh, and a few whole slices of time. No query
//! joins, or groups by trace before the shards' rows have met, so a trace may lie anywhere.

mod census;
mod client;
mod connection;
mod discovery;
mod draw;
mod entries;
mod ledger;
mod mapping;
mod otlp;
pub mod rows;
mod series;
mod slices;
mod sql;
mod table;
mod traces;
mod weights;

use census::Census;
pub(crate) use client::answers;
pub use connection::ClickHouse;
use connection::{Extent, REACH};
pub use discovery::Setup;
use entries::EntryRule;
pub use ledger::{Ledger, Straggler};
pub use mapping::Columns;
pub use series::{Likeness, Sample};
use tailsight_model::time::SECOND;
use tailsight_model::timeline::MAX_SLICES;
use tailsight_model::{Nanos, Selection, Slice};
use traces::{TraceFetcher, TraceRef};

use crate::{Ask, Error, Fetched, all_of, one_stretch_note};

/// [`REACH`] in a range so large that reading around every request would read all of it.
const SHORT_REACH: Nanos = 2 * SECOND;
/// Such a range has this many times the spans that may be fetched.
const LARGE: u64 = 16;
/// The windows that its sample is drawn from hold this many times as many.
const SPANS_IN_WINDOWS: u64 = 5;
/// The part of the spans that goes to the sample; the slices get the rest.
const SAMPLE_SHARE: f64 = 0.4;
/// More add nothing but time.
const MAX_SAMPLE: f64 = 20_000.0;

impl ClickHouse {
    /// `None` if the range has no spans.
    pub async fn fetch(&self, ask: &Ask<'_>) -> Result<Option<Fetched>, Error> {
        (ask.progress)("counting spans");
        self.client.check_shards().await?;
        let Some(extent) = self.extent(&ask.range, ask.service).await? else { return Ok(None) };
        let entries = match extent.spans > ask.max_spans / 20 {
            true => Some(EntryRule::learn(self, ask, &extent).await?),
            false => None,
        };
        let fetched = match entries {
            Some(entries) if extent.spans as f64 * entries.spread > ask.max_spans as f64 => {
                self.excerpt(ask, &extent, &entries).await?
            }
            _ => self.whole(ask, all_of(&ask.range), REACH).await?,
        };
        Ok(Some(fetched))
    }

    async fn whole(&self, ask: &Ask<'_>, slice: Slice, reach: Nanos) -> Result<Fetched, Error> {
        let wanted = self.traces_in(slice.whole.clone(), ask.service).await?;
        let mut fetcher = TraceFetcher::new(self, reach, ask.progress);
        fetcher.add(wanted).await?;
        let selection = Selection { slices: vec![slice], ..Selection::default() };
        Ok(Fetched { bytes: fetcher.into_bytes(), selection, ..Fetched::default() })
    }

    async fn excerpt(
        &self,
        ask: &Ask<'_>,
        extent: &Extent,
        entries: &EntryRule,
    ) -> Result<Fetched, Error> {
        let census = Census::take(self, ask, extent, entries).await?;
        let spans_each = entries.spans_each.unwrap_or(extent.spans as f64 / census.all_requests);
        let affordable = ask.max_spans as f64 / spans_each;
        let sample_size = (SAMPLE_SHARE * affordable).min(MAX_SAMPLE);
        let is_large = extent.spans > ask.max_spans.saturating_mul(LARGE);
        let reach = if is_large { SHORT_REACH } else { REACH };

        (ask.progress)("finding the slow moments");
        let in_slices = affordable - if ask.needs_one_stretch { 0.0 } else { sample_size };
        // Slices hold the requests of all endpoints, whichever were counted.
        let in_slices = in_slices * census.requests() / census.all_requests;
        let timeline = self.timeline(ask, extent, &census, in_slices).await?;
        if ask.needs_one_stretch {
            let stretch = timeline.one_stretch();
            let notes = vec![one_stretch_note(&stretch.core)];
            return Ok(Fetched { notes, ..self.whole(ask, stretch, reach).await? });
        }
        let asked = self.find_request(ask, &census).await?;
        let slices = timeline.slices(MAX_SLICES, asked.first().map(|request| request.start));
        let share_read = (SPANS_IN_WINDOWS * ask.max_spans) as f64 / extent.spans as f64;
        let is_clustered = is_large && census.requests() > 2.0 * sample_size;
        let windows = is_clustered.then(|| timeline.windows(share_read));

        (ask.progress)("drawing a sample");
        let mut members = self.draw(ask, &census, sample_size, windows.as_ref(), &slices).await?;
        members.extend(asked);
        let members = weights::calibrate(&census, members, ask.percentile);

        let mut fetcher = TraceFetcher::new(self, reach, ask.progress);
        let mut wanted: Vec<TraceRef> = members.iter().map(|it| it.trace_ref(spans_each)).collect();
        for slice in &slices {
            wanted.extend(self.traces_in(slice.whole.clone(), ask.service).await?);
        }
        fetcher.add(wanted).await?;
        let drawn = Some(members.iter().map(|member| (member.id(), member.weight)).collect());
        let selection = Selection { drawn, slices };
        let sample = Some(Sample { spans: extent.spans, census, members });
        Ok(Fetched { bytes: fetcher.into_bytes(), selection, sample, ..Fetched::default() })
    }
}
