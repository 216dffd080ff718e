//! A server's address and the user's headers. Secrets leave this file only inside a request.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::Error;

/// Shorter values are flags and versions, and hiding them would shred a message.
const MIN_SECRET_CHARS: usize = 4;

#[derive(Clone)]
pub(crate) struct Address {
    scheme: String,
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
    /// As the `Host` header has it.
    pub authority: String,
    pub path: String,
    /// With its `?`, or empty.
    pub query: String,
    pub headers: HeaderMap,
    /// Longest first, so that a part does not spoil the match of the whole.
    secrets: Vec<String>,
}

impl Address {
    pub(crate) fn new(text: &str, headers: &[String]) -> Result<Address, Error> {
        let url = parse_url(text).map_err(|reason| Error::BadUrl { reason })?;
        let host = url.host_str().unwrap_or_default();
        let mut address = Address {
            scheme: url.scheme().to_owned(),
            host: host.trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(if url.scheme().ends_with('s') { 443 } else { 80 }),
            authority: url.port().map_or(host.to_owned(), |port| format!("{host}:{port}")),
            path: if url.path().is_empty() { "/" } else { url.path() }.to_owned(),
            query: url.query().map_or(String::new(), |query| format!("?{query}")),
            headers: HeaderMap::new(),
            secrets: Vec::new(),
        };
        for (idx, line) in headers.iter().enumerate() {
            let (name, value) =
                parse_header(line).map_err(|reason| Error::BadHeader { nth: idx + 1, reason })?;
            address.add_header(name, value);
        }
        if !url.username().is_empty() || url.password().is_some() {
            let [user, password] = [url.username(), url.password().unwrap_or_default()]
                .map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
            let basic = format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
            if let (false, Ok(value)) =
                (address.headers.contains_key(header::AUTHORIZATION), basic.parse())
            {
                address.add_header(header::AUTHORIZATION, value);
            }
            address.secrets.extend([user, password]);
        }
        let as_sent = url.query().unwrap_or_default().split(['&', '=']).map(str::to_owned);
        address.secrets.extend(as_sent.chain(url.query_pairs().map(|(_, value)| value.into())));
        address.secrets.retain(|secret| secret.len() >= MIN_SECRET_CHARS);
        address.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Ok(address)
    }

    fn add_header(&mut self, name: HeaderName, mut value: HeaderValue) {
        let text = String::from_utf8_lossy(value.as_bytes());
        self.secrets.extend(text.split([' ', ';', ',', '=']).map(str::to_owned));
        value.set_sensitive(true);
        self.headers.append(name, value);
    }

    pub(crate) fn has_tls(&self) -> bool {
        self.scheme.ends_with('s')
    }

    pub(crate) fn is_grpc(&self) -> bool {
        self.scheme.starts_with("grpc")
    }

    /// The URL of `path` on this server, safe to show and to store.
    pub(crate) fn name(&self, path: &str) -> String {
        format!("{}://{}{}", self.scheme, self.authority, path.trim_end_matches('/'))
    }

    /// A server's words, which may quote what it was sent.
    pub(crate) fn without_secrets(&self, text: &str) -> String {
        let text = self.secrets.iter().fold(text.to_owned(), |text, it| text.replace(it, "***"));
        format!("{:.300}", text.trim())
    }
}

fn parse_url(text: &str) -> Result<Url, String> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    if !matches!(scheme.as_deref(), Some("http" | "https" | "grpc" | "grpcs")) {
        return Err("it does not start with http://, https://, grpc:// or grpcs://".to_owned());
    }
    let url = Url::parse(text).map_err(|error| error.to_string())?;
    if url.host_str().is_none_or(str::is_empty) {
        return Err("it names no host".to_owned());
    }
    // `http://user:12/34@host` parses, with the password as its port and path.
    if [Some(url.path()), url.query(), url.fragment()].iter().flatten().any(|p| p.contains('@')) {
        return Err("it has an @ after the host, which must be written %40".to_owned());
    }
    Ok(url)
}

fn parse_header(line: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parsed = line.split_once(':').and_then(|(name, value)| {
        let value = Some(value.trim()).filter(|value| !value.is_empty())?;
        Some((name.trim().parse::<HeaderName>().ok()?, value.parse().ok()?))
    });
    let (name, value) = parsed.ok_or("is not of the form 'Name: value', on one line")?;
    if name == header::CONTENT_LENGTH || name == header::TRANSFER_ENCODING {
        return Err("gives the body's length, which is set for each request. Leave it out");
    }
    if name == header::ACCEPT_ENCODING && value != "identity" {
        return Err("asks for compressed replies, in which no token can be seen. Leave it out");
    }
    Ok((name, value))
}
