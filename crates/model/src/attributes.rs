//! Attribute values, and the columns that hold those of all spans.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use crate::{Strings, Sym};

#[derive(Clone, Copy, Debug)]
pub enum Value {
    Text(Sym),
    Int(i64),
    Float(f64),
    Bool(bool),
}

impl Value {
    /// Zipkin and CSV write every value as text, so text that spells a number counts as one.
    pub fn number(self, strings: &Strings) -> Option<f64> {
        let number = match self {
            Value::Int(int) => int as f64,
            Value::Float(float) => float,
            Value::Text(sym) => strings.get(sym).trim().parse().ok()?,
            Value::Bool(_) => return None,
        };
        number.is_finite().then_some(number)
    }

    pub fn truth(self, strings: &Strings) -> Option<bool> {
        match self.text(strings).to_ascii_lowercase().as_str() {
            "true" | "1" | "yes" => Some(true),
            "false" | "0" | "no" => Some(false),
            _ => None,
        }
    }

    pub fn text(self, strings: &Strings) -> Cow<'_, str> {
        match self {
            Value::Text(sym) => strings.get(sym).into(),
            Value::Int(int) => int.to_string().into(),
            Value::Float(float) => float.to_string().into(),
            Value::Bool(truth) => if truth { "true" } else { "false" }.into(),
        }
    }

    pub(crate) fn remapped(self, syms: &[Sym]) -> Value {
        match self {
            Value::Text(sym) => Value::Text(syms[sym.index()]),
            other => other,
        }
    }

    fn packed(self) -> (Tag, u64) {
        match self {
            Value::Text(sym) => (Tag::Text, sym.0.into()),
            Value::Int(int @ 0..=0xffff_ffff) => (Tag::Int, int as u64),
            Value::Int(int) => (Tag::WideInt, int as u64),
            Value::Float(float) => (Tag::Float, float.to_bits()),
            Value::Bool(truth) => (Tag::Bool, truth.into()),
        }
    }
}

// By bits, so that values can be keys: NaN equals itself.
impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        self.packed() == other.packed()
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.packed().hash(state);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Tag {
    Text,
    Int,
    WideInt,
    Float,
    Bool,
}

impl Tag {
    fn is_wide(self) -> bool {
        matches!(self, Tag::WideInt | Tag::Float)
    }
}

/// Nine bytes an attribute, and eight more for a number that needs them. A vector of pairs would
/// take twenty-four.
#[derive(Clone, Debug, Default)]
pub(crate) struct AttributeColumns {
    keys: Vec<Sym>,
    tags: Vec<Tag>,
    /// The value, or where it is in `wide`.
    bits: Vec<u32>,
    /// In the order of their attributes.
    wide: Vec<u64>,
}

impl AttributeColumns {
    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(crate) fn keys(&self) -> &[Sym] {
        &self.keys
    }

    #[inline]
    pub(crate) fn push(&mut self, key: Sym, value: Value) {
        let (tag, bits) = value.packed();
        self.keys.push(key);
        self.tags.push(tag);
        self.bits.push(if tag.is_wide() { self.wide.len() as u32 } else { bits as u32 });
        if tag.is_wide() {
            self.wide.push(bits);
        }
    }

    #[inline(always)]
    pub(crate) fn get(&self, idx: usize) -> (Sym, Value) {
        let bits = self.bits[idx];
        let value = match self.tags[idx] {
            Tag::Text => Value::Text(Sym(bits)),
            Tag::Int => Value::Int(bits.into()),
            Tag::WideInt => Value::Int(self.wide[bits as usize] as i64),
            Tag::Float => Value::Float(f64::from_bits(self.wide[bits as usize])),
            Tag::Bool => Value::Bool(bits != 0),
        };
        (self.keys[idx], value)
    }

    #[inline]
    pub(crate) fn find(&self, range: Range<usize>, key: Sym) -> Option<Value> {
        let offset = self.keys[range.clone()].iter().position(|&candidate| candidate == key)?;
        Some(self.get(range.start + offset).1)
    }

    pub(crate) fn truncate(&mut self, len: usize) {
        let cut = self.tags.iter().skip(len).filter(|tag| tag.is_wide()).count();
        self.wide.truncate(self.wide.len() - cut);
        self.keys.truncate(len);
        self.tags.truncate(len);
        self.bits.truncate(len);
    }

    pub(crate) fn shrink_to_fit(&mut self) {
        self.keys.shrink_to_fit();
        self.tags.shrink_to_fit();
        self.bits.shrink_to_fit();
    }

    pub(crate) fn retain(&mut self, kept: &[bool]) {
        let all = std::mem::take(self);
        for (key, value) in (0..kept.len()).filter(|&idx| kept[idx]).map(|idx| all.get(idx)) {
            self.push(key, value);
        }
    }

    pub(crate) fn rewrite(&mut self, mut new: impl FnMut(Option<Sym>, Sym) -> Sym) {
        for ((key, bits), tag) in self.keys.iter_mut().zip(&mut self.bits).zip(&self.tags) {
            if *tag == Tag::Text {
                *bits = new(Some(*key), Sym(*bits)).0;
            }
            *key = new(None, *key);
        }
    }

    pub(crate) fn absorb(&mut self, other: &AttributeColumns, syms: &[Sym]) {
        let first_wide = self.wide.len() as u32;
        let remapped = |(&tag, &bits): (&Tag, &u32)| match tag {
            Tag::Text => syms[bits as usize].0,
            Tag::WideInt | Tag::Float => first_wide + bits,
            Tag::Int | Tag::Bool => bits,
        };
        self.keys.extend(other.keys.iter().map(|key| syms[key.index()]));
        self.tags.extend(&other.tags);
        self.bits.extend(other.tags.iter().zip(&other.bits).map(remapped));
        self.wide.extend(&other.wide);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_of_any_width_survive_cuts_and_joins() {
        use Value::*;
        let values = [Int(7), Float(0.5), Int(-1), Bool(true), Int(1 << 32), Int(u32::MAX.into())];
        let mut piece = AttributeColumns::default();
        values.iter().chain(&values).for_each(|&value| piece.push(Sym::EMPTY, value));
        piece.truncate(values.len());
        let mut all = piece.clone();
        all.absorb(&piece, &[Sym::EMPTY]);
        all.retain(&Vec::from_iter((0..all.len()).map(|idx| idx >= 2)));
        let kept: Vec<_> = (0..all.len()).map(|idx| all.get(idx).1).collect();
        assert_eq!(kept, [&values[2..], &values].concat());
    }
}
