//! What must hold at a rate, and how the user writes it.

use std::str::FromStr;

use tailsight_model::Nanos;
use tailsight_model::time::{parse_duration, to_ms};
use tailsight_report::{LimitUnit, SweepObjective};

use crate::{Ending, Sample};

/// Without a limit on errors, a server that refused everything at once would pass at any rate.
const DEFAULT_ERROR_SHARE: f64 = 0.01;
const DEFAULT_PERCENTILE: f64 = 99.0;
const USAGE: &str = "write it in quotes, as 'p99<200ms', 'ttft.p95<1s', \
                     'time_per_token.mean<40ms' or 'errors<0.5%'";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Objective(Rule);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    /// Of the mean, without a percentile.
    Time {
        timed: Timed,
        percentile: Option<f64>,
        most: Nanos,
    },
    Errors {
        share: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timed {
    Latency,
    Ttft,
    TimePerToken,
}

/// The spellings of each, its own name first.
const TIMED: [(Timed, &[&str]); 3] = [
    (Timed::Latency, &["latency", "e2e"]),
    (Timed::Ttft, &["ttft"]),
    (Timed::TimePerToken, &["tpot", "time_per_token", "time-per-token"]),
];

impl FromStr for Objective {
    type Err = String;

    fn from_str(text: &str) -> Result<Objective, String> {
        let text = text.to_lowercase();
        if text.contains('>') {
            return Err(
                "an objective is an upper limit, so write it with <, as in 'p99<200ms'".to_owned()
            );
        }
        let (subject, limit) = text.split_once('<').unwrap_or(("", &text));
        let (subject, limit) = (subject.trim(), limit.trim_start_matches('=').trim());
        if ["errors", "error", "error_rate", "error-rate"].contains(&subject) {
            let percent = limit.strip_suffix('%').and_then(|number| number.trim().parse().ok());
            return (percent.filter(|percent: &f64| (0.0..100.0).contains(percent)))
                .map(|percent| Objective(Rule::Errors { share: percent / 100.0 }))
                .ok_or("give errors a percentage under 100, as in 'errors<0.5%'".to_owned());
        }
        let named = TIMED.iter().find_map(|(timed, names)| {
            let rest = |name: &&str| subject.strip_prefix(name).or(subject.strip_suffix(name));
            Some((*timed, names.iter().find_map(rest)?))
        });
        let (timed, statistic) = named.unwrap_or((Timed::Latency, subject));
        let percentile = match statistic.trim_matches([' ', '.', ':', '_', '-']) {
            "" => Some(DEFAULT_PERCENTILE),
            "mean" => None,
            other => Some(
                (other.strip_prefix('p').and_then(|digits| digits.parse().ok()))
                    .filter(|at: &f64| *at > 0.0 && *at <= 100.0)
                    .ok_or_else(|| {
                        format!("{subject:?} is no figure. Give a percentile or mean, alone or after ttft. or time_per_token., as in 'ttft.p95<1s'")
                    })?,
            ),
        };
        let remedy = if subject.is_empty() {
            USAGE
        } else {
            "give the limit as a time with its unit, as in 'p99<200ms'"
        };
        let most = parse_duration(limit).filter(|most| *most > 0).ok_or(remedy)?;
        Ok(Objective(Rule::Time { timed, percentile, most }))
    }
}

impl Timed {
    /// A refusal is quick, and must not improve a percentile. A timeout took at least its time.
    fn of(self, sample: &Sample) -> Option<Nanos> {
        match (self, sample.ending) {
            (_, Ending::Failed) => None,
            (Timed::Latency, _) => Some(sample.latency),
            (Timed::Ttft, Ending::TimedOut) => sample.ttft.or(Some(sample.latency)),
            (Timed::Ttft, _) => sample.ttft,
            (Timed::TimePerToken, _) => sample.time_per_token(),
        }
    }
}

impl Objective {
    pub(crate) fn describe(&self) -> SweepObjective {
        let (name, unit, limit) = match self.0 {
            Rule::Errors { share } => ("errors".to_owned(), LimitUnit::Share, share),
            Rule::Time { timed, percentile, most } => {
                let statistic = percentile.map_or("mean".to_owned(), |at| format!("p{at}"));
                let name = match TIMED.iter().find(|(it, _)| *it == timed) {
                    Some((Timed::Latency, _)) | None => statistic,
                    Some((_, names)) => format!("{} {statistic}", names[0]),
                };
                (name, LimitUnit::Ms, to_ms(most))
            }
        };
        SweepObjective { name, unit, limit }
    }

    /// In the unit of its limit; `None` if no request has this figure.
    pub(crate) fn measure(&self, samples: &[Sample]) -> Option<f64> {
        let Rule::Time { timed, percentile, .. } = self.0 else {
            let failures = samples.iter().filter(|sample| self.is_broken_by(sample)).count();
            return (!samples.is_empty()).then(|| failures as f64 / samples.len() as f64);
        };
        let mut times: Vec<_> = samples.iter().filter_map(|sample| timed.of(sample)).collect();
        statistic(&mut times, percentile)
    }

    pub(crate) fn is_broken_by(&self, sample: &Sample) -> bool {
        match self.0 {
            Rule::Errors { .. } => sample.ending != Ending::Succeeded,
            Rule::Time { timed, most, .. } => timed.of(sample).is_some_and(|time| time > most),
        }
    }

    /// For goodput. A reply with no first token is in no percentile, but nor was it in time.
    pub(crate) fn is_kept_by(&self, sample: &Sample) -> bool {
        let needs_token = matches!(self.0, Rule::Time { timed: Timed::Ttft, .. });
        !self.is_broken_by(sample) && (sample.ttft.is_some() || !needs_token)
    }

    /// `None` if it limits anything but the latency.
    pub fn latency_limit(&self) -> Option<Nanos> {
        match self.0 {
            Rule::Time { timed: Timed::Latency, most, .. } => Some(most),
            _ => None,
        }
    }

    /// The share of requests that may break the limit; `None` for a mean.
    pub(crate) fn allowance(&self) -> Option<f64> {
        match self.0 {
            Rule::Errors { share } => Some(share),
            Rule::Time { percentile, .. } => percentile.map(|at| (100.0 - at) / 100.0),
        }
    }
}

/// In milliseconds: the nearest rank at a percentile, or else the mean.
pub(crate) fn statistic(times: &mut [Nanos], percentile: Option<f64>) -> Option<f64> {
    let count = Some(times.len() as f64).filter(|count| *count > 0.0)?;
    let Some(percentile) = percentile else {
        return Some(times.iter().map(|&time| to_ms(time)).sum::<f64>() / count);
    };
    // 0.99 * 700 is a hair above 693 in floating point.
    let rank = (count * (percentile / 100.0 - 1e-11)).ceil() as usize;
    Some(to_ms(*times.select_nth_unstable(rank.saturating_sub(1)).1))
}

/// All must hold. One of them always limits errors.
#[derive(Clone, Debug)]
pub struct Objectives {
    pub(crate) all: Vec<Objective>,
    /// How many requests it takes before one may break the strictest limit that the user set.
    pub(crate) requests_needed: f64,
}

impl Objectives {
    pub fn new(mut all: Vec<Objective>) -> Objectives {
        let allowances = all.iter().filter_map(Objective::allowance).filter(|share| *share > 0.0);
        let requests_needed = (1.0 / allowances.fold(1.0, f64::min)).round();
        if !all.iter().any(|objective| matches!(objective.0, Rule::Errors { .. })) {
            all.push(Objective(Rule::Errors { share: DEFAULT_ERROR_SHARE }));
        }
        Objectives { all, requests_needed }
    }

    pub fn describe(&self) -> Vec<SweepObjective> {
        self.all.iter().map(Objective::describe).collect()
    }

    /// The same, with each limit on time so many times as long.
    pub fn scaled(&self, factor: f64) -> Objectives {
        let mut scaled = self.clone();
        for objective in &mut scaled.all {
            if let Rule::Time { most, .. } = &mut objective.0 {
                *most = (*most as f64 * factor) as Nanos;
            }
        }
        scaled
    }

    /// `measured` has a figure for each.
    pub fn hold(&self, measured: &[Option<f64>]) -> bool {
        self.all
            .iter()
            .zip(measured)
            .all(|(it, value)| value.is_some_and(|value| value <= it.describe().limit))
    }

    /// The highest of the times, as a multiple of its limit. `None` if one is missing.
    pub fn worst_ratio(&self, measured: &[Option<f64>]) -> Option<f64> {
        let timed = self.all.iter().enumerate().filter(|it| matches!(it.1.0, Rule::Time { .. }));
        let mut ratios = timed.map(|(nth, it)| Some((*measured.get(nth)?)? / it.describe().limit));
        ratios.try_fold(0.0, |worst: f64, it| Some(worst.max(it?)))
    }

    /// A figure for each, from a statistic of times: a percentile, or else the mean.
    pub fn measure_with(
        &self,
        time_ms: impl Fn(Timed, Option<f64>) -> Option<f64>,
        error_share: f64,
    ) -> Vec<Option<f64>> {
        let measure = |it: &Objective| match it.0 {
            Rule::Time { timed, percentile, .. } => time_ms(timed, percentile),
            Rule::Errors { .. } => Some(error_share),
        };
        self.all.iter().map(measure).collect()
    }

    pub fn limits(&self, wanted: Timed) -> bool {
        self.all.iter().any(|it| matches!(it.0, Rule::Time { timed, .. } if timed == wanted))
    }

    pub fn has_too_many_failures(&self, measured: &[Option<f64>]) -> bool {
        let is_over = |(it, value): (&Objective, &Option<f64>)| matches!(it.0, Rule::Errors { share } if *value > Some(share));
        self.all.iter().zip(measured).any(is_over)
    }

    pub fn has_time_limit(&self) -> bool {
        self.all.iter().any(|it| matches!(it.0, Rule::Time { .. }))
    }

    /// The highest that any limit on time is of.
    pub fn percentile(&self) -> Option<f64> {
        let of = |it: &Objective| match it.0 {
            Rule::Time { percentile, .. } => percentile.filter(|at| *at < 100.0),
            Rule::Errors { .. } => None,
        };
        self.all.iter().filter_map(of).reduce(f64::max)
    }

    /// Of those on latency and on the time to the first token.
    pub fn tightest_limit(&self) -> Option<Nanos> {
        let limit = |objective: &Objective| match objective.0 {
            Rule::Time { timed: Timed::Latency | Timed::Ttft, most, .. } => Some(most),
            _ => None,
        };
        self.all.iter().filter_map(limit).min()
    }

    /// Whether nothing after the first token has a limit on its time.
    pub fn end_at_first_token(&self) -> bool {
        let mut timed = self.all.iter().filter_map(|objective| match objective.0 {
            Rule::Time { timed, .. } => Some(timed),
            Rule::Errors { .. } => None,
        });
        timed.next() == Some(Timed::Ttft) && timed.all(|it| it == Timed::Ttft)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        text.parse::<Objective>().map(|objective| objective.describe().describe())
    }

    #[test]
    fn the_usual_spellings_are_read() {
        for (text, meaning) in [
            ("p99<200ms", "p99 < 200 ms"),
            ("200ms", "p99 < 200 ms"),
            (" P99.9 <= 1.5 s ", "p99.9 < 1,500 ms"),
            ("latency.mean<50ms", "mean < 50 ms"),
            ("ttft<500ms", "ttft p99 < 500 ms"),
            ("ttft.p95<1s", "ttft p95 < 1,000 ms"),
            ("p90_ttft<1s", "ttft p90 < 1,000 ms"),
            ("time_per_token:p50<40ms", "tpot p50 < 40 ms"),
            ("errors<2.5%", "errors < 2.5%"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(meaning), "{text}");
        }
    }

    #[test]
    fn a_slip_is_refused_and_never_read_as_something_looser() {
        let slips = "p99 p99<200 p99>200ms p999<1s p0<1s pnan<1s tttf<1s p99<0ms errors<0.5 \
                     errors<100% errors<nan% p99<1% ttft.tpot<1s";
        for text in slips.split_whitespace().chain([""]) {
            assert!(read(text).is_err(), "{text}: {:?}", read(text));
        }
    }

    #[test]
    fn refusals_do_not_improve_a_percentile_and_timeouts_do_not_hide() {
        let sample = |ms: i64, ending| Sample { ending, ..Sample::of(0, ms * 1_000_000) };
        let mut samples = vec![sample(1, Ending::Failed); 8];
        samples.extend([sample(50, Ending::Succeeded), sample(900, Ending::TimedOut)]);
        let measure = |text: &str| text.parse::<Objective>().unwrap().measure(&samples);
        assert_eq!(measure("p50<1s"), Some(50.0));
        assert_eq!(measure("ttft<1s"), Some(900.0));
        assert_eq!(measure("tpot<1s"), None);
        assert_eq!(measure("errors<1%"), Some(0.9));
    }
}
