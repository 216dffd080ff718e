//! Calls whose refusals the caller wants to read for itself.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::header::{self, HeaderMap};
use reqwest::{Method, Url};

use super::{Endpoint, advice};
use crate::Error;

/// Shorter text is no secret, and hiding it would garble a message.
const MIN_SECRET_LEN: usize = 4;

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

pub struct Reply {
    pub status: u16,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
    /// What to tell the user, unless it is a success.
    pub refusal: Option<Error>,
}

#[derive(Clone)]
pub struct Login {
    user: String,
    password: String,
}

impl Login {
    pub fn new(user: String, password: String) -> Login {
        Login { user, password }
    }

    pub fn redact(&self, text: &str) -> String {
        without(text, [&self.password])
    }
}

impl Endpoint {
    pub async fn exchange(&self, call: &Call<'_>) -> Result<Reply, Error> {
        let mut url = self.join(call.path, call.query);
        if call.is_without_own_query {
            url.set_query(None);
        }
        let method = if call.body.is_some() { Method::POST } else { Method::GET };
        let mut request = self.client.request(method, url).timeout(call.timeout);
        if let Some(body) = call.body {
            request = request.body(body.to_owned());
        }
        if let Some(login) = call.login.filter(|_| !self.has_credentials()) {
            request = request.basic_auth(&login.user, Some(&login.password));
        }
        let (response, body) = self.receive(request).await?;
        let status = response.status();
        let seconds = response.headers().get(header::RETRY_AFTER);
        let seconds = seconds.and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let refusal = (!status.is_success()).then(|| Error::Refused {
            url: self.name.clone(),
            status,
            advice: self.redact(&advice(&response, &body)),
        });
        let retry_after = seconds.map(Duration::from_secs);
        Ok(Reply { status: status.as_u16(), retry_after, body, refusal })
    }

    /// A server's words without anything secret that it was sent.
    pub fn redact(&self, text: &str) -> String {
        without(text, &secrets(&self.url, &self.headers))
    }

    fn has_credentials(&self) -> bool {
        !self.url.username().is_empty()
            || self.url.query_pairs().any(|(key, _)| key == "user" || key == "password")
            || ["authorization", "x-clickhouse-user"]
                .iter()
                .any(|it| self.headers.contains_key(*it))
    }
}

fn secrets(url: &Url, headers: &HeaderMap) -> Vec<String> {
    let password = url.password().map(|it| percent_decode_str(it).decode_utf8_lossy());
    let query = url.query_pairs().filter(|(key, _)| key != "database").map(|(_, value)| value);
    let values = headers.values().filter_map(|value| value.to_str().ok());
    // `Bearer` is no secret, and a token may be quoted without it.
    let tokens = values.map(|value| value.split_once(' ').map_or(value, |(_, token)| token).into());
    password.into_iter().chain(query).chain(tokens).map(Into::into).collect()
}

fn without<'a>(text: &str, secrets: impl IntoIterator<Item = &'a String>) -> String {
    let secrets = secrets.into_iter().filter(|secret| secret.len() >= MIN_SECRET_LEN);
    secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "..."))
}
