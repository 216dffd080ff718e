//! What is kept of an exported span's attributes: numbers, flags and plain labels, and no content.

use tailsight_model::privacy::shown_text;
use tailsight_model::{Recording, ResourceId, SourceId, Sym, Value, vocabulary};

use super::node::Node;

/// OpenTelemetry's own limit.
const MAX_ATTRIBUTES: usize = 128;
const MAX_NESTING: usize = 4;
/// The tools' own bookkeeping, and objects that a layout reads under another name.
const LEFT_OUT: &[&str] = &[
    "_",
    "attributes",
    "resourceAttributes",
    "scope",
    "telemetry.",
    "mlflow.",
    "ls_",
    "usage_metadata",
    "langfuse.",
    "meta.",
];

#[derive(Default)]
pub(super) struct Attributes(Vec<(Sym, Value)>);

impl Attributes {
    pub(super) fn has(&self, key: &str, piece: &Recording) -> bool {
        piece.strings.find(key).is_some_and(|key| self.0.iter().any(|it| it.0 == key))
    }

    /// The first value of a key stays.
    pub(super) fn add(&mut self, key: &str, value: Value, piece: &mut Recording) {
        if self.0.len() < MAX_ATTRIBUTES && !self.has(key, piece) {
            self.0.push((piece.strings.intern(key), value));
        }
    }

    pub(super) fn add_label(&mut self, key: &str, text: &[u8], piece: &mut Recording) {
        let label = str::from_utf8(text).ok().and_then(|text| shown_text(key, text));
        if let Some(value) = label.and_then(|label| piece.text_value(label.as_bytes())) {
            self.add(key, value, piece);
        }
    }

    /// Typed by its look, since a table's cells have no types.
    pub(super) fn add_cell(&mut self, key: &str, text: &[u8], piece: &mut Recording) {
        let word = str::from_utf8(text).unwrap_or_default();
        // pandas turns a column of counts into floats if it has a gap.
        let int = word.strip_suffix(".0").unwrap_or(word).parse().ok().map(Value::Int);
        let float = || word.parse().ok().filter(|it: &f64| it.is_finite() && word.contains('.'));
        let flag = || match word {
            "true" | "True" | "TRUE" => Some(Value::Bool(true)),
            "false" | "False" | "FALSE" => Some(Value::Bool(false)),
            _ => None,
        };
        let is_name = key == vocabulary::SERVICE || vocabulary::INSTANCE.contains(&key);
        // A prompt may be a number, and a count of its tokens is named after it.
        let is_content = || !key.contains("token") && shown_text(key, "").is_none();
        match int.or_else(|| float().map(Value::Float)).or_else(flag) {
            Some(value) if !is_name && !is_content() => self.add(key, value, piece),
            _ => self.add_label(key, text, piece),
        }
    }

    /// `node` under the name `key`, or else its members. Lists hold messages, documents and vectors.
    pub(super) fn add_free(&mut self, key: &str, node: &Node, depth: usize, piece: &mut Recording) {
        let is_in_list = key.split('.').any(|part| part.bytes().all(|it| it.is_ascii_digit()));
        if is_in_list || LEFT_OUT.iter().any(|start| key.starts_with(start)) {
            return;
        }
        let text = node.text().unwrap_or_default();
        if !node.is_container() && !matches!(text.first(), Some(b'{' | b'[') | None) {
            return self.add_cell(key, &text, piece);
        }
        if depth < MAX_NESTING && shown_text(key, "").is_some() {
            for (name, member) in node.members().iter().take(MAX_ATTRIBUTES) {
                let key = format!("{key}.{}", String::from_utf8_lossy(name));
                self.add_free(&key, member, depth + 1, piece);
            }
        }
    }

    /// Gives them to the next span, but for those that say who wrote it.
    pub(super) fn write(self, source: SourceId, piece: &mut Recording) -> ResourceId {
        let (described, own) = self.0.into_iter().partition::<Vec<_>, _>(|&(key, _)| {
            let key = piece.strings.get(key);
            key == vocabulary::SERVICE || vocabulary::INSTANCE.contains(&key)
        });
        own.into_iter().for_each(|(key, value)| piece.spans.add_attribute(key, value));
        piece.add_described_resource(source, described)
    }

    pub(super) fn into_resource(self, source: SourceId, piece: &mut Recording) -> ResourceId {
        piece.add_described_resource(source, self.0)
    }

    pub(super) fn give_to_span(self, piece: &mut Recording) {
        self.0.into_iter().for_each(|(key, value)| piece.spans.add_attribute(key, value));
    }
}
