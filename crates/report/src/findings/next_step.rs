//! What to do after a finding, and the commands for it.

use std::fmt;

use tailsight_model::Change;

use super::Finding;
use crate::number::duration;
use crate::{change_flags, shell_word};

#[derive(Clone, Debug, PartialEq)]
pub enum NextStep {
    /// Look at the finding's first example.
    Explain,
    /// Analyse again, with the requests split by this attribute.
    SplitBy(String),
    /// Analyse again, without the first so many milliseconds.
    SkipStart(f64),
    /// Analyse again, as this service saw its requests.
    Service(String),
    Metrics,
    /// Profile the model, and analyse again with the profile.
    TakeProfile,
    Measure(Measurement),
}

/// One that is taken outside Tailsight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measurement {
    PauseLog,
    BlockingCallback,
    Heap,
    HostLoad,
    Threads,
    GpuState,
    KeepAwake,
    Allocator,
    Connection,
    MissingSpan,
    Profile,
}

/// A question for `whatif`.
#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    /// `None` leaves it to the search.
    pub change: Option<Change>,
    /// Its name, unless it is the largest.
    pub group: Option<String>,
}

pub(crate) enum NextCheck {
    Command(String),
    Task(&'static str),
}

impl fmt::Display for NextCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            NextCheck::Command(text) => text,
            NextCheck::Task(text) => text,
        })
    }
}

impl Finding {
    pub(crate) fn next_check(&self) -> Option<NextCheck> {
        let arguments = || self.arguments.as_deref();
        let analyze = |flags: String| {
            let selection = arguments()?.selection();
            (!selection.contains(&flags)).then(|| format!("tailsight analyze {selection} {flags}"))
        };
        let command = match self.next_step.as_ref()? {
            NextStep::Measure(measurement) => return Some(measurement.check()),
            NextStep::TakeProfile => {
                return Some(NextCheck::Task(super::steps::how_to_profile(self.server)));
            }
            NextStep::Explain => {
                let id = shell_word(self.examples.first()?);
                format!("tailsight explain {} --request {id}", arguments()?.selection())
            }
            NextStep::SplitBy(key) => analyze(format!("--by {}", shell_word(key)))?,
            NextStep::SkipStart(ms) => {
                analyze(format!("--from {}", duration(*ms).replace([' ', ','], "")))?
            }
            NextStep::Service(name) => analyze(format!("--service {}", shell_word(name)))?,
            NextStep::Metrics => format!("tailsight metrics {}", arguments()?.inputs()),
        };
        Some(NextCheck::Command(command))
    }

    pub(crate) fn whatif(&self) -> Option<String> {
        let Trial { change, group } = self.trial.as_ref()?;
        let mut words = vec!["tailsight whatif".to_owned(), self.arguments.as_ref()?.selection()];
        words.extend(
            group.iter().map(|it| format!("--where {}", shell_word(&format!("name={it}")))),
        );
        words.extend(change.iter().map(|change| change_flags(std::slice::from_ref(change))));
        Some(words.join(" "))
    }
}

impl Measurement {
    fn check(self) -> NextCheck {
        NextCheck::Task(match self {
            Measurement::PauseLog => {
                "log the runtime's GC pauses and event-loop lag, and compare their times"
            }
            Measurement::BlockingCallback => {
                "find the callback that blocks the loop, or what takes its CPU away"
            }
            Measurement::Heap => "count the long-lived objects on the heap, by type",
            Measurement::HostLoad => {
                "compare the host's CPU pressure and the container's throttling with those times"
            }
            Measurement::Threads => {
                "run `tailsight record --pid PID` on the service's host, to see who has its cores"
            }
            Measurement::GpuState => {
                return NextCheck::Command(
                    "nvidia-smi -q -d PERFORMANCE,TEMPERATURE,POWER".to_owned(),
                );
            }
            Measurement::KeepAwake => {
                "send a request every few hundred milliseconds in the background, and measure again"
            }
            Measurement::Allocator => {
                "compare reserved, allocated and inactive split bytes in the allocator's statistics"
            }
            Measurement::Connection => {
                "time the connection, any proxy, and the wait before the server accepts the request"
            }
            Measurement::MissingSpan => "put a span around the code that runs there",
            Measurement::Profile => "profile the server while it handles one of the examples again",
        })
    }
}
