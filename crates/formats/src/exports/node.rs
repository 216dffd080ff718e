//! A value of an export, opened only where it is asked for: most of the bytes are prompts.
//!
//! A row of a table is an object too, and text may hold more JSON, so one path finds a field in
//! every encoding.

use std::borrow::Cow;
use std::cell::OnceCell;

use bytes::Bytes;

use super::python;
use crate::json::Cursor;

/// How JSON, pandas, ClickHouse and Datadog spell "no value".
const MISSING: &[&str] = &["", "null", "None", "nan", "NaN", "NaT", "<NA>", "\\N", "undefined"];
/// OTLP wraps each attribute's value in one of these.
const TYPED: &[&str] =
    &["string_value", "int_value", "double_value", "bool_value", "kvlist_value.values"];

/// The elements of a list have empty keys.
pub(crate) type Member = (Bytes, Node);

#[derive(Clone, Default)]
pub(crate) struct Node {
    /// JSON, or a table's cell.
    raw: Bytes,
    inside: OnceCell<Inside>,
}

#[derive(Clone, Default)]
struct Inside {
    members: Vec<Member>,
    is_broken: bool,
}

impl Node {
    pub(crate) fn new(raw: Bytes) -> Node {
        Node { raw, inside: OnceCell::new() }
    }

    pub(crate) fn of(members: Vec<Member>) -> Node {
        Node {
            raw: Bytes::new(),
            inside: Inside { members, is_broken: false }.with_pairs_named().into(),
        }
    }

    /// Without quotes, of which MLflow's attributes and Langfuse's CSV have two pairs. `None` for
    /// a missing value.
    pub(super) fn text(&self) -> Option<Cow<'_, [u8]>> {
        let text = match unquoted(&self.raw) {
            Some(once) => unquoted(&once).map(|twice| twice.into_owned().into()).unwrap_or(once),
            None => Cow::Borrowed(&self.raw[..]),
        };
        MISSING.iter().all(|it| it.as_bytes() != &*text).then_some(text)
    }

    /// Whether it is an object or a list as it stands, and not inside a string.
    pub(super) fn is_container(&self) -> bool {
        matches!(self.raw.first(), Some(b'{' | b'[')) || self.is_built()
    }

    fn is_built(&self) -> bool {
        self.raw.is_empty() && !self.members().is_empty()
    }

    pub(super) fn members(&self) -> &[Member] {
        &self.inside().members
    }

    /// Its members are those before a fault.
    pub(super) fn is_broken(&self) -> bool {
        self.inside().is_broken
    }

    /// The value at `a.b.c`, wherever the dots of the path are nesting and wherever part of a key.
    pub(super) fn get(&self, path: &str) -> Option<&Node> {
        self.at(path.as_bytes())
    }

    fn at(&self, path: &[u8]) -> Option<&Node> {
        self.members().iter().find_map(|(key, node)| match after(path, key)? {
            [] => (node.is_container() || node.text().is_some()).then_some(node),
            rest => node.at(rest),
        })
    }

    fn inside(&self) -> &Inside {
        self.inside.get_or_init(|| match &self.raw[..] {
            [b'{' | b'[', ..] => Inside::parse(&self.raw).with_pairs_named(),
            [b'"', b'{' | b'[', ..] => {
                Inside::parse(&unquoted(&self.raw).unwrap_or_default().into_owned().into())
                    .with_pairs_named()
            }
            _ => Inside::default(),
        })
    }

    /// A member of an object, found without naming the pairs inside it, which could recurse.
    fn plain_member(&self, name: &str) -> Option<Node> {
        let members = match self.raw.first() {
            Some(b'{') => Inside::parse(&self.raw).members,
            _ => self.inside.get()?.members.clone(),
        };
        members.into_iter().find(|it| after(name.as_bytes(), &it.0) == Some(&[])).map(|it| it.1)
    }
}

impl Inside {
    fn parse(text: &Bytes) -> Inside {
        let text = &python::as_json(text).map_or_else(|| text.clone(), Bytes::from);
        let mut members = Vec::new();
        let mut add = |cursor: &mut Cursor, key: &[u8]| {
            cursor.peek();
            let (start, outcome) = (cursor.position(), cursor.skip());
            let value = text.slice(start..cursor.position());
            members.push((text.slice_ref(key), Node::new(value)));
            outcome
        };
        let mut cursor = Cursor::new(text, 0);
        let outcome = match cursor.peek() {
            Some(b'[') => cursor.array(|cursor| add(cursor, &[])),
            _ => cursor.object(add),
        };
        Inside { members, is_broken: outcome.is_err() }
    }

    /// OTLP's attributes and Parquet's maps are lists of `{key, value}`, and become objects.
    fn with_pairs_named(mut self) -> Inside {
        let opens_with_key = |node: &Node| match node.raw.strip_prefix(b"{") {
            Some(rest) => rest.trim_ascii_start().starts_with(b"\"key\""),
            None => node.is_built() && node.members()[0].0 == "key",
        };
        let pair = |node: &Node| {
            let (key, value) = (node.plain_member("key")?, node.plain_member("value")?);
            let inner = |path: &&str| {
                path.split('.').try_fold(value.clone(), |it, name| it.plain_member(name))
            };
            Some((key.text()?.into_owned().into(), TYPED.iter().find_map(inner).unwrap_or(value)))
        };
        for member in self.members.iter_mut().filter(|it| it.0.is_empty() && opens_with_key(&it.1))
        {
            if let Some(named) = pair(&member.1) {
                *member = named;
            }
        }
        self
    }
}

fn unquoted(text: &[u8]) -> Option<Cow<'_, [u8]>> {
    let mut cursor = Cursor::new(text.starts_with(b"\"").then_some(text)?, 0);
    match (cursor.scalar().ok()?, cursor.peek()) {
        (crate::json::Scalar::Text(text), None) => Some(text),
        _ => None,
    }
}

/// What follows `start` and a dot in `path`, or nothing if they are the same. A tool spells a key
/// `traceId` in its API and `trace_id` in its SDK, so case, spaces and underscores do not count.
pub(super) fn after<'a>(path: &'a [u8], start: &[u8]) -> Option<&'a [u8]> {
    let counts = |byte: &u8| !matches!(byte, b'_' | b' ');
    let mut rest = path;
    for byte in start.iter().filter(|byte| counts(byte)) {
        let at = rest.iter().position(counts).filter(|&at| rest[at].eq_ignore_ascii_case(byte))?;
        rest = &rest[at + 1..];
    }
    match rest {
        _ if rest.len() == path.len() => None,
        [] => Some(rest),
        _ => rest.strip_prefix(b"."),
    }
}
