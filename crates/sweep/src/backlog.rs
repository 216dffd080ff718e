//! Whether the number of unanswered requests keeps growing.
//!
//! A burst or a short freeze raises that number too, but it comes down again. So the test is on its
//! floor, the least in each of a few stretches of time, which must rise in both halves of the step:
//! a server that fills its batches and then keeps up rises only in the first.

use tailsight_report::{LoadBacklog, LoadRun, LoadSample};

const STRETCHES: usize = 7;
/// Of the whole rise, in each half.
const MIN_SHARE_OF_HALF: f64 = 0.2;
/// Of the arrivals. Less is a drift in the server's speed, which the objectives will judge.
const MIN_EXCESS: f64 = 0.02;
/// A full server ends requests at an even pace. One whose long replies are only beginning to come
/// ends this many times more in the second half.
const STILL_FILLING: f64 = 1.3;

/// The share of `arrivals` that stayed unanswered, if the backlog is growing. `in_flight` was
/// counted at even intervals.
pub(crate) fn excess(in_flight: &[u64], arrivals: f64) -> Option<f64> {
    let floor = |nth: usize| {
        let [from, to] = [nth, nth + 1].map(|edge| edge * in_flight.len() / STRETCHES);
        in_flight[from..to].iter().min().map(|&least| least as f64)
    };
    let (first, middle, last) = (floor(0)?, floor(STRETCHES / 2)?, floor(STRETCHES - 1)?);
    let rise = last - first;
    // With many requests served at once, their number varies by its square root.
    let noise = 4.0 + 3.0 * first.sqrt();
    let is_steady = (middle - first).min(last - middle) >= MIN_SHARE_OF_HALF * rise;
    (is_steady && rise >= noise.max(MIN_EXCESS * arrivals)).then_some(rise / arrivals)
}

/// Of a single run. A client that fell behind has a backlog of its own making.
pub fn backlog_of(run: &LoadRun) -> Option<LoadBacklog> {
    let sending = run.warm_up_ms..=run.warm_up_ms + run.duration_ms;
    // Until the first reply, any server's backlog grows.
    let is_telling = |it: &LoadSample| run.valid && it.ok > 0 && sending.contains(&it.at_ms);
    let samples: Vec<_> = run.timeline.iter().copied().filter(is_telling).collect();
    growth(&samples).or_else(|| {
        // Timeouts and refusals cap a backlog, which then stays.
        let failed_before = samples.first()?.failed;
        let (before, after) =
            samples.split_at(samples.iter().position(|it| it.failed > failed_before)?);
        let reached = before.last()?.in_flight;
        let stays = after.iter().all(|it| 2 * it.in_flight >= reached);
        growth(before).filter(|_| stays).map(|it| LoadBacklog { until_failures: true, ..it })
    })
}

fn growth(samples: &[LoadSample]) -> Option<LoadBacklog> {
    let [first, middle, last] =
        [samples.first()?, samples.get(samples.len() / 2)?, samples.last()?];
    let sent = (last.sent - first.sent) as f64;
    excess(&samples.iter().map(|it| it.in_flight).collect::<Vec<_>>(), sent)?;
    let ended =
        |from: &LoadSample, to: &LoadSample| ((to.ok + to.failed) - (from.ok + from.failed)) as f64;
    let per_second = |count: f64| (count * 1e6 / (last.at_ms - first.at_ms)).round() / 1e3;
    (ended(middle, last) <= STILL_FILLING * ended(first, middle) + 2.0).then(|| LoadBacklog {
        sent_rate: per_second(sent),
        ended_rate: per_second(ended(first, last)),
        until_failures: false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_growing(count_at: impl Fn(u64) -> u64) -> bool {
        excess(&(0..140).map(count_at).collect::<Vec<_>>(), 1000.0).is_some()
    }

    #[test]
    fn only_a_floor_that_keeps_rising_is_a_backlog() {
        assert!(is_growing(|tick| tick / 2 + tick % 7));
        assert!(!is_growing(|_| 500), "many at once");
        assert!(!is_growing(|tick| tick.min(50) * 4), "batches fill, then it keeps up");
        assert!(!is_growing(|tick| tick % 15 * tick), "bursts that drain");
        assert!(!is_growing(|tick| tick.saturating_sub(110) * 9), "a freeze at the end");
        assert_eq!(excess(&[1, 50, 99], 100.0), None, "too few counts");
    }

    /// Ten seconds at 40 a second, given how many had succeeded and failed after so many seconds.
    fn of_run(ended: impl Fn(f64) -> [f64; 2]) -> Option<(f64, f64, bool)> {
        let sample = |tick: u32| {
            let ([ok, failed], sent) =
                (ended(f64::from(tick) / 10.0).map(|it| it as u64), u64::from(4 * tick));
            let in_flight = sent - ok - failed;
            LoadSample { at_ms: f64::from(100 * tick), sent, ok, failed, in_flight }
        };
        let timeline = (0..=100).map(sample).collect();
        let run = LoadRun { duration_ms: 1e4, valid: true, timeline, ..LoadRun::default() };
        backlog_of(&run).map(|it| (it.sent_rate, it.ended_rate.round(), it.until_failures))
    }

    #[test]
    fn a_run_is_overloaded_even_if_timeouts_cap_its_backlog_but_not_by_long_replies() {
        assert_eq!(of_run(|at| [20.0 * at, 0.0]), Some((40.0, 20.0, false)));
        let timing_out = |at: f64| [20.0 * at.min(3.0), 40.0 * (at - 3.0)];
        assert_eq!(of_run(timing_out), Some((40.0, 20.0, true)));
        assert_eq!(of_run(|at| [40.0 * (at - 7.0), 0.0]), None, "each takes 7 s");
        assert_eq!(of_run(|at| [2.0 * at * at, 0.0]), None, "they take up to 10 s");
        assert_eq!(of_run(|at| [20.0 * at, 20.0 * at]), None, "half are refused at once");
    }
}
