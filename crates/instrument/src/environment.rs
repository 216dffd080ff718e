//! OpenTelemetry's environment variables.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Error;

pub(crate) struct Environment(BTreeMap<String, String>);

#[derive(Clone, Copy)]
pub(crate) struct Variable<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

impl Environment {
    pub(crate) fn of_process() -> Environment {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Environment(std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect())
    }

    /// An empty variable counts as unset.
    pub(crate) fn get(&self, name: &str) -> Option<Variable<'_>> {
        let (name, value) = self.0.get_key_value(name)?;
        Some(Variable { name, value: value.trim() }).filter(|variable| !variable.value.is_empty())
    }

    /// A setting of the exporter: the one for traces, or else the one for all signals.
    #[cfg(feature = "http")]
    pub(crate) fn otlp(&self, setting: &str) -> Option<Variable<'_>> {
        let named = |signal| self.get(&format!("OTEL_EXPORTER_OTLP_{signal}{setting}"));
        named("TRACES_").or_else(|| named(""))
    }

    /// The choice of an exporter counts only where the code has made none.
    pub(crate) fn is_switched_off(&self, has_destination: bool) -> bool {
        let is = |name, value| self.get(name).is_some_and(|variable| variable.is(value));
        is("OTEL_SDK_DISABLED", "true") || (!has_destination && is("OTEL_TRACES_EXPORTER", "none"))
    }

    /// One in how many ordinary requests to keep; `None` for no request at all.
    pub(crate) fn keep_one_in(&self) -> Result<Option<u32>, Error> {
        let Some(sampler) = self.get("OTEL_TRACES_SAMPLER") else { return Ok(Some(1)) };
        let name = sampler.value.to_ascii_lowercase();
        match (name.trim_start_matches("parentbased_"), self.get("OTEL_TRACES_SAMPLER_ARG")) {
            ("always_off", _) => Ok(None),
            ("always_on", _) | ("traceidratio", None) => Ok(Some(1)),
            ("traceidratio", Some(ratio)) => {
                let share = ratio.value.parse().ok().filter(|share| (0.0..=1.0).contains(share));
                let share: f64 = share.ok_or_else(|| ratio.refuse("a share from 0 to 1"))?;
                Ok((share > 0.0).then(|| share.recip().round() as u32))
            }
            _ => Err(sampler.refuse("always_on, always_off or traceidratio")),
        }
    }

    pub(crate) fn host_name(&self) -> Option<String> {
        let of_kernel = std::fs::read_to_string("/proc/sys/kernel/hostname").ok();
        let stated = || Some(self.get("HOSTNAME").or(self.get("COMPUTERNAME"))?.value.to_owned());
        of_kernel.map(|name| name.trim().to_owned()).or_else(stated)
    }
}

impl Variable<'_> {
    pub(crate) fn is(self, value: &str) -> bool {
        self.value.eq_ignore_ascii_case(value)
    }

    /// The value is not repeated: it may be a secret.
    pub(crate) fn refuse(self, expected: &str) -> Error {
        Error::new(format!("{} cannot be used: set it to {expected}, or unset it", self.name))
    }

    pub(crate) fn count(self) -> Result<usize, Error> {
        let count = self.value.parse().ok().filter(|&count| count > 0);
        count.ok_or_else(|| self.refuse("a whole number above 0"))
    }

    pub(crate) fn millis(self) -> Result<Duration, Error> {
        let millis = self.value.parse::<u32>().ok().filter(|&millis| millis > 0);
        let millis = millis.ok_or_else(|| self.refuse("a whole number of milliseconds above 0"))?;
        Ok(Duration::from_millis(millis.into()))
    }

    /// `key=value,key=value`, with percent-encoding.
    pub(crate) fn pairs(self) -> Result<Vec<(String, String)>, Error> {
        let pair = |text: &str| {
            let (key, value) = text.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
            Some((percent_decoded(key.trim()), percent_decoded(value.trim())))
        };
        let pairs = self.value.split(',').filter(|text| !text.trim().is_empty()).map(pair);
        pairs
            .collect::<Option<_>>()
            .ok_or_else(|| self.refuse("a list such as key=value,key=value"))
    }
}

fn percent_decoded(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next().unwrap_or("").as_bytes().to_vec();
    for piece in pieces {
        let digits = piece.get(..2).filter(|digits| !digits.starts_with('+'));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].iter().chain(&piece.as_bytes()[2..])),
            None => bytes.extend(b"%".iter().chain(piece.as_bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
