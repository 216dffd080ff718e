//! Sends the log to an OTLP receiver, as one span for each request.

use std::sync::Arc;
use std::time::Duration;

use tailsight_formats::proxy_lines_as_otlp;
use tailsight_net::{Endpoint, Error};
use tokio::time::sleep;

use crate::log::TICK;
use crate::{Log, Sink};

const INTERVAL: Duration = TICK.saturating_mul(5);
const TIMEOUT: Duration = Duration::from_secs(5);
/// Enough for a receiver to restart.
const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];
/// Of lines. Their spans stay under the 4 MiB that receivers usually take.
const BATCH_BYTES: usize = 512 << 10;

/// Returns once the log is closed, and all of it has been tried.
pub async fn export(log: Arc<Log>, receiver: Endpoint, service: String) {
    let mut lines = Vec::new();
    loop {
        let is_last = log.is_closed();
        log.take(Sink::Otlp, &mut lines);
        let mut rest = &lines[..];
        while !rest.is_empty() {
            let least = BATCH_BYTES.min(rest.len() - 1);
            let batch;
            (batch, rest) =
                rest.split_at(least + memchr::memchr(b'\n', &rest[least..]).unwrap_or(0) + 1);
            let outcome = send(&log, &receiver, proxy_lines_as_otlp(batch, &service)).await;
            log.settle(Sink::Otlp, memchr::memchr_iter(b'\n', batch).count() as u64, outcome);
        }
        if is_last {
            return;
        }
        sleep(INTERVAL).await;
    }
}

/// Says whether it was taken.
async fn send(log: &Log, receiver: &Endpoint, body: Vec<u8>) -> bool {
    let has_path = receiver.name().splitn(4, '/').count() > 3;
    let path = if has_path { "" } else { "v1/traces" };
    let mut pauses = RETRY_PAUSES.iter();
    loop {
        let Err(error) = receiver.post_protobuf(path, body.clone(), TIMEOUT).await else {
            return true;
        };
        log.complain("otlp".to_owned(), &format!("{error}. Requests still go through"));
        let is_passing = match &error {
            Error::Refused { status, .. } => matches!(status.as_u16(), 429 | 502..=504),
            _ => true,
        };
        match pauses.next().filter(|_| is_passing && !log.is_closed()) {
            Some(pause) => sleep(*pause).await,
            None => return false,
        }
    }
}
