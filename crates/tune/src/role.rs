//! What a setting does, as far as its name and the flag before it tell. A wrong guess costs only
//! trials, since real runs decide.

use tailsight_model::stage_names::words;
use tailsight_model::{Change, ChangeKind};
use tailsight_report::CauseId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// With the unit of a bare number, if it is known.
    Window(Option<&'static str>),
    Buckets,
    Threads,
    /// The most tokens of one step.
    TokenBudget,
    /// The pieces in which a step is computed, which nobody can join.
    MicroBatch,
    MaxBatch,
    Instances,
}

/// The first that fits counts: `max_num_batched_tokens` is no limit on requests.
const WORDS: [(Role, &str); 7] = [
    (Role::Window(None), "window delay wait"),
    (Role::Buckets, "bucket buckets"),
    (Role::Threads, "t tb thread threads"),
    (Role::MicroBatch, "ub ubatch"),
    (Role::TokenBudget, "b tokens prefill"),
    (Role::MaxBatch, "batch slots seqs sequences parallel np running"),
    (Role::Instances, "instance instances workers replicas count"),
];
const UNITS: [(&str, &str); 3] =
    [("us", "us microseconds"), ("ms", "ms milliseconds"), ("s", "s seconds")];

impl Role {
    pub(crate) fn of(flag: &str, name: &str) -> Option<Role> {
        let has = |text: &str, list: &str| {
            words(text).iter().any(|word| list.split(' ').any(|it| it == word))
        };
        let role_in = |text| WORDS.iter().find(|it| has(text, it.1)).map(|it| it.0);
        let unit = UNITS.iter().find(|it| has(flag, it.1) || has(name, it.1)).map(|it| it.0);
        Some(match role_in(flag).or(role_in(name))? {
            Role::Window(_) => Role::Window(unit),
            role => role,
        })
    }

    /// `None` if the simulator has no such setting.
    pub(crate) fn change(self, value: &str) -> Option<Change> {
        let (kind, value) = match self {
            Role::Window(Some(unit)) if value.parse::<f64>().is_ok() => {
                (ChangeKind::Window, format!("{value}{unit}"))
            }
            Role::Window(_) => (ChangeKind::Window, value.to_owned()),
            Role::Buckets if value.is_empty() => (ChangeKind::Buckets, "none".to_owned()),
            Role::Buckets => (ChangeKind::Buckets, value.to_owned()),
            Role::MaxBatch => (ChangeKind::MaxBatch, value.to_owned()),
            Role::Instances => (ChangeKind::Instances, value.to_owned()),
            Role::TokenBudget => (ChangeKind::StepTokens, value.to_owned()),
            Role::Threads | Role::MicroBatch => return None,
        };
        Change::parse(kind, &value).ok()
    }

    /// Whether raising it (`true`) or lowering it acts on the cause.
    pub(crate) fn remedy(self, cause: CauseId) -> Option<bool> {
        use CauseId::*;
        match (cause, self) {
            (Saturation | HeadOfLine | PoolWait, Role::Instances | Role::MaxBatch)
            | (HeadOfLine | Padding, Role::Buckets) => Some(true),
            (HeadOfLine, Role::TokenBudget)
            | (Padding | KvPreemption | MemoryPressure, Role::MaxBatch)
            | (BatchWindow, Role::Window(_))
            | (CpuContention | CpuThrottle, Role::Threads | Role::Instances) => Some(false),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_outranks_the_name_and_gives_the_unit() {
        assert_eq!(Role::of("-np", "x"), Some(Role::MaxBatch));
        assert_eq!(Role::of("-b", "batch"), Some(Role::TokenBudget));
        assert_eq!(Role::of("--max-num-batched-tokens", "x"), Some(Role::TokenBudget));
        assert_eq!(Role::of("--mode", "x"), None);
        let window = Role::of("max_queue_delay_microseconds:", "x").unwrap();
        assert_eq!(window.change("5000").unwrap().what.value(), "5ms");
        assert_eq!(Role::of("--wait", "x").unwrap().change("5"), None);
    }
}
