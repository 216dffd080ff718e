//! Stores that answer a search with a limited list of traces, and have no next page.

mod api;
mod hit;
mod jaeger;
mod plan;
mod scan;
mod tempo;

use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};
use tailsight_model::{Nanos, Selection, Slice};
use tailsight_report::Flag;
use tailsight_report::number::{counted, fine_percent};

pub use self::api::Api;
use self::api::Backend;
use self::plan::parts;
use self::scan::Scan;
use crate::{Ask, Error, Fetched, all_of, describe_range, one_stretch_note};

const SEARCHES_AT_ONCE: usize = 4;

impl Api {
    pub(crate) async fn fetch(&self, ask: &Ask<'_>) -> Result<Fetched, Error> {
        let service = match &self.backend {
            Backend::Jaeger(jaeger) => Some(jaeger.service(&self.caller, ask.service)?),
            Backend::Tempo => ask.service,
        };
        let (mut notes, horizon) = (Vec::new(), self.horizon());
        if ask.range.start >= horizon {
            return Err(self
                .caller
                .error(format!("{}. Take a longer range", tempo::CANNOT_SEARCH)));
        }
        if ask.range.end > horizon {
            notes.push(format!("it {}, so those were left out", tempo::CANNOT_SEARCH));
        }
        let ask = &Ask { range: ask.range.start..ask.range.end.min(horizon), ..ask.clone() };
        let scan = Scan::new(self, service, ask);
        let mut slices = plan::slices(&scan, ask).await?;
        take_slices(&scan, &mut slices, horizon).await?;
        let fetched_time: Nanos = slices.iter().map(|it| it.whole.end - it.whole.start).sum();
        let share = fetched_time as f64 / (ask.range.end - ask.range.start) as f64;
        // A probe that met a short burst makes a quiet range look busy. The slices then show that.
        if share < 1.0 && scan.cost() <= share * ask.max_spans as f64 {
            slices = vec![all_of(&ask.range)];
            take_slices(&scan, &mut slices, horizon).await?;
        }

        let (bytes, lost) = scan.finish();
        if let Some(why) = lost.last().filter(|_| bytes.is_empty()) {
            return Err(self.caller.error(format!("gave no trace: {why}")));
        }
        if bytes.is_empty() {
            let of_service = service.map(|name| format!(" of {name:?}")).unwrap_or_default();
            let known = match &self.backend {
                Backend::Jaeger(jaeger) => jaeger.known_services(),
                Backend::Tempo => String::new(),
            };
            return Err(self.caller.error(format!(
                "has no traces{of_service} {}. Check the time range and the service{known}",
                describe_range(&ask.range)
            )));
        }
        if slices.iter().any(|slice| slice.weight != 1.0) {
            notes.push(slices_note(&slices, &ask.range));
        }
        let lacks_traces = !lost.is_empty();
        notes.extend(lost);
        if ask.needs_one_stretch && slices[0].core != ask.range {
            notes.push(one_stretch_note(&slices[0].core));
        }
        Ok(Fetched {
            bytes,
            selection: Selection { slices, ..Selection::default() },
            notes,
            lacks_traces,
            sample: None,
        })
    }
}

fn slices_note(slices: &[Slice], range: &Range<Nanos>) -> String {
    let read: Nanos = slices.iter().map(|it| it.core.end - it.core.start).sum();
    format!(
        "the range has too many spans, so only {} of time, {} of it, were read. Slow requests \
         between them are not seen. Raise {flag}, or take a shorter range",
        counted(slices.len() as u64, "slice"),
        fine_percent((read as f64 / (range.end - range.start) as f64).min(1.0)),
        flag = Flag::MaxSpans
    )
}

/// Cuts them off at `horizon`.
async fn take_slices(scan: &Scan<'_>, slices: &mut [Slice], horizon: Nanos) -> Result<(), Error> {
    for Slice { whole, .. } in slices.iter_mut() {
        *whole = whole.start.min(horizon)..whole.end.min(horizon);
    }
    let lanes = (SEARCHES_AT_ONCE / slices.len()).max(1);
    let windows = slices.iter().flat_map(|slice| parts(&slice.whole, lanes));
    let scans = stream::iter(windows).map(|window| scan.take_all(window));
    scans.buffer_unordered(SEARCHES_AT_ONCE).try_collect().await
}
