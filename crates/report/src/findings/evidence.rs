//! What was seen of each cause, as data, and the sentence that tells it. Times are milliseconds.

use std::fmt;

use tailsight_model::Nanos;

use super::pools::{PoolQueue, Transfer};
use super::{CoreWait, Departure, StepLoss};

use crate::number::{count, counted, duration, figure, fine_percent, percent, timestamp};

/// The requests that a finding is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victims {
    Typical,
    /// So many of the slowest requests, or of a sample of them.
    Slowest {
        hit: u64,
        of: u64,
        is_sample: bool,
    },
    /// Counters do not tell requests apart.
    Unknown,
}

/// How a stage differs between the requests that meet a condition and the others.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Time {
        stage: String,
        met: f64,
        otherwise: f64,
    },
    /// The shares of the requests in which it is slow.
    Frequency {
        stage: String,
        met: f64,
        otherwise: f64,
    },
}

/// The requests that have an attribute.
#[derive(Clone, Debug, PartialEq)]
pub enum RequestClass {
    OneOf { key: String, values: Vec<String> },
    AtLeast { key: String, least: f64 },
}

/// The stretches in which a model's requests queued for longer than they ran.
#[derive(Clone, Debug, PartialEq)]
pub struct Congestion {
    pub length: f64,
    pub queued: f64,
    pub ran: f64,
    /// Requests a second.
    pub rate: f64,
    pub usual_rate: Option<f64>,
    pub batch_size: f64,
    pub peak_waiting: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PauseKind {
    Collection,
    /// With the stage that ran throughout, if one did.
    BlockedLoop(Option<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    BatchWindow {
        window: f64,
        batch_size: f64,
    },
    CacheMiss {
        miss_rate: f64,
        effect: Effect,
    },
    HitsFell {
        rates: [f64; 2],
        at: Nanos,
        times: [f64; 2],
        is_of_prompt: bool,
    },
    NeverHits {
        hit_rate: f64,
        prompt: f64,
    },
    ModelLoad {
        stage: String,
    },
    SoonAfterStart {
        within: f64,
        effect: Effect,
    },
    VeryFirst {
        stage: String,
        time: f64,
        usual: f64,
    },
    CpuThrottled {
        share: f64,
        effect: Effect,
    },
    GpuThrottled {
        clocks_mhz: Option<(f64, f64)>,
        celsius: Option<f64>,
        effect: Effect,
    },
    SlowerWhileThrottled {
        is_gpu: bool,
        share: f64,
        time: f64,
        usual: f64,
    },
    /// `which` is a span's name or an attribute, with how often it was the slowest.
    Straggler {
        calls: f64,
        time: f64,
        usual: f64,
        which: Option<(RequestClass, usize)>,
        of: usize,
    },
    PauseStage {
        stage: String,
    },
    Silences {
        pauses: u64,
        length: f64,
    },
    RecordedPauses {
        kind: PauseKind,
        pauses: u64,
        length: f64,
    },
    /// A process that served nothing while it was idle, as its callers saw it.
    Unreached {
        service: String,
        pauses: u64,
        length: f64,
    },
    /// `stage` is `None` for code outside any span.
    Blocked {
        endpoint: String,
        stage: Option<String>,
        times: u64,
        length: f64,
    },
    /// `is_held`: they went on only as it ended.
    Beside {
        endpoint: String,
        length: f64,
        is_held: bool,
        effect: Effect,
    },
    Restarts {
        service: String,
        times: u64,
        length: f64,
    },
    Contention {
        episodes: u64,
        effect: Effect,
        other: String,
        factor: f64,
    },
    /// `is_beside`: most of the time is in the untraced code next to the step.
    ExtraStep {
        step: String,
        time: f64,
        is_beside: bool,
    },
    WrittenBack {
        lookup: String,
        work: String,
        write: String,
        time: f64,
    },
    Lock {
        stage: String,
        waited: f64,
    },
    Released {
        stage: String,
        waited: f64,
        usual: f64,
        others_passed: bool,
    },
    LongJobs {
        time: f64,
        usual: f64,
        /// Theirs and the usual, for the input and then for the output.
        tokens: Option<(f64, f64)>,
        replies: Option<(f64, f64)>,
        class: Option<RequestClass>,
    },
    IdleGap {
        least: f64,
        effect: Effect,
    },
    Preempted {
        effect: Effect,
    },
    PreemptionsCounted {
        queued: bool,
        stalled: bool,
        preemptions: u64,
        kv_usage: Option<f64>,
    },
    PreemptionsAlone {
        preemptions: u64,
        requests: u64,
        kv_usage: Option<f64>,
    },
    Length {
        stage: String,
        /// Such as `input tokens`, or an attribute's key.
        unit: String,
        length: f64,
        usual: f64,
    },
    AllocatorRetries {
        effect: Effect,
    },
    Overhead {
        stage: String,
        time: f64,
        share: f64,
    },
    /// `share` of all computed tokens is unknown in a sample.
    Padding {
        usual: f64,
        longest: f64,
        is_behind: bool,
        share: Option<f64>,
    },
    Pool {
        stage: String,
        ceiling: Option<u64>,
    },
    Retried {
        call: String,
    },
    Repeated {
        call: String,
    },
    /// `busy` is `None` for an engine, which has no fixed number of workers.
    Backlog {
        waited: f64,
        workers: usize,
        busy: Option<f64>,
        is_bursty: bool,
        ahead: u64,
        fuller_batches: Option<f64>,
    },
    Rush {
        factor: f64,
        window: f64,
        effect: Effect,
    },
    Congested(Congestion),
    Waiting {
        mean: f64,
        most_running: f64,
        /// Where that is most of the waiting: how many waited, and for how long it was full.
        while_kv_full: Option<[f64; 2]>,
        /// The server says how many requests shared the waiting.
        is_counted: bool,
    },
    Uneven {
        replica: String,
        rates: [f64; 2],
        queued: [f64; 2],
    },
    /// `in_flight` is what they found there, and at the emptiest of the others.
    Crowded {
        replica: String,
        replicas: u64,
        share: f64,
        in_flight: [u64; 2],
    },
    SerialCalls {
        call: String,
        calls: f64,
        usual_calls: Option<f64>,
        each: f64,
        /// Other steps come between the calls, so each may need the one before.
        is_loop: bool,
    },
    SlowCall {
        call: String,
        is_write: bool,
        time: f64,
        usual: Option<f64>,
    },
    InputClass {
        class: RequestClass,
        is_behind: bool,
        share: f64,
        effect: Effect,
    },
    Place {
        class: RequestClass,
        share: f64,
        effect: Effect,
    },
    SlowReplica {
        replica: String,
        time: f64,
        usual: f64,
    },
    /// As a client sees them.
    Slots {
        waited: f64,
        slots: u64,
    },
    CoreWait(CoreWait),
    InSteps(StepLoss),
    Departure(Departure),
    /// The service started one while they waited.
    NewProcess {
        stage: String,
        time: f64,
        usual: f64,
    },
    PoolQueue(PoolQueue),
    Transfer(Transfer),
    Untraced {
        stage: String,
        time: f64,
        basis: Option<&'static str>,
    },
    IdleQueue {
        stage: String,
        time: f64,
    },
    Unexplained {
        stage: String,
        time: f64,
        usual: Option<f64>,
    },
}

impl Evidence {
    pub(super) fn sentence(&self, who: Victims) -> String {
        use Evidence::*;
        let ms = |time: &f64| duration(*time);
        let whole = |number: &f64| figure(*number).trim_end_matches(".0").to_owned();
        let kv = |usage: &Option<f64>| {
            maybe(usage, |it| format!(", with the KV cache up to {} full", percent(*it)))
        };
        match self {
            BatchWindow { window, batch_size } => format!(
                "{who} waited with a worker free, until a window of about {} closed on a batch of about {}.",
                ms(window),
                whole(batch_size)
            ),
            CacheMiss { miss_rate, effect } => format!(
                "{who} missed a cache, as about {} of all requests do: {}.",
                fine_percent(*miss_rate),
                effect.clause("on a miss")
            ),
            HitsFell { rates, at, times, is_of_prompt } => format!(
                "Cache hits fell from {} to {} at {}, and the model's mean time {} rose from {} to {}.",
                percent(rates[0]),
                percent(rates[1]),
                timestamp(*at),
                if *is_of_prompt { "on the prompt" } else { "for a request" },
                ms(&times[0]),
                ms(&times[1])
            ),
            NeverHits { hit_rate, prompt } => format!(
                "{who} compute their whole prompt of about {} tokens: only {} of all prompt tokens came from the prefix cache. That is a fault if the prompts are meant to begin alike.",
                figure(*prompt),
                fine_percent(*hit_rate)
            ),
            ModelLoad { stage } => format!("{who} waited for {stage}."),
            SoonAfterStart { within, effect } => format!(
                "{who} came within {} of a start or of the first recorded request: {}.",
                ms(within),
                effect.clause("then")
            ),
            VeryFirst { stage, time, usual } => format!(
                "{who} were, or waited behind, the very first: it spent {} in {stage}, against {} later.",
                ms(time),
                ms(usual)
            ),
            CpuThrottled { share, effect } => format!(
                "{who} ran while the container was throttled, about {} of the time: {}.",
                fine_percent(*share),
                effect.clause("then")
            ),
            GpuThrottled { clocks_mhz, celsius, effect } => format!(
                "{who} ran or waited while the GPU was throttled{}{}: {}.",
                maybe(clocks_mhz, |it| format!(" to {} MHz from {}", figure(it.0), figure(it.1))),
                maybe(celsius, |it| format!(", at {} C", figure(*it))),
                effect.clause("then")
            ),
            SlowerWhileThrottled { is_gpu, share, time, usual } => format!(
                "While {}, {} of the time, the model took {} for a request, against {} otherwise.",
                if *is_gpu { "a GPU was throttled" } else { "a container's CPU quota was spent" },
                fine_percent(*share),
                ms(time),
                ms(usual)
            ),
            Straggler { calls, time, usual, which, of } => format!(
                "{who} waited for the slowest of {calls} parallel calls, which took {} against {} for the others. {}",
                ms(time),
                ms(usual),
                match which {
                    Some((RequestClass::OneOf { key, values }, times)) if key.is_empty() =>
                        format!("{times} times in {of} it was {}.", values.concat()),
                    Some((class, times)) =>
                        format!("{times} times in {of} it was the one with {class}."),
                    None => "It was no one call in particular.".to_owned(),
                }
            ),
            PauseStage { stage } => format!("{who} were held up by {stage}."),
            Silences { pauses, length } => format!(
                "{who} were caught by {} of about {}, in which no request of the process made progress in any stage.",
                counted(*pauses, "pause"),
                ms(length)
            ),
            RecordedPauses { kind, pauses, length } => {
                let (what, blocker) = match kind {
                    PauseKind::Collection => ("garbage collection", &None),
                    PauseKind::BlockedLoop(stage) => ("event-loop stall", stage),
                };
                format!(
                    "{who} were caught by {} of about {}{}, or by the requests that piled up meanwhile.",
                    counted(*pauses, what),
                    ms(length),
                    maybe(blocker, |stage| format!(" while {stage} ran"))
                )
            }
            Unreached { service, pauses, length } => format!(
                "{who} waited for {service}, which took in no request during {} of about {}. Either it or the network to it stood still.",
                counted(*pauses, "pause"),
                ms(length)
            ),
            Blocked { endpoint, stage, times, length } => format!(
                "{who} were in the process while {endpoint} held it{}: {}, nothing else ran for about {}.",
                maybe(stage, |it| format!(" in {it}")),
                if *times == 1 { "once".to_owned() } else { counted(*times, "time") },
                ms(length)
            ),
            Beside { endpoint, length, is_held, effect } => format!(
                "{who} ran beside {endpoint}, which takes about {}{}: {}.",
                ms(length),
                if *is_held { ", and went on only as it ended" } else { "" },
                effect.clause("then")
            ),
            Restarts { service, times, length } => format!(
                "{who} met {} of {service}, with about {} from one process's last span to the next one's first.",
                counted(*times, "restart"),
                ms(length)
            ),
            Contention { episodes, effect, other, factor } => format!(
                "{who} ran in {} in which unrelated work slowed together, with no more arrivals: {}, and {other} takes {} times as long.",
                counted(*episodes, "episode"),
                effect.clause("then"),
                figure(*factor)
            ),
            ExtraStep { step, time, is_beside: false } => format!(
                "{who} spent about {} on a step that a typical request does not take: {step}.",
                ms(time)
            ),
            ExtraStep { step, time, is_beside: true } => format!(
                "{who} spent about {} in untraced code next to {step}, a step that a typical request does not take.",
                ms(time)
            ),
            WrittenBack { lookup, work, write, time } => format!(
                "After {lookup}, {} spent about {} in {work} and then called {write}. A typical request makes only the lookup.",
                who.to_string().to_lowercase(),
                ms(time)
            ),
            Lock { stage, waited } => format!(
                "{who} waited about {} ({stage}) while one request at a time went on.",
                ms(waited)
            ),
            Released { stage, waited, usual, others_passed } => format!(
                "{who} spent about {} in {stage}, against {} usually. Those that were there at one time ended together, whenever they had begun{}.",
                ms(waited),
                ms(usual),
                if *others_passed { ", while others passed" } else { "" }
            ),
            LongJobs { time, usual, tokens, replies, class } => format!(
                "{who} were held up by jobs that took about {} where {} is usual{}{}.{}",
                ms(time),
                ms(usual),
                maybe(tokens, |it| format!(
                    ", with inputs of {} tokens against {}",
                    figure(it.0),
                    figure(it.1)
                )),
                maybe(replies, |it| format!(
                    ", with replies of {} tokens against {}",
                    whole(&it.0),
                    whole(&it.1)
                )),
                maybe(class, |class| format!(" They have {class}."))
            ),
            IdleGap { least, effect } => format!(
                "{who} came after an idle gap of {} or more: {}.",
                ms(least),
                effect.clause("after such a gap")
            ),
            Preempted { effect } => {
                format!("{who} were preempted and recomputed: {}.", effect.clause("then"))
            }
            PreemptionsCounted { queued, stalled, preemptions, kv_usage } => format!(
                "{who} {} while the server counted {}{}.",
                match (queued, stalled) {
                    (false, _) => "stalled for longer than the token counts explain",
                    (_, false) => "queued",
                    _ => "queued or stalled",
                },
                counted(*preemptions, "preemption"),
                kv(kv_usage)
            ),
            PreemptionsAlone { preemptions, requests, kv_usage } => format!(
                "The server counted {} in {}{}. Their wait and recomputation are booked as decode.",
                counted(*preemptions, "preemption"),
                counted(*requests, "request"),
                kv(kv_usage)
            ),
            Length { stage, unit, length, usual } => format!(
                "{who} had about {} {unit}, against {} for a typical one, and {stage} grows with them.",
                figure(*length),
                figure(*usual)
            ),
            AllocatorRetries { effect } => format!(
                "{who} met allocator retries, their own or of those in front: {}.",
                effect.clause("with retries")
            ),
            Overhead { stage, time, share } => format!(
                "{who} spend {}, or {} of their time, in {stage}, outside the model.",
                ms(time),
                percent(*share)
            ),
            Padding { usual, longest, is_behind, share } => format!(
                "{who} were in a batch{} where inputs of about {} tokens were padded to about {}. {}",
                if *is_behind { ", or waited behind one," } else { "" },
                figure(*usual),
                figure(*longest),
                match share {
                    Some(share) =>
                        format!("{} of all computed tokens were padding.", percent(*share)),
                    None => "The sample does not show who waited behind those batches.".to_owned(),
                }
            ),
            Pool { stage, ceiling: Some(ceiling) } => format!(
                "{who} waited ({stage}) while the calls in progress stood at a ceiling of {}.",
                count(*ceiling)
            ),
            Pool { stage, ceiling: None } => format!(
                "{who} waited in {stage}. Only its name suggests a pool: the data lacks the other holders."
            ),
            Retried { call } => format!("{who} repeated {call} after it had failed."),
            Repeated { call } => format!(
                "{who} paused and called {call} again, which a typical request calls once. No failure was recorded."
            ),
            Backlog { waited, workers, busy, is_bursty, ahead, fuller_batches } => {
                let (state, they_were) = match (workers, busy) {
                    (many, None) => {
                        (format!("at most {} running", counted(*many as u64, "sequence")), "")
                    }
                    (1, _) => ("the one worker busy".to_owned(), "it was"),
                    (many, _) => (format!("all {many} workers busy"), "they were"),
                };
                let overall =
                    if *is_bursty { "The load came in bursts: overall" } else { "Overall" };
                format!(
                    "{who} waited about {} with {state}, behind {}.{}{}",
                    ms(waited),
                    counted(*ahead, "ordinary request"),
                    maybe(fuller_batches, |it| format!(
                        " Their fuller batches then ran {} longer.",
                        ms(it)
                    )),
                    maybe(busy, |it| format!(" {overall} {they_were} {} busy.", percent(*it)))
                )
            }
            Rush { factor, window, effect } => format!(
                "{who} came in a rush of {} times the usual arrivals within {}, and no span shows a queue: {}.",
                figure(*factor),
                ms(window),
                effect.clause("in a rush")
            ),
            Congested(congestion) if who == Victims::Unknown => {
                format!("Work arrived faster than it was served: {congestion}.")
            }
            Congested(congestion) => format!(
                "{who} queued. Not every request was traced, but the counters show that {congestion}."
            ),
            Waiting { mean, most_running, while_kv_full, is_counted } => format!(
                "On average {} requests were waiting, with at most {most_running} running.{}{}",
                figure(*mean),
                while_kv_full.map_or(String::new(), |[waiting, length]| {
                    let (length, waiting) = (ms(&length), figure(waiting));
                    format!(" The KV cache was full for {length}, and {waiting} were waiting then.")
                }),
                if *is_counted {
                    ""
                } else {
                    " Nothing counts the requests, so the time for each is an upper bound."
                }
            ),
            Uneven { replica, rates, queued } => format!(
                "{replica} gets {} requests a second and the other replicas {} each. They queue there for {}, against {}: the load is uneven.",
                figure(rates[0]),
                figure(rates[1]),
                ms(&queued[0]),
                ms(&queued[1])
            ),
            Crowded { replica, replicas, share, in_flight } => format!(
                "{who} went to {replica}, which gets {} of the traffic of {replicas} replicas. They found about {} there, while another replica had {}.",
                percent(*share),
                counted(in_flight[0], "request"),
                count(in_flight[1])
            ),
            SerialCalls { call, calls, usual_calls, each, .. } => format!(
                "{who} called {call} about {calls} times in turn{}, at {} a call.",
                maybe(usual_calls, |it| format!(", against {} in a typical request", whole(it))),
                ms(each)
            ),
            SlowCall { call, time, usual, .. } => format!(
                "{who} waited about {} for {call}{}.",
                ms(time),
                maybe(usual, |it| format!(", against {} usually", ms(it)))
            ),
            InputClass { class, is_behind, share, effect } => format!(
                "{who} had {class}{}, as {} of all requests do: {}.",
                if *is_behind { " or waited behind one that had" } else { "" },
                fine_percent(*share),
                effect.clause("for them")
            ),
            Place { class, share, effect } => format!(
                "{who} were served by {class}, which has {} of the requests: {}.",
                fine_percent(*share),
                effect.clause("there")
            ),
            SlowReplica { replica, time, usual } => format!(
                "On {replica} the model takes {} for a request, against {} on the other replicas, with no more traffic.",
                ms(time),
                ms(usual)
            ),
            Slots { waited, slots } => format!(
                "{who} waited about {} for a slot: no more than {} streamed at once, and theirs began only after an earlier one had ended.",
                ms(waited),
                if *slots == 1 { "one reply".to_owned() } else { format!("{slots} replies") }
            ),
            CoreWait(wait) => wait.sentence(who),
            InSteps(loss) => loss.sentence(&who.to_string()),
            Departure(departure) => departure.sentence(who),
            NewProcess { stage, time, usual } => format!(
                "{who} waited while the server started a new process, as it does to load a model: {stage} took {}, against {} usually.",
                ms(time),
                ms(usual)
            ),
            PoolQueue(queue) => queue.sentence(who),
            Transfer(transfer) => transfer.sentence(who),
            Untraced { stage, time, basis } => format!(
                "{who} spent about {} where no span looks: {stage}{}.",
                ms(time),
                maybe(basis, |it| format!(" ({it})"))
            ),
            IdleQueue { stage, time } => format!(
                "{who} spent about {} in {stage} while no traced work kept the workers busy. Requests may be missing, other work may share the device, or a log's timestamps may not mark the start.",
                ms(time)
            ),
            Unexplained { stage, time, usual: Some(usual) } => format!(
                "{who} spent about {} in {stage}, against {} usually. Nothing in this data says why.",
                ms(time),
                ms(usual)
            ),
            Unexplained { stage, time, usual: None } => format!(
                "{who} spend {} in {stage}. This data cannot show why it takes that long.",
                ms(time)
            ),
        }
    }
}

fn maybe<T>(value: &Option<T>, words: impl Fn(&T) -> String) -> String {
    value.as_ref().map(words).unwrap_or_default()
}

impl fmt::Display for Victims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Victims::Typical => write!(f, "Typical requests"),
            Victims::Unknown => write!(f, "Requests"),
            Victims::Slowest { of: 1, .. } => write!(f, "The slowest request"),
            Victims::Slowest { hit, of, is_sample: true } => {
                write!(f, "{}% of the slow requests", (100 * hit).div_ceil(of))
            }
            Victims::Slowest { hit, of, .. } if hit == of => {
                write!(f, "All {} slowest requests", count(of))
            }
            Victims::Slowest { hit, of, .. } => write!(f, "{hit} of the {of} slowest requests"),
        }
    }
}

impl Effect {
    /// `forward takes 40 ms there, against 9.1 ms otherwise`.
    pub(super) fn clause(&self, there: &str) -> String {
        match self {
            Effect::Time { stage, met, otherwise } => format!(
                "{stage} takes {} {there}, against {} otherwise",
                duration(*met),
                duration(*otherwise)
            ),
            Effect::Frequency { stage, met, otherwise } => format!(
                "{stage} is slow in {} of requests {there}, against {} otherwise",
                fine_percent(*met),
                fine_percent(*otherwise)
            ),
        }
    }
}

impl RequestClass {
    pub fn key(&self) -> &str {
        let (RequestClass::OneOf { key, .. } | RequestClass::AtLeast { key, .. }) = self;
        key
    }
}

impl fmt::Display for RequestClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            RequestClass::OneOf { key, values } => write!(f, "{key}={}", values.join(" or ")),
            RequestClass::AtLeast { key, least } => {
                write!(f, "{key} of {} or more", figure(*least))
            }
        }
    }
}

impl fmt::Display for Congestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [length, queued, ran] = [self.length, self.queued, self.ran].map(duration);
        write!(
            f,
            "for {length} requests queued for {queued} on average and ran for {ran}, at {} a second",
            figure(self.rate)
        )?;
        if let Some(usual) = self.usual_rate {
            write!(f, " against {} otherwise", figure(usual))?;
        }
        if self.batch_size > 1.05 {
            write!(f, ", in batches of {}", figure(self.batch_size))?;
        }
        match self.peak_waiting {
            Some(waiting @ 1.0..) => write!(f, ", with up to {waiting} waiting"),
            _ => Ok(()),
        }
    }
}
