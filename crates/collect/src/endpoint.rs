//! A server's address, and the way to call it. Secrets stay in this module: all that leaves it is
//! [`Endpoint::name`].

pub(crate) mod exchange;
mod secrets;

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Client, RequestBuilder, Response, Url, redirect};

use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 5;
const MAX_REPLY_MIB: usize = 64;

/// What the user gave to get into their servers.
#[derive(Clone, Default)]
pub struct Access {
    headers: HeaderMap,
    authorities: Vec<Certificate>,
}

impl Access {
    /// Each header is `Name: value`.
    pub fn new(headers: &[String], ca_file: Option<&Path>) -> Result<Access, Error> {
        let mut access = Access::default();
        for (idx, line) in headers.iter().enumerate() {
            let (name, value) = parse_header(line).ok_or(Error::BadHeader { nth: idx + 1 })?;
            access.headers.append(name, value);
        }
        if let Some(path) = ca_file {
            access.authorities = read_certificates(path)
                .map_err(|reason| Error::BadCaFile { path: path.to_owned(), reason })?;
        }
        Ok(access)
    }
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':').filter(|(_, value)| !value.trim().is_empty())?;
    let mut value = HeaderValue::from_str(value.trim()).ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}

fn read_certificates(path: &Path) -> Result<Vec<Certificate>, String> {
    let pem = std::fs::read(path).map_err(|error| error.to_string())?;
    let certificates = Certificate::from_pem_bundle(&pem).map_err(|error| root_cause(&error))?;
    if certificates.is_empty() { Err("it holds no certificate".into()) } else { Ok(certificates) }
}

#[derive(Clone)]
pub struct Endpoint {
    url: Url,
    name: String,
    client: Client,
    headers: HeaderMap,
}

impl Endpoint {
    pub fn new(text: &str, access: &Access) -> Result<Endpoint, Error> {
        let url = parse_url(text).map_err(|reason| Error::BadUrl { reason })?;
        let name = public_name(&url);
        match client(&url, access) {
            Ok(client) => Ok(Endpoint { url, name, client, headers: access.headers.clone() }),
            Err(error) => {
                let remedy = "Give the certificate of its authority with --ca-file";
                Err(Error::Unreachable { url: name, reason: root_cause(&error), remedy })
            }
        }
    }

    /// Whether an input names a server and not a file.
    pub fn is_url(text: &str) -> bool {
        let scheme = text.split_once("://").map_or("", |(scheme, _)| scheme);
        !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())
    }

    /// What [`Endpoint::name`] would be, if `text` is a URL.
    pub fn name_of(text: &str) -> Option<String> {
        parse_url(text).ok().map(|url| public_name(&url))
    }

    /// The URL without credentials and query, which is safe to show and to store.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same address, named by its origin alone: a webhook's path is often its secret.
    pub fn with_secret_path(self) -> Endpoint {
        Endpoint { name: self.url.origin().ascii_serialization(), ..self }
    }

    /// Asks for `path` under this address, or for the address itself if `path` is empty.
    pub(crate) async fn get(
        &self,
        path: &str,
        query: &[(&str, &str)],
        accept: &str,
        timeout: Duration,
    ) -> Result<Vec<u8>, Error> {
        let request = self.client.get(self.join(path, query)).header(header::ACCEPT, accept);
        self.send(request.timeout(timeout)).await
    }

    pub async fn post_json(
        &self,
        path: &str,
        body: &serde_json::Value,
        timeout: Duration,
    ) -> Result<Vec<u8>, Error> {
        let request = self.client.post(self.join(path, &[])).body(body.to_string());
        self.send(request.header(header::CONTENT_TYPE, "application/json").timeout(timeout)).await
    }

    pub(crate) async fn post_form(
        &self,
        path: &str,
        form: &[(&str, String)],
        timeout: Duration,
    ) -> Result<Vec<u8>, Error> {
        self.send(self.client.post(self.join(path, &[])).form(form).timeout(timeout)).await
    }

    pub(crate) fn unexpected(&self, message: impl Into<String>) -> Error {
        Error::Unexpected { url: self.name.clone(), message: message.into() }
    }

    fn join(&self, path: &str, query: &[(&str, &str)]) -> Url {
        let mut url = self.url.clone();
        if !path.is_empty() {
            url.set_path(&format!("{}/{path}", self.url.path().trim_end_matches('/')));
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    async fn receive(&self, request: RequestBuilder) -> Result<(Response, Vec<u8>), Error> {
        let mut response = request.send().await.map_err(|error| self.unreachable(error))?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(error))? {
            if body.len() + chunk.len() > MAX_REPLY_MIB << 20 {
                return Err(Error::TooLarge { url: self.name.clone(), limit_mib: MAX_REPLY_MIB });
            }
            body.extend_from_slice(&chunk);
        }
        Ok((response, body))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Vec<u8>, Error> {
        let (response, body) = self.receive(request).await?;
        if !response.status().is_success() {
            let advice = advice(&response, &body, |words| self.redact(words));
            return Err(Error::Refused {
                url: self.name.clone(),
                status: response.status(),
                advice,
            });
        }
        Ok(body)
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        let reason = root_cause(&error.without_url());
        let remedy = if reason.contains("certificate") {
            "Check the host name, and give the certificate of its authority with --ca-file"
        } else {
            "Check the address, and that the server is up"
        };
        Error::Unreachable { url: self.name.clone(), reason, remedy }
    }
}

/// A server that is given twice is read once, or its requests would count twice.
pub fn distinct(mut endpoints: Vec<Endpoint>) -> Vec<Endpoint> {
    let mut seen = std::collections::BTreeSet::new();
    endpoints.retain(|it| seen.insert((it.name.clone(), it.url.query().map(str::to_owned))));
    endpoints
}

fn parse_url(text: &str) -> Result<Url, String> {
    if !Endpoint::is_url(text) {
        return Err("it does not start with http:// or https://".to_owned());
    }
    let url = Url::parse(text).map_err(|error| error.to_string())?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(format!("{}:// is not supported", url.scheme()));
    }
    // `http://user:12/34@host` parses, with the password as its port and path.
    if [Some(url.path()), url.query(), url.fragment()].iter().flatten().any(|p| p.contains('@')) {
        return Err("it has an @ after the host".to_owned());
    }
    Ok(url)
}

fn public_name(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
}

fn client(url: &Url, access: &Access) -> reqwest::Result<Client> {
    // The other provider needs a long C build, for post-quantum key exchange. An error here only
    // says that a provider is installed already.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // The user's headers go with every request, so no request may leave the origin they named.
    let origin = url.origin();
    let same_origin_only = redirect::Policy::custom(move |attempt| {
        let follows = attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS;
        if follows { attempt.follow() } else { attempt.stop() }
    });
    let mut builder = Client::builder()
        .user_agent(concat!("tailsight/", env!("CARGO_PKG_VERSION")))
        .default_headers(access.headers.clone())
        .redirect(same_origin_only)
        .referer(false)
        .connect_timeout(CONNECT_TIMEOUT);
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
        builder = builder.no_proxy();
    }
    let authorities = access.authorities.iter().cloned();
    match url.scheme() {
        "https" => builder.tls_certs_merge(authorities).build(),
        // Plain HTTP must work in a container that has no system certificates.
        _ => builder.tls_certs_only([]).build(),
    }
}

fn advice(response: &Response, body: &[u8], redact: impl Fn(&str) -> String) -> String {
    let status = response.status();
    if status.is_redirection() {
        let location = response.headers().get(header::LOCATION).and_then(|it| it.to_str().ok());
        let target = location.and_then(|location| response.url().join(location).ok());
        let target =
            target.map_or("an unreadable address".to_owned(), |url| redact(&public_name(&url)));
        return format!(
            "It redirects to {target}, where your credentials are not sent. If that is the right \
             address, give it instead"
        );
    }
    if matches!(status.as_u16(), 401 | 403 | 407) {
        // Such a reply may quote the credentials, so it is not shown.
        return "Check the credentials, given as --header 'Authorization: Bearer TOKEN'".to_owned();
    }
    // Prometheus and Triton both explain themselves under this key.
    let reply: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    match reply["error"].as_str() {
        // The cut comes last, since half a secret would not be recognised.
        Some(error) => format!("It says: {:.300}", redact(error)),
        None => "Check the port and the path".to_owned(),
    }
}

fn root_cause(error: &reqwest::Error) -> String {
    let mut cause: &dyn std::error::Error = error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    cause.to_string()
}
