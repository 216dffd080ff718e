//! Fetches from a server, and posts to it.

use std::time::Duration;

use reqwest::{Client, RequestBuilder, Url, header, redirect};
use tailsight_report::Flag;

use crate::access::{Access, Login};
use crate::address::{Address, is_loopback};
use crate::connector::CONNECT_TIMEOUT;
use crate::error::{Error, check_credentials_of};
use crate::failure::FailureKind;
use crate::{USER_AGENT, tls};

const MAX_REDIRECTS: usize = 5;
const MAX_REPLY_MIB: usize = 64;

#[derive(Clone)]
pub struct Endpoint {
    address: Address,
    client: Client,
    header_flag: Flag,
}

#[derive(Clone, Copy, Default)]
pub struct Call<'a> {
    pub path: &'a str,
    pub query: &'a [(&'a str, &'a str)],
    /// Leaves out the query that the user's URL has.
    pub is_without_own_query: bool,
    /// It is posted. Without one, the call is a GET.
    pub body: Option<&'a str>,
    /// Sent unless the URL or a header has credentials.
    pub login: Option<&'a Login>,
    pub timeout: Duration,
}

pub struct Response {
    pub status: u16,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
    /// What to tell the user, unless it is a success.
    pub refusal: Option<Error>,
}

impl Endpoint {
    pub fn new(text: &str, access: &Access) -> Result<Endpoint, Error> {
        let address = Address::http(text, access)?;
        let authorities = address.has_tls().then_some(&address.authorities[..]);
        let tls = tls::client_config(authorities, &[tls::HTTP_2, tls::HTTP_1]);
        // The user's headers go with every request, so no request may leave the origin they named.
        let origin = address.url.origin();
        let same_origin_only = redirect::Policy::custom(move |attempt| {
            let is_within = attempt.previous().len() <= MAX_REDIRECTS;
            let follows = is_within && attempt.url().origin() == origin;
            if follows { attempt.follow() } else { attempt.stop() }
        });
        let builder = Client::builder()
            .tls_backend_preconfigured(tls.map_err(|it| Error::no_trust(address.name(), &it))?)
            .user_agent(USER_AGENT)
            .default_headers(address.headers().clone())
            .redirect(same_origin_only)
            .referer(false)
            .connect_timeout(CONNECT_TIMEOUT);
        let builder = if is_loopback(address.host()) { builder.no_proxy() } else { builder };
        let client = builder.build().map_err(|it| unreachable(&address, it))?;
        Ok(Endpoint { client, address, header_flag: access.flag.unwrap_or(Flag::Header) })
    }

    /// The URL without credentials and query, which is safe to show and to store.
    pub fn name(&self) -> &str {
        self.address.name()
    }

    /// The same address, named by its origin alone: a webhook's path is often its secret.
    pub fn with_secret_path(self) -> Endpoint {
        Endpoint { address: self.address.with_secret_path(), ..self }
    }

    /// A server's words without anything secret that it was sent.
    pub fn redact(&self, text: &str) -> String {
        self.address.redact(text)
    }

    /// Asks for `path` under this address, or for the address itself if `path` is empty.
    pub async fn get(
        &self,
        path: &str,
        query: &[(&str, &str)],
        accept: &str,
        timeout: Duration,
    ) -> Result<Vec<u8>, Error> {
        let request = self.client.get(self.join(path, query)).header(header::ACCEPT, accept);
        self.body_of(request.timeout(timeout)).await
    }

    pub async fn post_json(
        &self,
        path: &str,
        body: &serde_json::Value,
        timeout: Duration,
    ) -> Result<Vec<u8>, Error> {
        let request = self.client.post(self.join(path, &[])).body(body.to_string());
        self.body_of(request.header(header::CONTENT_TYPE, "application/json").timeout(timeout))
            .await
    }

    pub async fn post_protobuf(
        &self,
        path: &str,
        body: Vec<u8>,
        timeout: Duration,
    ) -> Result<Vec<u8>, Error> {
        let request = self.client.post(self.join(path, &[])).body(body).timeout(timeout);
        self.body_of(request.header(header::CONTENT_TYPE, "application/x-protobuf")).await
    }

    pub async fn post_form(
        &self,
        path: &str,
        form: &[(&str, String)],
        timeout: Duration,
    ) -> Result<Vec<u8>, Error> {
        self.body_of(self.client.post(self.join(path, &[])).form(form).timeout(timeout)).await
    }

    /// For a caller that wants to read a refusal for itself.
    pub async fn call(&self, call: &Call<'_>) -> Result<Response, Error> {
        let mut url = self.join(call.path, call.query);
        if call.is_without_own_query {
            url.set_query(None);
        }
        let mut request = match call.body {
            Some(body) => self.client.post(url).body(body.to_owned()),
            None => self.client.get(url),
        };
        if let Some(login) = call.login.filter(|_| !self.has_credentials()) {
            request = request.header(header::AUTHORIZATION, &login.authorization);
        }
        self.send(request.timeout(call.timeout), call.login).await
    }

    pub fn unexpected(&self, message: impl Into<String>) -> Error {
        Error::Unexpected { url: self.name().to_owned(), message: message.into() }
    }

    fn join(&self, path: &str, query: &[(&str, &str)]) -> Url {
        let mut url = self.address.url.clone();
        if !path.is_empty() {
            url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    fn has_credentials(&self) -> bool {
        let is_sent = |name: &&str| self.address.headers().contains_key(*name);
        ["authorization", "x-clickhouse-user"].iter().any(is_sent)
            || self.address.url.query_pairs().any(|(key, _)| key == "user" || key == "password")
    }

    async fn body_of(&self, request: RequestBuilder) -> Result<Vec<u8>, Error> {
        let Response { refusal, body, .. } = self.send(request, None).await?;
        refusal.map_or(Ok(body), Err)
    }

    async fn send(
        &self,
        request: RequestBuilder,
        login: Option<&Login>,
    ) -> Result<Response, Error> {
        let (url, failed) = (|| self.name().to_owned(), |it| unreachable(&self.address, it));
        let (mut response, mut body) = (request.send().await.map_err(failed)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > MAX_REPLY_MIB << 20 {
                return Err(Error::TooLarge { url: url(), limit_mib: MAX_REPLY_MIB });
            }
            body.extend_from_slice(&chunk);
        }
        let (status, seconds) = (response.status(), response.headers().get(header::RETRY_AFTER));
        let retry_after =
            seconds.and_then(|it| it.to_str().ok()?.parse().ok().map(Duration::from_secs));
        let advice = (!status.is_success()).then(|| self.advice(&response, &body, login));
        let refusal = advice.map(|advice| Error::Refused { url: url(), status, advice });
        Ok(Response { status: status.as_u16(), retry_after, body, refusal })
    }

    fn advice(&self, response: &reqwest::Response, body: &[u8], login: Option<&Login>) -> String {
        let quote = |words: &str| {
            self.address.quote(&login.map_or(words.to_owned(), |login| login.redact(words)))
        };
        if response.status().is_redirection() {
            let location = response.headers().get(header::LOCATION).and_then(|it| it.to_str().ok());
            let target = location.and_then(|location| response.url().join(location).ok());
            let target = target.map_or("an unreadable address".to_owned(), |url| {
                let origin = url.origin().ascii_serialization();
                quote(&format!("{origin}{}", url.path().trim_end_matches('/')))
            });
            return format!(
                "It redirects to {target}, where your credentials are not sent. If that is the \
                 right address, give it instead"
            );
        }
        if FailureKind::Http(response.status().as_u16()).is_denial() {
            return check_credentials_of(self.header_flag);
        }
        // Prometheus and Triton both explain themselves under this key.
        let reply: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        match reply["error"].as_str() {
            Some(error) => format!("It says: {}", quote(error)),
            None => "Check the port and the path".to_owned(),
        }
    }
}

/// A server that is given twice is read once, or its requests would count twice.
pub fn distinct(mut endpoints: Vec<Endpoint>) -> Vec<Endpoint> {
    let mut seen = std::collections::BTreeSet::new();
    endpoints.retain(|it| seen.insert((it.name().to_owned(), it.address.query().to_owned())));
    endpoints
}

fn unreachable(address: &Address, error: reqwest::Error) -> Error {
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    Error::unreachable(address.name(), cause.to_string(), None)
}
