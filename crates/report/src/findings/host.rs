//! What was seen of a service's waits for a core.

use super::{Effect, Victims};
use crate::number::percent;

/// What kept a service's threads from running.
#[derive(Clone, Debug, PartialEq)]
pub enum Rival {
    Quota,
    /// With the name of the busiest, if it was seen.
    Neighbours(Option<String>),
    Tailsight,
    Hypervisor,
    OwnThreads,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CoreWait {
    /// `share` is of the time in which the threads could have run. `effect` is only of a tail.
    OfThreads { rival: Rival, share: f64, effect: Option<Effect> },
    /// Of a whole host or container, between two scrapes.
    Pressure { is_steal: bool, share: f64, effect: Effect },
}

impl CoreWait {
    pub(super) fn sentence(&self, who: Victims) -> String {
        match self {
            CoreWait::OfThreads { rival, share, effect } => {
                let why = match rival {
                    Rival::Quota => "stopped by their CPU quota".to_owned(),
                    Rival::Hypervisor => "stopped by the hypervisor (steal)".to_owned(),
                    Rival::OwnThreads => "waiting for a core behind each other".to_owned(),
                    Rival::Tailsight => "waiting for a core behind Tailsight itself".to_owned(),
                    Rival::Neighbours(None) => {
                        "waiting for a core behind other processes".to_owned()
                    }
                    Rival::Neighbours(Some(name)) => {
                        format!("waiting for a core behind other processes, above all {name}")
                    }
                };
                let effect = effect.iter().map(|it| format!(": {}", it.clause("then")));
                format!(
                    "{who} ran while the service's threads spent about {} of their time {why}{}.",
                    percent(*share),
                    String::from_iter(effect)
                )
            }
            CoreWait::Pressure { is_steal, share, effect } => format!(
                "{who} ran while {} for about {} of the time: {}.",
                if *is_steal { "the hypervisor took the cores" } else { "tasks waited for a core" },
                percent(*share),
                effect.clause("then")
            ),
        }
    }

    /// `None` leaves it to the cause.
    pub(super) fn remedy(&self) -> Option<&'static str> {
        match self {
            CoreWait::OfThreads { rival: Rival::OwnThreads, .. } => Some(
                "The service runs more threads at once than it has cores. Size its thread pools and workers to its cores, or give it more.",
            ),
            CoreWait::OfThreads { rival: Rival::Tailsight, .. } => Some(
                "This measures the test and not the service. Run Tailsight on other cores (taskset), or on another machine.",
            ),
            CoreWait::OfThreads { rival: Rival::Hypervisor, .. }
            | CoreWait::Pressure { is_steal: true, .. } => Some(
                "Other machines on the same host take its cores, or its CPU credits are spent. Move to dedicated cores or another host.",
            ),
            CoreWait::OfThreads { rival: Rival::Neighbours(Some(_)), .. } => {
                Some("Move that process, limit it, or reserve cores for the service.")
            }
            _ => None,
        }
    }
}
