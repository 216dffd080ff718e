//! What a budget says. Each part keeps its line in the file, for messages.

use std::collections::BTreeMap;
use std::fmt;

use tailsight_model::{Nanos, StageKind, StageSelector, matches_pattern};

#[derive(Clone, Debug, Default)]
pub struct Budget {
    pub for_all: Rules,
    pub groups: Vec<GroupRules>,
}

#[derive(Clone, Debug)]
pub struct GroupRules {
    /// `*` stands for any text.
    pub name: Setting<String>,
    pub rules: Rules,
}

#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// The caller's.
    pub timeout: Option<Setting<Nanos>>,
    /// The caller's time that the server cannot see.
    pub network: Option<Nanos>,
    pub times: BTreeMap<Timed, Vec<Limit>>,
    /// From 0 to 1.
    pub rates: BTreeMap<Rate, Setting<f64>>,
    pub stages: Vec<StageRule>,
}

#[derive(Clone, Copy, Debug)]
pub struct Setting<T> {
    pub value: T,
    pub line: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub statistic: Statistic,
    pub most: Setting<Nanos>,
}

#[derive(Clone, Debug, Default)]
pub struct StageRule {
    /// An id, a name, a pattern of either, or a kind.
    pub selector: String,
    pub limits: Vec<Limit>,
    /// Of all the requests' time, from 0 to 1.
    pub max_share: Option<Setting<f64>>,
    /// A run may lack it.
    pub is_optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Statistic {
    Mean,
    /// Above 0, up to 100.
    Percentile(f64),
}

/// A time that every request may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timed {
    Latency,
    Ttft,
    TimePerToken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rate {
    Timeout,
    Error,
    Fallback,
}

/// Without one, a service that fails every request at once would keep to any budget.
const DEFAULT_RATE: f64 = 0.01;
/// The line of a limit that the file does not state.
pub(super) const IMPLIED: usize = 0;

impl Budget {
    /// Whether it sets anything for a group with these names.
    pub fn covers(&self, names: &[&str]) -> bool {
        !self.rules_for(names).is_empty()
    }

    /// What the server's own time must keep to at this percentile, or on average without one.
    pub fn latency_limit(&self, names: &[&str], percentile: Option<f64>) -> Option<Nanos> {
        let rules = self.rules_for(names);
        let total = rules.total(percentile.map_or(Statistic::Mean, Statistic::Percentile))?;
        Some(total - rules.network.unwrap_or(0))
    }

    /// The rules for all, overridden by those of each entry that fits a group with these names,
    /// the most specific last.
    pub(super) fn rules_for(&self, names: &[&str]) -> Rules {
        let mut entries: Vec<_> = self.groups.iter().filter(|entry| entry.fits(names)).collect();
        entries.sort_by_key(|entry| (!entry.name.value.contains('*'), entry.name.value.len()));
        let mut rules = self.for_all.clone();
        entries.into_iter().for_each(|entry| rules.override_with(&entry.rules));
        if !rules.is_empty() {
            let of_timeout = rules.timeout.map_or(IMPLIED, |it| it.line);
            for (rate, line) in [(Rate::Timeout, of_timeout), (Rate::Error, IMPLIED)] {
                rules.rates.entry(rate).or_insert(Setting { value: DEFAULT_RATE, line });
            }
        }
        rules
    }
}

impl GroupRules {
    pub(super) fn fits(&self, names: &[&str]) -> bool {
        names.iter().any(|name| matches_pattern(&self.name.value, name))
    }
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.timeout.is_none()
            && self.times.values().all(Vec::is_empty)
            && self.rates.is_empty()
            && self.stages.is_empty()
    }

    pub(super) fn limits(&self, timed: Timed) -> &[Limit] {
        self.times.get(&timed).map_or(&[], Vec::as_slice)
    }

    /// What the stages have to share at this statistic.
    pub(super) fn total(&self, statistic: Statistic) -> Option<Nanos> {
        let latency = self.limits(Timed::Latency).iter().find(|own| own.statistic == statistic);
        latency.map(|limit| limit.most).or(self.timeout).map(|total| total.value)
    }

    fn override_with(&mut self, other: &Rules) {
        self.timeout = other.timeout.or(self.timeout);
        self.network = other.network.or(self.network);
        self.rates.extend(&other.rates);
        for (&timed, limits) in &other.times {
            override_limits(self.times.entry(timed).or_default(), limits);
        }
        for stage in &other.stages {
            match self.stages.iter_mut().find(|own| own.selector == stage.selector) {
                Some(own) => {
                    override_limits(&mut own.limits, &stage.limits);
                    own.max_share = stage.max_share.or(own.max_share);
                    own.is_optional = stage.is_optional;
                }
                None => self.stages.push(stage.clone()),
            }
        }
    }
}

fn override_limits(limits: &mut Vec<Limit>, others: &[Limit]) {
    limits.retain(|own| others.iter().all(|other| other.statistic != own.statistic));
    limits.extend(others);
}

impl StageRule {
    /// With the prefix, since a stage's name could be mistaken for the kind.
    pub(super) fn of_kind(kind: &str) -> StageRule {
        StageRule {
            selector: format!("{}{kind}", StageSelector::KIND_PREFIX),
            ..StageRule::default()
        }
    }

    pub(super) fn kind(&self) -> Option<StageKind> {
        StageSelector::strict(&self.selector).kind()
    }
}

impl Statistic {
    /// With fewer requests than this, none lies beyond the percentile.
    pub(super) fn requests_needed(self) -> u64 {
        match self {
            Statistic::Percentile(at) if at < 100.0 => requests_to_see(1.0 - at / 100.0),
            _ => 1,
        }
    }
}

/// Among how many requests one is this share.
pub(super) fn requests_to_see(share: f64) -> u64 {
    if share > 0.0 { (1.0 / share).round() as u64 } else { 1 }
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Statistic::Mean => f.write_str("mean"),
            Statistic::Percentile(at) => write!(f, "p{at}"),
        }
    }
}

impl Timed {
    pub const ALL: [Timed; 3] = [Timed::Latency, Timed::Ttft, Timed::TimePerToken];

    /// In the file, and as `rule` in the report.
    pub fn key(self) -> &'static str {
        match self {
            Timed::Latency => "latency",
            Timed::Ttft => "ttft",
            Timed::TimePerToken => "time_per_token",
        }
    }

    /// The network delays a whole reply, not each of its tokens.
    pub(super) fn network_part(self, network: Nanos) -> Nanos {
        if self == Timed::TimePerToken { 0 } else { network }
    }
}

impl Rate {
    pub const ALL: [Rate; 3] = [Rate::Timeout, Rate::Error, Rate::Fallback];

    /// In the file.
    pub fn key(self) -> &'static str {
        match self {
            Rate::Timeout => "max_timeout_rate",
            Rate::Error => "max_error_rate",
            Rate::Fallback => "max_fallback_rate",
        }
    }
}
