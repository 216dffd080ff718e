//! What a column's name says that it holds. Its cells may yet overrule that.

use tailsight_model::vocabulary;

use super::header::Header;
use super::outcome::OutcomeKind;

pub(super) const TTFT_KEY: &str = "tailsight.ttft_ms";
pub(super) const STALL_KEY: &str = "tailsight.stall_ms";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    /// A bare `id`, of a request or of a span.
    Id,
    RequestId,
    TraceId,
    SpanId,
    ParentId,
    /// Names the request; the lowest rank wins.
    Endpoint(u8),
    /// Names the request or the span.
    Operation,
    StageName,
    Service,
    Host,
    Pod,
    SpanKind,
    Outcome(OutcomeKind),
    /// An attribute with this key in the vocabulary.
    Known(&'static str),
    /// Many attributes in one cell, as ClickHouse writes them.
    AttributeMap,
    Instant(Edge),
    /// When a database took the row in.
    Stored,
    Total,
    Ttft,
    Duration,
    /// A stage's usual name with no sign of time, such as `queue`. It could be a count.
    BareStage,
    /// A percentile or a mean, as in a summary of many requests.
    Statistic,
    /// Certainly no stage: a count, a setting, a rate or a milestone.
    Aside,
    Unknown,
}

/// What happened at an instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Edge {
    Start,
    /// A plain `timestamp`.
    Stamp,
    End,
    StageStart,
    StageEnd,
    Event,
}

/// Lists of words, in a form that rustfmt leaves compact.
macro_rules! words {
    ($($visibility:vis $name:ident = $($word:ident)*;)*) => {
        $($visibility const $name: &[&str] = &[$(stringify!($word)),*];)*
    };
}

words! {
    STAMP = ts at timestamp unix epoch mono monotonic utc datetime date iso;
    CLOCK = time t wall clock offset;
    SUBJECT = request req span client http;
    START = start started starttime begin arrival arrive arrived received submitted sent created;
    END = end ended endtime finish finished stop done complete completed;
    STAGE_START = start started begin enter;
    STAGE_END = end ended finish finished stop done complete completed exit;
    pub(super) LENGTH = total latency e2e duration dur elapsed took taken overall roundtrip;
    TOTAL_FILLER = time server response resp wall clock;
    STAGE = queue queued queueing queuing wait waiting tokenize tokenise tokenization tokenizer
        detokenize preprocess preprocessing postprocess postprocessing forward infer inference
        compute prefill decode decoding encode generate generation parse serialize deserialize
        network fetch lookup batching retrieval rerank execute exec predict;
    COUNT = id ids count counter counters n num number size len length depth bytes tokens token toks
        score prob probability confidence rate ratio pct percent throughput index idx position
        version code steps calls retries attempts hit hits priority rank mb kb gb reqs requests;
    SETTING = timeout budget deadline slo sla limit target threshold ttl age uptime interval window lag
        offset expected estimated since after per itl tpot tbt inter jitter ttfb ttlb ttlt;
    STATISTIC = mean avg average median min max std stddev percentile;
    FIRST_OUTPUT = token tok byte event chunk response output audio frame;
    BOOKKEEPING = created updated modified inserted ingested logged exported indexed stored written;
    EXCHANGE = http request req response res resp;
    MEDIA = audio video speech;
    ERROR_DETAIL = message msg code kind class reason text name;
}

impl Meaning {
    pub(super) fn of(header: &Header) -> Meaning {
        if header.title == STALL_KEY {
            return Meaning::Known(STALL_KEY);
        }
        if header.unit.is_none()
            && let Some(meaning) = by_name(&header.words.concat()).or_else(|| error(header))
        {
            return meaning;
        }
        if let Some(id) = qualified_id(header) {
            return id;
        }
        if header.parent().is_none() {
            return by_words(header);
        }
        // Nested times are mostly a server's own account, which overlaps the rest.
        match (by_name(&header.leaf().words.concat()), by_words(header)) {
            (Some(known @ Meaning::Known(_)), _) if header.parent() == Some("usage") => known,
            (
                Some(own @ (Meaning::Outcome(OutcomeKind::Unspecified) | Meaning::Endpoint(0 | 1))),
                _,
            ) if header.parent().is_some_and(is_the_exchange) => own,
            _ if header.parent().is_some_and(is_attribute_map) => {
                match by_name(&header.leaf().words.concat()) {
                    Some(host @ (Meaning::Host | Meaning::Pod)) => host,
                    _ => Meaning::Aside,
                }
            }
            (_, whole @ (Meaning::Total | Meaning::Instant(Edge::Start | Edge::End))) => whole,
            _ => Meaning::Aside,
        }
    }

    pub(super) fn is_time(self) -> bool {
        use Meaning::*;
        matches!(self, Instant(_) | Total | Ttft | Duration | BareStage)
    }
}

pub(super) fn is_attribute_map(title: &str) -> bool {
    by_name(&Header::new(title).words.concat()) == Some(Meaning::AttributeMap)
}

/// Such as `httpRequest` or `res`, whose status and path are the request's own.
fn is_the_exchange(title: &str) -> bool {
    Header::new(title).words_except(&[EXCHANGE]).is_empty()
}

pub(super) fn names_a_stage(header: &Header) -> bool {
    header.has_any(STAGE)
}

/// Whether a row with this name, in a log of spans, stands for the whole request.
pub(super) fn names_the_whole(header: &Header) -> bool {
    is_total(header) || ["request", "root", "all"].contains(&header.words.concat().as_str())
}

/// What an instant marks: `queue` for `queue_start_ns`, `first_token` for `first_token_ts`.
pub(super) fn instant_label(header: &Header, edge: Edge) -> String {
    let edges = match edge {
        Edge::StageStart => STAGE_START,
        Edge::StageEnd => STAGE_END,
        _ => &[],
    };
    match header.words_except(&[STAMP, CLOCK, SUBJECT, edges]).join("_") {
        label if label.is_empty() => "start".to_owned(),
        label => label,
    }
}

/// Whether a column of bare numbers is about time at all.
pub(super) fn mentions_time(header: &Header) -> bool {
    header.unit.is_some() || header.has_any(&["time", "t"])
}

fn by_name(name: &str) -> Option<Meaning> {
    use Meaning::*;
    Some(match name {
        "id" | "uuid" => Id,
        "requestid" | "reqid" | "rid" | "xrequestid" | "correlationid" | "queryid"
        | "requestuuid" => RequestId,
        "request" | "req" => Id,
        "traceid" | "trace" => TraceId,
        "spanid" => SpanId,
        "parentspanid" | "parentid" | "parent" | "parentspan" => ParentId,
        "endpoint" | "route" | "httproute" | "handler" | "api" | "rpcmethod" => Endpoint(0),
        "path" | "urlpath" | "httppath" | "requestpath" | "uri" | "requesturi" | "requesturl"
        | "url" => Endpoint(1),
        "model" | "modelname" | "modelid" | "genairequestmodel" => Endpoint(2),
        "operation" | "operationname" | "op" | "name" | "spanname" | "span" | "component"
        | "event" => Operation,
        "stage" | "stagename" | "phase" | "step" | "stepname" => StageName,
        "service" | "servicename" | "svc" | "app" => Service,
        "host" | "hostname" | "instance" | "instanceid" | "serviceinstanceid" | "node"
        | "replica" => Host,
        "pod" | "podname" | "k8spodname" => Pod,
        "spankind" | "kind" => SpanKind,
        "status"
        | "statuscode"
        | "httpstatus"
        | "httpcode"
        | "httpstatuscode"
        | "httpresponsestatuscode"
        | "responsecode"
        | "responsestatus"
        | "code"
        | "outcome" => Outcome(OutcomeKind::Unspecified),
        "grpcstatus" | "grpccode" | "grpcstatuscode" | "rpcgrpcstatuscode" => {
            Outcome(OutcomeKind::GrpcCode)
        }
        "iserror" | "haserror" | "failed" | "failure" => Outcome(OutcomeKind::Error),
        "success" | "succeeded" | "ok" => Outcome(OutcomeKind::Success),
        "timedout" | "timeout" => Outcome(OutcomeKind::TimedOut),
        "inputtokens" | "inputtoks" | "prompttokens" | "prompttoks" | "tokensin" | "intokens"
        | "numinputtokens" | "numprompttokens" | "ninputtokens" | "contexttokens" | "promptlen"
        | "inputlen" | "isl" | "numberinputtokens" => Known(vocabulary::INPUT_TOKENS[0]),
        "outputtokens" | "outputtoks" | "completiontokens" | "generatedtokens" | "tokensout"
        | "outtokens" | "numoutputtokens" | "noutputtokens" | "outputlen" | "osl"
        | "numberoutputtokens" => Known(vocabulary::OUTPUT_TOKENS[0]),
        "batchid" => Known("batch.id"),
        "batchsize" => Known("batch.size"),
        "cachehit" | "cached" | "iscached" => Known(vocabulary::CACHE_HIT),
        "priority" | "requestpriority" => Known("request.priority"),
        "modelversion" => Known(vocabulary::MODEL_VERSION[0]),
        "featurekey" => Known("feature.key"),
        "fallback" | "fallbackused" => Known("fallback.used"),
        "peerservice" => Known(vocabulary::PEER[0]),
        "samplerate" | "sampleweight" | "samplingweight" | "weight" => Known(vocabulary::WEIGHT[0]),
        "spanattributes" | "resourceattributes" | "attributes" => AttributeMap,
        _ => return None,
    })
}

/// Such as `context.trace_id`, whether the dot is in the key or stands for nesting.
pub(super) fn qualified_id(header: &Header) -> Option<Meaning> {
    let (qualifier, name) = header.title.rsplit_once('.')?;
    let (qualifier, name) = (Header::new(qualifier), Header::new(name).words.concat());
    match by_name(&name)
        .filter(|_| name.ends_with("id") && !qualifier.has_any(&["link", "links"]))?
    {
        Meaning::SpanId if qualifier.has_any(&["parent"]) => Some(Meaning::ParentId),
        _ if qualifier.has_any(&["parent"]) => None,
        id @ (Meaning::RequestId | Meaning::TraceId | Meaning::SpanId | Meaning::ParentId) => {
            Some(id)
        }
        _ => None,
    }
}

/// Whether a date says when a row was stored, as a database adds it.
pub(super) fn is_bookkeeping(header: &Header) -> bool {
    header.has_any(BOOKKEEPING)
}

fn error(header: &Header) -> Option<Meaning> {
    matches!(header.words_except(&[ERROR_DETAIL, &["type"]])[..], ["error" | "err" | "exception"])
        .then_some(Meaning::Outcome(OutcomeKind::Error))
}

fn by_words(header: &Header) -> Meaning {
    let is_percentile = |word: &String| {
        word.len() > 2 && word.strip_prefix('p').is_some_and(|rest| rest.parse::<u32>().is_ok())
    };
    let name = header.words.concat();
    let says_time = header.unit.is_some() || header.has_any(LENGTH) || header.has_any(&["time"]);
    if header.words.iter().any(is_percentile) || header.has_any(STATISTIC) {
        let is_of_requests = says_time && !header.has_any(SETTING) && !header.has_any(&["max"]);
        return if is_of_requests { Meaning::Statistic } else { Meaning::Aside };
    }
    let is_count = header.unit.is_none() && header.has_any(COUNT) && !is_output_milestone(header);
    if let Some(edge) = edge(header).filter(|_| !is_count) {
        return Meaning::Instant(edge);
    }
    let core = header.words_except(&[CLOCK, SUBJECT, LENGTH]).concat();
    if ["ttft", "firsttoken", "tofirsttoken"].contains(&core.as_str()) {
        return Meaning::Ttft;
    }
    let is_milestone = is_output_milestone(header)
        || name.starts_with("timeto")
        || header.has_any(&["ttft"])
        || ["headers", "header", "responseheaders"].contains(&core.as_str());
    let is_media_length = header.has_any(MEDIA)
        && header.words_except(&[MEDIA, LENGTH, &["time", "length", "len"]]).is_empty();
    let is_cpu_time = name.ends_with("cputime");
    let is_count = is_count && (header.has_any(&["per"]) || !header.has_any(&["time", "latency"]));
    if is_milestone || is_media_length || is_cpu_time || is_count || header.has_any(SETTING) {
        Meaning::Aside
    } else if is_total(header) {
        Meaning::Total
    } else if says_time {
        Meaning::Duration
    } else if names_a_stage(header) || header.words.len() > 1 && header.words[0] == "t" {
        Meaning::BareStage
    } else {
        Meaning::Unknown
    }
}

/// `first_byte`, `last_token` and the like.
pub(super) fn is_output_milestone(header: &Header) -> bool {
    let is_extreme = |word: &String| word == "first" || word == "last";
    header.words.windows(2).any(|pair| is_extreme(&pair[0]) && FIRST_OUTPUT.contains(&&*pair[1]))
}

fn is_total(header: &Header) -> bool {
    let rest = header.words_except(&[LENGTH, SUBJECT, TOTAL_FILLER]).concat();
    let is_request = header.words.iter().all(|word| word == "request" || word == "wall");
    match rest.as_str() {
        "endtoend" | "roundtrip" | "responsetime" => true,
        "" => {
            header.has_any(LENGTH)
                || header.has_any(&["time"])
                || is_request && header.unit.is_some()
        }
        _ => false,
    }
}

fn edge(header: &Header) -> Option<Edge> {
    let is_stamped = header.has_any(STAMP) && header.words != ["epoch"];
    match header.words_except(&[STAMP, CLOCK, SUBJECT])[..] {
        [] => is_stamped.then_some(Edge::Stamp),
        [word] if START.contains(&word) => Some(Edge::Start),
        [word] if END.contains(&word) => Some(Edge::End),
        ["cold" | "warm" | "front" | "back", ..] | ["end", "to", "end", ..] => None,
        _ if header.has_any(LENGTH) || header.has_any(SETTING) && !header.has_any(&["offset"]) => {
            None
        }
        [.., word] | [word, ..] if STAGE_START.contains(&word) => Some(Edge::StageStart),
        [.., word] | [word, ..] if STAGE_END.contains(&word) => Some(Edge::StageEnd),
        _ => is_stamped.then_some(Edge::Event),
    }
}
