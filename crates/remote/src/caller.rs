//! Calls to one server, repeated while the fault may pass.

use std::time::Duration;

use tailsight_net::{Call, Endpoint, Response};

use crate::Error;

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const GET_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const MAX_QUOTED_CHARS: usize = 400;

pub(crate) struct Caller {
    pub server: Endpoint,
    pub retries: u32,
}

impl Caller {
    pub(crate) fn new(server: Endpoint) -> Caller {
        Caller { server, retries: 4 }
    }

    /// The last reply, whatever its status. `is_transient` knows the server's own transient faults.
    pub(crate) async fn call(
        &self,
        call: &Call<'_>,
        is_transient: impl Fn(&Response) -> bool,
    ) -> Result<Response, Error> {
        for attempt in 0..self.retries {
            let asked_for = match self.server.call(call).await {
                Ok(reply) if is_busy(&reply) || is_transient(&reply) => reply.retry_after,
                Err(tailsight_net::Error::Unreachable { .. }) => None,
                outcome => return Ok(outcome?),
            };
            let pause = asked_for.unwrap_or(FIRST_PAUSE * (1 << attempt));
            tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
        }
        Ok(self.server.call(call).await?)
    }

    /// What the server says to a question that only one kind of store understands. An address
    /// that is down is not tried again: it may be no store at all.
    pub(crate) async fn probe(&self, call: Call<'_>) -> Option<Vec<u8>> {
        let call = Call { timeout: PROBE_TIMEOUT, ..call };
        let reply = match self.server.call(&call).await.ok()? {
            reply if is_busy(&reply) => self.call(&call, |_| false).await.ok()?,
            reply => reply,
        };
        reply.refusal.is_none().then_some(reply.body)
    }

    /// `None` for a "not found" whose body `means_none`. A proxy without its store says it too.
    pub(crate) async fn get(
        &self,
        path: &str,
        query: &[(&str, &str)],
        means_none: fn(&[u8]) -> bool,
    ) -> Result<Option<Vec<u8>>, Error> {
        let call = Call { path, query, timeout: GET_TIMEOUT, ..Call::default() };
        let is_transient = |reply: &Response| {
            reply.status == 500 || (reply.status == 404 && !means_none(&reply.body))
        };
        match self.call(&call, is_transient).await? {
            Response { status: 404, body, .. } if means_none(&body) => Ok(None),
            Response { refusal: None, body, .. } => Ok(Some(body)),
            // Such a reply may quote the credentials.
            Response { status: 300..=399 | 401 | 403 | 407, refusal: Some(refusal), .. } => {
                Err(refusal.into())
            }
            Response { status, body, .. } => Err(Error::Refused {
                url: self.server.name().to_owned(),
                status,
                words: self.quote(&String::from_utf8_lossy(&body)),
            }),
        }
    }

    pub(crate) fn bad_reply(&self) -> Error {
        self.error("sent a reply that is cut short or not its API's. Check for a proxy in between")
    }

    pub(crate) fn error(&self, message: impl Into<String>) -> Error {
        Error::Store { url: self.server.name().to_owned(), message: message.into() }
    }

    /// The server's own words, on one line and without the secrets that it was sent.
    pub(crate) fn quote(&self, words: &str) -> String {
        let words = self.server.redact(words);
        let line = words.split_whitespace().collect::<Vec<_>>().join(" ");
        line.chars().take(MAX_QUOTED_CHARS).collect::<String>().trim_end_matches('.').to_owned()
    }
}

fn is_busy(reply: &Response) -> bool {
    matches!(reply.status, 429 | 502..=504)
}

/// `a, b, c`, cut short if it is long.
pub(crate) fn short_list(names: &[String]) -> String {
    const MAX_NAMES: usize = 20;
    let mut shown = names[..names.len().min(MAX_NAMES)].join(", ");
    if names.len() > MAX_NAMES {
        shown += " and more";
    }
    shown
}
