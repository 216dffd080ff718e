//! SGLang has real stages, but under a root whose name differs for each request and a span for
//! each process.
//!
//! ```text
//! " Req 3f9a1c22"                              request
//! ├ Tokenizer (host:… | pid:…)                 ├ tokenize
//! │ └ tokenize                          into   ├ prefill_waiting    one of each for every rank
//! └ Scheduler [TP 0] (host:… | pid:…)          ├ prefill_forward
//!   └ prefill_waiting, prefill_forward, …      └ decode_forward
//! ```
//!
//! The tokenizer's process spans the whole request, and would hide the rest on the critical path.

use foldhash::HashSet;
use tailsight_model::StageKind::{self, *};
use tailsight_model::time::Unit;
use tailsight_model::{
    Nanos, NewSpan, Origin, Pool, Recording, Role, SpanIdx, SpanKind, Status, Sym, Value,
    vocabulary,
};

use super::forest::SpanForest;
use super::rewrite::{self, attribute, count, extent, longest_gap, millis, restate, text};

const REQUEST_ID: &str = "rid";
const RANKS: [&str; 3] = ["tp_rank", "pp_rank", "dp_rank"];
/// The end of each is the moment of a token, or of several under speculation.
const TOKEN_STEPS: [&str; 2] = ["prefill_forward", "decode_loop"];

const fn slice(kind: StageKind) -> Role {
    Role { server: Some("SGLang"), ..Role::new(Some(kind), Origin::Observed, "SGLang's own span") }
}

static ROLES: [(&[&str], Role); 12] = [
    (&["tokenize"], slice(Tokenize)),
    (&["api_server_dispatch", "dpc_dispatch", "fake_output"], slice(Other)),
    (&["request_process", "prefill_prepare", "decode_prepare"], slice(Preprocess)),
    (&["prefill_waiting", "decode_waiting"], slice(Queue)),
    (&["prefill_bootstrap"], slice(Downstream).in_pool(Pool::Prefill)),
    (&["decode_bootstrap"], slice(Downstream).in_pool(Pool::Decode)),
    (&["prefill_transfer_kv_cache"], slice(KvTransfer)),
    // It lasts from before the prefill until the cache has arrived.
    (&["decode_transferred"], slice(Network).in_pool(Pool::Decode)),
    (&["mm_encode"], slice(Compute)),
    (&["prefill_forward", "chunked_prefill"], slice(Prefill).owning_gaps()),
    // Between its steps a retracted request waits, so its gaps are not decoding.
    (&["decode_forward"], slice(Decode)),
    (&["decode_loop", "spec_draft"], slice(Decode).owning_gaps()),
];

pub(super) fn rewrite(recording: &mut Recording) {
    if recording.strings.find(REQUEST_ID).is_none() {
        return;
    }
    let roots = recording.spans.indices().filter(|&span| role_of_root(recording, span).is_some());
    let services: HashSet<Sym> = roots.map(|root| recording.resource_of(root).service).collect();
    let forest = SpanForest::of(recording, |recording, span| {
        services.contains(&recording.resource_of(span).service)
    });
    for &span in &forest.members {
        if let Some(name) = role_of_root(recording, span).map(|role| format!("{role} request")) {
            write_request(recording, &forest, span, name.trim_start());
        } else if is_process(recording, span) && forest.parent(recording, span).is_none() {
            // The root is written last, so this is a request that was still running.
            rewrite::set_aside(recording, span, "part of a request that is not in the data");
        }
    }
}

/// Empty, unless prefill and decode run on servers of their own.
fn role_of_root(recording: &Recording, span: SpanIdx) -> Option<&str> {
    attribute(recording, span, REQUEST_ID)?;
    let (role, _) = recording.name_of(span).split_once("Req ")?;
    Some(role.trim())
}

fn is_process(recording: &Recording, span: SpanIdx) -> bool {
    let name = recording.name_of(span);
    name.ends_with(')') && name.contains("(host:") && name.contains("pid:")
}

fn write_request(recording: &mut Recording, forest: &SpanForest, root: SpanIdx, name: &str) {
    let mut processes = forest.children(recording, root).to_vec();
    processes.retain(|&span| is_process(recording, span));
    // Every rank reports the same evictions and the same steps.
    let (mut preemptions, mut stall) = (None, None);
    for &process in &processes {
        let slices = forest.descendants(recording, process);
        preemptions = preemptions.max(Some(retractions(recording, process, &slices)));
        stall = stall.max(longest_stall(recording, &slices));
        write_slices(recording, root, process, &slices);
    }
    rewrite::retire(recording, &processes);

    let generates = count(recording, root, vocabulary::OUTPUT_TOKENS).is_some_and(|n| n > 0);
    let ttft =
        rewrite::duration(recording, root, "gen_ai.latency.time_to_first_token", Unit::Seconds);
    // Some versions cut the prefix off `rid`.
    let is_probe = [REQUEST_ID, "gen_ai.request.id"]
        .iter()
        .any(|key| text(recording, root, key).is_some_and(|id| id.starts_with("HEALTH_CHECK")));
    // An aborted request has no error status. The reasons are a JSON list in a string.
    let is_aborted = text(recording, root, "gen_ai.response.finish_reasons")
        .is_some_and(|reasons| reasons.contains("\"abort\""));
    let finish = if is_aborted { Status::Failed } else { Status::Ok };
    let (name, reason) =
        if is_probe { ("health check", Some("health check")) } else { (name, None) };
    let changes = [
        (vocabulary::REQUEST_ID[0], attribute(recording, root, REQUEST_ID)),
        (vocabulary::MODEL[0], attribute(recording, root, "gen_ai.response.model")),
        (vocabulary::TTFT_MS, ttft.filter(|_| generates).map(millis)),
        (vocabulary::STALL_MS, stall.map(millis)),
        (vocabulary::PREEMPTIONS, preemptions.map(Value::Int)),
        (vocabulary::NOT_A_REQUEST, reason.map(|text| Value::Text(recording.strings.intern(text)))),
    ];
    let row = NewSpan {
        name: recording.strings.intern(name),
        kind: SpanKind::Server,
        status: rewrite::outcome(recording, root, &processes).max(finish),
        ..recording.spans.row(root)
    };
    restate(recording, root, &row, &changes);
}

fn retractions(recording: &Recording, process: SpanIdx, slices: &[SpanIdx]) -> i64 {
    let events = slices.iter().chain([&process]).flat_map(|&span| recording.spans.events(span));
    events.filter(|event| recording.strings.get(event.name) == "retract").count() as i64
}

/// Only the most detailed trace levels have a span for each decode step.
fn longest_stall(recording: &Recording, slices: &[SpanIdx]) -> Option<Nanos> {
    slices.iter().find(|&&span| recording.name_of(span) == "decode_loop")?;
    let steps = slices.iter().filter(|&&span| TOKEN_STEPS.contains(&recording.name_of(span)));
    longest_gap(steps.map(|&span| extent(recording, span).1).collect())
}

fn write_slices(recording: &mut Recording, root: SpanIdx, process: SpanIdx, slices: &[SpanIdx]) {
    let [root_id, process_id] = [root, process].map(|span| recording.spans.id[span as usize]);
    let ranks = RANKS.map(|key| (key, attribute(recording, process, key)));
    for &span in slices {
        let name = recording.name_of(span);
        let role = ROLES.iter().find(|(names, _)| names.contains(&name)).map(|(_, role)| role);
        let row = NewSpan { role, ..recording.spans.row(span) };
        if row.parent == process_id {
            restate(recording, span, &NewSpan { parent: root_id, ..row }, &ranks);
        } else if role.is_some() {
            restate(recording, span, &row, &[]);
        }
    }
}
