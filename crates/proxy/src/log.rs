//! Where ended requests are counted, and where their lines wait for the sinks. No lock here is held
//! over any I/O.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tailsight_load::Latencies;
use tailsight_net::FailureKind;
use tailsight_report::{LoadFailure, ProxyCounts, ProxyRun, number};

use crate::record::Record;

/// How often a sink takes what has gathered.
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// For each sink. Further lines are dropped.
const MAX_WAITING_BYTES: usize = 8 << 20;
/// Reading a longer reply would hold up the relay, so a sink's thread does it.
const MAX_BYTES_READ_AT_ONCE: usize = 64 << 10;

#[derive(Clone, Copy)]
pub enum Sink {
    Folder,
    Otlp,
}

pub struct Log {
    /// Keeps the ids of two runs apart.
    pub(crate) run: u64,
    pub(crate) begun: AtomicU64,
    /// By the replies that are being read.
    pub(crate) held_bytes: AtomicUsize,
    is_closed: AtomicBool,
    upstream: String,
    start: (Instant, i64),
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    outboxes: [Option<Outbox>; 2],
    large: Vec<Record>,
    line: Vec<u8>,
    counts: ProxyCounts,
    failures: BTreeMap<FailureKind, u64>,
    latency: Latencies,
    ttft: Latencies,
    /// By their kind, until they are taken.
    complaints: BTreeMap<String, Option<String>>,
}

#[derive(Default)]
struct Outbox {
    lines: Vec<u8>,
    /// Lines that it was given, that have reached the sink, and that never will.
    given: u64,
    kept: u64,
    dropped: u64,
}

impl Log {
    /// `now_ns` is the wall clock.
    pub fn new(upstream: &str, sinks: impl IntoIterator<Item = Sink>, now_ns: i64) -> Log {
        let mut state = State::default();
        sinks.into_iter().for_each(|sink| state.outboxes[sink as usize] = Some(Outbox::default()));
        Log {
            run: RandomState::new().hash_one(now_ns),
            begun: AtomicU64::new(0),
            held_bytes: AtomicUsize::new(0),
            is_closed: AtomicBool::new(false),
            upstream: upstream.to_owned(),
            start: (Instant::now(), now_ns),
            state: state.into(),
        }
    }

    /// No more requests will end. Each sink takes what is left, and stops.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    /// The first trouble of each kind since the last call.
    pub fn take_complaints(&self) -> Vec<String> {
        self.state().complaints.values_mut().filter_map(Option::take).collect()
    }

    /// Once the log is closed, what has not reached a sink counts as dropped.
    pub fn summary(&self) -> ProxyRun {
        let (state, is_closed) = (self.state(), self.is_closed());
        let (mut requests, latency, ttft) =
            (state.counts, state.latency.clone(), state.ttft.clone());
        let dropped = |it: &Outbox| if is_closed { it.given - it.kept } else { it.dropped };
        [requests.unwritten, requests.unexported] =
            state.outboxes.each_ref().map(|it| it.as_ref().map_or(0, dropped));
        let failure =
            |(kind, &count): (&FailureKind, _)| LoadFailure { error: kind.to_string(), count };
        let mut failures = Vec::from_iter(state.failures.iter().map(failure));
        drop(state);
        failures.sort_by_key(|failure| std::cmp::Reverse(failure.count));
        requests.in_flight = self.begun.load(Relaxed).saturating_sub(requests.total);
        ProxyRun {
            upstream: self.upstream.clone(),
            started: number::timestamp(self.start.1),
            duration_ms: self.start.0.elapsed().as_micros() as f64 / 1e3,
            finished: is_closed,
            requests,
            failures,
            latency_ms: latency.percentiles(),
            ttft_ms: ttft.percentiles(),
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub(crate) fn complain(&self, kind: String, message: &str) {
        self.state().complaints.entry(kind).or_insert_with(|| Some(message.to_owned()));
    }

    pub(crate) fn add(&self, record: Record) {
        match record.held_bytes > MAX_BYTES_READ_AT_ONCE {
            true => self.state().large.push(record),
            false => self.write(record),
        }
    }

    /// Swaps `lines` for those that wait, and says how many they are.
    pub(crate) fn take(&self, sink: Sink, lines: &mut Vec<u8>) -> u64 {
        let large = std::mem::take(&mut self.state().large);
        large.into_iter().for_each(|record| self.write(record));
        lines.clear();
        if let Some(outbox) = &mut self.state().outboxes[sink as usize] {
            std::mem::swap(&mut outbox.lines, lines);
        }
        memchr::memchr_iter(b'\n', lines).count() as u64
    }

    /// Says what became of the lines that were taken.
    pub(crate) fn settle(&self, sink: Sink, lines: u64, were_kept: bool) {
        if let Some(outbox) = &mut self.state().outboxes[sink as usize] {
            *(if were_kept { &mut outbox.kept } else { &mut outbox.dropped }) += lines;
        }
    }

    fn write(&self, mut record: Record) {
        record.conclude();
        let State { outboxes, line, counts, failures, latency, ttft, .. } = &mut *self.state();
        line.clear();
        record.write(line);
        for outbox in outboxes.iter_mut().flatten() {
            outbox.given += 1;
            match outbox.lines.len() < MAX_WAITING_BYTES {
                true => outbox.lines.extend_from_slice(line),
                false => outbox.dropped += 1,
            }
        }
        let reply = &record.exchange.reply;
        counts.total += 1;
        counts.unread += u64::from(reply.is_unread);
        match record.failure {
            None => counts.ok += 1,
            Some(FailureKind::Cancelled) => counts.cancelled += 1,
            Some(_) => counts.failed += 1,
        }
        record.failure.into_iter().for_each(|kind| *failures.entry(kind).or_default() += 1);
        // A quick refusal would improve the figures, and a client that gave up must not.
        if matches!(record.failure, None | Some(FailureKind::Cancelled)) {
            latency.add(record.end - record.start);
            reply.chunks.iter().take(1).for_each(|&first| ttft.add(first - record.start));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
