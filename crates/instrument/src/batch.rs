//! Work that several requests share.

use std::borrow::Cow;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::{Kind, Name, Stage, Value, keys};

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

/// Work that several requests share. It ends when it is dropped, and fails if a panic drops it.
///
/// Each member gets a stage with the batch's name and times, its own length, and `batch.id`,
/// `batch.size`, `batch.max_length` and `batch.total_length`. End the batch before sending the replies.
///
/// ```
/// use tailsight_instrument::Batch;
///
/// # let tracer = tailsight_instrument::Tracer::builder("doc").writer(std::io::sink()).build()?;
/// # let requests = [tracer.request("embed"), tracer.request("embed")];
/// # let jobs = requests.iter().map(|request| (vec![101, 102], request.stage("queue")));
/// let mut batch = Batch::start("pad");
/// for (tokens, waiting) in jobs {
///     batch.add(waiting, tokens.len());
/// }
/// let mut batch = batch.then("forward");
/// batch.tag("gpu", 0);
/// batch.end();
/// # Ok::<(), tailsight_instrument::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a batch ends when it is dropped"]
pub struct Batch {
    id: u64,
    name: Name,
    start: Instant,
    members: Vec<(Stage, Option<usize>)>,
    tags: Vec<(Name, Value)>,
    error: Option<String>,
}

impl Batch {
    /// Starts a batch with no members yet.
    pub fn start(name: impl Into<Cow<'static, str>>) -> Batch {
        Batch {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            name: name.into(),
            start: Instant::now(),
            members: Vec::new(),
            tags: Vec::new(),
            error: None,
        }
    }

    /// States what the batch's present stage does, where its name does not tell.
    pub fn kind(mut self, kind: Kind) -> Batch {
        self.tag(keys::STAGE_KIND, Value::constant(kind.name()));
        self
    }

    /// Adds a member. `waiting`, the stage in which it waited, ends where the batch began. `length`
    /// is that of its input before padding, or `None`.
    pub fn add(&mut self, waiting: Stage, length: impl Into<Option<usize>>) {
        self.members.push((waiting.then_at(self.name.clone(), self.start), length.into()));
    }

    /// Sets an attribute on the present stage of every member.
    pub fn tag(&mut self, key: impl Into<Cow<'static, str>>, value: impl Into<Value>) {
        self.tags.push((key.into(), value.into()));
    }

    /// Marks the present stage of every member as failed. That does not fail their requests.
    pub fn fail(&mut self, reason: impl fmt::Display) {
        self.error = Some(reason.to_string());
    }

    /// Ends the present stage of every member, and starts the next at the same instant.
    pub fn then(mut self, name: impl Into<Cow<'static, str>>) -> Batch {
        (self.name, self.start) = (name.into(), Instant::now());
        self.describe_members();
        for (stage, length) in std::mem::take(&mut self.members) {
            self.add(stage, length);
        }
        self
    }

    /// Ends the batch. Dropping it does the same.
    pub fn end(self) {}

    fn describe_members(&mut self) {
        let (tags, error) = (std::mem::take(&mut self.tags), self.error.take());
        let lengths = || self.members.iter().map(|member| member.1);
        // Unknown if any member's is.
        let total = lengths().try_fold(0, |sum: usize, length| sum.checked_add(length?));
        let longest = total.and(lengths().max().flatten());
        for (stage, length) in &self.members {
            let counts = [
                (keys::BATCH_SIZE, Some(self.members.len())),
                (keys::BATCH_MAX_LENGTH, longest),
                (keys::BATCH_TOTAL_LENGTH, total),
                (keys::INPUT_TOKENS, *length),
            ];
            stage.edit(|span| {
                span.tags.reserve(1 + counts.len() + tags.len());
                span.tag(keys::BATCH_ID.into(), self.id.into());
                for (key, count) in counts {
                    count.into_iter().for_each(|count| span.tag(key.into(), count.into()));
                }
                tags.iter().for_each(|(key, value)| span.tag(key.clone(), value.clone()));
            });
            error.iter().for_each(|reason| stage.fail(reason));
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let end = Instant::now();
        if std::thread::panicking() {
            self.error.get_or_insert_with(|| "panicked".to_owned());
        }
        self.describe_members();
        self.members.drain(..).for_each(|(stage, _)| stage.end_at(end));
    }
}
