//! Finds a service's own GPUs or containers among those of a whole cluster: by name if it can, and
//! otherwise by timing, allowing for how many were tried.

use std::collections::BTreeMap;

use tailsight_analysis::stats::correlation;
use tailsight_report::Strength;

use crate::series::is_named_in;

/// The chance that a stranger's throttling is taken for the service's own.
const FALSE_MATCH_CHANCE: f64 = 0.05;
const MAX_SHIFTS: usize = 2000;

pub(crate) trait Device {
    /// The pods that it belongs to, and the hosts. The first of the two that matches is used.
    fn places(&self) -> [Vec<&str>; 2];
    /// The devices that share this are tested together where no name matches.
    fn unit(&self) -> &str;
}

/// A request, or the requests between two scrapes.
pub(crate) struct Observation<At> {
    pub at: At,
    /// What it says of where it ran.
    pub names: Vec<String>,
    pub slowness: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Match {
    /// By one of [`Device::places`].
    Name(usize),
    /// At most one unit was ever throttled, so there was nothing to choose.
    Only,
    Timing,
    /// Several were throttled, and none fits better than one of them would by chance.
    None,
}

pub(crate) struct Devices<'a, T> {
    devices: Vec<&'a T>,
    matched: Match,
}

impl<'a, T: Device> Devices<'a, T> {
    /// `seen` is in order of time. `throttling` runs from 0 to 1.
    pub(crate) fn find<At>(
        devices: Vec<&'a T>,
        seen: &[Observation<At>],
        throttling: impl Fn(&T, &At) -> f64,
    ) -> Devices<'a, T> {
        let mut names = Vec::from_iter(seen.iter().flat_map(|it| &it.names).cloned());
        names.sort_unstable();
        names.dedup();
        let has_match =
            |&nth: &usize| devices.iter().any(|it| is_named_in(&names, &it.places()[nth]));
        if let Some(nth) = (0..2).find(has_match) {
            return Devices { devices, matched: Match::Name(nth) };
        }
        let mut units = BTreeMap::<&str, Vec<&T>>::new();
        devices.iter().for_each(|&device| units.entry(device.unit()).or_default().push(device));
        let levels = |unit: &[&T]| {
            let level = |at| unit.iter().map(|device| throttling(device, at)).fold(0.0, f64::max);
            Vec::from_iter(seen.iter().map(|it| level(&it.at)))
        };
        let slowness = Vec::from_iter(seen.iter().map(|it| it.slowness));
        let fit = |unit: Vec<&'a T>| {
            let levels = levels(&unit);
            let fit = correlation(levels.iter().copied().zip(slowness.iter().copied()));
            levels.iter().any(|&level| level > 0.0).then_some((fit, unit))
        };
        let fits = Vec::from_iter(units.into_values().filter_map(fit));
        let tried = fits.len();
        match fits.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).filter(|_| tried > 1) {
            None => Devices { devices, matched: Match::Only },
            Some((_, best))
                if chance(&levels(&best), &slowness) * tried as f64 <= FALSE_MATCH_CHANCE =>
            {
                Devices { devices: best, matched: Match::Timing }
            }
            Some(_) => Devices { devices, matched: Match::None },
        }
    }

    /// Those that may have served what has these names.
    pub(crate) fn of(&self, names: &[String]) -> Vec<&'a T> {
        let is_own = |device: &&T| match self.matched {
            Match::Name(nth) => is_named_in(names, &device.places()[nth]),
            _ => true,
        };
        self.devices.iter().copied().filter(is_own).collect()
    }

    /// How far their throttling can be held against the service; `None` if not at all.
    pub(crate) fn strength(&self) -> Option<Strength> {
        match self.matched {
            Match::Name(_) | Match::Only => Some(Strength::Counters),
            Match::Timing => Some(Strength::Correlated),
            Match::None => None,
        }
    }
}

/// The share of the shifts in time after which `levels` would fit as well. Throttling and slowness
/// both come in spells, so counting requests would take any overlap of two for proof.
fn chance(levels: &[f64], slowness: &[f64]) -> f64 {
    let fit = |shift: usize| -> f64 {
        let shifted = levels[shift..].iter().chain(levels);
        shifted.zip(slowness).map(|(level, slowness)| level * slowness).sum()
    };
    let shifts = (0..levels.len()).step_by(levels.len().div_ceil(MAX_SHIFTS).max(1));
    // Equal sums may differ in their last digits.
    let seen = fit(0) * (1.0 - 1e-9);
    shifts.clone().filter(|&shift| fit(shift) >= seen).count() as f64 / shifts.len() as f64
}
