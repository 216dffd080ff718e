//! Distributions of a request's length in tokens.

use std::fmt;
use std::str::FromStr;

use rand::RngExt;
use rand_distr::{LogNormal, Pareto};

use crate::mix::{Mix, SeededRng};

pub const MAX_TOKENS: u32 = 4_000_000;
/// Where a heavy tail is cut unless the user says, as a multiple of its p99.
const DEFAULT_CAP: u32 = 4;
const NORMAL_P99: f64 = 2.326_348;
const SYNTAX: &str = "write 12, 140-250, lognormal:MEDIAN:P99 or pareto:MEDIAN:P99, or a mix \
                      such as 8-16=96%,140-250=4%";

/// Parsed from `12`, `140-250`, `lognormal:MEDIAN:P99[:MAX]`, `pareto:MEDIAN:P99[:MAX]`, or a mix
/// such as `8-16=96%,140-250=4%`.
#[derive(Clone, Debug, PartialEq)]
pub struct Lengths {
    text: String,
    mix: Mix<Distribution>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Distribution {
    Uniform { least: u32, most: u32 },
    LogNormal { tail: LogNormal<f64>, most: u32 },
    Pareto { tail: Pareto<f64>, most: u32 },
}

impl Lengths {
    pub fn fixed(tokens: u32) -> Lengths {
        let mix = Mix::only(Distribution::Uniform { least: tokens, most: tokens });
        Lengths { text: tokens.to_string(), mix }
    }

    pub fn draw(&self, rng: &mut SeededRng) -> u32 {
        let (length, most) = match *self.mix.draw(rng) {
            Distribution::Uniform { least, most } => return rng.random_range(least..=most),
            Distribution::LogNormal { tail, most } => (rng.sample(tail), most),
            Distribution::Pareto { tail, most } => (rng.sample(tail), most),
        };
        (length.round() as u32).clamp(1, most)
    }
}

impl FromStr for Lengths {
    type Err = String;

    fn from_str(text: &str) -> Result<Lengths, String> {
        Ok(Lengths { text: text.to_owned(), mix: Mix::parse(text, distribution)? })
    }
}

impl fmt::Display for Lengths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn distribution(text: &str) -> Result<Distribution, String> {
    let Some((name @ ("lognormal" | "pareto"), numbers)) = text.split_once(':') else {
        let (least, most) = text.split_once('-').unwrap_or((text, text));
        let (least, most) = (tokens(least)?, tokens(most)?);
        let range = (least <= most).then_some(Distribution::Uniform { least, most });
        return range.ok_or_else(|| "give the smaller end of a range first".to_owned());
    };
    let (median, p99, most) = match numbers.split(':').map(tokens).collect::<Result<Vec<_>, _>>()?[..]
    {
        [median, p99] => (median, p99, (p99 * DEFAULT_CAP).min(MAX_TOKENS)),
        [median, p99, most] => (median, p99, most),
        _ => return Err(SYNTAX.to_owned()),
    };
    if median > p99.min(most) {
        return Err("the median comes first, and cannot exceed p99 or the maximum".to_owned());
    }
    let (median, log_ratio) = (f64::from(median), (f64::from(p99) / f64::from(median)).ln());
    let distribution = if name == "lognormal" {
        let tail = LogNormal::new(median.ln(), log_ratio / NORMAL_P99).ok();
        tail.map(|tail| Distribution::LogNormal { tail, most })
    } else {
        // The share above x is (scale / x)^shape: 0.5 at the median, and 0.01 at p99.
        let shape = (0.5f64 / 0.01).ln() / log_ratio;
        let tail = Pareto::new(median * 0.5f64.powf(shape.recip()), shape).ok();
        tail.map(|tail| Distribution::Pareto { tail, most })
    };
    distribution.ok_or_else(|| SYNTAX.to_owned())
}

fn tokens(text: &str) -> Result<u32, String> {
    match text.trim().parse::<u64>() {
        Ok(count) if (1..=u64::from(MAX_TOKENS)).contains(&count) => Ok(count as u32),
        Ok(_) => Err("a length must be from 1 to 4,000,000 tokens".to_owned()),
        Err(_) => Err(SYNTAX.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn sorted_draws(text: &str) -> Vec<u32> {
        let (lengths, mut rng) = (text.parse::<Lengths>().unwrap(), SeededRng::seed_from_u64(1));
        let mut draws: Vec<_> = (0..50_000).map(|_| lengths.draw(&mut rng)).collect();
        draws.sort_unstable();
        draws
    }

    #[test]
    fn heavy_tails_have_the_median_p99_and_maximum_asked_for() {
        for (text, most) in [("lognormal:100:2000", 8000), ("pareto:100:2000:3000", 3000)] {
            let draws = sorted_draws(text);
            assert!((97..=103).contains(&draws[25_000]), "{text}: {}", draws[25_000]);
            assert!((1800..=2200).contains(&draws[49_500]), "{text}: {}", draws[49_500]);
            assert_eq!(draws.last(), Some(&most));
        }
    }

    #[test]
    fn a_p99_at_the_median_gives_one_length() {
        for text in ["lognormal:7:7", "pareto:7:7"] {
            assert!(sorted_draws(text).iter().all(|&length| length == 7), "{text}");
        }
    }

    #[test]
    fn a_mix_keeps_its_shares_and_ranges() {
        let draws = sorted_draws("12=96%, 140-250=4%");
        let long = &draws[draws.partition_point(|&length| length == 12)..];
        assert!((1850..2150).contains(&long.len()), "{}", long.len());
        assert_eq!((long.first(), long.last()), (Some(&140), Some(&250)));
    }

    #[test]
    fn nonsense_is_refused() {
        let texts = "|0|-3|9-2|1.5|zipf:1:2|pareto:9|lognormal:9:3|5=0|5=nan|5=1,6|99999999999";
        for text in texts.split('|') {
            assert!(text.parse::<Lengths>().is_err(), "{text}");
        }
    }
}
