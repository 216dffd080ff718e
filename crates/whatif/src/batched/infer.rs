//! Today's settings. The trace suggests a few; the ones whose replay follows it best are taken.

use tailsight_analysis::stats::quantile_of;
use tailsight_analysis::{Error, Study};
use tailsight_model::time::{MICROSECOND, MILLISECOND};
use tailsight_model::{Change, ChangeKind, Nanos, What};
use tailsight_report::SettingSource;
use tailsight_sim::batched::{Graph, Point, Work, simulate};

use super::lanes;
use super::queue::{Lags, Queue};
use super::settings::{ClosingRule, Settings};
use super::stations::{Batch, Recorded};
use crate::model::Basis;

/// A shorter wait before an idle worker is its waking up, and no window.
const MIN_WINDOW: Nanos = 400 * MICROSECOND;
/// Timers fire this late.
const MAX_SLACK: Nanos = 1500 * MICROSECOND;
/// A simpler guess stands unless another takes a tenth off its error.
const BETTER: f64 = 0.9;
/// So many jobs are replayed to judge a guess.
const MAX_JOBS: usize = 20_000;

/// The most batches that ran at once.
pub(super) fn peak(queue: &Queue) -> u32 {
    queue.batches.iter().map(|batch| batch.sample.beside + 1).max().unwrap_or(1)
}

pub(super) fn queue(
    basis: Basis,
    recorded: Recorded,
    elsewhere: &[Recorded],
) -> Result<Queue, Error> {
    let mut queue = Queue::new(recorded, elsewhere);
    settings(&mut queue, basis)?;
    queue.has_unlike_classes = lanes::has_unlike_classes(&queue, basis.study);
    queue.seen_workers = queue.seen_workers.max(queue.today.workers.min(peak(&queue)));
    Ok(queue)
}

fn settings(queue: &mut Queue, basis: Basis) -> Result<(), Error> {
    let study = basis.study;
    let (usual, largest) = (queue.today.workers, queue.today.max_batch);
    queue.today.window = window(queue, largest);
    queue.error = error(queue, study, &queue.today)?;

    // Batches that waited out the window at the largest size seen were not full.
    let roomier = Settings {
        max_batch: largest + 1,
        window: window(queue, largest + 1),
        ..queue.today.clone()
    };
    if queue.is_model && roomier.window > 0 && (queue.today.window == 0 || !has_met_limit(queue)) {
        adopt(queue, study, roomier, BETTER)?;
    }
    let more = (usual + 1..=peak(queue)).filter(|&more| more <= usual + 4 || more == peak(queue));
    // Rounded timestamps make one worker's batches overlap.
    for workers in Vec::from_iter(more.chain((usual > 1).then_some(usual - 1))) {
        adopt(queue, study, Settings { workers, ..queue.today.clone() }, BETTER)?;
    }
    for lanes in lanes::guesses(queue, study) {
        adopt(queue, study, queue.today.with(&lanes), lanes::BETTER)?;
    }
    for closing_rule in [ClosingRule::AheadWithWindow, ClosingRule::Ahead] {
        let guess = Settings { closing_rule, ..queue.today.clone() };
        let is_ruled_out = error(queue, study, &guess)? * BETTER > queue.error;
        let is_adopted = queue.today.max_batch > 1 && adopt(queue, study, guess, BETTER)?;
        queue.is_closing_shown |=
            is_adopted || (is_ruled_out && closing_rule == ClosingRule::AheadWithWindow);
    }
    mark_lower_bounds(queue, study)?;

    for change in Vec::from_iter(
        basis.configured.iter().filter(|it| it.target.is_some() && queue.is_meant_by(it)),
    ) {
        configure(queue, study, change)?;
    }
    for change in Vec::from_iter(basis.current.iter().filter(|it| queue.is_meant_by(it))) {
        queue.today = queue.today.with(&change.what);
        queue.sources.push((change.what.kind(), SettingSource::Flag));
    }
    queue.error = error(queue, study, &queue.today)?;
    queue.lags = lags(queue, &queue.today);
    Ok(())
}

/// Takes `guess` if its error is under `share` of today's, and says whether it was.
fn adopt(queue: &mut Queue, study: &Study, guess: Settings, share: f64) -> Result<bool, Error> {
    let error = error(queue, study, &guess)?;
    let is_adopted = error < share * queue.error;
    if is_adopted {
        (queue.today, queue.error) = (guess, error);
    }
    Ok(is_adopted)
}

/// A file may be newer than the trace, and counts rows where the trace shows requests.
fn configure(queue: &mut Queue, study: &Study, change: &Change) -> Result<(), Error> {
    let stated = queue.today.with(&change.what);
    queue.error += 0.01 * queue.mean_work();
    if adopt(queue, study, stated, 1.5)? {
        queue.sources.push((change.what.kind(), SettingSource::Config));
    } else {
        let (name, flag, value) = (&queue.name, change.what.kind().name(), change.what.value());
        queue.notes.push(format!(
            "The config gives {name} {flag} {value}, but the trace does not bear that out."
        ));
    }
    Ok(())
}

fn mark_lower_bounds(queue: &mut Queue, study: &Study) -> Result<(), Error> {
    let ample = Settings { workers: 2 * queue.today.workers, ..queue.today.clone() };
    let has_met_ceiling = error(queue, study, &ample)? * BETTER > queue.error;
    let has_idled = idle_fills(queue, u32::MAX).len() >= 3;
    let shown = [
        (ChangeKind::Instances, has_met_ceiling),
        (ChangeKind::MaxBatch, has_met_limit(queue)),
        (ChangeKind::Window, has_idled),
    ];
    let bounds = shown.into_iter().filter(|(_, is_shown)| !is_shown);
    queue.sources.extend(bounds.map(|(kind, _)| (kind, SettingSource::LowerBound)));
    Ok(())
}

/// Whether a batch of the largest size left before its window had ended, or left a job behind.
fn has_met_limit(queue: &Queue) -> bool {
    let Settings { max_batch, window, .. } = queue.today;
    let margin = MILLISECOND.min(queue.mean_work() as Nanos / 2);
    queue.batches.windows(2).any(|pair| {
        let is_early = pair[0].start - oldest(queue, &pair[0]) < window * 3 / 4;
        pair[0].jobs.len() == max_batch as usize
            && (is_early || oldest(queue, &pair[1]) < pair[0].start - margin)
    })
}

fn oldest(queue: &Queue, batch: &Batch) -> Nanos {
    queue.jobs[batch.jobs.clone()].iter().map(|job| job.arrived).min().unwrap_or(batch.start)
}

/// Each batch with the time from which a worker was free for it.
fn with_free_times(queue: &Queue, workers: u32) -> impl Iterator<Item = (&Batch, Nanos)> {
    let mut ends: Vec<Nanos> = queue.batches.iter().map(|batch| batch.end).collect();
    ends.sort_unstable();
    queue.batches.iter().zip(std::iter::repeat_n(0, workers as usize).chain(ends))
}

/// How long the batches under `max_batch` waited although a worker was free.
fn idle_fills(queue: &Queue, max_batch: u32) -> Vec<f64> {
    let clearly = (queue.mean_work() as Nanos / 2).max(2 * MILLISECOND);
    (with_free_times(queue, queue.today.workers))
        .filter(|(batch, _)| batch.sample.shape.size < max_batch)
        .filter(|&(batch, free)| free <= oldest(queue, batch) || batch.start - free > clearly)
        .map(|(batch, _)| (batch.start - oldest(queue, batch)) as f64)
        .collect()
}

/// The round number that a person would have set.
fn window(queue: &Queue, max_batch: u32) -> Nanos {
    let wait = quantile_of(idle_fills(queue, max_batch).into_iter(), 0.25) as Nanos;
    if wait < MIN_WINDOW {
        return 0;
    }
    let decade = 10i64.pow(wait.ilog10());
    // Stamps are taken a little after the arrival, so the wait can fall short of the window.
    let down_to = |step: Nanos| (wait + wait / 100) / step * step;
    let round = [10 * decade, 5 * decade, decade, decade / 2, decade / 10].map(down_to);
    let is_near = |&round: &Nanos| wait - round <= MAX_SLACK.min(wait * 3 / 10);
    round.into_iter().find(is_near).unwrap_or(wait)
}

/// For each batch: by how much it began later than it could have, and whether a worker was idle.
fn delays<'a>(
    queue: &'a Queue,
    settings: &'a Settings,
) -> impl Iterator<Item = (Nanos, bool)> + 'a {
    with_free_times(queue, settings.workers).map(move |(batch, free)| {
        let members = queue.jobs[batch.jobs.clone()].iter().map(|job| job.arrived);
        let filled = members.max().filter(|_| batch.sample.shape.size >= settings.max_batch);
        let ready = (oldest(queue, batch) + settings.window).min(filled.unwrap_or(Nanos::MAX));
        ((batch.start - ready.max(free)).max(0), ready >= free)
    })
}

/// The time for which batches were ready beside a free worker, if that is how they mostly waited
/// and is too common for the machine's hiccups.
pub(super) fn waits_behind_nobody(queue: &Queue) -> f64 {
    let least = (queue.mean_work() as Nanos / 4).max(2 * MILLISECOND);
    let long =
        || delays(queue, &queue.today).map(|(delay, _)| delay).filter(|&delay| delay > least);
    let waited =
        queue.batches.iter().map(|batch| batch.start - oldest(queue, batch)).sum::<Nanos>();
    let is_usual = long().count() * 12 > queue.batches.len() && 2 * long().sum::<Nanos>() > waited;
    if is_usual { long().sum::<Nanos>() as f64 } else { 0.0 }
}

fn lags(queue: &Queue, settings: &Settings) -> Lags {
    let (mut wake_ups, mut turnarounds) = (Vec::new(), Vec::new());
    for (delay, was_idle) in delays(queue, settings) {
        if was_idle { &mut wake_ups } else { &mut turnarounds }.push(delay);
    }
    // A few long ones are the machine's hiccups. Many would hide that the settings are wrong.
    let limit = (queue.mean_work() as Nanos / 2).max(2 * MILLISECOND);
    for examples in [&mut wake_ups, &mut turnarounds] {
        if examples.iter().filter(|&&lag| lag > limit).count() * 20 > examples.len() {
            examples.iter_mut().for_each(|lag| *lag = limit.min(*lag));
        }
    }
    let least = quantile_of(wake_ups.iter().map(|&lag| lag as f64), 0.25) as Nanos;
    let slack = if settings.window > 0 { (least - 100 * MICROSECOND).max(0) } else { 0 };
    let prompt_wake_ups = wake_ups.iter().map(|lag| (lag - slack).max(0)).collect();
    Lags { wake_ups, prompt_wake_ups, turnarounds }
}

/// By how much a replay of this queue alone misses a job's end, on average. It leaves out the noise
/// of the lags, which would drown the difference between two guesses.
fn error(queue: &Queue, study: &Study, settings: &Settings) -> Result<f64, Error> {
    let jobs = &queue.jobs[..queue.jobs.len().min(MAX_JOBS)];
    let priorities = lanes::priorities(study, jobs, settings.priority.as_ref())?;
    let mut graph = Graph::default();
    let ends: Vec<Point> = (jobs.iter().zip(priorities))
        .map(|(job, priority)| {
            graph.visit(Point::at(job.arrived), 0, Work { priority, ..job.work })
        })
        .collect();
    let usual =
        |lags: Vec<Nanos>| vec![quantile_of(lags.into_iter().map(|lag| lag as f64), 0.5) as Nanos];
    let Lags { wake_ups, prompt_wake_ups, turnarounds } = lags(queue, settings);
    let lags = Lags {
        wake_ups: usual(wake_ups),
        prompt_wake_ups: usual(prompt_wake_ups),
        turnarounds: usual(turnarounds),
    };
    let unlimited = Settings { admit: None, ..settings.clone() };
    let run = simulate(&graph, &[queue.server(&unlimited, &lags)], 0);
    let missed = jobs.iter().zip(ends).map(|(job, end)| (run.time(end) - job.end).abs() as f64);
    Ok(missed.sum::<f64>() / jobs.len() as f64)
}

/// Whether it is one of a queue's settings.
pub(super) fn is_setting(what: &What) -> bool {
    use What::*;
    matches!(what, Instances(_) | MaxBatch(_) | Window(_) | Buckets(_) | Priority(_) | Admit(_))
}
