//! The attribute keys that are read for every request, looked up once.

use std::sync::OnceLock;

use tailsight_model::{Recording, Sym, vocabulary};

/// How the keys end that count a prompt's cached tokens. A log may nest them anywhere.
pub const CACHED_TOKENS: &[&str] = &[
    "cached_tokens",
    "cache_n",
    "cache_read.input_tokens",
    "cache_read_input_tokens",
    "prompt_details.cache_read",
];
/// The same for the tokens drafted, those accepted, and the steps that had drafts.
pub const DRAFTS: [&[&str]; 3] = [
    &["draft_n", "num_draft_tokens"],
    &["draft_n_accepted", "num_accepted_draft_tokens"],
    &["num_spec_steps", "spec_verify_ct"],
];

/// Each list holds only the spellings that occur in the recording, so most are empty.
pub struct Keys {
    pub weight: Vec<Sym>,
    pub tail_sampler_marks: Vec<Sym>,
    pub sampler_type: Vec<Sym>,
    pub sampler_param: Vec<Sym>,
    pub http_status: Vec<Sym>,
    pub grpc_status: Vec<Sym>,
    pub route: Vec<Sym>,
    pub request_id: Vec<Sym>,
    pub model: Vec<Sym>,
    pub peer: Vec<Sym>,
    pub peer_address: Vec<Sym>,
    pub peer_port: Vec<Sym>,
    pub stage_kind: Vec<Sym>,
    pub not_a_request: Vec<Sym>,
    pub ttft: Vec<Sym>,
    pub stall: Vec<Sym>,
    pub output_tokens: Vec<Sym>,
    pub input_tokens: Vec<Sym>,
    pub batch_id: Vec<Sym>,
    pub batch_size: Vec<Sym>,
    pub batch_max_length: Vec<Sym>,
    pub batch_total_length: Vec<Sym>,
    pub cancelled: Vec<Sym>,
    pub model_version: Vec<Sym>,
    pub worker: Vec<Sym>,
    pub url: Vec<Sym>,
    pub database: Vec<Sym>,
    pub operation: Vec<Sym>,
    pub(super) used: OnceLock<Vec<Sym>>,
}

impl Keys {
    pub fn find(recording: &Recording) -> Keys {
        Keys {
            weight: recording.keys(vocabulary::WEIGHT),
            tail_sampler_marks: recording
                .keys(&[vocabulary::TAIL_SAMPLER_MARKS, &[vocabulary::TAIL_SAMPLED]].concat()),
            sampler_type: recording.keys(&["sampler.type"]),
            sampler_param: recording.keys(&["sampler.param"]),
            http_status: recording.keys(vocabulary::HTTP_STATUS),
            grpc_status: recording.keys(vocabulary::GRPC_STATUS),
            route: recording.keys(vocabulary::ROUTE),
            request_id: recording.keys(vocabulary::REQUEST_ID),
            model: recording.keys(vocabulary::MODEL),
            peer: recording.keys(vocabulary::PEER),
            peer_address: recording.keys(vocabulary::PEER_ADDRESS),
            peer_port: recording.keys(&["server.port", "net.peer.port"]),
            stage_kind: recording.keys(&[vocabulary::STAGE_KIND]),
            not_a_request: recording.keys(&[vocabulary::NOT_A_REQUEST]),
            ttft: recording.keys(&[vocabulary::TTFT_MS]),
            stall: recording.keys(&[vocabulary::STALL_MS]),
            output_tokens: recording
                .keys(&[vocabulary::OUTPUT_TOKENS, vocabulary::OUTPUT_LENGTH].concat()),
            input_tokens: recording
                .keys(&[vocabulary::INPUT_TOKENS, vocabulary::INPUT_LENGTH].concat()),
            batch_id: recording.keys(&[vocabulary::BATCH_ID, "batch_id"]),
            batch_size: recording.keys(&[vocabulary::BATCH_SIZE, "batch_size"]),
            batch_max_length: recording.keys(&[vocabulary::BATCH_MAX_LENGTH]),
            batch_total_length: recording.keys(&[vocabulary::BATCH_TOTAL_LENGTH]),
            cancelled: recording.keys(&[vocabulary::CANCELLED]),
            model_version: recording.keys(&vocabulary::MODEL_VERSION[..1]),
            worker: recording.keys(vocabulary::WORKER),
            url: recording.keys(&["url.full", "http.url"]),
            database: recording.keys(&["db.system.name", "db.system"]),
            operation: recording.keys(&[
                "http.request.method",
                "http.method",
                "db.operation.name",
                "db.operation",
                "db.query.text",
                "db.statement",
            ]),
            used: OnceLock::new(),
        }
    }
}
