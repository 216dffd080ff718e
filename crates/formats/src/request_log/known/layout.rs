//! The terms in which a known layout is written.

use std::fmt::Display;

use tailsight_model::time::Unit;
use tailsight_model::{Nanos, Origin, Role, StageKind, vocabulary};

use crate::request_log::meaning::Meaning;
use crate::request_log::numbers::DecimalMark;
use crate::request_log::outcome::{OutcomeKind, code};
use crate::row::Row;

/// What one tool writes of each request, as a table, as lines of text, or as both.
pub(in crate::request_log) struct Layout {
    /// Of the format, as reports give it.
    pub name: &'static str,
    /// Keeps two tools' views of one endpoint apart, where the log names no service.
    pub service: &'static str,
    /// Of the timings whose name or cell states none.
    pub unit: Unit,
    /// A table in this layout has a column for each entry. `|` parts alternatives.
    pub signature: &'static [&'static str],
    /// Whether this is how the tool writes a total, where other logs use the same names.
    pub is_total: fn(&[u8]) -> bool,
    /// It is a server's reply, so a table that also has a client's times is that client's log.
    pub is_reply: bool,
    /// Columns that are not among the fields are the user's own, and become attributes.
    pub keeps_others: bool,
    /// [Templates](super::template) for its lines of text. The first that fits is used.
    pub lines: &'static [&'static str],
    /// A line that has this and fits no template is a lost record.
    pub telltale: Option<&'static str>,
    pub records: Records,
    /// Stages come in the order in which they run. Of two fields with one use, the first wins.
    pub fields: &'static [Field],
    /// Without a total, a request is the sum of its stages.
    pub sums_stages: bool,
    /// Works out what the tool only implies.
    pub amend: Option<fn(&mut Entry)>,
    /// What the reader must know of every such log.
    pub caveat: Option<&'static str>,
    /// Text that shows a log to lack something, and what to say then.
    pub losses: &'static [(&'static str, &'static str)],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::request_log) enum Records {
    /// A line or a row is a request.
    Whole,
    /// A request has several lines, written in the order of the templates.
    Lines,
    /// A request has a row for each timing, written in the order of the fields. The field `metric`
    /// names the timing, and `value` holds it.
    Metrics,
    /// Each process that a request passed through wrote a line with its id.
    Hops,
}

/// Its names, parted by `|` with the best first, and its use. Templates and [`Entry`] use the first.
pub(in crate::request_log) type Field = (&'static str, Use);

pub(in crate::request_log) enum Use {
    /// A date or an epoch time, perhaps amid other text.
    Start,
    End,
    FirstToken,
    /// The start, as the time since the run began.
    Offset,
    /// The end, as llama.cpp's time since the process began.
    Uptime,
    Total,
    /// Follows the stage before it.
    Stage(Stage),
    /// Is counted from the start of the request, so its stage begins where the one before ends.
    Milestone(Stage),
    /// No field: what the other stages leave, if the last of them is known.
    Rest(Stage),
    /// As `Rest`, even if no other stage is known.
    Bulk(Stage),
    /// A list with the length of each call to an upstream. The next four are lists beside it.
    Attempts(Stage),
    Connected,
    HeadersCame,
    Peer,
    PeerStatus,
    /// A timing that the total leaves out. The note is given if it is ever the longer.
    Outside(&'static str),
    Method,
    /// A path, a URL, a request line or a label.
    Name,
    /// As a column with this meaning in any request log.
    Is(Meaning),
    /// Tells apart the threads or processes whose lines are mixed.
    Writer,
    /// A sample of the metric with this name, and its scale.
    Gauge(&'static str, f64),
    /// For `amend`, or of no use.
    Other,
}

impl Use {
    pub(super) fn is_measure(&self) -> bool {
        use Use::*;
        matches!(self, Total | Stage(_) | Milestone(_) | Rest(_) | Bulk(_) | Attempts(_))
            || matches!(self, Outside(_) | Gauge(..))
    }
}

pub(in crate::request_log) struct Stage {
    pub name: &'static str,
    pub role: Role,
}

/// The columns of a row before its fields: what a log collector put in front of the line.
pub(super) const COLLECTED_AT: usize = 0;
pub(super) const POD: usize = 1;
pub(super) const HOST: usize = 2;
const COLLECTED: &[Field] = &[
    ("collected at", Use::Other),
    ("pod|pod_name", Use::Is(Meaning::Pod)),
    ("hostname", Use::Is(Meaning::Host)),
];

pub(super) const STATUS: Use = Use::Is(Meaning::Outcome(OutcomeKind::HttpCode));
pub(super) const ERROR: Use = Use::Is(Meaning::Outcome(OutcomeKind::Error));
pub(super) const REQUEST_ID: Use = Use::Is(Meaning::RequestId);
pub(super) const INPUT_TOKENS: Use = kept(vocabulary::INPUT_TOKENS[0]);
pub(super) const OUTPUT_TOKENS: Use = kept(vocabulary::OUTPUT_TOKENS[0]);
pub(super) const REQUEST_BYTES: Use = kept("http.request.size");
pub(super) const RESPONSE_BYTES: Use = kept("http.response.size");

/// As the attribute with this key.
pub(super) const fn kept(key: &'static str) -> Use {
    Use::Is(Meaning::Known(key))
}

/// `basis` names the fields behind it.
pub(super) const fn stage(name: &'static str, kind: StageKind, basis: &'static str) -> Stage {
    let origin = match kind {
        StageKind::Unobserved => Origin::Unobserved,
        _ => Origin::Derived,
    };
    Stage { name, role: Role::new(Some(kind), origin, basis) }
}

impl Stage {
    /// Names the server whose settings govern it.
    pub(super) const fn of(self, server: &'static str) -> Stage {
        Stage { role: Role { server: Some(server), ..self.role }, ..self }
    }
}

impl Layout {
    pub(super) const EMPTY: Layout = Layout {
        name: "",
        service: "",
        unit: Unit::Milliseconds,
        signature: &[],
        is_total: |_| true,
        is_reply: false,
        keeps_others: false,
        lines: &[],
        telltale: None,
        records: Records::Whole,
        fields: &[],
        sums_stages: false,
        amend: None,
        caveat: None,
        losses: &[],
    };

    /// In the order of a row's columns.
    pub(super) fn columns(&self) -> impl Iterator<Item = &'static Field> + use<> {
        COLLECTED.iter().chain(self.fields)
    }

    /// The column of the field with this first name.
    pub(super) fn column(&self, name: &str) -> Option<usize> {
        self.columns().position(|(names, _)| {
            names.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('|'))
        })
    }
}

/// One request's fields, by their first names.
pub(in crate::request_log) struct Entry<'a> {
    pub(super) layout: &'static Layout,
    pub(super) row: &'a mut Row,
    pub(super) mark: DecimalMark,
}

impl Entry<'_> {
    pub(super) fn text(&self, name: &str) -> Option<&[u8]> {
        self.row.value(self.layout.column(name)?)
    }

    pub(super) fn time(&self, name: &str) -> Option<Nanos> {
        self.mark.duration(self.text(name)?, Some(self.layout.unit))
    }

    pub(super) fn count(&self, name: &str) -> Option<u64> {
        code(self.text(name)?)
    }

    pub(super) fn set(&mut self, name: &str, value: impl Display) {
        if let Some(column) = self.layout.column(name) {
            self.row.set(column, value.to_string().as_bytes());
        }
    }

    pub(super) fn unset(&mut self, name: &str) {
        if let Some(column) = self.layout.column(name) {
            self.row.unset(column);
        }
    }

    /// It is no request.
    pub(super) fn discard(&mut self) {
        self.row.clear();
    }
}
