//! A column's name as words and a unit, however it was spelled.

use tailsight_model::time::Unit;

/// Names that also occur run together with their unit, as `LATENCYMS`.
const STEMS: &[&str] = &["duration", "latency", "total", "elapsed", "starttime", "endtime"];

#[derive(Clone, Debug)]
pub(super) struct Header {
    /// As written. A nested JSON key has its parents before it, joined by dots.
    pub title: String,
    /// In lower case, without the unit.
    pub words: Vec<String>,
    pub unit: Option<Unit>,
    /// How many bytes of the title name the JSON objects around the key.
    parent_len: usize,
}

impl Header {
    pub(super) fn new(title: &str) -> Header {
        Header::nested(title.trim_start_matches(['#', ' ']), 0)
    }

    pub(super) fn nested(title: &str, parent_len: usize) -> Header {
        let mut words = split_words(title);
        let unit = take_unit(&mut words);
        Header { title: title.to_owned(), words, unit, parent_len }
    }

    pub(super) fn parent(&self) -> Option<&str> {
        self.title.get(..self.parent_len.checked_sub(1)?)
    }

    /// The key without its parents. It inherits their unit, as in `stages_ms.queue`.
    pub(super) fn leaf(&self) -> Header {
        let leaf = Header::new(self.title.get(self.parent_len..).unwrap_or(&self.title));
        let inherited = self.parent().and_then(|parent| Header::new(parent).unit);
        Header { unit: leaf.unit.or(inherited), ..leaf }
    }

    pub(super) fn has_any(&self, words: &[&str]) -> bool {
        self.words.iter().any(|word| words.contains(&word.as_str()))
    }

    pub(super) fn words_except(&self, lists: &[&[&str]]) -> Vec<&str> {
        let words = self.words.iter().map(String::as_str);
        words.filter(|word| !lists.iter().any(|list| list.contains(word))).collect()
    }
}

fn split_words(title: &str) -> Vec<String> {
    let mut words = Vec::new();
    for part in title.replace('/', " per ").split(|c: char| !c.is_alphanumeric()) {
        let chars: Vec<(usize, char)> = part.char_indices().collect();
        let mut start = 0;
        for (idx, &(at, c)) in chars.iter().enumerate().skip(1) {
            let before = chars[idx - 1].1;
            let rest = &part[at + c.len_utf8()..];
            let ends_acronym = rest.starts_with(char::is_lowercase) && Unit::parse(rest).is_none();
            let starts_unit = before.is_uppercase() && matches!(&part[at..], "ms" | "us" | "ns");
            if c.is_uppercase() && (before.is_lowercase() || ends_acronym)
                || matches!(&part[at..], "Ms" | "Us" | "Ns")
                || starts_unit && idx > 1
            {
                words.push(part[start..at].to_lowercase());
                start = at;
            }
        }
        words.push(part[start..].to_lowercase());
    }
    words.retain(|word| !word.is_empty());
    if let [word] = &words[..]
        && let Some(stem) = STEMS.iter().find(|stem| word.starts_with(**stem))
        && let unit = word[stem.len()..].trim_start_matches("unix")
        && unit.len() > 1
        && Unit::parse(unit).is_some()
    {
        return vec![(*stem).to_owned(), unit.to_owned()];
    }
    words
}

fn take_unit(words: &mut Vec<String>) -> Option<Unit> {
    let (at, unit) = words.iter().enumerate().rev().find_map(|(at, word)| {
        // `min`, `m`, `h` and `d` mostly mean something else, and so do `us` and `s` up front.
        let unit = Unit::parse(word).filter(|&unit| unit <= Unit::Seconds || word == "minutes")?;
        let is_last = at + 1 == words.len();
        let is_rate = at > 0 && words[at - 1] == "per";
        let is_plain = unit == Unit::Milliseconds || word == "seconds";
        (!is_rate && (is_last || is_plain)).then_some((at, unit))
    })?;
    words.remove(at);
    if at > 0 && words[at - 1] == "in" {
        words.remove(at - 1);
    }
    Some(unit)
}
