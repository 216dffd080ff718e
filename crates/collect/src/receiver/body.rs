//! Reads request bodies, of which only so many bytes may be held at once.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use http_body_util::BodyExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::export::Refusal;

/// The specification's suggestion. It holds before and after decompression.
pub(super) const MAX_BODY_BYTES: usize = 64 << 20;
const ROOM_BYTES: usize = 96 << 20;
/// What a request costs besides its body, so that empty ones are bounded too.
const BYTES_PER_REQUEST: usize = 32 << 10;
/// Exporters give up after 10 to 30 s. A sender that stalls must not keep its place.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(super) struct Room(Arc<Semaphore>);

/// A body's share of the room, until it is dropped.
pub(super) type Place = OwnedSemaphorePermit;

impl Room {
    pub(super) fn new() -> Room {
        Room(Arc::new(Semaphore::new(ROOM_BYTES)))
    }

    /// `framing_bytes` do not count towards the limit.
    pub(super) async fn read(
        &self,
        body: Body,
        framing_bytes: usize,
    ) -> Result<(Bytes, Place), Refusal> {
        let reading = self.read_within(body, MAX_BODY_BYTES + framing_bytes);
        tokio::time::timeout(BODY_TIMEOUT, reading).await.unwrap_or(Err(Refusal::Unavailable))
    }

    async fn read_within(&self, mut body: Body, limit: usize) -> Result<(Bytes, Place), Refusal> {
        let mut held = self.take(BYTES_PER_REQUEST).map(|place| (Vec::new(), place));
        let mut len = 0;
        // Without room the body is still read, or its sender may see only a broken connection.
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Refusal::Malformed("the body was cut short".into()))?;
            let Some(data) = frame.data_ref() else { continue };
            len += data.len();
            if len > limit {
                return Err(Refusal::TooLarge);
            }
            held = held.and_then(|(mut bytes, mut place)| {
                place.merge(self.take(data.len())?);
                bytes.extend_from_slice(data);
                Some((bytes, place))
            });
        }
        held.map(|(bytes, place)| (bytes.into(), place)).ok_or(Refusal::Overloaded)
    }

    fn take(&self, bytes: usize) -> Option<Place> {
        self.0.clone().try_acquire_many_owned(bytes as u32).ok()
    }
}
