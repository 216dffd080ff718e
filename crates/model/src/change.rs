//! The changes that can be asked about, and how they are typed.

use crate::time::{MICROSECOND, MILLISECOND, parse_duration};
use crate::{Condition, Nanos};

const MAX_BATCH: f64 = 65_536.0;
const MAX_INSTANCES: f64 = 4096.0;
const MAX_BUCKETS: usize = 32;
const MAX_FACTOR: f64 = 1000.0;
const MAX_WAIT: Nanos = 3_600_000 * MILLISECOND;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The stage, or the queue, as the user named it. `None` is the only queue, or all traffic.
    pub target: Option<String>,
    pub what: What,
}

#[derive(Clone, Debug, PartialEq)]
pub enum What {
    /// Upper bounds, rising. Empty for one lane.
    Buckets(Vec<u32>),
    /// Who goes first. `None` for nobody.
    Priority(Option<Condition>),
    MaxBatch(u32),
    Window(Nanos),
    Instances(u32),
    /// Each request goes to the replica with the fewest in flight.
    Balance,
    Continuous(bool),
    KvTokens(u64),
    /// The most tokens that one step computes, so that a longer prompt is prefilled in chunks.
    StepTokens(Option<u32>),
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

macro_rules! change_kinds {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ChangeKind { $($variant,)* }

        impl ChangeKind {
            pub const ALL: &[ChangeKind] = &[$(ChangeKind::$variant,)*];
            pub const NAMES: &[&str] = &[$($name,)*];

            /// The public name, as in reports and the parameters of the HTTP API.
            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }
    };
}

change_kinds! {
    Buckets "buckets",
    Priority "priority",
    MaxBatch "max-batch",
    Window "window",
    Instances "instances",
    Balance "balance",
    Admit "admit",
    Continuous "continuous",
    KvTokens "kv-tokens",
    StepTokens "step-tokens",
    Speculative "speculative",
    Speedup "speedup",
    Remove "remove",
    Timeout "timeout",
    BatchCalls "batch-calls",
    Cache "cache",
    Traffic "traffic",
}

impl What {
    pub fn kind(&self) -> ChangeKind {
        match self {
            What::Buckets { .. } => ChangeKind::Buckets,
            What::Priority { .. } => ChangeKind::Priority,
            What::MaxBatch { .. } => ChangeKind::MaxBatch,
            What::Window { .. } => ChangeKind::Window,
            What::Instances { .. } => ChangeKind::Instances,
            What::Balance => ChangeKind::Balance,
            What::Continuous { .. } => ChangeKind::Continuous,
            What::KvTokens { .. } => ChangeKind::KvTokens,
            What::StepTokens { .. } => ChangeKind::StepTokens,
            What::Speculative { .. } => ChangeKind::Speculative,
            What::Admit { .. } => ChangeKind::Admit,
            What::Speedup { .. } => ChangeKind::Speedup,
            What::Remove => ChangeKind::Remove,
            What::Timeout { .. } => ChangeKind::Timeout,
            What::BatchCalls => ChangeKind::BatchCalls,
            What::Cache { .. } => ChangeKind::Cache,
            What::Traffic { .. } => ChangeKind::Traffic,
        }
    }

    /// As typed; empty if it takes none.
    pub fn value(&self) -> String {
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
            What::StepTokens(most) => most.map_or("none".to_owned(), |it| it.to_string()),
            What::Speculative { draft_tokens: 0, .. } => "none".to_owned(),
            What::Speculative { draft_tokens, acceptance } => {
                format!("{draft_tokens},{acceptance}")
            }
            What::Speedup(factor) | What::Cache(factor) | What::Traffic(factor) => {
                factor.to_string()
            }
            What::Balance | What::Remove | What::BatchCalls => String::new(),
        }
    }

    /// Whether its target is a stage, and not a queue.
    pub fn is_of_stage(&self) -> bool {
        use What::*;
        matches!(self, Speedup(_) | Remove | Timeout(_) | BatchCalls | Cache(_))
    }

    fn parse(kind: ChangeKind, text: &str) -> Result<What, String> {
        let is_none = text.eq_ignore_ascii_case("none");
        let count = |most: f64| whole(text, most).map(|count| count as u32);
        Ok(match kind {
            ChangeKind::Buckets if is_none => What::Buckets(Vec::new()),
            ChangeKind::Buckets => What::Buckets(edges(text)?),
            ChangeKind::Priority if is_none => What::Priority(None),
            ChangeKind::Priority => What::Priority(Some(text.parse()?)),
            ChangeKind::MaxBatch => What::MaxBatch(count(MAX_BATCH)?),
            ChangeKind::Window => What::Window(wait(text)?),
            ChangeKind::Instances => What::Instances(count(MAX_INSTANCES)?),
            ChangeKind::Continuous => {
                What::Continuous(text.parse().map_err(|_| "give true or false")?)
            }
            ChangeKind::KvTokens => What::KvTokens(whole(text, 1e12)?),
            ChangeKind::StepTokens if is_none => What::StepTokens(None),
            ChangeKind::StepTokens => What::StepTokens(Some(count(1e9)?)),
            ChangeKind::Speculative if is_none => {
                What::Speculative { draft_tokens: 0, acceptance: 0.0 }
            }
            ChangeKind::Speculative => {
                let (draft, acceptance) = (text.split_once(','))
                    .ok_or("give the draft tokens and the share accepted, such as 4,0.7")?;
                What::Speculative {
                    draft_tokens: whole(draft, 64.0)? as u32,
                    acceptance: share(acceptance)?,
                }
            }
            ChangeKind::Admit => What::Admit(count(1e9)?),
            ChangeKind::Speedup => What::Speedup(factor(text)?),
            ChangeKind::Timeout => What::Timeout(wait(text)?),
            ChangeKind::Cache => What::Cache(share(text)?),
            ChangeKind::Traffic => What::Traffic(factor(text)?),
            ChangeKind::Balance if text == "true" => What::Balance,
            ChangeKind::Balance => return Err("give true, or leave it out".to_owned()),
            ChangeKind::Remove => What::Remove,
            ChangeKind::BatchCalls => What::BatchCalls,
        })
    }
}

impl Change {
    pub fn new(what: What) -> Change {
        Change { target: None, what }
    }

    pub fn of(target: &str, what: What) -> Change {
        Change { target: Some(target.to_owned()), what }
    }

    /// `text` is a value, or `TARGET=VALUE`.
    pub fn parse(kind: ChangeKind, text: &str) -> Result<Change, String> {
        let text = text.trim();
        if matches!(kind, ChangeKind::Remove | ChangeKind::BatchCalls) {
            return Ok(Change::of(text, What::parse(kind, "")?));
        }
        let has_target =
            !matches!(kind, ChangeKind::Priority | ChangeKind::Traffic | ChangeKind::Balance);
        let (target, value) = match text.rsplit_once('=').filter(|_| has_target) {
            Some((target, value)) => (Some(target.trim().to_owned()), value.trim()),
            None => (None, text),
        };
        let what = What::parse(kind, value)?;
        if what.is_of_stage() && target.is_none() {
            return Err(format!("name the stage too: STAGE={value}"));
        }
        Ok(Change { target, what })
    }

    /// As [`Change::parse`] takes it.
    pub fn argument(&self) -> String {
        match (&self.target, self.what.value()) {
            (None, _) if self.what == What::Balance => "true".to_owned(),
            (None, value) => value,
            (Some(target), value) if value.is_empty() => target.clone(),
            (Some(target), value) => format!("{target}={value}"),
        }
    }

    /// Of a setting that is given twice, the later counts.
    pub fn latest(changes: Vec<Change>) -> Vec<Change> {
        let is_last =
            |nth: usize| !changes[nth + 1..].iter().any(|it| it.is_same_setting(&changes[nth]));
        (0..changes.len()).filter(|&nth| is_last(nth)).map(|nth| changes[nth].clone()).collect()
    }

    pub fn is_same_setting(&self, other: &Change) -> bool {
        self.target == other.target && self.what.kind() == other.what.kind()
    }

    /// One of today's settings: `max-batch=8`, or `max-batch=MODEL=8`.
    pub fn parse_current(text: &str) -> Result<Change, String> {
        let (name, value) = text.split_once('=').ok_or("write SETTING=VALUE, as in max-batch=8")?;
        let wanted = name.trim().trim_start_matches('-').replace('_', "-");
        let kind = ChangeKind::ALL.iter().find(|kind| kind.name() == wanted);
        let unknown = || {
            format!(
                "there is no setting named {wanted:?}. Use a name from the line \"Today\", such as max-batch"
            )
        };
        let change = Change::parse(*kind.ok_or_else(unknown)?, value)?;
        match change.what.is_of_stage() || matches!(change.what, What::Traffic(_) | What::Balance) {
            true => Err(format!("{name} is a change, and not one of today's settings")),
            false => Ok(change),
        }
    }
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
    fn a_current_setting_may_name_its_queue() {
        let current = Change::parse_current("max_batch=ranker=8").unwrap();
        assert_eq!(current, Change::of("ranker", What::MaxBatch(8)));
    }

    #[test]
    fn a_value_out_of_range_is_refused() {
        use ChangeKind::*;
        let wrong = [(MaxBatch, "0"), (Traffic, "nan"), (Cache, "a=80"), (Speedup, "2")];
        assert!(wrong.iter().all(|&(kind, text)| Change::parse(kind, text).is_err()));
        assert!(Change::parse_current("traffic=2").is_err());
    }
}
