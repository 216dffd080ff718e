//! A table of spans as the expressions that queries are made of. None of them is ever null.

use std::ops::Range;

use tailsight_model::time::{SECOND, Unit};
use tailsight_model::{Nanos, vocabulary};

use super::mapping::{Column, Columns, Schema};
use super::sql::{identifier, list, literal};

/// Old servers cannot group a Distributed table by a constant.
const NO_TEXT: &str = "materialize('')";
/// One more than the readers keep, so that prompts stay where they are.
const MAX_VALUE_BYTES: usize = 257;

pub(super) struct Table {
    /// Quoted.
    pub name: String,
    pub shown: String,
    pub trace: String,
    pub span: String,
    pub parent: String,
    pub is_root: String,
    pub operation: String,
    pub service: String,
    pub start: Time,
    /// In nanoseconds.
    pub duration: String,
    pub kind: String,
    /// It is a server's or a consumer's span.
    pub is_served: String,
    /// By its status alone.
    pub has_failed: String,
    pub trace_state: String,
    pub attributes: Vec<Attributes>,
    pub resource: Vec<Attributes>,
    /// Arrays of their names and of their times in nanoseconds.
    pub events: Option<[String; 2]>,
    /// Arrays of their traces and of their spans.
    pub links: Option<[String; 2]>,
}

pub(super) enum Attributes {
    /// Arrays of keys and of values, as text.
    Map {
        /// `None` if its keys are not text, so that asking for one would be an error.
        column: Option<String>,
        selected: String,
    },
    Json(String),
    One {
        key: String,
        value: String,
    },
}

/// A column of instants.
pub(super) struct Time {
    pub column: String,
    scale: Scale,
    is_nullable: bool,
}

enum Scale {
    DateTime64,
    DateTime,
    Integer(Nanos),
    Fraction(Nanos),
}

impl Table {
    pub(super) fn new(
        name: String,
        shown: String,
        columns: &Columns,
        schema: &Schema,
    ) -> Result<Table, String> {
        let optional =
            |name: &Option<String>| name.as_deref().map(|it| schema.column(it)).transpose();
        let text = |name| Ok::<_, String>(optional(name)?.map(|column| column.text()));
        let time = |name| Time::new(&schema.column(name)?, "time_unit", &columns.time_unit);
        let start = time(&columns.start)?;
        let duration = match (optional(&columns.duration)?, &columns.end) {
            (Some(column), None) if column.is_number() => {
                Time::new(&column, "duration_unit", &columns.duration_unit)?.nanos()
            }
            (None, Some(end)) => format!("({} - {})", time(end)?.nanos(), start.nanos()),
            _ => return Err("give either `duration`, a column of numbers, or `end`".to_owned()),
        };
        let (parent, kind) = (schema.column(&columns.parent_id)?.id(8), text(&columns.kind)?);
        let failures = [
            text(&columns.status)?
                .map(|it| format!("lower({it}) IN ('error', 'status_code_error', '2')")),
            text(&columns.error)?.map(|it| format!("lower({it}) NOT IN ('', '0', 'false')")),
        ];
        let failures: Vec<String> =
            failures.into_iter().flatten().chain(["materialize(0)".into()]).collect();
        let attributes = |names: &[String]| -> Result<Vec<_>, String> {
            names.iter().map(|name| Ok(Attributes::new(name, &schema.column(name)?))).collect()
        };
        let kind = kind.unwrap_or(NO_TEXT.to_owned());
        Ok(Table {
            name,
            shown,
            trace: schema.column(&columns.trace_id)?.id(16),
            span: schema.column(&columns.span_id)?.id(8),
            is_root: match columns.is_collectors {
                true => format!("empty({parent})"),
                false => format!("({parent} IN ('', '0', '00', '0000000000000000'))"),
            },
            parent,
            operation: schema.column(&columns.name)?.text(),
            service: text(&columns.service)?.unwrap_or(NO_TEXT.to_owned()),
            start,
            duration,
            is_served: format!(
                "(lower({kind}) IN ('server', 'consumer', 'span_kind_server', 'span_kind_consumer', '2', '5'))"
            ),
            kind,
            has_failed: format!("({})", failures.join(" OR ")),
            trace_state: text(&columns.trace_state)?.unwrap_or(NO_TEXT.to_owned()),
            attributes: attributes(&columns.attributes)?,
            resource: attributes(&columns.resource_attributes)?,
            events: columns.events.as_ref().map(|[names, times]| {
                let nanos = "toUnixTimestamp64Nano(toDateTime64(_time, 9))";
                [identifier(names), format!("arrayMap(_time -> {nanos}, {})", identifier(times))]
            }),
            links: columns.links.as_ref().map(|both| both.each_ref().map(|name| identifier(name))),
        })
    }

    /// The spans that start in any of `windows`, of which there must be one.
    pub(super) fn filter(&self, windows: &[Range<Nanos>], service: Option<&str>) -> String {
        let Time { column, .. } = &self.start;
        let within = |window: &Range<Nanos>| {
            let [from, to] = [window.start, window.end].map(|time| self.start.first_from(time));
            format!("({column} >= {from} AND {column} < {to})")
        };
        let times = windows.iter().map(within).collect::<Vec<_>>().join(" OR ");
        match service {
            Some(service) => format!("({times}) AND {} = {}", self.service, literal(service)),
            None => format!("({times})"),
        }
    }

    /// Whether the analysis would count a request as failed, by its status or its reply's code. It
    /// reads the attributes, which is too slow for all rows of a large range.
    pub(super) fn is_failure(&self) -> String {
        let values = |keys: &'static [&'static str]| {
            keys.iter().flat_map(|key| self.attributes.iter().filter_map(|it| it.value_of(key)))
        };
        let http = list([408, 429].into_iter().chain(500..600));
        let grpc =
            vocabulary::GRPC_FAILURES.iter().map(|(code, name, _)| format!("'{code}','{name}'"));
        let grpc = grpc.collect::<Vec<_>>().join(",");
        let mut signs = vec![self.has_failed.clone()];
        signs.extend(
            values(vocabulary::HTTP_STATUS)
                .map(|it| format!("toUInt32OrZero(ifNull({it}, '')) IN ({http})")),
        );
        signs.extend(
            values(vocabulary::GRPC_STATUS)
                .map(|it| format!("upper(ifNull({it}, '')) IN ({grpc})")),
        );
        format!("({})", signs.join(" OR "))
    }

    /// Tells one service's span name from all others.
    pub(super) fn operation_key(&self) -> String {
        format!("toUInt32(cityHash64({}, {}) % 4294967291)", self.service, self.operation)
    }
}

impl Attributes {
    fn new(name: &str, column: &Column) -> Attributes {
        let Column { quoted, kind, .. } = column;
        let short = |text: &str| format!("substring({text}, 1, {MAX_VALUE_BYTES})");
        if kind.starts_with("Map(") {
            let keys = format!("arrayMap(_key -> toString(_key), mapKeys({quoted}))");
            let value = short("ifNull(toString(_value), '')");
            let selected = format!("{keys}, arrayMap(_value -> {value}, mapValues({quoted}))");
            let has_text_keys = kind.split(',').next().is_some_and(|key| key.contains("String"));
            Attributes::Map { column: has_text_keys.then(|| quoted.clone()), selected }
        } else if kind.starts_with("JSON") || kind.starts_with("Object(") {
            Attributes::Json(format!("toJSONString({quoted})"))
        } else {
            Attributes::One { key: name.to_owned(), value: short(&column.text()) }
        }
    }

    pub(super) fn selected(&self) -> &str {
        match self {
            Attributes::Map { selected, .. }
            | Attributes::Json(selected)
            | Attributes::One { value: selected, .. } => selected,
        }
    }

    /// The value of the attribute `wanted`, if it can be here.
    pub(super) fn value_of(&self, wanted: &str) -> Option<String> {
        match self {
            Attributes::Map { column, .. } => {
                Some(format!("toString({}[{}])", column.as_ref()?, literal(wanted)))
            }
            Attributes::Json(text) => {
                let path = list(wanted.split('.').map(literal));
                Some(format!("JSONExtractString({text}, {path})"))
            }
            Attributes::One { key, value } => (key == wanted).then(|| value.clone()),
        }
    }
}

impl Time {
    fn new(column: &Column, unit_key: &str, unit: &Option<String>) -> Result<Time, String> {
        let Column { quoted, kind, .. } = column;
        let unit = || match unit.as_deref().and_then(Unit::parse) {
            Some(unit) => Ok(unit.nanos()),
            None => Err(format!(
                "{quoted} holds numbers, so set {unit_key} to \"ns\", \"us\", \"ms\" or \"s\""
            )),
        };
        let scale = match kind {
            _ if kind.starts_with("DateTime64") => Scale::DateTime64,
            _ if kind.starts_with("DateTime") => Scale::DateTime,
            _ if column.is_integer() => Scale::Integer(unit()?),
            _ if column.is_number() => Scale::Fraction(unit()?),
            _ => {
                return Err(format!(
                    "{quoted} is a {kind}. A time must be a DateTime64 or a number"
                ));
            }
        };
        Ok(Time { column: quoted.clone(), scale, is_nullable: column.is_nullable })
    }

    pub(super) fn nanos(&self) -> String {
        self.nanos_of(&self.column)
    }

    /// `value` has the column's type.
    pub(super) fn nanos_of(&self, value: &str) -> String {
        let nanos = match self.scale {
            Scale::DateTime64 => format!("toUnixTimestamp64Nano({value})"),
            Scale::DateTime => format!("(toInt64(toUInt32({value})) * {SECOND})"),
            Scale::Integer(1) => format!("toInt64({value})"),
            Scale::Integer(unit) => format!("(toInt64({value}) * {unit})"),
            Scale::Fraction(unit) => format!("toInt64(round(toFloat64({value}) * {unit}))"),
        };
        if self.is_nullable { format!("ifNull({nanos}, toInt64(-1))") } else { nanos }
    }

    /// The column's first value at or after `time`, so that comparing with it can use an index.
    fn first_from(&self, time: Nanos) -> String {
        let ticks = |unit: Nanos| (time.max(0) as u64).div_ceil(unit as u64);
        match self.scale {
            Scale::DateTime64 => format!(
                "fromUnixTimestamp64Nano(toInt64({}))",
                time.clamp(0, LAST_SECOND as Nanos * SECOND)
            ),
            Scale::DateTime => format!("toDateTime({})", ticks(SECOND).min(LAST_SECOND)),
            Scale::Integer(unit) => ticks(unit).to_string(),
            Scale::Fraction(unit) => super::sql::float(time as f64 / unit as f64),
        }
    }
}

/// In the year 2096. An index on whole seconds wraps around soon after.
const LAST_SECOND: u64 = 4_000_000_000;
