//! What the user gave to get into their servers, and how it is kept out of messages.

use std::cmp::Reverse;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use rustls::pki_types::CertificateDer;
use tailsight_report::Flag;

use crate::{Error, tls};

/// Shorter values are flags and versions, and hiding them would garble a message.
const MIN_SECRET_LEN: usize = 4;

#[derive(Clone, Default)]
pub struct Access {
    pub(crate) headers: HeaderMap,
    pub(crate) authorities: Vec<CertificateDer<'static>>,
    /// The flag that gives these servers their headers, if it is not the usual one.
    pub(crate) flag: Option<Flag>,
}

impl Access {
    /// Each header is `Name: value`.
    pub fn new(headers: &[String], ca_file: Option<&Path>) -> Result<Access, Error> {
        Access::given_by(Flag::Header, headers, ca_file)
    }

    /// For servers whose headers have a flag of their own.
    pub fn given_by(
        flag: Flag,
        headers: &[String],
        ca_file: Option<&Path>,
    ) -> Result<Access, Error> {
        let mut access = Access { flag: Some(flag), ..Access::default() };
        for (idx, line) in headers.iter().enumerate() {
            let (name, value) = parse_header(line).map_err(|reason| Error::BadHeader {
                place: format!("{flag} number {}", idx + 1),
                reason,
            })?;
            access.headers.append(name, value);
        }
        access.authorities = ca_file.map(tls::read_authorities).transpose()?.unwrap_or_default();
        Ok(access)
    }
}

/// The error completes a sentence about the header.
pub fn parse_header(line: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parsed = line.split_once(':').and_then(|(name, value)| {
        let value = Some(value.trim()).filter(|value| !value.is_empty())?;
        Some((name.trim().parse::<HeaderName>().ok()?, value.parse::<HeaderValue>().ok()?))
    });
    let (name, mut value) = parsed.ok_or(
        "is not a header; it is not shown, as it may hold a secret. Write it as 'Name: value'",
    )?;
    if name == header::CONTENT_LENGTH || name == header::TRANSFER_ENCODING {
        return Err("gives the body's length, which is set for each request. Leave it out");
    }
    value.set_sensitive(true);
    Ok((name, value))
}

/// The headers in the file or variable `place`, one a line, with `#` before a comment.
pub fn header_lines(text: &str, place: &str) -> Result<Vec<String>, Error> {
    let checked = |(line, nth): (&str, usize)| match parse_header(line) {
        Ok(_) => Ok(line.to_owned()),
        Err(reason) => Err(Error::BadHeader { place: format!("line {nth} of {place}"), reason }),
    };
    // After a comment, a lone carriage return would otherwise hide the headers that follow.
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim).zip(1..);
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(checked).collect()
}

/// A user and a password, for HTTP's basic authentication.
#[derive(Clone)]
pub struct Login {
    pub(crate) authorization: HeaderValue,
    pub(crate) secrets: Vec<String>,
}

impl Login {
    pub fn new(user: impl AsRef<[u8]>, password: impl AsRef<[u8]>) -> Login {
        let encoded = STANDARD.encode([user.as_ref(), b":", password.as_ref()].concat());
        let mut authorization = HeaderValue::try_from(format!("Basic {encoded}"))
            .expect("a header takes any of base64's digits");
        authorization.set_sensitive(true);
        let password = String::from_utf8_lossy(password.as_ref()).into_owned();
        Login { authorization, secrets: vec![password, encoded.trim_end_matches('=').to_owned()] }
    }

    pub fn redact(&self, text: &str) -> String {
        redact(text, &self.secrets)
    }
}

/// The values, and their parts, since a server may quote one cookie or token alone.
pub(crate) fn secrets_in(headers: &HeaderMap) -> Vec<String> {
    let mut secrets = Vec::new();
    for (name, value) in headers {
        let value = String::from_utf8_lossy(value.as_bytes());
        // A scheme, such as `Bearer`, is no secret.
        let has_scheme = name == header::AUTHORIZATION || name == header::PROXY_AUTHORIZATION;
        let value = value.split_once(' ').filter(|_| has_scheme).map_or(&*value, |(_, rest)| rest);
        secrets.extend(value.split([' ', ';', ',', '=']).chain([value]).map(str::to_owned));
    }
    secrets
}

pub(crate) fn redact(text: &str, secrets: &[String]) -> String {
    let mut secrets: Vec<_> = secrets.iter().filter(|it| it.len() >= MIN_SECRET_LEN).collect();
    // One may be a part of another.
    secrets.sort_by_key(|secret| Reverse(secret.len()));
    secrets.iter().fold(text.to_owned(), |text, secret| text.replace(*secret, "***"))
}
