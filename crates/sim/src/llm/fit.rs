//! The cost of a step, from any number of engines' timelines, and how far it can be trusted.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rand_distr::{Exp1, StandardNormal};

use super::cost::{LOG_ROWS, PREFILL_TOKEN, ROW, STEP, StepCost, Terms};
use super::observations::{Observation, Structure, Timeline};
use super::regression::{self, Equations, Scales};

const ROUNDS: usize = 5;
/// Neighbouring observations share their noise, so they are resampled in this many blocks of time.
pub(super) const BLOCKS: usize = 8;
/// A number of rows counts as seen once steps of it add up to this many short steps.
const MIN_STEPS_SEEN: f64 = 8.0;

/// One run's engines, with what they are taken to do.
pub(super) type Source<'a> = (&'a [Timeline], Structure);

pub(super) struct Fit {
    pub cost: StepCost,
    /// Those of the first source come first.
    pub observations: Vec<Observation>,
    pub own_observations: usize,
    scales: Scales,
}

impl Fit {
    /// `step` is about the shortest step.
    pub(super) fn new(sources: &[Source], step: f64) -> Fit {
        let mut cost = StepCost::linear(step, 0.0, 0.0);
        let (mut observations, mut own_observations) = (Vec::new(), 0);
        let [fewest, most] = seen_rows(sources, step);
        let mut scales = Scales::of(&[], step, fewest == most);
        for round in 0..ROUNDS {
            // The observations settle sooner than the weights do.
            if round % 2 == 0 {
                observations.clear();
                for (nth, (timelines, structure)) in sources.iter().enumerate() {
                    timelines
                        .iter()
                        .for_each(|at| at.observations(structure, &cost, &mut observations));
                    own_observations = if nth == 0 { observations.len() } else { own_observations };
                }
                scales = Scales::of(&observations, step, fewest == most);
            }
            cost.prices =
                regression::refit(&observations, &scales, (round > 0).then_some(&cost.prices));
        }
        cost.seen_rows = most;
        cost.unseen_row = unseen_row(&cost, 1.0);
        Fit { cost, observations, own_observations, scales }
    }

    pub(super) fn mean_errors(&self) -> [f64; 2] {
        regression::mean_errors(&self.observations, &self.cost.prices)
    }

    pub(super) fn bootstrap(&self) -> Bootstrap {
        let weights = regression::weights(&self.observations, Some(&self.cost.prices));
        let mut order: Vec<usize> = (0..self.observations.len()).collect();
        let key = |nth: usize| (nth >= self.own_observations, self.observations[nth].time);
        order.sort_by(|&a, &b| key(a).0.cmp(&key(b).0).then(key(a).1.total_cmp(&key(b).1)));
        let mut blocks = [Equations::EMPTY; BLOCKS];
        for (rank, &nth) in order.iter().enumerate() {
            let observation = &self.observations[nth];
            blocks[rank * BLOCKS / order.len()].add(
                &observation.terms.0,
                observation.took,
                weights[nth],
            );
        }
        Bootstrap { cost: self.cost, blocks, scales: self.scales }
    }
}

/// The fewest and the most rows of the steps that were timed, freaks apart.
pub(super) fn seen_rows(sources: &[Source], step: f64) -> [f64; 2] {
    let timelines = sources.iter().flat_map(|(timelines, _)| timelines.iter());
    let mut intervals: Vec<(f64, f64)> = timelines.flat_map(Timeline::watched_rows).collect();
    intervals.sort_by(|a, b| a.0.total_cmp(&b.0));
    let reach = |intervals: &mut dyn Iterator<Item = &(f64, f64)>| {
        let mut seen = 0.0;
        let mut past_freaks = intervals.skip_while(|(_, length)| {
            seen += length;
            seen < MIN_STEPS_SEEN * step
        });
        past_freaks.next().map_or(1.0, |(rows, _)| rows.round())
    };
    let most = reach(&mut intervals.iter().rev());
    [reach(&mut intervals.iter()).min(most), most]
}

/// A row beyond those seen costs `factor` times what the last did, or a prefilled token if that is
/// more; this is what that adds to the fitted price.
fn unseen_row(cost: &StepCost, factor: f64) -> f64 {
    let Terms(prices) = cost.prices;
    let last = prices[ROW] + prices[LOG_ROWS] / cost.seen_rows;
    let no_gain = 1.1 * last.max(prices[STEP]);
    (factor * last.max(prices[PREFILL_TOKEN])).min(no_gain) - prices[ROW]
}

/// Draws the costs that the observations might as well have given.
#[derive(Clone, Debug)]
pub(super) struct Bootstrap {
    cost: StepCost,
    blocks: [Equations; BLOCKS],
    scales: Scales,
}

impl Bootstrap {
    pub(super) fn draw(&self, rng: &mut Xoshiro256PlusPlus) -> StepCost {
        // Where batching was never seen, half of the draws gain nothing by it. In the others a row
        // costs anything down to a prefilled token, and most often little more, as on a GPU.
        let Terms(prices) = self.cost.prices;
        let least = (prices[PREFILL_TOKEN] / prices[STEP].max(1e-9)).clamp(1e-3, 1.0);
        let row_share = least.powf(rng.random_range(-1.0..1.25f64).clamp(0.0, 1.0));
        let mut equations = self.scales.priors(row_share);
        for block in &self.blocks {
            equations.absorb(block, rng.sample(Exp1));
        }
        let mut cost = StepCost { prices: regression::solve(&equations), ..self.cost };
        let spread = if cost.seen_rows > 1.0 { 0.5 } else { 0.1 };
        cost.unseen_row = unseen_row(&cost, (spread * rng.sample::<f64, _>(StandardNormal)).exp());
        cost
    }
}
