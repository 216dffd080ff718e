//! Time added up by what it went to.

use std::collections::BTreeMap;

use tailsight_model::Sym;
use tailsight_report::DeviceActivity as Activity;

use super::Segment;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub activity: Activity,
    /// The kernel, call, operator or function.
    pub name: Sym,
    /// The operator that it lies in, or that launched it.
    pub operator: Sym,
}

impl Key {
    pub(super) fn bare(activity: Activity) -> Key {
        Key { activity, name: Sym::EMPTY, operator: Sym::EMPTY }
    }

    /// What a user would look for in their code.
    pub fn place(&self) -> Sym {
        if self.operator.is_empty() { self.name } else { self.operator }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Amount {
    pub nanos: f64,
    pub calls: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Tally(pub BTreeMap<Key, Amount>);

impl Tally {
    pub(super) fn of(segments: impl Iterator<Item = Segment>) -> Tally {
        let mut sums = foldhash::HashMap::<Key, (Amount, Option<u32>)>::default();
        for it in segments {
            let (sum, last_call) = sums.entry(it.key).or_default();
            sum.nanos += (it.end - it.start) as f64;
            sum.calls += f64::from(u8::from(last_call.replace(it.call) != Some(it.call)));
        }
        Tally(sums.into_iter().map(|(key, it)| (key, it.0)).collect())
    }

    /// Adds the other's time and its calls, each by its own factor.
    pub fn add(&mut self, other: &Tally, [time, calls]: [f64; 2]) {
        for (key, amount) in &other.0 {
            let sum = self.0.entry(*key).or_default();
            sum.nanos += time * amount.nanos;
            sum.calls += calls * amount.calls;
        }
    }

    pub fn sum(&self, counts: impl Fn(&Key) -> bool) -> Amount {
        let add = |sum: Amount, it: &Amount| Amount {
            nanos: sum.nanos + it.nanos,
            calls: sum.calls + it.calls,
        };
        self.0.iter().filter(|it| counts(it.0)).map(|it| it.1).fold(Amount::default(), add)
    }

    pub fn total(&self) -> f64 {
        self.sum(|_| true).nanos
    }

    /// Those keys are left out for which `group` gives nothing.
    pub fn by<T: Ord>(&self, group: impl Fn(&Key) -> Option<T>) -> BTreeMap<T, Amount> {
        let mut sums = BTreeMap::<T, Amount>::new();
        for (name, amount) in self.0.iter().filter_map(|(key, amount)| Some((group(key)?, amount)))
        {
            let sum = sums.entry(name).or_default();
            *sum = Amount { nanos: sum.nanos + amount.nanos, calls: sum.calls + amount.calls };
        }
        sums
    }
}
