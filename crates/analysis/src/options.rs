//! What the user asked for.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use tailsight_model::{Nanos, StageKind};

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
    pub arguments: Arguments,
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
            arguments: Arguments::default(),
        }
    }
}

/// What the user typed, quoted for a shell, so that a finding can give the next command whole.
#[derive(Clone, Debug, Default)]
pub struct Arguments {
    pub inputs: String,
    /// The inputs with the flags that choose requests.
    pub selection: String,
}

/// What the tail is a tail of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Latency,
    Ttft,
}

impl Metric {
    pub(crate) fn name(self) -> &'static str {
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

/// `ATTR=VALUE`, or the same with `!=`, `<`, `<=`, `>` or `>=`.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub(crate) key: String,
    pub(crate) value: String,
    operator: &'static str,
    number: Option<f64>,
}

impl Condition {
    /// `!=` also holds for a request that lacks the attribute.
    pub(crate) fn is_negated(&self) -> bool {
        self.operator == "!="
    }

    /// Whether `actual` satisfies the condition, taken without its negation.
    pub(crate) fn matches(&self, actual: &str) -> bool {
        let order =
            self.number.and_then(|number| actual.trim().parse::<f64>().ok()?.partial_cmp(&number));
        match self.operator {
            "<" => order == Some(Ordering::Less),
            "<=" => order.is_some_and(Ordering::is_le),
            ">" => order == Some(Ordering::Greater),
            ">=" => order.is_some_and(Ordering::is_ge),
            // Long ids are digits too, and must not be compared as rounded numbers.
            _ => actual == self.value || (order == Some(Ordering::Equal) && actual.len() < 15),
        }
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Condition, String> {
        let usage = || "write ATTR=VALUE, or use !=, <, <=, > or >= (in quotes)".to_owned();
        let (key, rest) = text.split_at(text.find(['=', '!', '<', '>']).ok_or_else(usage)?);
        let operators = ["!=", "<=", ">=", "==", "=", "<", ">"];
        let operator = operators.into_iter().find(|op| rest.starts_with(op)).ok_or_else(usage)?;
        let (key, value) = (key.trim(), rest[operator.len()..].trim());
        let number = value.parse().ok();
        if key.is_empty() {
            return Err(usage());
        }
        if operator.starts_with(['<', '>']) && number.is_none() {
            return Err(format!("{operator} needs a number, not {value:?}"));
        }
        Ok(Condition { key: key.to_owned(), value: value.to_owned(), operator, number })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.key, self.operator, self.value)
    }
}

/// Span names mapped to stage kinds. `*` stands for any text; the most specific pattern wins.
#[derive(Clone, Debug, Default)]
pub struct KindRules(pub Vec<(String, StageKind)>);

impl KindRules {
    pub(crate) fn kind_of(&self, name: &str) -> Option<StageKind> {
        (self.0.iter().filter(|(pattern, _)| matches_pattern(pattern, name)))
            .max_by_key(|(pattern, _)| (!pattern.contains('*'), pattern.len()))
            .map(|&(_, kind)| kind)
    }
}

/// `*` stands for any text.
pub fn matches_pattern(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(rest) = parts.next().and_then(|first| name.strip_prefix(first)) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    let rest = parts.try_fold(rest, |rest, part| rest.split_once(part).map(|(_, after)| after));
    rest.is_some_and(|rest| rest.ends_with(last))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_compare_numbers_as_numbers() {
        let holds =
            |condition: &str, actual| condition.parse::<Condition>().unwrap().matches(actual);
        assert!(
            holds("version=2", "2.0")
                && holds("tokens>=128", "128")
                && holds("url=/a?b=c", "/a?b=c")
        );
        assert!(!holds("tokens>128", "99") && !holds("tokens<5", "many"));
        assert!(!holds("id=12345678901234567890", "12345678901234567891"));
        assert!(
            "tokens>many".parse::<Condition>().is_err() && "tenant".parse::<Condition>().is_err()
        );
    }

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
