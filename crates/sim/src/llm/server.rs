//! A server as its recordings show it: its settings, the cost of a step, and its unsteadiness.

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::cost::StepCost;
use super::engine::Settings;
use super::fit::{Bootstrap, Fit, Source, seen_rows};
use super::job::Job;
use super::record::{Run, Visit};
use super::search::{Guess, Known, Search};
use super::slowdowns::Slowdowns;
use super::waits::{Waits, estimate_starts};

/// The search for the settings fits and replays hundreds of times, so it takes no more jobs.
const MAX_SEARCHED: usize = 600;

#[derive(Clone, Debug)]
pub struct Server {
    /// A limit that the run never reached is `None`.
    pub settings: Settings,
    /// The most sequences that ran at once, and about the most tokens that they held.
    pub peak_running: u32,
    pub peak_kv_tokens: u64,
    /// Tokens at the start of every prompt that seem to come from a cache, where no count says so.
    pub shared_prefix: u32,
    pub cost: StepCost,
    /// The fewest and the most rows of the steps behind `cost`.
    pub seen_rows: [f64; 2],
    /// The fit's mean relative error on the decodes and on the prefills.
    pub misfit: [f64; 2],
    /// The run's jobs, with that prefix.
    pub jobs: Vec<Job>,
    bootstrap: Bootstrap,
    slowdowns: Slowdowns,
}

impl Server {
    /// `others` are further runs of the same model on the same hardware, with any settings. `None`
    /// if `run` has no timed decode.
    pub fn fit(run: &Run, others: &[Run], known: Known) -> Option<Server> {
        let (run, step) = with_starts(run)?;
        let others: Vec<(Run, f64)> = others.iter().filter_map(with_starts).collect();
        let (own, guess) = infer(&run, step, known);
        let timelines = |(run, step): &(Run, f64)| {
            let (search, guess) = infer(run, *step, Known::default());
            (search.timelines(&guess), guess.structure())
        };
        let all: Vec<_> = [(own.timelines(&guess), guess.structure())]
            .into_iter()
            .chain(others.iter().map(timelines))
            .collect();
        let sources: Vec<Source> =
            all.iter().map(|(at, structure)| (&at[..], *structure)).collect();
        let step = others.iter().map(|(_, step)| *step).fold(step, f64::min);
        let fit = Fit::new(&sources, step);
        let Waits { peak_running, peak_kv, .. } = own.waits;
        Some(Server {
            settings: guess.settings,
            peak_running,
            peak_kv_tokens: peak_kv as u64,
            shared_prefix: guess.shared_prefix,
            cost: fit.cost,
            seen_rows: seen_rows(&sources, step),
            misfit: fit.mean_errors(),
            jobs: run.jobs.iter().map(|job| guess.apply(job)).collect(),
            bootstrap: fit.bootstrap(),
            slowdowns: Slowdowns::of(&fit, run.jobs.len()),
        })
    }

    /// Sets the slowdown of `jobs`, which are this server's with any changes, and gives the cost to
    /// replay them at. A central draw has the fit as it is and the machine as it was.
    pub fn draw(&self, jobs: &mut [Job], seed: u64, is_central: bool) -> StepCost {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        if is_central {
            self.slowdowns.as_recorded(jobs, &mut rng);
            return self.cost;
        }
        self.slowdowns.as_another_run(jobs, &mut rng);
        self.bootstrap.draw(&mut rng)
    }
}

/// With about its shortest step.
fn with_starts(run: &Run) -> Option<(Run, f64)> {
    let (mut run, step) = (run.clone(), run.short_step()?);
    if !run.has_starts {
        estimate_starts(&mut run, step);
    }
    Some((run, step))
}

fn infer(run: &Run, step: f64, known: Known) -> (Search<'_>, Guess) {
    let mut whole = Search::new(run, step, known);
    let mut guess = whole.first_guess();
    let part = busiest_part(run);
    let mut search = Search::new(&part, step, known);
    search.waits = whole.waits;
    for _ in 0..if part.timings.contains(&None) { 3 } else { 1 } {
        search.fill_gaps(&guess);
        guess = search.improve(guess);
    }
    whole.fill_gaps(&guess);
    (whole, guess)
}

/// Limits show under load, so this is the busiest engine's jobs from the moment at which it was last
/// idle before its longest wait.
fn busiest_part(run: &Run) -> Run {
    let wait = |visit: &&Visit| visit.start - visit.arrival;
    let engines = run.visits(&[]);
    let longest = engines.iter().flatten().max_by(|a, b| wait(a).total_cmp(&wait(b)));
    let Some(longest) = longest.filter(|_| run.jobs.len() > MAX_SEARCHED) else {
        return run.clone();
    };
    let instance = longest.job.instance;
    let own: Vec<usize> =
        (0..run.jobs.len()).filter(|&idx| run.jobs[idx].instance == instance).collect();
    let end = |idx: usize| run.jobs[idx].arrival() + run.timings[idx].map_or(0.0, |at| at.end);
    let (mut from, mut busy_until) = (0, f64::MIN);
    let latest = own.partition_point(|&idx| idx < longest.idx);
    let latest = latest.min(own.len().saturating_sub(MAX_SEARCHED));
    for (nth, &idx) in own.iter().enumerate().take(latest + 1) {
        from = if run.jobs[idx].arrival() >= busy_until { nth } else { from };
        busy_until = busy_until.max(end(idx));
    }
    // Those that came while the last of them ran are their company, with the replay for a timing.
    let (timed, later) = own[from..].split_at(MAX_SEARCHED.min(own.len() - from));
    let until = timed.iter().map(|&idx| end(idx)).fold(f64::MIN, f64::max);
    let company =
        later.iter().take(MAX_SEARCHED).take_while(|&&idx| run.jobs[idx].arrival() < until);
    let jobs: Vec<Job> =
        timed.iter().chain(company).map(|&idx| Job { instance: 0, ..run.jobs[idx] }).collect();
    let mut timings: Vec<_> = timed.iter().map(|&idx| run.timings[idx]).collect();
    timings.resize(jobs.len(), None);
    Run { jobs, timings, ..*run }
}
