//! What the user asked for.

use std::str::FromStr;

use tailsight_model::{Condition, Nanos, StageKind, matches_pattern};

#[derive(Clone, Debug)]
pub struct Options {
    /// From 50 to 100.
    pub percentile: f64,
    pub metric: Metric,
    /// Take this service's entry spans as the requests.
    pub service: Option<String>,
    pub by: Vec<String>,
    pub conditions: Vec<Condition>,
    /// Requests that start at or after `from`, and before `to`.
    pub from: Option<Instant>,
    pub to: Option<Instant>,
    pub kinds: KindRules,
    /// The latency that requests should stay within.
    pub slo: Option<Nanos>,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            percentile: 99.0,
            metric: Metric::Latency,
            service: None,
            by: Vec::new(),
            conditions: Vec::new(),
            from: None,
            to: None,
            kinds: KindRules::default(),
            slo: None,
        }
    }
}

/// What the tail is a tail of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Metric {
    #[default]
    Latency,
    Ttft,
}

impl Metric {
    pub fn name(self) -> &'static str {
        match self {
            Metric::Latency => "latency",
            Metric::Ttft => "ttft",
        }
    }
}

impl FromStr for Metric {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Metric, Self::Err> {
        let named = [Metric::Latency, Metric::Ttft]
            .into_iter()
            .find(|metric| metric.name().eq_ignore_ascii_case(text));
        named.ok_or("use latency or ttft")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instant {
    /// Since the Unix epoch.
    Wall(Nanos),
    AfterFirst(Nanos),
    BeforeLast(Nanos),
}

/// Span names mapped to stage kinds. `*` stands for any text; the most specific pattern wins.
#[derive(Clone, Debug, Default)]
pub struct KindRules(pub Vec<(String, StageKind)>);

impl KindRules {
    pub fn kind_of(&self, name: &str) -> Option<StageKind> {
        (self.0.iter().filter(|(pattern, _)| matches_pattern(pattern, name)))
            .max_by_key(|(pattern, _)| (!pattern.contains('*'), pattern.len()))
            .map(|&(_, kind)| kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_name_beats_a_pattern() {
        let rules = [
            ("redis *", StageKind::FeatureFetch),
            ("*", StageKind::Other),
            ("redis X", StageKind::Queue),
        ];
        let rules = KindRules(rules.map(|(pattern, kind)| (pattern.to_owned(), kind)).to_vec());
        assert_eq!(rules.kind_of("redis GET"), Some(StageKind::FeatureFetch));
        assert_eq!(rules.kind_of("redis X"), Some(StageKind::Queue));
        assert!(matches_pattern("a*b*c", "a-b-c") && !matches_pattern("ab*bc", "abc"));
    }
}
