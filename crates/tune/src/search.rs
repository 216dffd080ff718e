//! Which combination to try next.
//!
//! Every move starts from the best so far. The simulator's favourite goes first. Then one setting
//! moves at a time, by halving, on the assumption that its scores have a single dip. What is left
//! goes to the best one's neighbours, since settings interact.

use std::cmp::Reverse;

use tailsight_report::{CauseId, Reason};

use crate::space::{Choice, Space, with};

/// Scores within this factor of each other may be the same.
const NOISE: f64 = 1.05;
/// Predictions are rough, so only what seems this much worse is passed over.
const PRUNED_FROM: f64 = 1.25;
/// After so many favourites that gained nothing, the simulator does not know this server.
const MAX_MISSES: usize = 2;

pub struct Tried {
    pub choice: Choice,
    /// Lower is better. `None` if it failed, or could not keep up.
    pub score: Option<f64>,
    pub was_predicted: bool,
}

/// What the best one's run showed.
#[derive(Default)]
pub struct Guide {
    /// Its findings, the largest first.
    pub causes: Vec<CauseId>,
    /// The nearest combinations first.
    pub predictions: Vec<Prediction>,
}

pub struct Prediction {
    pub choice: Choice,
    /// Of its score to the best one's.
    pub ratio: f64,
    /// It needs something that no run has shown.
    pub is_guess: bool,
}

pub struct Search<'a> {
    pub space: &'a Space,
    /// Today's is the first.
    pub tried: &'a [Tried],
}

impl Tried {
    fn beats(&self, other: &Tried, by: f64) -> bool {
        self.score.is_some_and(|own| other.score.is_none_or(|theirs| own * by < theirs))
    }
}

impl Search<'_> {
    /// Its place among those tried. Today's stays unless another is better by more than noise.
    pub fn best(&self) -> usize {
        let tried = self.tried;
        let better = (1..tried.len()).filter(|&it| tried[it].beats(&tried[0], NOISE));
        better.reduce(|a, b| if tried[b].beats(&tried[a], 1.0) { b } else { a }).unwrap_or(0)
    }

    pub fn next(&self, guide: &Guide) -> Option<(Choice, Reason)> {
        let best = &self.tried[self.best()].choice;
        self.favourite(guide)
            .or_else(|| self.one_move(best, guide))
            .or_else(|| self.neighbour(best, guide))
    }

    /// How many untried combinations the simulator rules out.
    pub fn n_pruned(&self, guide: &Guide) -> usize {
        let choices = guide.predictions.iter().map(|it| &it.choice);
        choices.filter(|it| !self.has_tried(it) && self.is_pruned(it, guide)).count()
    }

    fn has_tried(&self, choice: &Choice) -> bool {
        self.tried.iter().any(|it| it.choice == *choice)
    }

    fn trusts_simulator(&self) -> bool {
        let is_miss = |nth: &usize| {
            let own = &self.tried[*nth];
            own.was_predicted && !self.tried[..*nth].iter().all(|it| own.beats(it, 1.0))
        };
        (0..self.tried.len()).filter(is_miss).count() < MAX_MISSES
    }

    fn is_pruned(&self, choice: &Choice, guide: &Guide) -> bool {
        let is_poor =
            |it: &Prediction| it.choice == *choice && it.ratio >= PRUNED_FROM && !it.is_guess;
        self.trusts_simulator() && guide.predictions.iter().any(is_poor)
    }

    fn favourite(&self, guide: &Guide) -> Option<(Choice, Reason)> {
        let best = &self.tried[self.best()].choice;
        let is_open = |it: &&Prediction| {
            let is_closed =
                |nth: usize| it.choice[nth] != best[nth] && self.is_closed(nth, it.choice[nth]);
            it.ratio * NOISE < 1.0 && !self.has_tried(&it.choice) && !(0..best.len()).any(is_closed)
        };
        let open = guide.predictions.iter().filter(|_| self.trusts_simulator()).filter(is_open);
        // Of two that seem alike, the nearer changes less.
        let chosen = open.reduce(|a, b| if b.ratio * NOISE.sqrt() < a.ratio { b } else { a })?;
        Some((chosen.choice.clone(), Reason::Predicted { change: chosen.ratio - 1.0 }))
    }

    /// Whether a run with this value, or with one on the way to it, did no better than a run that
    /// differed only in that setting.
    fn is_closed(&self, setting: usize, place: usize) -> bool {
        let order = self.space.settings[setting].order();
        let rank =
            |place| order.as_ref().and_then(|order| order.iter().position(|&it| it == place));
        let closes = |winner: &Tried, loser: &Tried| {
            let [won, lost] = [winner, loser].map(|it| it.choice[setting]);
            let is_beyond = (rank(won) < rank(lost)) == (rank(lost) < rank(place));
            won != lost
                && with(&winner.choice, setting, lost) == loser.choice
                && match lost == place {
                    true => !loser.beats(winner, NOISE),
                    false => order.is_some() && is_beyond && winner.beats(loser, NOISE),
                }
        };
        self.tried.iter().any(|winner| self.tried.iter().any(|loser| closes(winner, loser)))
    }

    fn one_move(&self, best: &Choice, guide: &Guide) -> Option<(Choice, Reason)> {
        let mut moves = Vec::new();
        for (nth, setting) in self.space.settings.iter().enumerate() {
            let has_moved = self.tried.iter().any(|it| it.choice[nth] != 0);
            let is_ordered = setting.order().is_some();
            for (is_up, mut places) in [true, false].into_iter().zip(self.sides(best, nth)) {
                // Between two values that did alike lies the dip, if there is one.
                let ties = |&place: &usize| {
                    let mut runs =
                        self.tried.iter().filter(|it| it.choice == with(best, nth, place));
                    is_ordered && runs.any(|it| !self.tried[self.best()].beats(it, NOISE))
                };
                let tie = places.iter().position(ties).filter(|&at| at > 0);
                places.truncate(tie.unwrap_or(places.len()));
                places.retain(|&place| {
                    let moved = with(best, nth, place);
                    !(self.has_tried(&moved)
                        || self.is_closed(nth, place)
                        || self.is_pruned(&moved, guide))
                });
                let Some(&place) = places.get(places.len() / 2) else { continue };
                let acts_on = |cause: &CauseId| {
                    setting
                        .role
                        .and_then(|it| it.remedy(*cause))
                        .is_some_and(|it| it == is_up || !is_ordered)
                };
                let cause = guide.causes.iter().position(acts_on);
                let name = setting.name.clone();
                let reason = match cause {
                    Some(at) => Reason::Diagnosed { cause: guide.causes[at], setting: name },
                    None if has_moved => Reason::Narrowing { setting: name },
                    None => Reason::Unmoved { setting: name },
                };
                // Each setting has one turn before any has more, so that none is starved.
                let rank =
                    (has_moved, tie.is_none(), cause.unwrap_or(usize::MAX), Reverse(places.len()));
                moves.push((rank, with(best, nth, place), reason));
            }
        }
        moves.into_iter().min_by_key(|it| it.0).map(|it| (it.1, it.2))
    }

    /// The values above the best one's and those below it, each from the nearest on. Values without
    /// an order are all above.
    fn sides(&self, best: &Choice, nth: usize) -> [Vec<usize>; 2] {
        let (setting, own) = (&self.space.settings[nth], best[nth]);
        let Some(order) = setting.order() else {
            return [(0..setting.values.len()).filter(|&it| it != own).collect(), Vec::new()];
        };
        let (below, above) = order.split_at(order.iter().position(|&it| it == own).unwrap_or(0));
        [above[1..].to_vec(), below.iter().rev().copied().collect()]
    }

    fn neighbour(&self, best: &Choice, guide: &Guide) -> Option<(Choice, Reason)> {
        let nearest = |nth| self.sides(best, nth).map(|side| Some(with(best, nth, *side.first()?)));
        let mut all = (0..best.len()).flat_map(nearest).flatten();
        let untried = all.find(|it| !self.has_tried(it) && !self.is_pruned(it, guide))?;
        Some((untried, Reason::Neighbour))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 48 combinations.
    fn space() -> Space {
        let settings = ["a=1,2,4,8", "b=4,1,2,8", "c=x,y,z"].map(|it| it.parse().unwrap());
        Space::new(settings.into(), &["server -np {a} -t {b} --mode {c}"]).unwrap()
    }

    fn run(
        trials: usize,
        score: impl Fn(&Choice) -> Option<f64>,
        guide: impl Fn(&Choice) -> Guide,
    ) -> (Choice, Vec<Choice>) {
        let space = space();
        let today = space.today();
        let mut tried = vec![Tried { score: score(&today), choice: today, was_predicted: false }];
        loop {
            let search = Search { space: &space, tried: &tried };
            let best = tried[search.best()].choice.clone();
            let Some((choice, reason)) =
                search.next(&guide(&best)).filter(|_| tried.len() < trials)
            else {
                return (best, tried.into_iter().map(|it| it.choice).collect());
            };
            assert!(!search.has_tried(&choice));
            let was_predicted = matches!(reason, Reason::Predicted { .. });
            tried.push(Tried { score: score(&choice), choice, was_predicted });
        }
    }

    /// It grows with the distance from `best` in each setting.
    fn dip(best: [usize; 3]) -> impl Fn(&Choice) -> Option<f64> {
        let threads = [2usize, 0, 1, 3];
        move |it| {
            let away = it[0].abs_diff(best[0]) + threads[it[1]].abs_diff(threads[best[1]]);
            Some(1.3f64.powi((away + usize::from(it[2] != best[2])) as i32))
        }
    }

    #[test]
    fn any_single_dip_is_found_in_nine_trials_with_no_guide() {
        for best in (0..48).map(|it| [it % 4, it / 4 % 4, it / 16]) {
            assert_eq!(run(9, dip(best), |_| Guide::default()).0, best);
        }
    }

    #[test]
    fn the_value_between_two_that_tie_is_tried_next() {
        let space = Space::new(vec!["a=1,2,3,4,5".parse().unwrap()], &["{a}"]).unwrap();
        let run = |(place, score)| Tried {
            choice: vec![place],
            score: Some(score),
            was_predicted: false,
        };
        let tried = [(0, 2.0), (3, 1.0), (1, 1.01)].map(run);
        assert_eq!(Search { space: &space, tried: &tried }.next(&Guide::default()).unwrap().0, [2]);
    }

    #[test]
    fn the_diagnosis_picks_the_setting_and_its_direction() {
        let guide = |_: &Choice| Guide { causes: vec![CauseId::CpuContention], ..Guide::default() };
        assert_eq!(run(2, dip([0, 1, 0]), guide).1[1], [0, 1, 0]);
    }

    #[test]
    fn the_simulators_favourite_goes_first_and_what_it_rules_out_is_not_run() {
        let score = dip([1, 0, 0]);
        let guide = |best: &Choice| {
            let predict = |choice| {
                let ratio = score(&choice).unwrap() / score(best).unwrap();
                Prediction { choice, ratio, is_guess: false }
            };
            let predictions = space().simulated_from(best, 10).into_iter().map(predict).collect();
            Guide { predictions, ..Guide::default() }
        };
        let (_, tried) = run(48, &score, guide);
        assert_eq!(tried[1], [1, 0, 0]);
        assert!(tried.iter().all(|it| it[0] <= 1), "{tried:?}");
    }

    #[test]
    fn a_simulator_that_is_wrong_and_settings_that_crash_do_not_hide_the_best() {
        let score = |it: &Choice| dip([1, 0, 1])(it).filter(|_| it[0] < 2);
        let guide = |best: &Choice| {
            let predict = |choice: Choice| Prediction {
                ratio: [1.0, 2.0, 0.6, 0.5][choice[0]],
                choice,
                is_guess: false,
            };
            let predictions = space().simulated_from(best, 10).into_iter().map(predict).collect();
            Guide { predictions, ..Guide::default() }
        };
        assert_eq!(run(10, score, guide).0, [1, 0, 1]);
    }

    #[test]
    fn noise_does_not_unseat_todays() {
        let score = |it: &Choice| Some(1.0 - 0.01 * it[0] as f64);
        assert_eq!(run(48, score, |_| Guide::default()).0, [0, 0, 0]);
    }
}
