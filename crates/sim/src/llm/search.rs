//! Finds the settings that the waits do not give away, by how well they explain the run.

use rayon::prelude::*;
use tailsight_batching::continuous::{Limits, Mode};
use tailsight_model::quantile::closest_quantile;

use super::engine::Settings;
use super::fit::Fit;
use super::job::{Job, Timing};
use super::observations::{Structure, Timeline};
use super::record::{Run, Visit, mean};
use super::replay::replay;
use super::slowdowns::Slowdowns;
use super::waits::{Waits, batches};

/// Servers' budgets for a step are powers of two, unless somebody has chosen another.
const STEP_TOKENS: [u32; 10] = [32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16_384];
/// A cache that holds less of its size has room, however its blocks round up.
const ROOMY_KV: f64 = 0.6;
const PREFIX_STEPS: u32 = 12;
/// Below these, a smaller error of the decodes and of the prefills is no evidence of anything.
const ERROR_FLOORS: [f64; 2] = [0.005, 0.01];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Guess {
    pub settings: Settings,
    pub shared_prefix: u32,
}

impl Guess {
    pub(super) fn structure(&self) -> Structure {
        let Settings { limits, plans_ahead, .. } = self.settings;
        Structure {
            step_tokens: limits.step_tokens,
            plans_ahead,
            shared_prefix: self.shared_prefix,
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Limits)) -> Guess {
        change(&mut self.settings.limits);
        self
    }

    pub(super) fn apply(&self, job: &Job) -> Job {
        Job { cached: job.cached.max(self.shared_prefix).min(job.prompt.saturating_sub(1)), ..*job }
    }
}

/// Settings that were given, and are not to be inferred.
#[derive(Clone, Copy, Debug, Default)]
pub struct Known {
    pub is_continuous: Option<bool>,
    pub slots: Option<u32>,
    pub kv_tokens: Option<u64>,
    /// Given as none, a step has no limit.
    pub step_tokens: Option<Option<u32>>,
}

pub(super) struct Search<'a> {
    run: &'a Run,
    pub step: f64,
    pub waits: Waits,
    known: Known,
    engines: Vec<Vec<Visit>>,
}

impl<'a> Search<'a> {
    pub(super) fn new(run: &'a Run, step: f64, known: Known) -> Search<'a> {
        let mut waits = Waits::of(&run.visits(&[]), step);
        match known.is_continuous {
            Some(true) => waits.mode = Mode::Continuous,
            Some(false) if waits.mode == Mode::Continuous => waits.mode = Mode::Static,
            _ => {}
        }
        let mut search = Search { run, step, waits, known, engines: Vec::new() };
        search.lay_out(&[]);
        search
    }

    fn lay_out(&mut self, stand_ins: &[Timing]) {
        let mut engines = self.run.visits(stand_ins);
        for visits in engines.iter_mut().filter(|_| self.waits.mode == Mode::Padded) {
            let mut padded = batches(visits, self.step);
            for batch in &mut padded {
                let longest = batch.iter().map(|visit| visit.job.output).max().unwrap_or(1);
                batch.iter_mut().for_each(|visit| visit.job.output = longest);
            }
            *visits = padded.concat();
        }
        self.engines = engines;
    }

    pub(super) fn timelines(&self, guess: &Guess) -> Vec<Timeline> {
        let (has_starts, kv) = (self.run.has_starts, guess.settings.limits.kv_tokens);
        self.engines.iter().map(|visits| Timeline::new(visits, self.step, has_starts, kv)).collect()
    }

    /// What the waits alone say.
    pub(super) fn first_guess(&self) -> Guess {
        let Waits { mode, peak_running, are_slots_full, kv_when_blocked, .. } = self.waits;
        let is_timed_from_intake = self.run.has_starts && self.waits.are_arrivals_between_steps;
        let limits = Limits {
            mode,
            slots: self.known.slots.or(are_slots_full.then_some(peak_running)),
            kv_tokens: self.known.kv_tokens.or(kv_when_blocked.map(|kv| kv as u64)),
            ..Limits::NONE
        };
        Guess {
            settings: Settings {
                limits,
                plans_ahead: false,
                is_timed_from_intake,
                is_balanced: false,
            },
            shared_prefix: 0,
        }
    }

    /// Lets a replay stand in for the jobs without a timing, until it agrees with the fit.
    pub(super) fn fill_gaps(&mut self, guess: &Guess) {
        const ROUNDS: usize = 6;
        for _ in 0..if self.run.timings.contains(&None) { ROUNDS } else { 0 } {
            let stand_ins = self.replay(guess, &self.fit(guess));
            self.lay_out(&stand_ins);
        }
    }

    pub(super) fn improve(&self, guess: Guess) -> Guess {
        let limited =
            |guess| self.with_best_kv(self.with_best_slots(self.with_best_structure(guess)));
        let first = limited(guess);
        let is_settled = first.settings.limits.kv_tokens == guess.settings.limits.kv_tokens;
        self.without_needless_slots(if is_settled { first } else { limited(first) })
    }

    /// A full KV cache also keeps requests out while the same number run. That number is a limit
    /// only if somebody also waited for it while the cache had room.
    fn without_needless_slots(&self, guess: Guess) -> Guess {
        let Limits { slots, kv_tokens, .. } = guess.settings.limits;
        if self.known.slots.is_some() || slots.is_none() || !self.run.has_preemptions {
            return guess;
        }
        let limit = kv_tokens.map_or(self.waits.peak_kv, |tokens| tokens as f64);
        match self.waits.least_kv_at_peak.is_some_and(|held| held < ROOMY_KV * limit) {
            true => guess,
            false => self.with_best_kv(guess.with(|limits| limits.slots = None)),
        }
    }

    fn fit(&self, guess: &Guess) -> Fit {
        Fit::new(&[(&self.timelines(guess), guess.structure())], self.step)
    }

    fn replay(&self, guess: &Guess, fit: &Fit) -> Vec<Timing> {
        let [decode_slowdown, prefill_slowdown] = Slowdowns::of(fit, self.run.jobs.len()).levels();
        let job = |job: &Job| Job {
            decode_slowdown,
            prefill_slowdown,
            follows: None,
            ..guess.apply(job)
        };
        let jobs: Vec<Job> = self.run.jobs.iter().map(job).collect();
        replay(&jobs, &guess.settings, &fit.cost)
            .outcomes
            .iter()
            .map(|outcome| outcome.timing)
            .collect()
    }

    /// How far a replay is from the recorded decodes, and from the time before them that `early` gives.
    fn replay_loss(&self, guess: &Guess, fit: &Fit, early: fn(&Timing) -> f64) -> f64 {
        let replayed = self.replay(guess, fit);
        let error = |time: fn(&Timing) -> f64| {
            let pairs = self.run.timings.iter().zip(&replayed);
            mean(pairs.filter_map(|(recorded, replayed)| {
                let ratio = (time(replayed) + self.step) / (time(recorded.as_ref()?) + self.step);
                Some(ratio.ln().abs().min(1.0))
            }))
        };
        loss([error(|at| at.end - at.first_token), error(early)])
    }

    /// What a further setting must take off the loss. Chance takes more off a short run's.
    fn price(&self) -> f64 {
        0.05 + 1.5 / (self.run.timings.iter().flatten().count() as f64).sqrt()
    }

    fn with_best_structure(&self, guess: Guess) -> Guess {
        let prompts = || self.run.jobs.iter().map(|job| f64::from(job.prompt));
        let timelines = self.timelines(&guess);
        let fit = |guess: &Guess| Fit::new(&[(&timelines, guess.structure())], self.step);
        let largest_step = timelines.iter().map(Timeline::largest_burst).fold(0.0, f64::max);
        let budgets = STEP_TOKENS.into_iter().filter(|&tokens| {
            f64::from(tokens) < largest_step && tokens >= 2 * self.waits.peak_running
        });
        let prefix_room = match self.run.has_cache_counts {
            true => 0,
            false => closest_quantile(prompts(), 0.05).unwrap_or(0.0) as u32,
        };
        let mut candidates = Vec::new();
        let budgets = Vec::from_iter(budgets.map(Some).chain([None]));
        for step_tokens in self.known.step_tokens.map_or(budgets, |given| vec![given]) {
            for plans_ahead in [false, true].into_iter().take(1 + usize::from(self.run.has_starts))
            {
                let mut candidate = guess.with(|limits| limits.step_tokens = step_tokens);
                candidate.settings.plans_ahead = plans_ahead;
                candidates.push(Guess { shared_prefix: 0, ..candidate });
            }
        }
        let price = |guess: &Guess| {
            let Structure { step_tokens, plans_ahead, shared_prefix } = guess.structure();
            let settings = [step_tokens.is_some(), plans_ahead, shared_prefix > 0];
            self.price() * settings.into_iter().filter(|&is_set| is_set).count() as f64
        };
        let fit_loss = |guess: &Guess| loss(fit(guess).mean_errors());
        let with_best_prefix = |&candidate: &Guess| {
            let with = |shared_prefix| Guess { shared_prefix, ..candidate };
            let width = Some(prefix_room / PREFIX_STEPS).filter(|&width| width > 0)?;
            let rough = best((1..PREFIX_STEPS).map(|nth| with(nth * width)).collect(), fit_loss)?;
            let fine = (0..=8).map(|nth| rough.shared_prefix - width / 2 + nth * width / 8);
            best(fine.map(with).collect(), fit_loss)
        };
        let with_prefixes: Vec<Guess> =
            candidates.par_iter().filter_map(with_best_prefix).collect();
        // Under overload a wait sums up every error before it, and would drown these settings' own.
        let early: fn(&Timing) -> f64 = match self.run.has_starts {
            true => |at| at.first_token - at.start,
            false => |at| at.first_token,
        };
        let whole_loss = |guess: &Guess| {
            let fit = fit(guess);
            loss(fit.mean_errors()) + self.replay_loss(guess, &fit, early) + price(guess)
        };
        best([candidates, with_prefixes].concat(), whole_loss).unwrap_or(guess)
    }

    fn loss_of(&self, guess: &Guess) -> f64 {
        self.replay_loss(guess, &self.fit(guess), |at| at.first_token)
    }

    /// The waits can mislead: several engines behind one front end fill their slots unevenly, which
    /// looks like a KV limit, and estimated starts make any wait look like one for a slot.
    fn with_best_slots(&self, guess: Guess) -> Guess {
        let Limits { mode, slots, .. } = guess.settings.limits;
        let is_settled = self.known.slots.is_some() || (slots.is_some() && self.run.has_starts);
        if is_settled || !self.waits.was_anybody_kept_out || mode != Mode::Continuous {
            return guess;
        }
        let with_slots = guess.with(|limits| {
            limits.slots = Some(self.waits.peak_running);
            limits.kv_tokens = self.known.kv_tokens;
        });
        let without = self.with_best_kv(guess.with(|limits| limits.slots = None));
        let margin = if without.settings.limits.kv_tokens.is_some() { 1.0 } else { -0.5 };
        match self.loss_of(&with_slots) < self.loss_of(&without) + margin * self.price() {
            true => with_slots,
            false => without,
        }
    }

    /// The recorded peak counts preempted sequences too, so the limit may lie well below it.
    fn with_best_kv(&self, guess: Guess) -> Guess {
        if self.known.kv_tokens.is_some() || self.waits.peak_running == 1 {
            return guess;
        }
        let longest = self.run.jobs.iter().map(|job| u64::from(job.prompt) + u64::from(job.output));
        let longest = longest.max().unwrap_or(0);
        let with = |tokens: f64| guess.with(|at| at.kv_tokens = Some((tokens as u64).max(longest)));
        let loss = |guess: &Guess| self.loss_of(guess);
        // If nobody was kept out, only a preemption can show a limit.
        let most = if self.waits.kv_when_blocked.is_some() { 1.06 } else { 0.94 };
        let coarse = (0..16).map(|nth| self.waits.peak_kv * (most - 0.03 * f64::from(nth)));
        let rough = best(coarse.map(with).collect(), loss).unwrap_or(guess);
        let tokens = rough.settings.limits.kv_tokens.unwrap_or(0) as f64;
        let fine = (-4..=4).map(|nth| tokens * (1.0 + 0.005 * f64::from(nth)));
        let limited = best(fine.map(with).collect(), loss).unwrap_or(rough);
        let unlimited = guess.with(|limits| limits.kv_tokens = None);
        // Where the server counted preemptions, there is no doubt that it has a limit.
        let price = if self.run.has_preemptions { 0.0 } else { self.price() };
        if loss(&limited) + price < loss(&unlimited) { limited } else { unlimited }
    }
}

/// On a logarithmic scale, so that a gain counts by its share of the error.
fn loss(errors: [f64; 2]) -> f64 {
    errors.iter().zip(ERROR_FLOORS).map(|(error, floor)| (error + floor).ln()).sum()
}

/// The first of those with the least loss.
fn best(guesses: Vec<Guess>, loss: impl Fn(&Guess) -> f64 + Sync) -> Option<Guess> {
    let losses: Vec<f64> = guesses.par_iter().map(&loss).collect();
    guesses.into_iter().zip(losses).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(guess, _)| guess)
}
