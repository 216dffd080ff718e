//! Tells more work from slower work. Either steepens a duration counter, and they look alike on a
//! dashboard.

use tailsight_model::StageKind;
use tailsight_report::number::{duration, figure, timestamp};
use tailsight_report::{LoadChange, Period};

/// On either side of a change.
const MIN_REQUESTS: f64 = 30.0;
const MIN_SHARE_OF_INTERVALS: f64 = 0.25;
/// Smaller changes are within the drift of an unchanged service.
const RATE_FACTOR: f64 = 1.5;
const TIME_FACTOR: f64 = 1.3;
const SIZE_FACTOR: f64 = 1.25;
/// Standard deviations of a Poisson count.
const MIN_RATE_Z: f64 = 4.0;

/// One side of a change, or one interval. Times are means for a request.
#[derive(Clone, Copy, Default)]
struct Side {
    requests: f64,
    seconds: f64,
    total_ms: f64,
    queue_ms: f64,
    /// Batch rows, input tokens and output tokens for a request, and the share that miss the cache.
    sizes: [f64; 4],
}

const SIZE_NAMES: [&str; 4] =
    ["batch size", "input tokens a request", "output tokens a request", "share of cache misses"];

impl Side {
    fn of(period: &Period) -> Option<Side> {
        let requests = period.requests? as f64;
        let each = |tokens: Option<u64>| tokens.unwrap_or(0) as f64 / requests.max(1.0);
        let queue = period.stages.iter().find(|stage| stage.kind == StageKind::Queue.name());
        let misses = period.cache_hit_rate.map_or(0.0, |hits| 1.0 - hits);
        Some(Side {
            requests,
            seconds: match period.requests_per_second? {
                0.0 => period.interval_ms? / 1000.0,
                rate => requests / rate,
            },
            total_ms: period.request_ms().unwrap_or(0.0),
            queue_ms: queue.and_then(|stage| stage.mean_ms).unwrap_or(0.0),
            sizes: [
                period.batch_size.unwrap_or(0.0),
                each(period.input_tokens),
                each(period.output_tokens),
                misses,
            ],
        })
    }

    fn pooled(parts: &[Side]) -> Side {
        let requests: f64 = parts.iter().map(|part| part.requests).sum();
        let mean = |of: &dyn Fn(&Side) -> f64| {
            parts.iter().map(|part| of(part) * part.requests).sum::<f64>() / requests
        };
        Side {
            requests,
            seconds: parts.iter().map(|part| part.seconds).sum(),
            total_ms: mean(&|part| part.total_ms),
            queue_ms: mean(&|part| part.queue_ms),
            sizes: [0, 1, 2, 3].map(|nth| mean(&|part| part.sizes[nth])),
        }
    }

    fn rate(&self) -> f64 {
        self.requests / self.seconds
    }

    fn work_ms(&self) -> f64 {
        self.total_ms - self.queue_ms
    }
}

/// The intervals before and after a possible change.
struct Split<'a> {
    parts: [&'a [Side]; 2],
    before: Side,
    after: Side,
}

impl Split<'_> {
    /// The logarithm of the change in a figure, or 0 unless it is a lasting one: a burst moves the
    /// mean of its side, but leaves that side's other intervals where they were.
    fn shift(&self, of: fn(&Side) -> f64, factor: f64) -> f64 {
        let (before, after) = (of(&self.before), of(&self.after));
        let (shift, midway) = ((after / before).ln(), (before * after).sqrt());
        let mostly = |parts: &[Side], is_above: bool| {
            let busy = || parts.iter().filter(|part| part.requests > 0.0);
            5 * busy().filter(|part| (of(part) > midway) == is_above).count() >= 4 * busy().count()
        };
        let is_lasting = mostly(self.parts[0], shift < 0.0) && mostly(self.parts[1], shift > 0.0);
        if shift.is_finite() && shift.abs() >= factor.ln() && is_lasting { shift } else { 0.0 }
    }

    fn rate_shift(&self) -> f64 {
        let noise = (1.0 / self.before.requests + 1.0 / self.after.requests).sqrt();
        Some(self.shift(Side::rate, RATE_FACTOR))
            .filter(|shift| shift.abs() > MIN_RATE_Z * noise)
            .unwrap_or(0.0)
    }

    fn time_shift(&self) -> f64 {
        self.shift(|side| side.total_ms, TIME_FACTOR)
    }

    fn strength(&self) -> f64 {
        let balance = (self.parts[0].len() * self.parts[1].len()) as f64;
        (self.rate_shift().abs() + self.time_shift().abs()) * balance.sqrt()
    }

    fn verdict(&self, knows_queue: bool) -> (&'static str, String) {
        let (rate, time, work) =
            (self.rate_shift(), self.time_shift(), self.shift(Side::work_ms, TIME_FACTOR));
        let sizes = self.before.sizes.into_iter().zip(self.after.sizes).zip(SIZE_NAMES);
        let grown = sizes.filter(|((old, new), _)| *old > 0.0 && *new >= old * SIZE_FACTOR).last();
        let outside = match knows_queue {
            true => format!(
                " Outside the queue it went from {} to {}.",
                duration(self.before.work_ms()),
                duration(self.after.work_ms())
            ),
            false => " These metrics cannot tell waiting from working.".to_owned(),
        };
        let (verdict, words) = match grown {
            Some(((old, new), what)) if work > 0.0 && time > 0.0 => {
                let words = format!(
                    "{outside} The work is larger: the {what} rose from {} to {}.",
                    figure(old),
                    figure(new)
                );
                return ("larger_work", words);
            }
            _ if work > 0.0 && rate > 0.0 => (
                "more_and_slower_work",
                "There is more work, and it is slower; the one may cause the other.",
            ),
            _ if rate > 0.0 && time < 0.0 => ("more_work", "That is more work, done faster."),
            _ if rate > 0.0 => ("more_work", "That is more work, not slower work."),
            _ if work > 0.0 && time > 0.0 => {
                ("slower_work", "That is slower work, not more of it.")
            }
            _ if time > 0.0 => {
                ("longer_wait", "The wait grew, while no more requests were served.")
            }
            _ if rate < 0.0 => ("less_work", "Fewer requests were served."),
            _ => ("faster", "Requests got faster."),
        };
        (verdict, format!("{} {words}", if time == 0.0 { "" } else { &outside }))
    }
}

pub(super) fn find(whole: &Period, intervals: &[Period]) -> Option<LoadChange> {
    whole.request_ms()?;
    let all: Vec<Side> = intervals.iter().map(Side::of).collect::<Option<_>>()?;
    // The quiet before and after a load test is no change in its load.
    let is_busy = |side: &Side| side.requests > 0.0;
    let first = all.iter().position(is_busy)?;
    let busy = &all[first..=all.iter().rposition(is_busy)?];
    let margin = (busy.len() as f64 * MIN_SHARE_OF_INTERVALS).ceil() as usize;
    let split = (margin..=busy.len().saturating_sub(margin))
        .map(|at| busy.split_at(at))
        .map(|(early, late)| Split {
            parts: [early, late],
            before: Side::pooled(early),
            after: Side::pooled(late),
        })
        .filter(|split| split.before.requests.min(split.after.requests) >= MIN_REQUESTS)
        .max_by(|a, b| a.strength().total_cmp(&b.strength()))
        .filter(|split| split.strength() > 0.0)?;
    let (Split { before, after, .. }, interval) = (&split, first + split.parts[0].len());
    let (verdict, words) =
        split.verdict(whole.stages.iter().any(|stage| stage.kind == StageKind::Queue.name()));
    let time = timestamp((intervals[interval].from? * 1e6) as i64);
    Some(LoadChange {
        verdict: verdict.to_owned(),
        interval,
        requests_per_second: [before.rate(), after.rate()],
        mean_ms: [before.total_ms, after.total_ms],
        summary: format!(
            "At about {} the rate went from {}/s to {}/s, and the mean request from {} to {}.{words}",
            time.get(11..19).unwrap_or(&time),
            figure(before.rate()),
            figure(after.rate()),
            duration(before.total_ms),
            duration(after.total_ms),
        ),
    })
}
