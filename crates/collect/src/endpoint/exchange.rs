//! Calls whose refusals the caller wants to read for itself.

use std::time::Duration;

use reqwest::{Method, header};

use super::{Endpoint, advice, secrets};
use crate::Error;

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
        secrets::without(text, secrets::of_login(&self.user, &self.password))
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
        let redact = |words: &str| match call.login {
            Some(login) => self.redact(&login.redact(words)),
            None => self.redact(words),
        };
        let refusal = (!status.is_success()).then(|| Error::Refused {
            url: self.name.clone(),
            status,
            advice: advice(&response, &body, redact),
        });
        let retry_after = seconds.map(Duration::from_secs);
        Ok(Reply { status: status.as_u16(), retry_after, body, refusal })
    }

    fn has_credentials(&self) -> bool {
        !self.url.username().is_empty()
            || self.url.query_pairs().any(|(key, _)| key == "user" || key == "password")
            || ["authorization", "x-clickhouse-user"]
                .iter()
                .any(|it| self.headers.contains_key(*it))
    }
}
