//! Little's law: the requests present, on average, are their rate times their mean time.

use tailsight_model::StageKind;
use tailsight_model::signals::{Signal, Timing};
use tailsight_report::number::{duration, figure};
use tailsight_report::{LittlesLaw, Period};

use crate::counters::Totals;

/// Fewer readings of a gauge say little about its mean.
const MIN_STEPS: usize = 10;
/// The gauge disagrees if it is off by both this factor and this many requests.
const DISAGREEMENT: f64 = 2.0;
/// A batch window holds less than one batch, so a queue of this many is there for lack of capacity.
const BACKLOG_IN_BATCHES: f64 = 2.0;

pub(super) fn littles_law(totals: &Totals, whole: &Period) -> Option<LittlesLaw> {
    let present = |timing| totals.rate(Signal::Sum(timing)).map(|ms_a_second| ms_a_second / 1000.0);
    let (rate, mean) = (whole.requests_per_second?, whole.request_ms()?);
    let in_server = present(Timing::Request)?;
    let in_queue = present(Timing::Stage(StageKind::Queue));
    let mut summary = format!(
        "By Little's law, {}/s at {} each is {} in the server at a time",
        figure(rate),
        duration(mean),
        figure(in_server)
    );
    summary +=
        &in_queue.map_or(".".to_owned(), |queued| format!(", {} of them queued.", figure(queued)));
    let batch = whole.batch_size.unwrap_or(1.0);
    if in_queue
        .is_some_and(|queued| queued >= BACKLOG_IN_BATCHES * batch && queued > in_server / 2.0)
    {
        summary += " A queue that long comes from the load: more requests are sent at once than the model takes.";
    }
    let gauge = whole.queue_depth.map(|depth| depth.mean).filter(|_| totals.steps >= MIN_STEPS);
    let exceeds = |a: f64, b: f64| a > DISAGREEMENT * b && a > b + DISAGREEMENT;
    let agrees_with_gauge = gauge.zip(in_queue).map(|(seen, implied)| {
        if exceeds(seen, implied) {
            summary += " The gauge shows far more waiting: the backlog is growing, or requests fail while they wait. The means miss those.";
        } else if exceeds(implied, seen) {
            summary += " The gauge shows far fewer waiting: it misses bursts between scrapes, or does not see this queue.";
        }
        !exceeds(seen, implied) && !exceeds(implied, seen)
    });
    Some(LittlesLaw { in_server, in_queue, agrees_with_gauge, summary })
}
