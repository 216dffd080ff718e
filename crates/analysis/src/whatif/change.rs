//! The changes that can be asked about, as typed and as printed.

use std::fmt;

use tailsight_model::Nanos;
use tailsight_model::time::{MICROSECOND, MILLISECOND, parse_duration};
use tailsight_report::shell_word;

use crate::Condition;

const MAX_BATCH: f64 = 65_536.0;
const MAX_INSTANCES: f64 = 4096.0;
const MAX_BUCKETS: usize = 32;
const MAX_FACTOR: f64 = 1000.0;
const MAX_WAIT: Nanos = 3_600_000 * MILLISECOND;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The stage, or the queue, as the user named it. `None` is the only queue, or all traffic.
    pub(crate) target: Option<String>,
    pub(crate) what: What,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum What {
    /// Upper bounds, rising. Empty for one lane.
    Buckets(Vec<u32>),
    /// Who goes first. `None` for nobody.
    Priority(Option<Condition>),
    MaxBatch(u32),
    Window(Nanos),
    Instances(u32),
    Continuous(bool),
    KvTokens(u64),
    Speculative {
        draft_tokens: u32,
        acceptance: f64,
    },
    Admit(u32),
    Speedup(f64),
    Remove,
    Timeout(Nanos),
    BatchCalls,
    Cache(f64),
    Traffic(f64),
}

impl What {
    /// Without its dashes.
    pub(crate) fn flag(&self) -> &'static str {
        match self {
            What::Buckets(_) => "buckets",
            What::Priority(_) => "priority",
            What::MaxBatch(_) => "max-batch",
            What::Window(_) => "window",
            What::Instances(_) => "instances",
            What::Continuous(_) => "continuous",
            What::KvTokens(_) => "kv-tokens",
            What::Speculative { .. } => "speculative",
            What::Admit(_) => "admit",
            What::Speedup(_) => "speedup",
            What::Remove => "remove",
            What::Timeout(_) => "timeout",
            What::BatchCalls => "batch-calls",
            What::Cache(_) => "cache",
            What::Traffic(_) => "traffic",
        }
    }

    /// As typed; empty if it takes none.
    pub(crate) fn value(&self) -> String {
        match self {
            What::Buckets(edges) if edges.is_empty() => "none".to_owned(),
            What::Buckets(edges) => Vec::from_iter(edges.iter().map(u32::to_string)).join(","),
            What::Priority(first) => first.as_ref().map_or("none".to_owned(), Condition::to_string),
            What::MaxBatch(count) | What::Instances(count) | What::Admit(count) => {
                count.to_string()
            }
            What::Window(time) | What::Timeout(time) => {
                format!("{}ms", (time / MICROSECOND) as f64 / 1000.0)
            }
            What::Continuous(is_on) => is_on.to_string(),
            What::KvTokens(tokens) => tokens.to_string(),
            What::Speculative { draft_tokens: 0, .. } => "none".to_owned(),
            What::Speculative { draft_tokens, acceptance } => {
                format!("{draft_tokens},{acceptance}")
            }
            What::Speedup(factor) | What::Cache(factor) | What::Traffic(factor) => {
                factor.to_string()
            }
            What::Remove | What::BatchCalls => String::new(),
        }
    }

    /// Whether its target is a stage, and not a queue.
    pub(crate) fn is_of_stage(&self) -> bool {
        use What::*;
        matches!(self, Speedup(_) | Remove | Timeout(_) | BatchCalls | Cache(_))
    }

    fn parse(flag: &str, text: &str) -> Result<What, String> {
        let is_none = text.eq_ignore_ascii_case("none");
        let count = |most: f64| whole(text, most).map(|count| count as u32);
        Ok(match flag {
            "buckets" if is_none => What::Buckets(Vec::new()),
            "buckets" => What::Buckets(edges(text)?),
            "priority" if is_none => What::Priority(None),
            "priority" => What::Priority(Some(text.parse()?)),
            "max-batch" => What::MaxBatch(count(MAX_BATCH)?),
            "window" => What::Window(wait(text)?),
            "instances" => What::Instances(count(MAX_INSTANCES)?),
            "continuous" => What::Continuous(text.parse().map_err(|_| "give true or false")?),
            "kv-tokens" => What::KvTokens(whole(text, 1e12)?),
            "speculative" if is_none => What::Speculative { draft_tokens: 0, acceptance: 0.0 },
            "speculative" => {
                let (draft, acceptance) = (text.split_once(','))
                    .ok_or("give the draft tokens and the share accepted, such as 4,0.7")?;
                What::Speculative {
                    draft_tokens: whole(draft, 64.0)? as u32,
                    acceptance: share(acceptance)?,
                }
            }
            "admit" => What::Admit(count(1e9)?),
            "speedup" => What::Speedup(factor(text)?),
            "timeout" => What::Timeout(wait(text)?),
            "cache" => What::Cache(share(text)?),
            "traffic" => What::Traffic(factor(text)?),
            _ => return Err(format!("there is no setting named {flag:?}")),
        })
    }
}

impl Change {
    pub(crate) fn new(what: What) -> Change {
        Change { target: None, what }
    }

    pub(crate) fn of(target: &str, what: What) -> Change {
        Change { target: Some(target.to_owned()), what }
    }

    /// `text` is what followed `--flag`.
    pub fn parse(flag: &str, text: &str) -> Result<Change, String> {
        let text = text.trim();
        match flag {
            "remove" => return Ok(Change::of(text, What::Remove)),
            "batch-calls" => return Ok(Change::of(text, What::BatchCalls)),
            _ => {}
        }
        let has_target = !matches!(flag, "priority" | "traffic");
        let (target, value) = match text.rsplit_once('=').filter(|_| has_target) {
            Some((target, value)) => (Some(target.trim().to_owned()), value.trim()),
            None => (None, text),
        };
        let what = What::parse(flag, value)?;
        if what.is_of_stage() && target.is_none() {
            return Err(format!("name the stage too: STAGE={value}"));
        }
        Ok(Change { target, what })
    }

    /// What `--current` takes: `max-batch=8`, or `max-batch=MODEL=8`.
    pub fn parse_current(text: &str) -> Result<Change, String> {
        let (name, value) = text.split_once('=').ok_or("write SETTING=VALUE, as in max-batch=8")?;
        let change = Change::parse(&name.trim().trim_start_matches('-').replace('_', "-"), value)?;
        match change.what.is_of_stage() || matches!(change.what, What::Traffic(_)) {
            true => Err(format!("{name} is a change, and not one of today's settings")),
            false => Ok(change),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (flag, value) = (self.what.flag(), self.what.value());
        let argument = match &self.target {
            None if self.what == What::Continuous(true) => return write!(f, "--{flag}"),
            None if self.what == What::Continuous(false) => return write!(f, "--{flag}=false"),
            None => value,
            Some(target) if value.is_empty() => target.clone(),
            Some(target) => format!("{target}={value}"),
        };
        let is_plain = argument.chars().all(|c| c.is_ascii_alphanumeric() || "=,._-".contains(c));
        write!(f, "--{flag} {}", if is_plain { argument } else { shell_word(&argument) })
    }
}

/// All of them as one command line.
pub(crate) fn flags(changes: &[Change]) -> String {
    Vec::from_iter(changes.iter().map(Change::to_string)).join(" ")
}

fn whole(text: &str, most: f64) -> Result<u64, String> {
    let number = text.trim().replace('_', "").parse::<u64>().ok();
    (number.filter(|&number| number >= 1 && number as f64 <= most))
        .ok_or_else(|| format!("give a whole number from 1 to {most}"))
}

fn edges(text: &str) -> Result<Vec<u32>, String> {
    let edge = |text| whole(text, 1e9).map(|edge| edge as u32).ok();
    let edges: Option<Vec<u32>> = text.split(',').map(edge).collect();
    let mut edges = edges.filter(|edges| edges.len() <= MAX_BUCKETS).ok_or_else(|| {
        format!("give the longest input of up to {MAX_BUCKETS} buckets, such as 32,128")
    })?;
    edges.sort_unstable();
    edges.dedup();
    Ok(edges)
}

fn wait(text: &str) -> Result<Nanos, &'static str> {
    (parse_duration(text).or((text == "0").then_some(0)))
        .filter(|time| (0..=MAX_WAIT).contains(time))
        .ok_or("give a length of time of up to an hour with its unit, such as 5ms")
}

fn factor(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches(['x', 'X']).parse().ok();
    (number.filter(|factor| (1.0 / MAX_FACTOR..=MAX_FACTOR).contains(factor)))
        .ok_or("give a factor from 0.001 to 1000, such as 1.5")
}

fn share(text: &str) -> Result<f64, &'static str> {
    let number = match text.trim().strip_suffix('%') {
        Some(percent) => percent.parse::<f64>().map(|percent| percent / 100.0),
        None => text.trim().parse(),
    };
    (number.ok().filter(|share| (0.0..=1.0).contains(share)))
        .ok_or("give a share from 0 to 1, or a percentage, such as 0.8 or 80%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_printed_as_it_can_be_typed() {
        let printed = |flag, text| Change::parse(flag, text).unwrap().to_string();
        assert_eq!(printed("buckets", "128, 32"), "--buckets 32,128");
        assert_eq!(printed("window", "ranker=500us"), "--window ranker=0.5ms");
        assert_eq!(printed("cache", "GET a=b=80%"), "--cache 'GET a=b=0.8'");
        assert_eq!(printed("priority", "tier=gold"), "--priority tier=gold");
        assert_eq!(printed("traffic", "2x"), "--traffic 2");
        let current = Change::parse_current("max_batch=ranker=8").unwrap();
        assert_eq!(current, Change::of("ranker", What::MaxBatch(8)));
    }

    #[test]
    fn a_value_out_of_range_is_refused() {
        let wrong = [("max-batch", "0"), ("traffic", "nan"), ("cache", "a=80"), ("speedup", "2")];
        assert!(wrong.iter().all(|(flag, text)| Change::parse(flag, text).is_err()));
        assert!(Change::parse_current("traffic=2").is_err());
    }
}
