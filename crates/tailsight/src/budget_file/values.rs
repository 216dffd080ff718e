//! The keys and values of a budget file, each read strictly: a slip must never loosen the gate.

use tailsight_analysis::closest;
use tailsight_compare::{Setting, Statistic};
use tailsight_model::Nanos;
use tailsight_model::time::parse_duration;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// What is wrong on which line, and its remedy.
pub(super) struct Mistake {
    pub line: usize,
    pub message: String,
}

/// One `key = value`.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub key: &'a str,
    pub value: &'a DeValue<'a>,
    pub line: usize,
    text: &'a str,
}

pub(super) fn line_of(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// In the order of the file, whose whole text is `text`.
pub(super) fn entries<'a>(text: &'a str, table: &'a DeTable<'a>) -> Vec<Entry<'a>> {
    let mut pairs: Vec<_> = table.iter().collect();
    pairs.sort_by_key(|(key, _)| key.span().start);
    (pairs.into_iter())
        .map(|(key, value)| Entry {
            key: key.get_ref(),
            value: value.get_ref(),
            line: line_of(text, key.span().start),
            text,
        })
        .collect()
}

impl<'a> Entry<'a> {
    pub(super) fn mistake(&self, message: String) -> Mistake {
        Mistake { line: self.line, message }
    }

    pub(super) fn unknown_key(&self, known: &[&str]) -> Mistake {
        let remedy = match closest(self.key, known.iter().copied()) {
            Some(key) => format!("Did you mean {key}?"),
            None => format!("The keys here are: {}", known.join(", ")),
        };
        self.mistake(format!("unknown key {:?}. {remedy}", self.key))
    }

    /// `example` is a value that would do.
    pub(super) fn table(&self, example: &str) -> Result<Vec<Entry<'a>>, Mistake> {
        let table = self.value.as_table().ok_or_else(|| self.needs("a table", example))?;
        Ok(entries(self.text, table))
    }

    /// The tables of a `[[key]]`, each as an entry of its own.
    pub(super) fn items(&self) -> Option<Vec<Entry<'a>>> {
        let item = |item: &'a Spanned<DeValue<'a>>| Entry {
            value: item.get_ref(),
            line: line_of(self.text, item.span().start),
            ..*self
        };
        Some(self.value.as_array()?.iter().map(item).collect())
    }

    pub(super) fn duration(&self) -> Result<Setting<Nanos>, Mistake> {
        let duration = self.value.as_str().and_then(parse_duration);
        duration.map(|value| self.setting(value)).ok_or_else(|| {
            self.needs("a duration with its unit (us, ms, s or min), in quotes", "\"200ms\"")
        })
    }

    /// A bare 0.5 could be a half or half of one per cent, so the sign is required.
    pub(super) fn share(&self) -> Result<Setting<f64>, Mistake> {
        (self.value.as_str())
            .and_then(|text| text.trim().strip_suffix('%')?.trim().parse::<f64>().ok())
            .filter(|percent| (0.0..=100.0).contains(percent))
            .map(|percent| self.setting(percent / 100.0))
            .ok_or_else(|| self.needs("a percentage from 0% to 100%, in quotes", "\"0.5%\""))
    }

    pub(super) fn flag(&self) -> Result<bool, Mistake> {
        self.value.as_bool().ok_or_else(|| self.needs("true or false", "true"))
    }

    pub(super) fn name(&self) -> Result<Setting<String>, Mistake> {
        let name = self.value.as_str().map(str::trim).filter(|name| !name.is_empty());
        let name = name.map(|name| self.setting(name.to_owned()));
        name.ok_or_else(|| self.needs("text in quotes", "\"POST /embed\""))
    }

    /// The key as a statistic. `others` are the other keys that may stand here.
    pub(super) fn statistic(&self, others: &[&str]) -> Result<Statistic, Mistake> {
        if self.key == "mean" {
            return Ok(Statistic::Mean);
        }
        let digits = self.key.strip_prefix(['p', 'P']).unwrap_or_default();
        let quoted = |key: String| {
            self.mistake(format!("write this percentile as \"{key}\", with the quotes"))
        };
        // TOML reads a bare `p99.9` as the key 9 in the table p99.
        let fraction = self.value.as_table().and_then(|table| table.keys().next());
        match (digits.parse::<f64>(), fraction) {
            (Ok(_), Some(fraction)) => Err(quoted(format!("p{digits}.{}", fraction.get_ref()))),
            (Ok(at), _) if at > 0.0 && at <= 100.0 => Ok(Statistic::Percentile(at)),
            (Ok(_), _) if digits.starts_with("99") => Err(quoted(format!("p99.{}", &digits[2..]))),
            _ => Err(self.unknown_key(&[&["p50", "p95", "p99", "mean"], others].concat())),
        }
    }

    fn setting<T>(&self, value: T) -> Setting<T> {
        Setting { value, line: self.line }
    }

    fn needs(&self, what: &str, example: &str) -> Mistake {
        self.mistake(format!("{} must be {what}, such as {example}", self.key))
    }
}
