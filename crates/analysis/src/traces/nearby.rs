//! Attributes that belong to a request but may be written on any of several of its spans.

use tailsight_model::{SpanIdx, Sym, Value};

use super::Traces;

const MAX_ANCESTORS: usize = 16;
const MAX_SIBLINGS: usize = 32;

impl Traces {
    /// On the span, on one around it, or on a sibling or a child of one of those.
    pub fn nearby_attribute(&self, span: SpanIdx, keys: &[Sym]) -> Option<Value> {
        if keys.is_empty() {
            return None;
        }
        self.nearby(span).find_map(|span| self.recording.spans.first_attribute(span, keys))
    }

    pub fn nearby_number(&self, span: SpanIdx, keys: &[Sym]) -> Option<f64> {
        self.nearby_attribute(span, keys)?.number(&self.recording.strings)
    }

    pub fn input_length(&self, span: SpanIdx) -> Option<f64> {
        self.nearby_number(span, &self.keys.input_tokens)
    }

    /// Whether the span was cut short, which makes its time a lower bound.
    pub fn is_cancelled(&self, span: SpanIdx) -> bool {
        let stated = self.recording.spans.first_attribute(span, &self.keys.cancelled);
        stated.and_then(|value| value.truth(&self.recording.strings)) == Some(true)
    }

    pub fn root_of(&self, span: SpanIdx) -> SpanIdx {
        std::iter::successors(Some(span), |&span| self.forest.parent(span)).last().unwrap_or(span)
    }

    /// The attribute keys that `matches` accepts, for causes whose keys have no fixed spelling.
    pub fn keys_where(&self, matches: impl Fn(&str) -> bool) -> Vec<Sym> {
        let used = self.used_keys().iter().copied();
        used.filter(|&key| matches(&self.recording.strings.get(key).to_ascii_lowercase())).collect()
    }

    pub fn keys_ending(&self, endings: &[&str]) -> Vec<Sym> {
        self.keys_where(|key| endings.iter().any(|ending| key.ends_with(ending)))
    }

    /// Those of all spans and resources, in order of their text.
    pub fn used_keys(&self) -> &[Sym] {
        self.keys.used.get_or_init(|| {
            let recording = &self.recording;
            let mut used = recording.attribute_keys();
            used.sort_by_key(|&key| recording.strings.get(key));
            used
        })
    }

    /// The keys of the numbers that [`Traces::nearby_number`] would find for this span.
    pub fn nearby_number_keys(&self, span: SpanIdx) -> Vec<Sym> {
        let attributes = self.nearby(span).flat_map(|span| self.recording.spans.attributes(span));
        let numbers =
            attributes.filter(|(_, value)| value.number(&self.recording.strings).is_some());
        let mut keys: Vec<Sym> = numbers.map(|(key, _)| key).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    fn nearby(&self, span: SpanIdx) -> impl Iterator<Item = SpanIdx> {
        let lineage = move || {
            std::iter::successors(Some(span), |&span| self.forest.parent(span)).take(MAX_ANCESTORS)
        };
        lineage().chain(
            lineage()
                .flat_map(|span| self.forest.children(span).iter().copied().take(MAX_SIBLINGS)),
        )
    }
}
