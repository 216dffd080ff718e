//! Fresh runs of today's setting and of the best trial's, in turn. A trial that won may have been
//! lucky, and the machine may have changed since today's was run.

use std::time::Instant;

use anyhow::Result;
use tailsight_load::Plan as Load;
use tailsight_report::{
    Answers, Diff, DiffVerdict, Goal, LimitUnit, Reason, TuneTrial, Verification,
};
use tailsight_tune::{Choice, compare_answers};

use super::session::{Start, is_lost};
use super::{Tuner, guide, trials};

pub(super) const PAIRS: usize = 3;
const TIMEOUT_LIMITS: u32 = 20;
/// Send lag of this share of the gain cannot have made it.
const HARMLESS_LAG: f64 = 0.25;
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
        let mut load = Load { seed: load.seed.wrapping_add(1), ..load };
        if rate.is_some() {
            // At the best one's rate, today's setting may fall minutes behind.
            load.timeout = load.timeout.min(expected.length.max(TIMEOUT_LIMITS * plan.limit()));
        }
        let (mut runs, mut answers) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
        'pairs: for pair in 1..=PAIRS {
            for (side, choice) in [&plan.launch.space.today(), choice].into_iter().enumerate() {
                let place = self.folder.place(&format!(
                    "verify-{:02}-{pair}-{}",
                    trial + 1,
                    ["today", "best"][side]
                ))?;
                let began = Instant::now();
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
                        // The machine may have stalled the client for a moment.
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
            if pair > 1 && compare(&answers) == Answers::Different {
                break;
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
            has_gained: self.works(&runs[1])
                && (!self.works(&runs[0]) && has_more_failures([&runs[1], &runs[0]])
                    || diff.is_ok_and(|diff| self.is_quicker(&diff, &runs))),
            has_more_failures: has_more_failures([&runs[0], &runs[1]]),
            answers: compare(&answers),
            runs,
        }))
    }

    fn diff(&self, runs: &[Vec<TuneTrial>; 2]) -> Result<Diff> {
        let objective = |runs: &[TuneTrial]| {
            let limits = self.plan.objectives.describe();
            let nth = limits.iter().position(|it| it.unit == LimitUnit::Ms).unwrap_or(0);
            runs.iter().filter_map(|it| *it.measured.get(nth)?).sum::<f64>()
        };
        let gain_ms = (objective(&runs[0]) - objective(&runs[1])) / runs[1].len() as f64;
        let is_harmless =
            |run: &TuneTrial| run.send_lag_ms.is_some_and(|it| it <= HARMLESS_LAG * gain_ms);
        let read = |runs: &Vec<TuneTrial>| -> Result<Vec<_>> {
            let named = runs.iter().filter_map(|it| Some((it.run.clone()?, is_harmless(it))));
            let read = |(name, forgives): (String, bool)| {
                Ok((guide::study(self.plan, &name, forgives)?, name))
            };
            let studies: Vec<_> = named.map(read).collect::<Result<_>>()?;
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
    fn is_quicker(&self, diff: &Diff, runs: &[Vec<TuneTrial>; 2]) -> bool {
        let objectives = &self.plan.objectives;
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
        is_beyond_noise && after <= (1.0 - THRESHOLD) * before
    }

    /// Whether most of its runs kept within the limit on failures, and in a search for a rate all limits.
    fn works(&self, runs: &[TuneTrial]) -> bool {
        2 * runs.iter().filter(|it| trials::score(self.plan, it).is_some()).count() > runs.len()
    }
}

/// Today's rounds of replies, and the candidate's one. A round in which a request failed is `None`.
fn compare([today, candidate]: &[Vec<Option<Vec<Vec<u8>>>>; 2]) -> Answers {
    let answered = Vec::from_iter(today.iter().flatten().cloned());
    match candidate.first() {
        Some(Some(replies)) => compare_answers(&answered, replies),
        // It refuses what today's setting always answers.
        Some(None) if answered.len() == today.len() => Answers::Different,
        _ => Answers::NotRepeatable,
    }
}

/// Whether the second has more than the first.
fn has_more_failures(runs: [&[TuneTrial]; 2]) -> bool {
    let sums =
        |figure: fn(&TuneTrial) -> u64| runs.map(|it| it.iter().map(figure).sum::<u64>() as f64);
    let lost = sums(|it| u64::from(is_lost(it.outcome)));
    let (failures, requests) = (sums(|it| it.failures), sums(|it| it.requests));
    let usual = failures[0] * requests[1] / requests[0].max(1.0);
    let is_new = failures[0] == 0.0 && runs[1].iter().all(|it| it.failures > 0);
    lost[1] > lost[0]
        || is_new
        || failures[1] - usual > FAILURE_ERRORS * (failures[1] + usual).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_fails_the_questions_has_other_answers() {
        let round = || Some(vec![b"7".to_vec()]);
        assert_eq!(compare(&[vec![round(), round()], vec![round()]]), Answers::Same);
        assert_eq!(compare(&[vec![round(), round()], vec![None]]), Answers::Different);
        assert_eq!(compare(&[vec![round(), None], vec![None]]), Answers::NotRepeatable);
    }
}
