//! A choice among weighted parts, written `a=96%,b=4%`.

use rand::RngExt;

/// Named, because rand's standard generator may change between its versions.
pub(crate) type Dice = rand::rngs::Xoshiro256PlusPlus;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Mix<T> {
    /// Each with the sum of the weights up to and including its own.
    parts: Vec<(T, f64)>,
}

impl<T> Mix<T> {
    pub(crate) fn only(part: T) -> Mix<T> {
        Mix { parts: vec![(part, 1.0)] }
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
        let (mut parts, mut sum) = (Vec::new(), 0.0);
        for part in text.split(',') {
            let (part, weight) = part.split_once('=').unwrap_or((part, "1"));
            let weight = weight.trim().trim_end_matches('%').parse::<f64>().ok();
            sum += (weight.filter(|weight| *weight > 0.0 && *weight < 1e12))
                .ok_or("a share must be a number above zero, as in a=96%,b=4%")?;
            parts.push((parse_part(part.trim())?, sum));
        }
        Ok(Mix { parts })
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &T> {
        self.parts.iter().map(|(part, _)| part)
    }

    pub(crate) fn draw(&self, dice: &mut Dice) -> &T {
        let last = self.parts.len() - 1;
        let drawn = dice.random::<f64>() * self.parts[last].1;
        let idx = self.parts.partition_point(|(_, up_to)| *up_to <= drawn).min(last);
        &self.parts[idx].0
    }
}
