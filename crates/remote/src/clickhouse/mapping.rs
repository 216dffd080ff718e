//! Which column of a table holds what: `[clickhouse.columns]` in the config file.

use serde::Deserialize;

use super::sql::identifier;
use crate::caller::short_list;

/// The columns that mark a table as the Collector's.
pub(super) const COLLECTORS: [&str; 6] =
    ["Timestamp", "Duration", "TraceId", "SpanId", "ParentSpanId", "SpanName"];

/// Each is a column's name, never an expression. Users write this, so keys are only ever added.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Columns {
    pub(super) trace_id: String,
    pub(super) span_id: String,
    pub(super) parent_id: String,
    pub(super) name: String,
    pub(super) start: String,
    pub(super) duration: Option<String>,
    pub(super) end: Option<String>,
    /// Of `start` and `end`, where they are numbers.
    pub(super) time_unit: Option<String>,
    pub(super) duration_unit: Option<String>,
    pub(super) service: Option<String>,
    pub(super) kind: Option<String>,
    /// As OpenTelemetry names or numbers it.
    pub(super) status: Option<String>,
    /// True, or not zero, if the span failed.
    pub(super) error: Option<String>,
    pub(super) trace_state: Option<String>,
    #[serde(default)]
    pub(super) attributes: Vec<String>,
    #[serde(default)]
    pub(super) resource_attributes: Vec<String>,
    /// Their names and times.
    #[serde(skip)]
    pub(super) events: Option<[String; 2]>,
    /// Their traces and spans.
    #[serde(skip)]
    pub(super) links: Option<[String; 2]>,
    /// Its writer never spells "no parent" with zeros, which is slower to look for.
    #[serde(skip)]
    pub(super) is_collectors: bool,
}

impl Columns {
    /// With those of its lesser columns that this table has.
    pub(super) fn of_collector(schema: &Schema) -> Columns {
        let optional =
            |name: &str| schema.0.iter().any(|(own, _)| own == name).then(|| name.to_owned());
        let both = |first, second| Some([optional(first)?, optional(second)?]);
        let [start, duration, trace_id, span_id, parent_id, name] = COLLECTORS.map(str::to_owned);
        Columns {
            trace_id,
            span_id,
            parent_id,
            name,
            start,
            duration: Some(duration),
            duration_unit: Some("ns".to_owned()),
            service: optional("ServiceName"),
            kind: optional("SpanKind"),
            status: optional("StatusCode"),
            trace_state: optional("TraceState"),
            attributes: optional("SpanAttributes").into_iter().collect(),
            resource_attributes: optional("ResourceAttributes").into_iter().collect(),
            events: both("Events.Name", "Events.Timestamp"),
            links: both("Links.TraceId", "Links.SpanId"),
            is_collectors: true,
            ..Columns::default()
        }
    }
}

/// The name and type of each column.
pub(super) struct Schema(pub Vec<(String, String)>);

pub(super) struct Column<'a> {
    pub quoted: String,
    /// Without `Nullable` and `LowCardinality`.
    pub kind: &'a str,
    pub is_nullable: bool,
}

impl Schema {
    pub(super) fn column(&self, name: &str) -> Result<Column<'_>, String> {
        let Some((_, kind)) = self.0.iter().find(|(own, _)| own == name) else {
            let names: Vec<String> = self.0.iter().map(|(name, _)| name.clone()).collect();
            return Err(format!(
                "there is no column {name:?}; the table has {}",
                short_list(&names)
            ));
        };
        fn inside<'a>(kind: &'a str, wrapper: &str) -> Option<&'a str> {
            kind.strip_prefix(wrapper)?.strip_prefix('(')?.strip_suffix(')')
        }
        let kind = inside(kind, "LowCardinality").unwrap_or(kind);
        let plain = inside(kind, "Nullable");
        Ok(Column {
            quoted: identifier(name),
            kind: plain.unwrap_or(kind),
            is_nullable: plain.is_some(),
        })
    }
}

impl Column<'_> {
    /// A `String`. A plain one is left as it is, so that the table's indexes apply.
    pub(super) fn text(&self) -> String {
        match self.kind {
            "String" => self.or(self.quoted.clone(), "''"),
            _ => self.or(format!("toString({})", self.quoted), "''"),
        }
    }

    /// As [`Column::text`], with numbers and raw bytes in hex.
    pub(super) fn id(&self, raw_len: usize) -> String {
        let column = &self.quoted;
        match self.kind {
            "UUID" => self.or(format!("replaceAll(toString({column}), '-', '')"), "''"),
            "UInt128" => self.or(format!("lower(hex({column}))"), "''"),
            _ if self.is_integer() => self.or(format!("lower(hex(toUInt64({column})))"), "''"),
            kind if kind == format!("FixedString({raw_len})") => {
                self.or(format!("lower(hex({column}))"), "''")
            }
            _ => self.text(),
        }
    }

    pub(super) fn is_integer(&self) -> bool {
        self.kind.starts_with("Int") || self.kind.starts_with("UInt")
    }

    pub(super) fn is_number(&self) -> bool {
        self.is_integer() || self.kind.starts_with("Float") || self.kind.starts_with("Decimal")
    }

    /// `value` is null where the column is.
    pub(super) fn or(&self, value: String, otherwise: &str) -> String {
        if self.is_nullable { format!("ifNull({value}, {otherwise})") } else { value }
    }
}
