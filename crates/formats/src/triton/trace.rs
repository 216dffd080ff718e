//! What Triton calls a trace: the timestamps of one request to one model.

use smallvec::SmallVec;
use tailsight_model::Nanos;
use tailsight_model::time::MAX_INSTANT;

/// The timestamps that occur at most once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stamp {
    HttpReceiveStart,
    HttpReceiveEnd,
    GrpcReadEnd,
    RequestStart,
    QueueStart,
    ComputeStart,
    ComputeInputEnd,
    ComputeOutputStart,
    ComputeEnd,
    RequestEnd,
}

const STAMP_COUNT: usize = Stamp::RequestEnd as usize + 1;
/// In the order of [`Stamp`].
const STAMP_NAMES: [&str; STAMP_COUNT] = [
    "HTTP_RECV_START",
    "HTTP_RECV_END",
    "GRPC_WAITREAD_END",
    "REQUEST_START",
    "QUEUE_START",
    "COMPUTE_START",
    "COMPUTE_INPUT_END",
    "COMPUTE_OUTPUT_START",
    "COMPUTE_END",
    "REQUEST_END",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Activity {
    Once(Stamp),
    Response,
    SendStart,
    SendEnd,
    /// `GRPC_WAITREAD_START`: a handler waiting for a future request, which is no latency.
    Idle,
    /// A backend's own.
    Custom,
}

impl Activity {
    pub(super) fn from_name(name: &[u8]) -> Activity {
        Activity::Once(match name {
            b"HTTP_RECV_START" => Stamp::HttpReceiveStart,
            b"HTTP_RECV_END" => Stamp::HttpReceiveEnd,
            b"GRPC_WAITREAD_END" => Stamp::GrpcReadEnd,
            b"REQUEST_START" => Stamp::RequestStart,
            b"QUEUE_START" => Stamp::QueueStart,
            b"COMPUTE_START" => Stamp::ComputeStart,
            b"COMPUTE_INPUT_END" => Stamp::ComputeInputEnd,
            b"COMPUTE_OUTPUT_START" => Stamp::ComputeOutputStart,
            b"COMPUTE_END" => Stamp::ComputeEnd,
            b"REQUEST_END" => Stamp::RequestEnd,
            b"INFER_RESPONSE_COMPLETE" => return Activity::Response,
            b"HTTP_SEND_START" | b"GRPC_SEND_START" => return Activity::SendStart,
            b"HTTP_SEND_END" | b"GRPC_SEND_END" => return Activity::SendEnd,
            b"GRPC_WAITREAD_START" => return Activity::Idle,
            _ => return Activity::Custom,
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Identity {
    pub model: Text,
    pub version: Option<i64>,
    pub request_id: Text,
}

/// As the file has it. Short ones are not allocated, since every request has two.
pub(super) type Text = SmallVec<[u8; 24]>;

#[derive(Clone, Debug, Default)]
pub(super) struct Trace {
    pub identity: Option<Identity>,
    /// Zero where `has_once` lacks the stamp's bit.
    once: [Nanos; STAMP_COUNT],
    has_once: u16,
    /// A stream has these for every response.
    repeated: SmallVec<[(Activity, Nanos); 3]>,
    custom: Vec<(String, Nanos)>,
}

impl Trace {
    pub(super) fn stamp(&mut self, name: &[u8], time: Nanos) {
        self.stamp_as(Activity::from_name(name), name, time);
    }

    /// Says whether it did: a trace that has the stamp already is another request's.
    #[inline]
    pub(super) fn stamp_if_new(&mut self, name: &[u8], time: Nanos) -> bool {
        let activity = Activity::from_name(name);
        let is_new = !matches!(activity, Activity::Once(stamp) if self.at(stamp).is_some());
        if is_new {
            self.stamp_as(activity, name, time);
        }
        is_new
    }

    #[inline]
    fn stamp_as(&mut self, activity: Activity, name: &[u8], time: Nanos) {
        match activity {
            _ if !(-MAX_INSTANT..=MAX_INSTANT).contains(&time) => {}
            Activity::Once(stamp) => {
                self.once[stamp as usize] = time;
                self.has_once |= 1 << stamp as usize;
            }
            Activity::Idle => {}
            Activity::Custom => self.custom.push((String::from_utf8_lossy(name).into(), time)),
            repeated => self.repeated.push((repeated, time)),
        }
    }

    /// Those from which [`Trace::stamp`] makes this trace again. The ones that occur once come first.
    pub(super) fn stamps(&self) -> impl Iterator<Item = (&str, Nanos)> {
        let once = (0..STAMP_COUNT).filter_map(|nth| Some((STAMP_NAMES[nth], self.nth(nth)?)));
        let repeated = self.repeated.iter().map(|&(activity, time)| match activity {
            Activity::SendStart => ("HTTP_SEND_START", time),
            Activity::SendEnd => ("HTTP_SEND_END", time),
            _ => ("INFER_RESPONSE_COMPLETE", time),
        });
        once.chain(repeated).chain(self.custom.iter().map(|(name, time)| (name.as_str(), *time)))
    }

    pub(super) fn at(&self, stamp: Stamp) -> Option<Nanos> {
        self.nth(stamp as usize)
    }

    fn nth(&self, nth: usize) -> Option<Nanos> {
        (self.has_once & 1 << nth != 0).then_some(self.once[nth])
    }

    pub(super) fn all(&self, activity: Activity) -> impl Iterator<Item = Nanos> + '_ {
        self.repeated.iter().filter(move |(kind, _)| *kind == activity).map(|&(_, time)| time)
    }

    pub(super) fn frontend_start(&self) -> Option<Nanos> {
        self.at(Stamp::HttpReceiveStart).or(self.at(Stamp::GrpcReadEnd))
    }

    /// When each response of a stream was ready, in order; none if it is no stream. Over gRPC only
    /// the sends repeat.
    pub(super) fn responses(&self) -> Vec<Nanos> {
        let [ready, sent] = [Activity::Response, Activity::SendStart].map(|a| self.all(a).count());
        if ready.max(sent) < 2 {
            return Vec::new();
        }
        let series = if ready >= sent { Activity::Response } else { Activity::SendStart };
        let mut times: Vec<Nanos> = self.all(series).collect();
        times.sort_unstable();
        times.dedup();
        times
    }

    /// Each `X_START` with the next `X_END`.
    pub(super) fn custom_activities(&self) -> Vec<(&str, Nanos, Nanos)> {
        let mut stamps: Vec<(&str, Nanos, bool)> = (self.custom.iter())
            .filter_map(|(name, time)| match name.strip_suffix("_START") {
                Some(stem) => Some((stem, *time, false)),
                None => name.strip_suffix("_END").map(|stem| (stem, *time, true)),
            })
            .collect();
        stamps.sort_unstable();
        (stamps.windows(2))
            .filter(|pair| pair[0].0 == pair[1].0 && !pair[0].2 && pair[1].2)
            .map(|pair| (pair[0].0, pair[0].1, pair[1].1))
            .collect()
    }

    /// Whether the two cannot be parts of one trace, although they share an id.
    pub(super) fn conflicts_with(&self, other: &Trace) -> bool {
        (self.identity.is_some() && other.identity.is_some()) || self.has_once & other.has_once != 0
    }

    /// The two must not conflict.
    pub(super) fn absorb(&mut self, other: Trace) {
        self.identity = self.identity.take().or(other.identity);
        for (ours, theirs) in self.once.iter_mut().zip(other.once) {
            *ours += theirs;
        }
        self.has_once |= other.has_once;
        self.repeated.extend(other.repeated);
        self.custom.extend(other.custom);
    }
}
