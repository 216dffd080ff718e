//! Reads request bodies, of which only so many bytes may be held at once.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::rejection::Rejection;

/// The specification's suggestion. It holds before and after decompression.
pub(super) const MAX_BODY_BYTES: usize = 64 << 20;
const BUDGET_BYTES: usize = 96 << 20;
/// What a request costs besides its body, so that empty ones are bounded too.
const BYTES_PER_REQUEST: usize = 32 << 10;
/// Exporters give up after 10 to 30 s. A sender that stalls must not keep its share.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct MemoryBudget(Arc<Semaphore>);

impl MemoryBudget {
    pub(super) fn new() -> MemoryBudget {
        MemoryBudget(Arc::new(Semaphore::new(BUDGET_BYTES)))
    }

    /// The permit is the body's share of the budget. `framing_bytes` do not count towards the limit.
    pub(super) async fn read(
        &self,
        body: Body,
        framing_bytes: usize,
    ) -> Result<(Bytes, OwnedSemaphorePermit), Rejection> {
        let reading = self.read_within(body, MAX_BODY_BYTES + framing_bytes);
        tokio::time::timeout(BODY_TIMEOUT, reading).await.unwrap_or(Err(Rejection::Unavailable))
    }

    async fn read_within(
        &self,
        mut body: Body,
        limit: usize,
    ) -> Result<(Bytes, OwnedSemaphorePermit), Rejection> {
        let mut held = self.take(BYTES_PER_REQUEST).map(|permit| (Vec::new(), permit));
        let mut len = 0;
        // Without room the body is still read, or its sender may see only a broken connection.
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Rejection::Malformed("the body was cut short".into()))?;
            let Some(data) = frame.data_ref() else { continue };
            len += data.len();
            if len > limit {
                return Err(Rejection::TooLarge);
            }
            held = held.and_then(|(mut bytes, mut permit)| {
                permit.merge(self.take(data.len())?);
                bytes.extend_from_slice(data);
                Some((bytes, permit))
            });
        }
        held.map(|(bytes, permit)| (bytes.into(), permit)).ok_or(Rejection::Overloaded)
    }

    fn take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.0.clone().try_acquire_many_owned(bytes as u32).ok()
    }
}
