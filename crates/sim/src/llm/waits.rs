//! What the waits show of an engine's limits: who ran while others were kept out.

use tailsight_batching::continuous::Mode;
use tailsight_model::quantile::closest_quantile;

use super::record::{Run, Visit, mean, sorted};

/// Any newcomer may wait this many steps for no reason but the steps in flight.
const GRACE_STEPS: f64 = 3.0;
/// Of the time for which somebody was kept out, the share with every slot taken that shows a limit.
const SLOTS_SHARE: f64 = 0.7;

#[derive(Clone, Copy, Debug)]
pub(super) struct Waits {
    pub mode: Mode,
    /// The most sequences that ran at once, and the most tokens that they held.
    pub peak_running: u32,
    pub peak_kv: f64,
    pub was_anybody_kept_out: bool,
    /// Requests were kept out when, and only when, `peak_running` ran.
    pub are_slots_full: bool,
    /// The usual tokens held while requests were kept out with slots to spare.
    pub kv_when_blocked: Option<f64>,
    /// The fewest held while requests were kept out and `peak_running` ran.
    pub least_kv_at_peak: Option<f64>,
    /// Nobody is seen to wait for the step in flight.
    pub are_arrivals_between_steps: bool,
}

/// An interval of time in which somebody waited while the engine did nothing but decode.
struct Blocked {
    length: f64,
    running: u32,
    kv: f64,
}

impl Waits {
    pub(super) fn of(engines: &[Vec<Visit>], step: f64) -> Waits {
        let peak_running = engines.iter().map(|visits| peak(visits)).max().unwrap_or(1);
        let (mut blocked, mut peak_kv) = (Vec::new(), 0.0);
        engines.iter().for_each(|visits| sweep(visits, step, &mut blocked, &mut peak_kv));
        let total: f64 = blocked.iter().map(|blocked| blocked.length).sum();
        // In a large batch, a few late timestamps make it seem that a few more ran.
        let is_near_peak = |running: &u32| *running >= peak_running - peak_running / 32;
        let usual =
            closest_quantile(blocked.iter().map(|blocked| f64::from(blocked.running)), 0.75);
        let peak_running = usual.map(|it| it as u32).filter(is_near_peak).unwrap_or(peak_running);
        let at_peak = blocked.iter().filter(|blocked| blocked.running >= peak_running);
        let least_kv_at_peak = at_peak.map(|blocked| blocked.kv).reduce(f64::min);
        blocked.retain(|blocked| blocked.running < peak_running);
        let with_room: f64 = blocked.iter().map(|blocked| blocked.length).sum();
        let was_anybody_kept_out = total > step;
        let has_room = with_room > step && with_room > (1.0 - SLOTS_SHARE) * total;

        let mode = mode(engines, step, was_anybody_kept_out && peak_running > 1);
        let are_slots_full = match mode {
            Mode::Continuous => was_anybody_kept_out && !has_room,
            _ => engines.iter().any(|visits| is_batch_capped(visits, peak_running, step)),
        };
        let kv_when_blocked = closest_quantile(blocked.iter().map(|blocked| blocked.kv), 0.5)
            .filter(|_| has_room && mode == Mode::Continuous);
        Waits {
            mode,
            peak_running,
            peak_kv,
            was_anybody_kept_out,
            are_slots_full,
            kv_when_blocked,
            least_kv_at_peak,
            are_arrivals_between_steps: are_arrivals_between_steps(engines, step),
        }
    }
}

fn are_arrivals_between_steps(engines: &[Vec<Visit>], step: f64) -> bool {
    let mut waits = Vec::new();
    for visits in engines {
        let mut busy_until = f64::MIN;
        for visit in visits {
            let wait = Some(visit.start - visit.arrival).filter(|&wait| wait < step);
            waits.extend(wait.filter(|_| visit.arrival < busy_until));
            busy_until = busy_until.max(visit.end);
        }
    }
    waits.len() >= 5 && closest_quantile(waits, 0.8) < Some(0.02 * step)
}

/// Each counts from the middle of its prefill, so that a slot's handover is never an overlap.
fn peak(visits: &[Visit]) -> u32 {
    let ends = sorted(visits.iter().map(|visit| visit.end));
    let middles = sorted(visits.iter().map(|visit| (visit.start + visit.first_token) / 2.0));
    let running = |(begun, &time): (usize, &f64)| {
        (begun + 1).saturating_sub(ends.partition_point(|&end| end <= time)) as u32
    };
    middles.iter().enumerate().map(running).max().unwrap_or(1).max(1)
}

fn sweep(visits: &[Visit], step: f64, blocked: &mut Vec<Blocked>, peak_kv: &mut f64) {
    // Changes to the waiting, the prefilling, the decoding, and their context's level and slope.
    let mut events: Vec<(f64, [f64; 5])> = Vec::new();
    for visit in visits {
        let (kept_from, kept_to) = (visit.arrival + GRACE_STEPS * step, visit.start - step);
        if kept_from < kept_to {
            events.push((kept_from, [1.0, 0.0, 0.0, 0.0, 0.0]));
            events.push((kept_to, [-1.0, 0.0, 0.0, 0.0, 0.0]));
        }
        events.push((visit.start, [0.0, 1.0, 0.0, 0.0, 0.0]));
        events.push((visit.first_token, [0.0, -1.0, 0.0, 0.0, 0.0]));
        if visit.end - visit.first_token > step / 2.0 {
            let (level, slope) = visit.context_line();
            events.push((visit.first_token, [0.0, 0.0, 1.0, level, slope]));
            events.push((visit.end, [0.0, 0.0, -1.0, -level, -slope]));
        }
        *peak_kv = peak_kv.max(f64::from(visit.job.prompt) + f64::from(visit.job.output));
    }
    events.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut state = [0.0; 5];
    for pair in events.windows(2) {
        let (from, to) = (pair[0].0, pair[1].0);
        state.iter_mut().zip(pair[0].1).for_each(|(level, change)| *level += change);
        let [waiting, prefilling, decoding, level, slope] = state;
        if decoding > 0.0 && to > from {
            *peak_kv = peak_kv.max(level + slope * to);
            if waiting > 0.0 && prefilling == 0.0 {
                let kv = level + slope * to;
                blocked.push(Blocked { length: to - from, running: decoding as u32, kv });
            }
        }
    }
}

fn mode(engines: &[Vec<Visit>], step: f64, did_batches_wait: bool) -> Mode {
    let (mut joined, mut padded, mut ragged, mut count) = (0, 0, 0, 0);
    for visits in engines {
        count += visits.len();
        let decodes = || visits.iter().filter(|visit| visit.end - visit.first_token > 2.0 * step);
        let begun = sorted(decodes().map(|visit| visit.first_token + step));
        let ended = sorted(decodes().map(|visit| visit.end - step));
        let is_amid_decodes = |visit: &&Visit| {
            let passed = |times: &[f64]| times.partition_point(|&time| time < visit.start);
            passed(&begun) > passed(&ended)
        };
        joined += visits.iter().filter(is_amid_decodes).count();
        for batch in batches(visits, step) {
            for pair in
                batch.windows(2).filter(|pair| pair[0].job.output.abs_diff(pair[1].job.output) > 2)
            {
                match (pair[0].end - pair[1].end).abs() < step {
                    true => padded += 1,
                    false => ragged += 1,
                }
            }
        }
    }
    // A few may seem to have joined because a client stamped another's end late.
    match joined * 50 <= count {
        true if padded > ragged => Mode::Padded,
        true if did_batches_wait => Mode::Static,
        _ => Mode::Continuous,
    }
}

/// Those that had their first token together.
pub(super) fn batches(visits: &[Visit], step: f64) -> Vec<Vec<Visit>> {
    let mut visits = visits.to_vec();
    visits.sort_by(|a, b| a.first_token.total_cmp(&b.first_token));
    let together = |a: &Visit, b: &Visit| b.first_token - a.first_token < step / 2.0;
    visits.chunk_by(together).map(<[Visit]>::to_vec).collect()
}

/// Whether a batch of the greatest size left somebody behind.
fn is_batch_capped(visits: &[Visit], size: u32, step: f64) -> bool {
    let arrivals = sorted(visits.iter().map(|visit| visit.arrival));
    let mut served = 0;
    batches(visits, step).iter().any(|batch| {
        served += batch.len();
        let arrived = arrivals.partition_point(|&arrival| arrival < batch[0].start - step);
        batch.len() as u32 == size && arrived > served
    })
}

/// Works out when each job was scheduled, from its first token and from the others.
pub(super) fn estimate_starts(run: &mut Run, step: f64) {
    for mut visits in run.visits(&[]) {
        visits.iter_mut().for_each(|visit| visit.start = visit.first_token - step / 2.0);
        let slots = peak(&visits) as usize;
        let ends = sorted(visits.iter().map(|visit| visit.end));
        let (mut served, mut last_first_token) = (0usize, f64::MIN);
        let mut estimated = Vec::new();
        for mut batch in batches(&visits, step) {
            served += batch.len();
            let freed = served.checked_sub(slots + 1).map_or(f64::MIN, |nth| ends[nth]);
            // They share a step, which cannot have begun before the last of them came.
            let ready = batch.iter().map(|visit| visit.arrival).fold(freed, f64::max);
            let start = ready.max(last_first_token).min(batch[0].first_token - step / 2.0);
            last_first_token = batch[0].first_token;
            batch.iter_mut().for_each(|visit| visit.start = start);
            estimated.push(batch);
        }
        let tokens = |batch: &[Visit]| batch.iter().map(|visit| visit.uncached(0).0).sum::<f64>();
        let took = |batch: &[Visit]| batch[0].first_token - batch[0].start;
        let rates = estimated.iter().map(|batch| took(batch) / tokens(batch).max(1.0));
        let rate = closest_quantile(rates, 0.25).unwrap_or(0.0);
        let usual_step = mean(visits.iter().map(|visit| visit.end - visit.first_token))
            / mean(visits.iter().map(|visit| visit.job.decode_steps())).max(1.0);
        for batch in &estimated {
            let (expected, first_token) = (rate * tokens(batch), batch[0].first_token);
            let mut start = batch[0].start;
            // A wait that no full house explains is taken to have ended when somebody left.
            if took(batch) > 2.0 * expected + GRACE_STEPS * usual_step {
                let left = ends.partition_point(|&end| end <= first_token - expected / 2.0);
                start = left.checked_sub(1).map_or(start, |last| start.max(ends[last]));
            }
            for visit in batch {
                if let Some(timing) = &mut run.timings[visit.idx] {
                    timing.start = (start - visit.arrival).clamp(0.0, timing.first_token);
                }
            }
        }
    }
}
