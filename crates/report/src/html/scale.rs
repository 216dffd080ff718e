//! From values to positions, and the round values at which to label an axis.

use crate::number::count;

/// As many labels as fit side by side on a phone.
const MAX_TICKS: usize = 5;
/// Each with its length in milliseconds, the longest first.
const TIME_UNITS: [(f64, &str); 5] =
    [(3_600_000.0, "h"), (60_000.0, "min"), (1000.0, "s"), (1.0, "ms"), (0.001, "us")];

#[derive(Clone, Copy)]
pub struct Scale {
    low: f64,
    high: f64,
    is_log: bool,
    is_time: bool,
}

impl Scale {
    pub fn linear(high: f64) -> Scale {
        Scale { low: 0.0, high: if high > 0.0 { high } else { 1.0 }, is_log: false, is_time: false }
    }

    pub fn log([low, high]: [f64; 2]) -> Scale {
        Scale { low, high, is_log: true, is_time: false }
    }

    /// With room around the positive ones of `values`, and wide enough for two labels.
    pub fn log_around(values: impl Iterator<Item = f64> + Clone) -> Scale {
        let positive = values.filter(|value| *value > 0.0);
        let low = positive.clone().reduce(f64::min).unwrap_or(1.0);
        let high = positive.fold(low, f64::max);
        let room = (5.0 * low / high).sqrt().max(1.2);
        Scale::log([low / room, high * room])
    }

    /// Labelled as milliseconds.
    pub fn of_time(self) -> Scale {
        Scale { is_time: true, ..self }
    }

    /// 0 to 100. What lies outside is drawn at the edge.
    pub fn percent(&self, value: f64) -> f64 {
        let value = value.max(self.low).min(self.high);
        100.0
            * match self.is_log {
                true => (value / self.low).ln() / (self.high / self.low).ln(),
                false => value / self.high,
            }
    }

    /// Positions in percent, with their labels.
    pub fn ticks(&self) -> Vec<(f64, String)> {
        self.at_most(MAX_TICKS)
    }

    pub fn at_most(&self, ticks: usize) -> Vec<(f64, String)> {
        let unit = |ms: f64, units: &[(f64, &'static str)]| {
            let fitting = units.iter().copied().find(|(length, _)| ms >= *length * 0.999);
            if self.is_time { fitting.unwrap_or(TIME_UNITS[4]) } else { (1.0, "") }
        };
        let tick = |value: f64, (length, unit): (f64, &str)| {
            let unit = if value == 0.0 { "" } else { unit };
            (self.percent(value), format!("{} {unit}", plain(value / length)).trim_end().to_owned())
        };
        if self.is_log {
            let values = self.round_values(ticks).into_iter();
            return values.map(|value| tick(value, unit(value, &TIME_UNITS[2..]))).collect();
        }
        let unit = unit(self.high / 3.0, &TIME_UNITS);
        let least = self.high / unit.0 / ticks as f64;
        let decade = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().find(|factor| factor * decade > least);
        let step = step.unwrap_or(10.0) * decade * unit.0;
        let values = (0..ticks).map(|nth| nth as f64 * step);
        values.filter(|value| *value <= self.high).map(|value| tick(value, unit)).collect()
    }

    fn round_values(&self, limit: usize) -> Vec<f64> {
        let decades = self.low.log10().floor() as i32..=self.high.log10().ceil() as i32;
        let inside = |factors: &[f64]| -> Vec<f64> {
            (decades.clone().flat_map(|power| factors.iter().map(move |f| f * 10f64.powi(power))))
                .filter(|value| (self.low..=self.high).contains(value))
                .collect()
        };
        let fitting = [inside(&[1.0, 2.0, 5.0]), inside(&[1.0, 3.0])];
        fitting.into_iter().find(|values| values.len() <= limit).unwrap_or_else(|| {
            let powers = inside(&[1.0]);
            powers.iter().copied().step_by(powers.len().div_ceil(limit).max(1)).collect()
        })
    }
}

fn plain(value: f64) -> String {
    match value {
        1000.0.. => count(value.round() as u64),
        _ => format!("{}", (value * 1e4).round() / 1e4),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_round_in_their_own_unit() {
        let labels = |scale: Scale| -> Vec<String> {
            scale.of_time().ticks().into_iter().map(|tick| tick.1).collect()
        };
        assert_eq!(labels(Scale::linear(400_000.0)), ["0", "2 min", "4 min", "6 min"]);
        assert_eq!(
            labels(Scale::log([0.05, 2000.0])),
            ["100 us", "1 ms", "10 ms", "100 ms", "1 s"]
        );
        assert_eq!(labels(Scale::log_around([0.0, 7.0].into_iter())), ["5 ms", "10 ms"]);
    }
}
