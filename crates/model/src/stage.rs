//! What a span means as a stage of a request.

use std::fmt;

macro_rules! stage_kinds {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum StageKind { $($variant,)* }

        impl StageKind {
            pub const ALL: &[StageKind] = &[$(StageKind::$variant,)*];

            /// The public name, as in reports and config files.
            pub fn name(self) -> &'static str {
                match self { $(StageKind::$variant => $name,)* }
            }
        }
    };
}

stage_kinds! {
    Network "network",
    Parse "parse",
    FeatureFetch "feature_fetch",
    Tokenize "tokenize",
    Preprocess "preprocess",
    Queue "queue",
    BatchAssembly "batch_assembly",
    ComputeInput "compute_input",
    Compute "compute",
    ComputeOutput "compute_output",
    Prefill "prefill",
    KvTransfer "kv_transfer",
    Decode "decode",
    Detokenize "detokenize",
    Postprocess "postprocess",
    Downstream "downstream",
    Unobserved "unobserved",
    Other "other",
}

/// The coarse split of a request's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeClass {
    Model,
    Waiting,
    Other,
}

impl StageKind {
    pub fn from_name(name: &str) -> Option<StageKind> {
        StageKind::ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    pub fn class(self) -> TimeClass {
        use StageKind::*;
        match self {
            ComputeInput | Compute | ComputeOutput | Prefill | Decode => TimeClass::Model,
            Queue | BatchAssembly | FeatureFetch | Downstream | KvTransfer => TimeClass::Waiting,
            _ => TimeClass::Other,
        }
    }
}

impl fmt::Display for StageKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// How far a span's start and end can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// Both ends were stamped by the service.
    Observed,
    /// Its length was reported; its place in the request was worked out.
    Derived,
    /// Nothing says what happened in this time.
    Unobserved,
}

impl Origin {
    pub fn name(self) -> &'static str {
        match self {
            Origin::Observed => "observed",
            Origin::Derived => "derived",
            Origin::Unobserved => "unobserved",
        }
    }
}

/// The workers that do one half of each request, where prefill and decode are disaggregated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    Prefill,
    Decode,
}

impl Pool {
    pub fn name(self) -> &'static str {
        match self {
            Pool::Prefill => "prefill",
            Pool::Decode => "decode",
        }
    }

    pub fn other(self) -> Pool {
        match self {
            Pool::Prefill => Pool::Decode,
            Pool::Decode => Pool::Prefill,
        }
    }
}

/// What a reader or dialect knows about a span that it made, so that analysis need not know the
/// server. Such a span's name is never folded, and its overhang is by design, not a repair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Role {
    /// `None` leaves the kind to the attribute, the config file or the name.
    pub kind: Option<StageKind>,
    pub origin: Origin,
    /// The timestamps or fields behind it, as the source names them.
    pub basis: &'static str,
    /// Time that no child covers is this stage's own work, and not unobserved.
    pub owns_gaps: bool,
    /// The request moves on as soon as the next sibling starts, even if this one is still running.
    pub hands_over: bool,
    /// Another service does the work, whatever its kind.
    pub is_call: bool,
    /// The server whose settings govern it, where it is known.
    pub server: Option<&'static str>,
    pub pool: Option<Pool>,
    /// The wait for a place in its pool lies inside it, with no timestamp of its own.
    pub holds_queue: bool,
    /// It is a whole request, and looks the same if its model answered with an error.
    pub hides_errors: bool,
}

impl Role {
    pub const fn new(kind: Option<StageKind>, origin: Origin, basis: &'static str) -> Role {
        Role {
            kind,
            origin,
            basis,
            owns_gaps: false,
            hands_over: false,
            is_call: false,
            server: None,
            pool: None,
            holds_queue: false,
            hides_errors: false,
        }
    }

    pub const fn in_pool(self, pool: Pool) -> Role {
        Role { pool: Some(pool), ..self }
    }

    pub const fn owning_gaps(self) -> Role {
        Role { owns_gaps: true, ..self }
    }

    pub const fn of_call(self) -> Role {
        Role { is_call: true, ..self }
    }

    pub const fn handing_over(self) -> Role {
        Role { hands_over: true, ..self }
    }
}
