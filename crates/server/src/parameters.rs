//! A URL's query. The page and the API take the same parameters, named as the flags are.

use std::ops::Range;
use std::str::FromStr;

use tailsight_analysis::closest;
use tailsight_model::Nanos;
use tailsight_model::time::{MAX_DURATION, MAX_INSTANT, SECOND, Unit, parse_duration};
use tailsight_report::number::timestamp;

use crate::error::Unanswered;

pub(crate) const RANGE: &[&str] = &["from", "to", "since"];
pub(crate) const BASELINE: [&str; 2] = ["baseline_from", "baseline_to"];
pub(crate) const SELECTION: &[&str] = &["percentile", "metric", "service", "by", "where"];

#[derive(Clone, Default)]
pub(crate) struct Parameters(Vec<(String, String)>);

impl Parameters {
    /// An empty value, as a form sends it, counts as none.
    pub(crate) fn parse(query: Option<&str>) -> Parameters {
        let pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned();
        Parameters(pairs.filter(|(_, value)| !value.trim().is_empty()).collect())
    }

    /// A slip in a name must not pass for an answer to the question that was meant.
    pub(crate) fn refuse_all_but(&self, known: &[&[&str]]) -> Result<(), Unanswered> {
        let known = known.concat();
        let Some((key, _)) = self.pairs().find(|(key, _)| !known.contains(key)) else {
            return Ok(());
        };
        let remedy = match closest(key, known.iter().copied()) {
            Some(name) => format!("Did you mean {name}?"),
            None if known.is_empty() => "This route takes none".to_owned(),
            None => format!("This route takes: {}", known.join(", ")),
        };
        Err(Unanswered::BadQuestion(format!("there is no parameter {key:?}. {remedy}")))
    }

    pub(crate) fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub(crate) fn all<'a>(&'a self, wanted: &str) -> impl Iterator<Item = &'a str> {
        self.pairs().filter_map(move |(key, value)| (key == wanted).then_some(value))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.all(key).last()
    }

    pub(crate) fn read<T, E: ToString>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Unanswered> {
        self.read_all(key, parse).map(|mut all| all.pop())
    }

    pub(crate) fn read_all<T, E: ToString>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, Unanswered> {
        let read = |text: &str| {
            parse(text.trim()).map_err(|remedy| {
                Unanswered::BadQuestion(format!("{key} cannot be {text:?}: {}", remedy.to_string()))
            })
        };
        self.all(key).map(read).collect()
    }

    pub(crate) fn percentile(&self) -> Result<f64, Unanswered> {
        let parse = |text: &str| {
            (f64::from_str(text).ok().filter(|number| (50.0..100.0).contains(number)))
                .ok_or("give a number from 50 to just under 100, such as 99.9")
        };
        Ok(self.read("percentile", parse)?.unwrap_or(99.0))
    }

    /// A pair such as [`BASELINE`].
    pub(crate) fn range(&self, keys: [&str; 2]) -> Result<Option<Range<Nanos>>, Unanswered> {
        match (self.read(keys[0], time)?, self.read(keys[1], time)?) {
            (None, None) => Ok(None),
            (Some(from), Some(to)) if from < to => Ok(Some(from..to)),
            _ => Err(Unanswered::BadQuestion(format!("give {}, and a later {}", keys[0], keys[1]))),
        }
    }

    pub(crate) fn only(&self, keys: &[&[&str]]) -> Parameters {
        let is_kept = |(key, _): &&(String, String)| keys.iter().any(|it| it.contains(&&**key));
        Parameters(self.0.iter().filter(is_kept).cloned().collect())
    }

    pub(crate) fn without(mut self, keys: &[&str]) -> Parameters {
        self.0.retain(|(key, _)| !keys.contains(&key.as_str()));
        self
    }

    pub(crate) fn with(self, key: &str, value: impl ToString) -> Parameters {
        self.without(&[key]).and(key, value)
    }

    /// Keeps the values that the key has already.
    pub(crate) fn and(mut self, key: &str, value: impl ToString) -> Parameters {
        self.0.push((key.to_owned(), value.to_string()));
        self
    }

    pub(crate) fn with_range(self, [from, to]: [&str; 2], range: &Range<Nanos>) -> Parameters {
        self.with(from, show_time(range.start)).with(to, show_time(range.end))
    }

    /// In place of whatever range it had.
    pub(crate) fn during(self, range: &Range<Nanos>) -> Parameters {
        self.without(RANGE).with_range(["from", "to"], range)
    }

    /// `path` has no slash at its start, so that links work behind a proxy's prefix.
    pub(crate) fn link(&self, path: &str) -> String {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish();
        // Times are easier to read, and to edit, with their colons.
        format!("{path}?{}", query.replace("%3A", ":")).trim_end_matches('?').to_owned()
    }
}

pub(crate) fn show_time(time: Nanos) -> String {
    timestamp(time).replace(".000Z", "Z")
}

pub(crate) fn time(text: &str) -> Result<Nanos, &'static str> {
    /// Seconds from here on would be after the year 5000.
    const FIRST_MILLISECONDS: f64 = 1e11;
    let time = match text.parse::<f64>() {
        Ok(..FIRST_MILLISECONDS) => Unit::Seconds.decimal(text.as_bytes()),
        Ok(_) => Unit::Milliseconds.decimal(text.as_bytes()),
        Err(_) => tailsight_formats::parse_timestamp(text),
    };
    (time.filter(|time| (0..=MAX_INSTANT).contains(time)))
        .ok_or("give a time such as 2026-03-01T09:30:00Z, or Unix time in seconds or milliseconds")
}

pub(crate) fn step(text: &str) -> Result<Nanos, &'static str> {
    Some(length(text)?).filter(|step| step % SECOND == 0).ok_or("give whole seconds, such as 5s")
}

pub(crate) fn length(text: &str) -> Result<Nanos, &'static str> {
    (parse_duration(text).filter(|length| (SECOND..=MAX_DURATION).contains(length)))
        .ok_or("give a duration from 1s to 366d with its unit, such as 15m")
}
