//! The columns that hold no time: attributes, the status, and who served the request.

use foldhash::HashMap;
use tailsight_model::{
    Clock, Recording, Resource, ResourceId, SourceId, Status, Sym, Value, digits, vocabulary,
};

use super::meaning::{self, Meaning, STALL_KEY};
use super::numbers::DecimalMark;
use super::outcome::{OutcomeKind, code, truth};
use super::statistics::most;
use super::table::{Column, Content, Table};
use crate::row::{Row, is_one_of};

/// Rates of audio, which share the name `sample_rate` with a sampling weight.
const MIN_AUDIO_RATE: f64 = 8000.0;
/// Kubernetes leaves vowels and look-alikes out of the suffixes that it makes.
const POD_SUFFIX_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// A number or a truth value if it spells one.
    Any,
    Text,
    Float,
    Flag,
    Map,
}

#[derive(Clone, Debug)]
struct Attribute {
    column: usize,
    key: String,
    kind: Kind,
}

#[derive(Clone, Debug)]
pub(super) struct Fields {
    attributes: Vec<Attribute>,
    outcomes: Vec<(usize, OutcomeKind)>,
    service: Option<usize>,
    pub default_service: &'static str,
    /// One of several processes in a pod or on a host.
    process: Option<usize>,
    pod: Option<usize>,
    host: Option<usize>,
    decimal_mark: DecimalMark,
    clock: Clock,
    file: String,
}

impl Fields {
    /// Every column that is not `used` for something else becomes an attribute.
    pub(super) fn settle(
        table: &Table,
        used: &[usize],
        clock: Clock,
        file: &str,
        notes: &mut Vec<String>,
    ) -> Fields {
        let mut fields = Fields {
            attributes: Vec::new(),
            outcomes: Vec::new(),
            service: table.first(Meaning::Service),
            default_service: "",
            process: table.first(Meaning::Known(vocabulary::INSTANCE[1])),
            pod: table.first(Meaning::Pod),
            host: table.first(Meaning::Host),
            decimal_mark: table.decimal_mark,
            clock,
            file: file.to_owned(),
        };
        for column in table.columns.iter().filter(|column| !used.contains(&column.idx)) {
            fields
                .add(&Column { meaning: checked_meaning(table, column, notes), ..column.clone() });
        }
        fields
    }

    /// The key under which a column's values are kept.
    pub(super) fn key(&self, column: usize) -> Option<&str> {
        let attribute = self.attributes.iter().find(|attribute| attribute.column == column)?;
        Some(&attribute.key)
    }

    #[inline]
    pub(super) fn status(&self, row: &Row) -> Status {
        let outcomes = self.outcomes.iter();
        let statuses = outcomes.filter_map(|&(column, kind)| Some(kind.status(row.value(column)?)));
        statuses.max().unwrap_or_default()
    }

    pub(super) fn has_outcome(&self, row: &Row) -> bool {
        self.outcomes.iter().any(|&(column, _)| row.value(column).is_some())
    }

    fn add(&mut self, column: &Column) {
        let header = &column.header;
        let is_label = header.words.last().is_some_and(|word| word == "version");
        let plain =
            if is_label || column.content == Content::Text { Kind::Text } else { Kind::Any };
        let (known, kind) = match column.meaning {
            // Instants that were not used would only seem to explain whatever drifts in time.
            Meaning::Instant(_) if column.content != Content::Text => return,
            Meaning::RequestId => (Some(vocabulary::REQUEST_ID[0]), Kind::Text),
            Meaning::Service | Meaning::Stored => return,
            Meaning::Pod => (Some("k8s.pod.name"), Kind::Text),
            Meaning::Host => (Some("host.name"), Kind::Text),
            Meaning::AttributeMap => (None, Kind::Map),
            Meaning::Known(STALL_KEY) => (Some(STALL_KEY), Kind::Float),
            Meaning::Known(key @ (vocabulary::CACHE_HIT | "fallback.used")) => {
                (Some(key), Kind::Flag)
            }
            Meaning::Known(key) => (Some(key), plain),
            Meaning::Outcome(outcome) => {
                self.outcomes.push((column.idx, outcome));
                (
                    (outcome == OutcomeKind::HttpCode).then_some(vocabulary::HTTP_STATUS[0]),
                    Kind::Any,
                )
            }
            _ => (None, plain),
        };
        let own = match header.parent() {
            Some(parent) if meaning::is_attribute_map(parent) => header.leaf().title,
            _ => header.title.clone(),
        };
        let is_free = |key: &&str| self.attributes.iter().all(|taken| taken.key != *key);
        let is_no_weight = column.meaning == Meaning::Aside && vocabulary::WEIGHT.contains(&&*own);
        let key = match known.filter(is_free) {
            Some(key) => key.to_owned(),
            None if is_no_weight && header.parent().is_none() => format!("{own}.logged"),
            None => own,
        };
        if !key.is_empty() {
            self.attributes.push(Attribute { column: column.idx, key, kind });
        }
    }
}

/// [`Fields`] at work on one piece of the file.
pub(super) struct FieldReader {
    pub fields: Fields,
    keys: Vec<Sym>,
    source: SourceId,
    resources: HashMap<(Sym, Sym), ResourceId>,
    last: Option<((Sym, Sym), ResourceId)>,
}

impl FieldReader {
    pub(super) fn new(fields: &Fields, source: SourceId, piece: &mut Recording) -> FieldReader {
        let keys = fields.attributes.iter().map(|attribute| piece.strings.intern(&attribute.key));
        FieldReader {
            fields: fields.clone(),
            keys: keys.collect(),
            source,
            resources: HashMap::default(),
            last: None,
        }
    }

    /// Takes in a JSON key that the head of the file did not have.
    pub(super) fn add(&mut self, column: &Column, piece: &mut Recording) {
        self.fields.add(column);
        let added = &self.fields.attributes[self.keys.len()..];
        self.keys.extend(added.iter().map(|attribute| piece.strings.intern(&attribute.key)));
    }

    #[inline]
    pub(super) fn status(&self, row: &Row) -> Status {
        self.fields.status(row)
    }

    /// Gives the next span the row's attributes, and returns its resource.
    #[inline]
    pub(super) fn describe(&mut self, row: &Row, piece: &mut Recording) -> ResourceId {
        let fields = &self.fields;
        let cell = |column: Option<usize>| row.value(column?);
        let pod = cell(fields.pod);
        let mut instance = cell(fields.process).or(pod).or(cell(fields.host));
        for (attribute, &key) in fields.attributes.iter().zip(&self.keys) {
            let cell = row.cell(attribute.column);
            if cell.is_empty() {
                continue;
            } else if attribute.kind == Kind::Map {
                instance = instance.or(add_map(cell, piece));
            } else if let Some(value) = value(row, attribute, fields.decimal_mark, piece) {
                piece.spans.add_attribute(key, value);
            }
        }
        let file = (fields.clock == Clock::Monotonic).then_some(fields.file.as_bytes());
        let default = Some(fields.default_service.as_bytes()).filter(|name| !name.is_empty());
        let service = cell(fields.service).or(pod.map(workload)).or(default);
        let [service, instance] = [service, instance.or(file)]
            .map(|name| name.map_or(Sym::EMPTY, |name| piece.strings.intern_bytes(name)));
        if let Some((_, resource)) = self.last.filter(|last| last.0 == (service, instance)) {
            return resource;
        }
        let resource = *self.resources.entry((service, instance)).or_insert_with(|| {
            let named = (piece.strings.intern(vocabulary::SERVICE), Value::Text(service));
            let attributes = if service.is_empty() { Vec::new() } else { vec![named] };
            let (source, clock) = (self.source, fields.clock);
            piece.add_resource(Resource { source, service, instance, clock, attributes })
        });
        self.last.insert(((service, instance), resource)).1
    }
}

/// What the column means, if its values bear that out.
fn checked_meaning(table: &Table, column: &Column, notes: &mut Vec<String>) -> Meaning {
    let title = &column.header.title;
    let codes = || table.values(column.idx).filter_map(code);
    match column.meaning {
        Meaning::Known(key) if key == vocabulary::WEIGHT[0] => {
            let is_weight = |weight| (1.0..MIN_AUDIO_RATE).contains(&weight);
            if table.numbers(column.idx).all(is_weight) {
                return column.meaning;
            }
            notes.push(format!(
                "`{title}` was not taken for a sampling weight, which says how many requests a \
                 row stands for and lies between 1 and {MIN_AUDIO_RATE}"
            ));
            Meaning::Aside
        }
        Meaning::Outcome(OutcomeKind::TimedOut) => {
            let is_flag = table.values(column.idx).all(|cell| truth(cell).is_some());
            let is_setting =
                table.numbers(column.idx).filter(|&n| n == 1.0).count() == table.rows.len();
            if is_flag && !is_setting { column.meaning } else { Meaning::Aside }
        }
        Meaning::Outcome(OutcomeKind::Unspecified) => {
            if most(codes().filter(|&code| code > 0).map(|code| (100..600).contains(&code))) {
                return Meaning::Outcome(OutcomeKind::HttpCode);
            }
            if table.first(Meaning::SpanId).is_some() && codes().all(|code| code <= 2) {
                return Meaning::Outcome(OutcomeKind::SpanCode);
            }
            if codes().min() != codes().max() {
                notes.push(format!(
                    "the codes in `{title}` are not HTTP's, so no row was counted as failed for \
                     them. Name the column `grpc_status`, `error` or `success`"
                ));
            }
            column.meaning
        }
        other => other,
    }
}

#[inline]
fn value(
    row: &Row,
    attribute: &Attribute,
    mark: DecimalMark,
    piece: &mut Recording,
) -> Option<Value> {
    let cell = match row.cell(attribute.column) {
        // A region, or a setting.
        cell @ (b"NA" | b"none") if attribute.kind == Kind::Text => cell,
        _ => row.value(attribute.column)?,
    };
    let typed = match attribute.kind {
        Kind::Float => DecimalMark::Point.number(cell).map(Value::Float),
        Kind::Flag => truth(cell).map(Value::Bool).or_else(|| number(cell, mark)),
        Kind::Any => number(cell, mark),
        Kind::Text | Kind::Map => None,
    };
    typed
        .or_else(|| is_one_of(cell, &["true", "false"]).then_some(Value::Bool(cell.len() == 4)))
        .or_else(|| piece.text_value(cell))
}

/// `17.0` is the same value as `17`. Leading zeros and twenty digits make an id, which stays text.
#[inline]
fn number(cell: &[u8], mark: DecimalMark) -> Option<Value> {
    const MAX_EXACT: f64 = (1u64 << 53) as f64;
    if cell.iter().all(u8::is_ascii_digit) {
        let whole = digits(cell).filter(|_| cell.len() == 1 || !cell.starts_with(b"0"))?;
        return whole.try_into().ok().map(Value::Int);
    }
    let number = mark.number(cell)?;
    let is_whole = number.fract() == 0.0 && number.abs() < MAX_EXACT;
    Some(if is_whole { Value::Int(number as i64) } else { Value::Float(number) })
}

/// Adds the pairs of ClickHouse's `{'key':'value',...}`, and returns the instance that they name.
fn add_map<'a>(cell: &'a [u8], piece: &mut Recording) -> Option<&'a [u8]> {
    let mut is_escaped = false;
    let is_quote = move |&byte: &u8| {
        let is_quote = byte == b'\'' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_quote
    };
    let mut texts = cell.strip_prefix(b"{")?.split(is_quote).skip(1).step_by(2);
    let mut instance = None;
    while let (Some(key), Some(text)) = (texts.next(), texts.next()) {
        if let Some(rank) = vocabulary::INSTANCE.iter().position(|known| known.as_bytes() == key) {
            instance = instance.into_iter().chain([(rank, text)]).min();
        }
        if let Some(value) = number(text, DecimalMark::Unproven).or_else(|| piece.text_value(text))
        {
            let key = piece.strings.intern_bytes(key);
            piece.spans.add_attribute(key, value);
        }
    }
    instance.map(|(_, name)| name)
}

/// `cart` for the pods `cart-579b9bff58-t2dbm`, `cart-t2dbm` and `cart-0`.
fn workload(pod: &[u8]) -> &[u8] {
    fn without(name: &[u8], is_suffix: impl Fn(&[u8]) -> bool) -> Option<&[u8]> {
        let dash = memchr::memrchr(b'-', name)?;
        is_suffix(&name[dash + 1..]).then_some(&name[..dash])
    }
    let is_hash = |text: &[u8]| text.iter().all(|byte| POD_SUFFIX_ALPHABET.contains(byte));
    match without(pod, |suffix| suffix.len() == 5 && is_hash(suffix)) {
        Some(set) => {
            without(set, |hash| (6..=10).contains(&hash.len()) && is_hash(hash)).unwrap_or(set)
        }
        None => without(pod, |ordinal| digits(ordinal).is_some()).unwrap_or(pod),
    }
}
