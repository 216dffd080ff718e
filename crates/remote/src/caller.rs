//! Calls to one server, repeated while the fault may pass.

use std::time::Duration;

use tailsight_net::{Call, Endpoint, Response};

use crate::Error;

const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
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

    /// The last reply, whatever its status. `may_pass` knows the server's own passing faults.
    pub(crate) async fn call(
        &self,
        call: &Call<'_>,
        may_pass: impl Fn(&Response) -> bool,
    ) -> Result<Response, Error> {
        for attempt in 0..self.retries {
            let asked_for = match self.server.call(call).await {
                Ok(reply) if is_busy(&reply) || may_pass(&reply) => reply.retry_after,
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

    pub(crate) fn fault(&self, message: impl Into<String>) -> Error {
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
pub(crate) fn some_of(names: &[String]) -> String {
    const MAX_NAMES: usize = 20;
    let mut shown = names[..names.len().min(MAX_NAMES)].join(", ");
    if names.len() > MAX_NAMES {
        shown += " and more";
    }
    shown
}
