//! A server's address, with the credentials that are sent to it.

use std::net::IpAddr;

use http::{HeaderMap, header};
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use url::{Position, Url};

use crate::Error;
use crate::access::{Access, Login, redact, secrets_in};

const MAX_QUOTED_CHARS: usize = 300;
const HTTP_EXAMPLE: &str = "http://HOST:PORT/PATH";
pub(crate) const MODEL_EXAMPLE: &str =
    "http://localhost:8000/v1/chat/completions or grpc://localhost:8001/MODEL";

/// It holds secrets, so it has no `Debug`.
#[derive(Clone)]
pub struct Address {
    /// Its user and password have moved to `headers`.
    pub(crate) url: Url,
    pub(crate) authorities: Vec<CertificateDer<'static>>,
    name: String,
    headers: HeaderMap,
    secrets: Vec<String>,
}

impl Address {
    pub fn http(text: &str, access: &Access) -> Result<Address, Error> {
        let url = parse(text, &["http", "https"]);
        let url = url.map_err(|reason| Error::BadUrl { reason, example: HTTP_EXAMPLE })?;
        Ok(Address::new(url, access))
    }

    pub fn http_or_grpc(text: &str, access: &Access) -> Result<Address, Error> {
        let url = parse(text, &["http", "https", "grpc", "grpcs"]);
        let url = url.map_err(|reason| Error::BadUrl { reason, example: MODEL_EXAMPLE })?;
        Ok(Address::new(url, access))
    }

    fn new(mut url: Url, access: &Access) -> Address {
        let Access { mut headers, authorities, .. } = access.clone();
        let mut secrets = secrets_in(&headers);
        if !url.username().is_empty() || url.password().is_some() {
            let [user, password] = [url.username(), url.password().unwrap_or_default()]
                .map(|part| percent_decode_str(part).collect::<Vec<u8>>());
            let login = Login::new(&user, password);
            // Headers go to every URL of a command. One with its own login needs no other's token.
            headers.insert(header::AUTHORIZATION, login.authorization);
            // A token is often given as the user.
            secrets.push(String::from_utf8_lossy(&user).into_owned());
            secrets.extend(login.secrets);
            // These fail only without a host.
            let _ = (url.set_username(""), url.set_password(None));
        }
        // ClickHouse's messages make no sense without the name of the database.
        let pairs = url.query().unwrap_or_default().split('&');
        let pairs = pairs.filter(|pair| !pair.starts_with("database="));
        secrets.extend(pairs.flat_map(|pair| pair.split('=')).map(str::to_owned));
        let decoded = url.query_pairs().filter(|(key, _)| key != "database");
        secrets.extend(decoded.map(|(_, value)| value.into_owned()));
        let name = url[..Position::AfterPath].trim_end_matches('/').to_owned();
        Address { url, authorities, name, headers, secrets }
    }

    /// The same address, named by its origin alone: a webhook's path is often its secret.
    pub(crate) fn with_secret_path(mut self) -> Address {
        self.secrets.push(self.url.path().trim_end_matches('/').to_owned());
        Address { name: self.name_of(""), ..self }
    }

    /// The URL without credentials and query, which is safe to show and to store.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same for another path on this server.
    pub fn name_of(&self, path: &str) -> String {
        format!("{}{}", &self.url[..Position::BeforePath], path.trim_end_matches('/'))
    }

    pub fn has_tls(&self) -> bool {
        self.url.scheme().ends_with('s')
    }

    pub fn is_grpc(&self) -> bool {
        self.url.scheme().starts_with("grpc")
    }

    /// An IPv6 address has no brackets here.
    pub fn host(&self) -> &str {
        self.url.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.url.port().unwrap_or(if self.has_tls() { 443 } else { 80 })
    }

    /// As the `Host` header has it.
    pub fn authority(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    pub fn path(&self) -> &str {
        if self.url.path().is_empty() { "/" } else { self.url.path() }
    }

    /// With its `?`, or empty. It is only for sending.
    pub fn query(&self) -> &str {
        &self.url[Position::AfterPath..Position::AfterQuery]
    }

    /// The user's, and the URL's login. They are only for sending.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// A server's words without anything secret that it was sent.
    pub fn redact(&self, text: &str) -> String {
        redact(text, &self.secrets)
    }

    /// The start of them. The cut comes last, since half a secret would not be recognised.
    pub fn quote(&self, text: &str) -> String {
        format!("{:.MAX_QUOTED_CHARS$}", self.redact(text).trim())
    }
}

/// Whether an input names a server and not a file.
pub fn is_url(text: &str) -> bool {
    let scheme = text.split_once("://").map_or("", |(scheme, _)| scheme);
    !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// What [`Address::name`] would be, if `text` is a URL.
pub fn public_url(text: &str) -> Option<String> {
    Address::http_or_grpc(text, &Access::default()).ok().map(|address| address.name)
}

pub fn is_loopback(host: &str) -> bool {
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || ip.is_ok_and(|ip| ip.is_loopback())
}

fn parse(text: &str, schemes: &[&str]) -> Result<Url, String> {
    let scheme = text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    if !scheme.is_some_and(|scheme| schemes.contains(&&*scheme)) {
        return Err(format!("it does not start with {}://", schemes.join(":// or ")));
    }
    let url = Url::parse(text).map_err(|error| error.to_string())?;
    if url.host_str().is_none_or(str::is_empty) {
        return Err("it names no host".to_owned());
    }
    // `http://user:12/34@host` parses, with the password as its port and path.
    if url[Position::BeforePath..].contains('@') {
        return Err("it has an @ after the host".to_owned());
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(url: &str, headers: &[&str]) -> Address {
        let headers: Vec<_> = headers.iter().map(|it| it.to_string()).collect();
        Address::http_or_grpc(url, &Access::new(&headers, None).unwrap()).unwrap()
    }

    #[test]
    fn a_name_has_no_login_query_or_fragment() {
        for (url, name) in [
            ("HTTPS://me:pw@Host:443/v1/?key=1#x", Some("https://host/v1")),
            ("http://:pw@[::1]:8000", Some("http://[::1]:8000")),
            ("grpcs://me@host:8001/model?key=1", Some("grpcs://host:8001/model")),
            ("http://me:12/34@host", None),
            ("grpc:///model", None),
            ("ftp://host", None),
        ] {
            assert_eq!(public_url(url).as_deref(), name, "{url}");
        }
        assert!(Address::http("grpc://host", &Access::default()).is_err());
    }

    #[test]
    fn a_url_with_a_login_does_not_get_the_token_of_the_others() {
        let address = address("http://me:a%2Fb@host", &["Authorization: Bearer token"]);
        let sent = Vec::from_iter(address.headers().get_all(header::AUTHORIZATION));
        assert_eq!(sent, ["Basic bWU6YS9i"]);
    }

    #[test]
    fn each_secret_is_hidden_in_each_spelling() {
        let url = "http://robot:a%2Fb%2Fc@host/hook?database=otel&k=x%20y%20z&baretoken";
        let address = address(url, &["Authorization: Bearer abcd", "Cookie: a=first; b=second"]);
        let words = "robot a/b/c cm9ib3Q6YS9iL2M= x%20y%20z x y z baretoken second /hook";
        assert_eq!(address.redact(words), "*** *** ***= *** *** *** *** /hook");
        assert_eq!(address.redact("Bearer abcd, database otel"), "Bearer ***, database otel");
        let webhook = address.with_secret_path();
        assert_eq!((webhook.name(), &*webhook.redact("at /hook")), ("http://host", "at ***"));
    }
}
