//! Lines traced calls up with the scrapes that cover the same time, as far as their clocks allow.

use tailsight_model::time::SECOND;
use tailsight_model::{Clock, Nanos, TimeSource};

use super::calls::{Call, counted_as};
use super::{Step, Totals, Track};

/// Counts this close show that the two cover the same requests, whatever their clocks say.
const SAME_COUNT: f64 = 0.03;
/// Lengths this close suggest the same stretch of time.
const SAME_LENGTH: f64 = 0.2;
/// Fewer counted requests are too few to leave out the scrapes at the edges.
const MIN_COUNTED: f64 = 30.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    Same,
    /// No clock ties them, but they are about as long.
    Assumed,
    Different,
}

pub(super) struct Alignment<'a> {
    pub totals: Totals,
    pub calls: Vec<&'a Call>,
    pub share: Option<f64>,
    pub fit: Fit,
}

impl<'a> Alignment<'a> {
    /// `None` if there are no calls, or the server counts no requests.
    pub(super) fn new(tracks: &[&Track], calls: &[&'a Call]) -> Option<Alignment<'a>> {
        let totals = Totals::of(tracks);
        let (traced, counted) = (counted_as(calls), totals.requests()?);
        let ends = || calls.iter().map(|call| call.end);
        let (first, last) = (ends().min()?, ends().max()?);
        let has_common_clock = calls.iter().all(|call| call.clock == Clock::Wall)
            && tracks
                .iter()
                .all(|track| track.time_source <= TimeSource::FileName && !track.is_since_start());
        let overlaps = totals.extent.is_some_and(|(from, to)| first <= to && from <= last);
        let (share, fit) = if (traced - counted).abs() <= SAME_COUNT * counted
            && (overlaps || !has_common_clock)
        {
            (Some(traced / counted), Fit::Same)
        } else if let Some(aligned) =
            has_common_clock.then(|| Alignment::within(tracks, calls, first, last)).flatten()
        {
            return Some(aligned);
        } else {
            by_length(tracks, &totals, calls).map_or(
                (None, Fit::Different),
                |(share, is_as_long)| {
                    (
                        Some(share),
                        if is_as_long && !has_common_clock { Fit::Assumed } else { Fit::Different },
                    )
                },
            )
        };
        Some(Alignment {
            totals,
            calls: calls.to_vec(),
            share: share.map(|share| share.min(1.0)),
            fit,
        })
    }

    /// Tracing may have begun or ended between two scrapes, so only the steps inside it compare.
    fn within(
        tracks: &[&Track],
        calls: &[&'a Call],
        first: Nanos,
        last: Nanos,
    ) -> Option<Alignment<'a>> {
        let steps = || tracks.iter().flat_map(|track| &track.steps);
        let inside =
            || steps().filter(|step| step.from >= Some(first) && step.to <= last).map(Step::middle);
        let totals = Totals::between(tracks, inside().min()?, inside().max()?.saturating_add(1));
        let (from, to) = totals.extent?;
        let calls: Vec<&Call> =
            calls.iter().copied().filter(|call| from < call.end && call.end <= to).collect();
        let share =
            counted_as(&calls) / totals.requests().filter(|counted| *counted >= MIN_COUNTED)?;
        // Far more traces than counts come from pods that were not scraped.
        let is_same = share <= 1.0 + SAME_LENGTH;
        let fit = if is_same { Fit::Same } else { Fit::Different };
        Some(Alignment { totals, calls, share: is_same.then_some(share.min(1.0)), fit })
    }
}

/// The traced share, and whether the two are about as long. If not, it is a ratio of rates.
fn by_length(tracks: &[&Track], totals: &Totals, calls: &[&Call]) -> Option<(f64, bool)> {
    totals.covered?;
    let signal = totals.request_signal();
    let is_busy = |step: &&Step| step.increases.iter().any(|(key, _)| key.0 == signal);
    let busy = || tracks.iter().flat_map(|track| &track.steps).filter(is_busy);
    let counted_for =
        (busy().map(|step| step.to).max()? - busy().filter_map(|step| step.from).min()?) as f64;
    let mut ends: Vec<Nanos> =
        calls.iter().filter(|call| call.clock != Clock::Absent).map(|call| call.end).collect();
    ends.sort_unstable();
    // The clocks of two hosts, or of two boots, lie hours apart.
    let gaps = ends.windows(2).map(|pair| pair[1] - pair[0]).filter(|gap| *gap < 3600 * SECOND);
    let traced_for = gaps.reduce(Nanos::saturating_add).filter(|length| *length > 0)? as f64
        * ends.len() as f64
        / (ends.len() - 1) as f64;
    let is_as_long = (counted_for - traced_for).abs() <= SAME_LENGTH * counted_for;
    let share = counted_as(calls) / totals.requests().filter(|counted| *counted > 0.0)?;
    let share = if is_as_long { share } else { share * counted_for / traced_for };
    (share <= 1.0 + SAME_LENGTH).then_some((share, is_as_long))
}
