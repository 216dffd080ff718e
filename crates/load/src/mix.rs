//! A choice among weighted parts, written `a=96%,b=4%`.

use rand::RngExt;
use rand::distr::weighted::WeightedIndex;

const BAD_SHARE: &str = "a share must be a number above zero, as in a=96%,b=4%";

/// Named, because rand's standard generator may change between its versions.
pub(crate) type SeededRng = rand::rngs::Xoshiro256PlusPlus;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mix<T> {
    pub parts: Vec<T>,
    weights: WeightedIndex<f64>,
}

impl<T> Mix<T> {
    pub(crate) fn only(part: T) -> Mix<T> {
        Mix { parts: vec![part], weights: WeightedIndex::new([1.0]).expect("1 is a valid weight") }
    }

    /// Weights are relative, and 1 where none is given.
    pub(crate) fn parse(
        text: &str,
        mut parse_part: impl FnMut(&str) -> Result<T, String>,
    ) -> Result<Mix<T>, String> {
        let weighted = text.split(',').filter(|part| part.contains('=')).count();
        if weighted != 0 && weighted != text.split(',').count() {
            return Err("give every part its share, as in a=96%,b=4%".to_owned());
        }
        let (mut parts, mut weights) = (Vec::new(), Vec::new());
        for part in text.split(',') {
            let (part, weight) = part.split_once('=').unwrap_or((part, "1"));
            let weight = weight.trim().trim_end_matches('%').parse::<f64>().ok();
            weights.push(weight.filter(|it| *it > 0.0 && *it < 1e12).ok_or(BAD_SHARE)?);
            parts.push(parse_part(part.trim())?);
        }
        Ok(Mix { parts, weights: WeightedIndex::new(weights).or(Err(BAD_SHARE))? })
    }

    pub(crate) fn draw(&self, rng: &mut SeededRng) -> &T {
        &self.parts[rng.sample(&self.weights)]
    }
}
