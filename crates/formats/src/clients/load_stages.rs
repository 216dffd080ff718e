//! The stages of a request that `tailsight load` timed: the client's own steps, and then the wait,
//! divided as far as the server's headers allow.

use tailsight_model::Origin::{Derived, Observed, Unobserved};
use tailsight_model::StageKind::{Network, Other};
use tailsight_model::{Nanos, NewSpan, Recording, Role, SpanKind, StageKind, Status};

use super::load_timings::Totals;

type Stage = (&'static str, Role);

static STEPS: [Stage; 4] = [
    ("send lag", Role::new(Some(Other), Observed, "when it was due, to when the client began")),
    ("connect", Role::new(Some(Network), Observed, "the client's TCP handshake")),
    ("tls", Role::new(Some(Network), Observed, "the client's TLS handshake")),
    ("send", Role::new(Some(Network), Observed, "the client's first write to its last")),
];
static WAIT: Stage = ("until first byte", unobserved("the last write to the reply's first byte"));
static REST: Stage = ("after first byte", unobserved("the reply's first byte to its last"));
static OUTSIDE: Stage =
    ("outside the server's timings", unobserved("the wait less the stages in the headers"));
static TO_TOKEN: Stage =
    ("until first token", unobserved("the reply's headers to its first token"));
static STREAMING: Stage = (
    "streaming",
    Role::new(Some(StageKind::Decode), Observed, "the first token to the end of the reply"),
);
/// Its kind comes from its name.
pub(super) static STATED: Role = Role::new(None, Derived, "the reply's headers");

/// Dialects number their stages from one.
const FIRST_NUMBER: u64 = 1000;

const fn unobserved(basis: &'static str) -> Role {
    Role::new(Some(StageKind::Unobserved), Unobserved, basis)
}

/// Instants count from the time at which the request was due.
#[derive(Default)]
pub(super) struct Timeline {
    /// The end of each of [`STEPS`].
    pub steps: [Option<Nanos>; 4],
    pub first_byte: Option<Nanos>,
    pub first_token: Option<Nanos>,
    /// The names and lengths of the stages in the reply's headers.
    pub stated: Vec<(String, Nanos)>,
    /// Whether the reply's body timed prefill and decoding.
    pub has_phases: bool,
}

impl Timeline {
    pub(super) fn sent(&self) -> Nanos {
        self.steps.iter().flatten().copied().max().unwrap_or(0)
    }

    /// Whether what follows the sending is left to the dialect of the client's view.
    pub(super) fn has_own_dialect(&self) -> bool {
        self.has_phases || (self.first_token.is_some() && self.stated.is_empty())
    }

    /// False if the stated stages did not fit.
    pub(super) fn push_stages(
        &self,
        piece: &mut Recording,
        root: &NewSpan,
        latency: Nanos,
        totals: &Totals,
    ) -> bool {
        let (start, mut at, mut number) = (root.start.unwrap_or(0), 0, FIRST_NUMBER);
        let mut until = |name: &str, role: &'static Role, end: Nanos| {
            let end = end.clamp(at, latency);
            if end > at || *role == STATED {
                number += 1;
                let name = piece.strings.intern(name);
                piece.push_derived(&NewSpan {
                    id: root.id.derived(number),
                    parent: root.id,
                    name,
                    start: Some(start + at),
                    end: Some(start + end),
                    kind: SpanKind::Internal,
                    status: Status::Ok,
                    role: Some(role),
                    ..*root
                });
            }
            at = end;
        };
        for ((name, role), end) in STEPS.iter().zip(self.steps) {
            until(name, role, end.unwrap_or(0));
        }
        if self.has_own_dialect() {
            return true;
        }
        let first_byte = self.first_byte.unwrap_or(latency).min(latency);
        let stated = totals.sequence(&self.stated, first_byte - self.sent());
        let stages = stated.as_deref().unwrap_or_default();
        // The headers left when their stages were over, so the time that they lack came first.
        let mut end = (first_byte - stages.iter().map(|it| it.1).sum::<Nanos>()).max(self.sent());
        let (name, role) = if stages.is_empty() { &WAIT } else { &OUTSIDE };
        until(name, role, end);
        for (name, length) in stages {
            end += length;
            until(name, &STATED, end);
        }
        until(TO_TOKEN.0, &TO_TOKEN.1, self.first_token.unwrap_or(0));
        let (name, role) = if self.first_token.is_some() { &STREAMING } else { &REST };
        until(name, role, latency);
        stated.is_some()
    }
}
