//! Fresh runs of today's setting and of the best trial's, in turn. A trial that won may have been
//! lucky, and the machine may have changed since today's was run.

use anyhow::Result;
use tailsight_load::Plan as Load;
use tailsight_report::{
    Answers, Diff, DiffVerdict, Goal, Reason, TrialOutcome, TuneTrial, Verification,
};
use tailsight_tune::{Choice, compare_answers};

use super::session::Start;
use super::{Tuner, guide, trials};

pub(super) const PAIRS: usize = 3;
const ANSWERS: u64 = 4;
/// The least gain that is worth a change.
const THRESHOLD: f64 = 0.05;
/// Failures have risen if they did by this many standard deviations.
const FAILURE_ERRORS: f64 = 2.0;

impl Tuner<'_> {
    /// `None` if there was no time for a single pair.
    pub(super) async fn verify(
        &mut self,
        trial: usize,
        choice: &Choice,
    ) -> Result<Option<Verification>> {
        let plan = self.plan;
        let rate = self.folder.state.trials[trial].rate.filter(|_| plan.goal == Goal::Rate);
        let (load, expected) = self.traffic.at(rate);
        // Other arrivals than those of the search, which the best may happen to suit.
        let load = Load { seed: load.seed.wrapping_add(1), ..load };
        let (mut runs, mut answers) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
        'pairs: for pair in 1..=PAIRS {
            for (side, choice) in [&plan.launch.space.today(), choice].into_iter().enumerate() {
                let place =
                    self.folder.place(&format!("verify-{pair}-{}", ["today", "best"][side]))?;
                let began = std::time::Instant::now();
                let run = match self.start(choice, place).await? {
                    Start::OutOfTime => None,
                    Start::Failed(outcome, log_end) => {
                        Some(TuneTrial { outcome, log_end, ..TuneTrial::default() })
                    }
                    Start::Ready(mut session) => {
                        for _ in 0..[[2, 1], [1, 0], [0, 0]][pair - 1][side] {
                            answers[side].push(session.answers(ANSWERS, &mut self.deadline).await?);
                        }
                        let run =
                            session.run(load.clone(), None, expected, &mut self.deadline).await?;
                        // The machine may have stalled the client for a moment, which `diff` does not forgive.
                        match run {
                            Some(run) if run.was_held_up => {
                                session
                                    .run(load.clone(), None, expected, &mut self.deadline)
                                    .await?
                            }
                            run => run,
                        }
                    }
                };
                let Some(run) = run else { break 'pairs };
                runs[side].push(self.conclude(run, choice, &Reason::Verifying, began));
            }
        }
        let n_pairs = runs[1].len();
        runs[0].truncate(n_pairs);
        if n_pairs == 0 || self.deadline.is_stopped() {
            return Ok(None);
        }
        let diff = self.diff(&runs);
        let group = diff.as_ref().ok().and_then(|it| it.groups.iter().max_by_key(|it| it.requests));
        Ok(Some(Verification {
            trial,
            diff: group.map(|it| it.verdict),
            diff_summary: match &diff {
                Ok(_) => group.map(|it| it.summary.clone()).unwrap_or_default(),
                Err(error) => format!("They could not be compared: {error:#}."),
            },
            has_gained: diff.is_ok_and(|diff| self.has_gained(&diff, &runs)),
            has_more_failures: has_more_failures(&runs),
            answers: answers[1]
                .first()
                .map_or(Answers::NotRepeatable, |it| compare_answers(&answers[0], it)),
            runs,
        }))
    }

    fn diff(&self, runs: &[Vec<TuneTrial>; 2]) -> Result<Diff> {
        let read = |runs: &Vec<TuneTrial>| -> Result<Vec<_>> {
            let names = runs.iter().filter_map(|it| it.run.clone());
            let studies: Vec<_> =
                names.map(|it| Ok((guide::study(self.plan, &it)?, it))).collect::<Result<_>>()?;
            anyhow::ensure!(!studies.is_empty(), "the server did not start");
            Ok(studies)
        };
        let studies = [read(&runs[0])?, read(&runs[1])?];
        let sides = studies
            .each_ref()
            .map(|it| it.iter().map(|(study, name)| (name.clone(), study)).collect());
        Ok(tailsight_compare::diff_runs(&sides, THRESHOLD)?)
    }

    /// The objectives decide. Their figure may fall at the price of another, which `diff` calls mixed.
    fn has_gained(&self, diff: &Diff, runs: &[Vec<TuneTrial>; 2]) -> bool {
        let (plan, objectives) = (self.plan, &self.plan.objectives);
        let [before, after] = runs.each_ref().map(|runs| {
            let ratio =
                |it: &TuneTrial| objectives.worst_ratio(&it.measured).unwrap_or(f64::INFINITY);
            runs.iter().map(ratio).sum::<f64>()
        });
        let own = objectives.percentile().map_or("mean".to_owned(), |at| format!("p{at}"));
        let is_beyond_noise =
            diff.groups.iter().max_by_key(|it| it.requests).is_some_and(|group| {
                let mut falls =
                    group.figures.iter().filter(|it| it.is_significant && it.change_ms < 0.0);
                group.verdict == DiffVerdict::Improved
                    || diff.doubts.is_empty() && falls.any(|it| it.name == own)
            });
        let n_scored = runs[1].iter().filter(|it| trials::score(plan, it).is_some()).count();
        is_beyond_noise && after <= (1.0 - THRESHOLD) * before && 2 * n_scored > runs[1].len()
    }
}

fn has_more_failures(runs: &[Vec<TuneTrial>; 2]) -> bool {
    let sums = |figure: fn(&TuneTrial) -> u64| {
        runs.each_ref().map(|it| it.iter().map(figure).sum::<u64>() as f64)
    };
    let lost =
        sums(|it| u64::from(matches!(it.outcome, TrialOutcome::Crashed | TrialOutcome::Hung)));
    let (failures, requests) = (sums(|it| it.failures), sums(|it| it.requests));
    let usual = failures[0] * requests[1] / requests[0].max(1.0);
    lost[1] > lost[0] || failures[1] - usual > FAILURE_ERRORS * (failures[1] + usual).sqrt()
}
