//! The attributes of a request, as `--by` and `--where` see them: those of any of its spans and
//! their resources, outermost first, and a few that every request has.

use std::borrow::Cow;
use std::collections::BTreeSet;

use tailsight_model::{Condition, SpanIdx, Sym, vocabulary};

use super::endpoint::Endpoint;
use super::length_classes::LengthClasses;
use crate::Error;
use crate::traces::{Request, Traces, status_name};

const BUILT_IN: &[(&str, BuiltIn)] = &[
    ("name", BuiltIn::Name),
    ("service", BuiltIn::Service),
    ("instance", BuiltIn::Instance),
    ("outcome", BuiltIn::Outcome),
    ("status", BuiltIn::Outcome),
    ("file", BuiltIn::File),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum BuiltIn {
    Name,
    Service,
    Instance,
    Outcome,
    File,
}

/// A key as the user typed it, resolved against the recording.
pub struct Attribute {
    keys: Vec<Sym>,
    built_in: Option<BuiltIn>,
    lengths: Option<LengthClasses>,
}

impl Attribute {
    /// The recording's own attribute of that name wins over a built-in one.
    pub fn resolve(traces: &Traces, name: &str) -> Result<Attribute, Error> {
        let used = traces.used_keys();
        let spellings = [&[name], vocabulary::aliases(name)].concat();
        let mut keys = traces.recording.keys(&spellings);
        keys.extend(length_keys(traces, name).unwrap_or_default());
        keys.retain(|key| used.contains(key));
        if keys.is_empty() {
            // `tenant` for `app.tenant`, `pod` for `k8s.pod.name`, if only one key fits.
            let fits = |key: &&Sym| {
                let key = traces.recording.strings.get(**key);
                key.trim_end_matches(".name").rsplit('.').next() == Some(name)
            };
            keys.extend(used.iter().filter(fits));
            if keys.len() > 1 || BUILT_IN.iter().any(|(known, _)| *known == name) {
                keys.clear();
            }
        }
        let built_in = BUILT_IN.iter().find(|(known, _)| *known == name && keys.is_empty());
        if keys.is_empty() && built_in.is_none() {
            let own = used.iter().map(|&key| traces.recording.strings.get(key));
            let known: BTreeSet<&str> = own.chain(BUILT_IN.iter().map(|(name, _)| *name)).collect();
            let known = known.into_iter().map(str::to_owned).collect();
            return Err(Error::UnknownAttribute { name: name.to_owned(), known });
        }
        Ok(Attribute { keys, built_in: built_in.map(|&(_, built_in)| built_in), lengths: None })
    }

    /// As [`Attribute::resolve`], but a length gives its class.
    pub(super) fn for_grouping(traces: &Traces, name: &str) -> Result<Attribute, Error> {
        let Some(keys) = length_keys(traces, name) else { return Attribute::resolve(traces, name) };
        Ok(Attribute {
            keys: Vec::new(),
            built_in: None,
            lengths: Some(LengthClasses::new(traces, keys, name)?),
        })
    }

    pub(super) fn is_name(&self) -> bool {
        self.built_in == Some(BuiltIn::Name)
    }

    pub fn satisfies(&self, traces: &Traces, request: &Request, condition: &Condition) -> bool {
        self.find(traces, request, |value| condition.matches(value)).is_some()
            != condition.is_negated()
    }

    /// The outermost value for which `accept` holds; of several at one depth, the earliest.
    pub fn find<'a>(
        &self,
        traces: &'a Traces,
        request: &Request,
        accept: impl Fn(&str) -> bool,
    ) -> Option<Cow<'a, str>> {
        let recording = &traces.recording;
        if let Some(lengths) = &self.lengths {
            return lengths.of(traces, request).map(Into::into);
        }
        if let Some(built_in) = self.built_in {
            let resource = recording.resource_of(traces.forest.joins.innermost(request.root));
            let text: Cow<str> = match built_in {
                BuiltIn::Name => Endpoint::of(traces, request.root).name(traces).into(),
                BuiltIn::Service => recording.strings.get(resource.service).into(),
                BuiltIn::Instance => recording.strings.get(resource.instance).into(),
                BuiltIn::Outcome => status_name(request.status).into(),
                BuiltIn::File => recording.source_name(resource.source).into(),
            };
            return Some(text).filter(|text| !text.is_empty() && accept(text));
        }
        let value_of = |span: SpanIdx| {
            let resource = recording.resource_of(span);
            let value = (recording.spans.first_attribute(span, &self.keys))
                .or_else(|| self.keys.iter().find_map(|&key| resource.attribute(key)))?;
            let text = value.text(&recording.strings);
            accept(&text).then(|| (recording.spans.start[span as usize], text))
        };
        let mut level = vec![request.root];
        while !level.is_empty() {
            if let Some((_, text)) = level.iter().filter_map(|&span| value_of(span)).min() {
                return Some(text);
            }
            level = level.iter().flat_map(|&span| traces.forest.children(span)).copied().collect();
        }
        None
    }
}

fn length_keys<'a>(traces: &'a Traces, name: &str) -> Option<&'a [Sym]> {
    match name {
        "input_length" => Some(&traces.keys.input_tokens),
        "output_length" => Some(&traces.keys.output_tokens),
        _ => None,
    }
}
