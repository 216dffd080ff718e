//! From the receiver to the store. All exports that are waiting share one sync of the disk, and
//! each is answered only after it.

use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use tailsight_collect::now;
use tailsight_collect::receiver::{Export, Receipt, TraceSink};
use tailsight_store::{Appended, Batch, Writer};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::health::Health;

/// While the disk stalls, senders hang up and try again, and what they leave behind must not grow.
const MAX_WAITING_BYTES: usize = 64 << 20;

struct Waiting {
    batches: Vec<Batch>,
    answer: oneshot::Sender<u64>,
    _room: OwnedSemaphorePermit,
}

pub(crate) struct Ingest {
    waiting: mpsc::Sender<Waiting>,
    room: Arc<Semaphore>,
    health: Arc<Health>,
    keeps_content: bool,
}

impl Ingest {
    /// The thread ends once the `Ingest` is dropped.
    pub(crate) fn start(
        writer: Arc<Writer>,
        health: Arc<Health>,
        keeps_content: bool,
    ) -> (Ingest, JoinHandle<()>) {
        let (waiting, arrivals) = mpsc::channel::<Waiting>();
        let room = Arc::new(Semaphore::new(MAX_WAITING_BYTES));
        let ingest = Ingest { waiting, room, health: health.clone(), keeps_content };
        let commit = move || {
            while let Ok(first) = arrivals.recv() {
                let all: Vec<_> = [first].into_iter().chain(arrivals.try_iter()).collect();
                let batches: Vec<_> = all.iter().flat_map(|export| &export.batches).collect();
                // Left without an answer, they are asked to try again.
                let Some(mut appended) = store(&writer, &health, &batches).map(Vec::into_iter)
                else {
                    continue;
                };
                for Waiting { batches, answer, .. } in all {
                    let _ = answer
                        .send(appended.by_ref().take(batches.len()).map(|it| it.late_spans).sum());
                }
            }
        };
        (ingest, std::thread::spawn(commit))
    }
}

/// `None` unless they are on disk.
pub(crate) fn store(writer: &Writer, health: &Health, batches: &[&Batch]) -> Option<Vec<Appended>> {
    if health.figures.is_full.load(Ordering::Relaxed) {
        let message = "the store is full of spans that are too new to be thinned, so more are \
                       refused for now. Raise --max-size, or give it a larger disk";
        health.warn("full", message);
        return None;
    }
    let appended = writer.append(batches, now()).inspect_err(|it| health.store_failed(it)).ok()?;
    let new = appended.iter().map(|it| it.new_spans).sum();
    health.store_worked();
    health.figures.spans_stored.add(new);
    health.figures.spans_repeated.add(batches.iter().map(|it| it.spans()).sum::<u64>() - new);
    Some(appended)
}

impl TraceSink for Ingest {
    fn keep(&self, export: &Export) -> Receipt {
        let batches = Batch::all_of(export.read, None);
        let bytes = batches.iter().map(Batch::bytes).sum::<usize>().min(MAX_WAITING_BYTES);
        let (answer, answered) = oneshot::channel();
        if let Ok(room) = self.room.clone().try_acquire_many_owned(bytes as u32) {
            let _ = self.waiting.send(Waiting { batches, answer, _room: room });
        }
        Box::pin(async { answered.await.ok() })
    }

    fn keeps_content(&self) -> bool {
        self.keeps_content
    }

    fn turned_away(&self, kind: &'static str, reason: &str) {
        self.health.refused(kind, reason);
    }
}
