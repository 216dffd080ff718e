//! Which leaf column of a table of spans holds what, by its name in any usual spelling.

use parquet::basic::Type as Physical;
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor};
use tailsight_model::time::Unit;
use tailsight_report::Flag;

/// What a list or a map adds to a leaf's path.
const WRAPPERS: &[&str] =
    &["list", "element", "item", "array", "bag", "keyvalue", "entries", "map"];
const UNITS: &[(&str, Unit)] = &[
    ("unixnano", Unit::Nanoseconds),
    ("nanos", Unit::Nanoseconds),
    ("nano", Unit::Nanoseconds),
    ("ns", Unit::Nanoseconds),
    ("micros", Unit::Microseconds),
    ("us", Unit::Microseconds),
    ("millis", Unit::Milliseconds),
    ("ms", Unit::Milliseconds),
    ("seconds", Unit::Seconds),
    ("s", Unit::Seconds),
];
const OF_SPAN: &[&str] = &["spanattributes", "attributes", "spanattrs", "attrs", "tags"];
const OF_RESOURCE: &[&str] = &["resourceattributes", "resourceattrs", "processtags", "resource"];

pub(super) struct Layout {
    pub trace: usize,
    pub id: usize,
    pub parent: usize,
    pub name: usize,
    pub start: usize,
    pub length: Length,
    pub service: Option<usize>,
    pub kind: Option<usize>,
    pub status: Option<usize>,
    pub trace_state: Option<usize>,
    pub attributes: Vec<Attributes>,
    pub resource: Vec<Attributes>,
    /// Their names and times.
    pub events: Option<[usize; 2]>,
    /// Their traces and spans.
    pub links: Option<[usize; 2]>,
    /// All of the above.
    pub leaves: Vec<usize>,
}

pub(super) enum Length {
    End(usize),
    Duration(usize, Unit),
}

pub(super) enum Attributes {
    /// A map, or a list of keys with a value each. OTLP's values have a leaf for each type.
    Pairs {
        keys: usize,
        values: Vec<usize>,
    },
    /// An object as JSON text.
    Json(usize),
    One {
        key: String,
        leaf: usize,
    },
}

struct Leaves<'a> {
    columns: Vec<&'a ColumnDescriptor>,
    /// Each path in lower case, with letters and digits only.
    names: Vec<String>,
    used: Vec<usize>,
}

impl Layout {
    /// `None` if the table is flat, or has no spans.
    pub(super) fn of(
        schema: &SchemaDescriptor,
        unit: Option<Unit>,
    ) -> Result<Option<Layout>, String> {
        let mut leaves = Leaves::new(schema);
        let resource = leaves.attributes(OF_RESOURCE);
        let mut attributes = leaves.attributes(OF_SPAN);
        let events = leaves.pair("events", &["name"], &["timestamp", "timeunixnano", "time"]);
        let links = leaves.pair("links", &["traceid"], &["spanid"]);
        if leaves.used.is_empty() {
            return Ok(None);
        }
        let (Some(trace), Some(id), Some(parent), Some(name)) = (
            leaves.scalar(&["traceid", "contexttraceid"]),
            leaves.scalar(&["spanid", "contextspanid", "id"]),
            leaves.scalar(&["parentspanid", "parentid", "parent"]),
            leaves.scalar(&["spanname", "name", "operationname", "operation"]),
        ) else {
            return Ok(None);
        };
        let (start, _) = (leaves.time(&["starttime", "starttimestamp", "start", "timestamp"]))
            .ok_or("no column says when a span starts. Name it `start_time`")?;
        let length = leaves.length(unit)?;
        let service = leaves.scalar(&["servicename", "service", "processservicename"]);
        let kind = leaves.scalar(&["spankind", "kind"]);
        let status = leaves.scalar(&["statuscode", "status"]);
        let trace_state = leaves.scalar(&["tracestate"]);
        attributes.extend(leaves.others());
        Ok(Some(Layout {
            trace,
            id,
            parent,
            name,
            start,
            length,
            service,
            kind,
            status,
            trace_state,
            attributes,
            resource,
            events,
            links,
            leaves: leaves.used,
        }))
    }
}

fn plain(part: &str) -> String {
    part.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

impl<'a> Leaves<'a> {
    fn new(schema: &'a SchemaDescriptor) -> Leaves<'a> {
        let columns: Vec<_> = schema.columns().iter().map(|column| &**column).collect();
        let name = |column: &&ColumnDescriptor| {
            let parts = column.path().parts().iter().map(|part| plain(part));
            parts
                .filter(|part| column.max_rep_level() == 0 || !WRAPPERS.contains(&&**part))
                .collect()
        };
        Leaves { names: columns.iter().map(name).collect(), columns, used: Vec::new() }
    }

    /// Those not yet used that lie in `lists` lists.
    fn free(&self, lists: i16) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(move |leaf| {
            self.columns[*leaf].max_rep_level() == lists && !self.used.contains(leaf)
        })
    }

    fn take(&mut self, name: &str, lists: i16) -> Option<usize> {
        let leaf = self.free(lists).find(|&leaf| self.names[leaf] == name)?;
        self.used.push(leaf);
        Some(leaf)
    }

    fn scalar(&mut self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.take(name, 0))
    }

    /// With the unit that its name ends in.
    fn time(&mut self, stems: &[&str]) -> Option<(usize, Option<Unit>)> {
        let endings = UNITS.iter().map(|&(ending, unit)| (ending, Some(unit))).chain([("", None)]);
        stems.iter().find_map(|stem| {
            let mut endings = endings.clone();
            endings
                .find_map(|(ending, unit)| Some((self.take(&format!("{stem}{ending}"), 0)?, unit)))
        })
    }

    fn length(&mut self, given: Option<Unit>) -> Result<Length, String> {
        let (end, duration) =
            (self.time(&["endtime", "endtimestamp", "end"]), self.time(&["duration"]));
        match (end, duration) {
            (_, Some((leaf, Some(unit)))) => Ok(Length::Duration(leaf, unit)),
            (Some((leaf, _)), _) => Ok(Length::End(leaf)),
            (None, Some((leaf, None))) => given
                .or(self.is_collectors_duration(leaf).then_some(Unit::Nanoseconds))
                .map(|unit| Length::Duration(leaf, unit))
                .ok_or_else(|| format!("its `duration` has no unit. Give one with {}", Flag::Unit)),
            (None, None) => {
                Err("no column says how long a span lasts. Name it `duration_ns`".into())
            }
        }
    }

    /// The Collector's table has nanoseconds. One that was renamed or divided may have any unit.
    fn is_collectors_duration(&self, leaf: usize) -> bool {
        let column = self.columns[leaf];
        let is_integer = column.physical_type() == Physical::INT64 && column.type_scale() <= 0;
        is_integer
            && column.name() == "Duration"
            && self.columns.iter().any(|other| other.name() == "SpanName")
    }

    fn pair(&mut self, list: &str, firsts: &[&str], seconds: &[&str]) -> Option<[usize; 2]> {
        let mut member =
            |names: &[&str]| names.iter().find_map(|it| self.take(&format!("{list}{it}"), 1));
        Some([member(firsts)?, member(seconds)?])
    }

    fn attributes(&mut self, stems: &[&str]) -> Vec<Attributes> {
        let mut found = Vec::new();
        for stem in stems {
            if let Some(keys) = self.take(&format!("{stem}key"), 1) {
                let value = format!("{stem}value");
                let values: Vec<_> =
                    self.free(1).filter(|&it| self.names[it].starts_with(&value)).collect();
                self.used.extend(&values);
                found.push(Attributes::Pairs { keys, values });
            }
            for leaf in self.free(0).collect::<Vec<_>>() {
                let parts = self.columns[leaf].path().parts();
                let is_text = self.columns[leaf].physical_type() == Physical::BYTE_ARRAY;
                let inside =
                    (1..=parts.len()).rev().find(|&len| plain(&parts[..len].concat()) == *stem);
                found.push(match inside.map(|len| parts[len..].join(".")) {
                    Some(key) if !key.is_empty() => Attributes::One { key, leaf },
                    Some(_) if is_text && *stem != "resource" => Attributes::Json(leaf),
                    _ => continue,
                });
                self.used.push(leaf);
            }
        }
        found
    }

    /// Every other plain column is an attribute, but for what the OTLP readers leave out too.
    fn others(&mut self) -> Vec<Attributes> {
        const LEFT_OUT: &[&str] =
            &["scope", "instrumentation", "statusmessage", "dropped", "flags"];
        let is_kept = |&leaf: &usize| !LEFT_OUT.iter().any(|it| self.names[leaf].starts_with(it));
        let leaves: Vec<usize> = self.free(0).filter(is_kept).collect();
        self.used.extend(&leaves);
        let one = |leaf: usize| Attributes::One { key: self.columns[leaf].path().string(), leaf };
        leaves.into_iter().map(one).collect()
    }
}
