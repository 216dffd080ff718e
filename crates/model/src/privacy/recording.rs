//! The rule, applied to all the spans of a recording.

use std::borrow::Cow;

use foldhash::HashMap;

use super::{KeyRule, kept_name};
use crate::{Recording, Strings, Sym, Value};

impl Recording {
    /// Leaves of every name, key and text of the spans and their resources what may be kept. The
    /// old text stays in [`Recording::strings`], with nothing that refers to it.
    pub fn withhold_content(&mut self) {
        self.spell_credentials();
        let Recording { spans, resources, strings, .. } = self;
        let (mut names, mut rules) = (HashMap::default(), HashMap::default());
        // For each text, the rule that it last met and what that left of it.
        let mut texts = vec![None; strings.count()];
        let mut name = |sym: Sym, strings: &mut Strings| {
            *names.entry(sym).or_insert_with(|| replaced(sym, strings, kept_name))
        };
        let mut text = |key: Sym, sym: Sym, strings: &mut Strings| {
            let rule = *rules.entry(key).or_insert_with(|| KeyRule::of(strings.get(key)));
            let known = texts[sym.index()].filter(|&(met, _)| met == rule).map(|(_, kept)| kept);
            let kept = known.unwrap_or_else(|| replaced(sym, strings, |it| rule.kept(it)));
            texts[sym.index()] = Some((rule, kept));
            kept
        };
        spans.rewrite(|key, sym| match key {
            Some(key) => text(key, sym, strings),
            None => name(sym, strings),
        });
        for resource in &mut resources.all {
            for (key, value) in &mut resource.attributes {
                if let Value::Text(sym) = value {
                    let (old, new) = (*sym, text(*key, *sym, strings));
                    let copies = [sym, &mut resource.service, &mut resource.instance];
                    copies.into_iter().filter(|it| **it == old).for_each(|it| *it = new);
                }
                *key = name(*key, strings);
            }
        }
        resources.reindex();
    }

    /// Makes text of the numbers that are credentials, for the rule to take.
    fn spell_credentials(&mut self) {
        let mut keys = self.attribute_keys();
        keys.retain(|&key| KeyRule::of(self.strings.get(key)) == KeyRule::Credential);
        if keys.is_empty() {
            return;
        }
        let mut spelled = |key, value| match value {
            Value::Int(int) if keys.contains(&key) => {
                Value::Text(self.strings.intern(&int.to_string()))
            }
            other => other,
        };
        self.spans.replace_values(&mut spelled);
        let of_resources = self.resources.all.iter_mut().flat_map(|it| &mut it.attributes);
        of_resources.for_each(|(key, value)| *value = spelled(*key, *value));
    }
}

fn replaced(sym: Sym, strings: &mut Strings, keep: impl Fn(&str) -> Cow<str>) -> Sym {
    match keep(strings.get(sym)) {
        Cow::Borrowed(_) => sym,
        Cow::Owned(kept) => strings.intern(&kept),
    }
}
