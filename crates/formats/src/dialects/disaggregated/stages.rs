//! The stages that the stacks have in common, and the names of requests.
//!
//! ```text
//! | router | prefill queue | prefill | KV transfer | decode queue | decode |
//!                                    |--------- HANDOVER ---------|^ the client's first token
//! ```

use tailsight_model::StageKind::{self, *};
use tailsight_model::{Origin, Pool, Role};

use crate::dialects::rewrite::Stage;

pub(super) const REQUEST: &str = "request";
pub(super) const PREFILL_SIDE: &str = "prefill request";
pub(super) const DECODE_SIDE: &str = "decode request";

const fn of(pool: Pool, name: &'static str, kind: StageKind, basis: &'static str) -> Stage {
    Stage { name, role: Role::new(Some(kind), Origin::Derived, basis).in_pool(pool) }
}

pub(super) static ROUTER: Stage =
    Stage::unobserved("router", "tokenising, routing and the router's own queue");
pub(super) static RELAY: Stage =
    Stage::unobserved("relay", "from the prefill's end until a decode engine has the request");
pub(super) static BEFORE_QUEUE: Stage = Stage::unobserved(
    "before queue",
    "from arrival at the server until its engine has the request",
);
pub(super) static PREFILL_QUEUE: Stage =
    of(Pool::Prefill, "prefill queue", Queue, "the wait for a prefill worker");
pub(super) static PREFILL: Stage =
    of(Pool::Prefill, "prefill", Prefill, "the prefill worker's time on the prompt");
pub(super) static DECODE_MEMORY: Stage =
    of(Pool::Decode, "decode admission", Queue, "the decode worker's wait for room for the cache");
pub(super) static TRANSFER: Stage =
    of(Pool::Decode, "KV transfer", KvTransfer, "the engine's own time for the transfer");
pub(super) static DECODE_QUEUE: Stage =
    of(Pool::Decode, "decode queue", Queue, "from the cache's arrival to the first decode step");
pub(super) static HANDOVER: Stage = {
    let basis = "the transfer and the wait for a decode worker, which are timed as one";
    let Stage { name, role } = of(Pool::Decode, "KV transfer and decode queue", KvTransfer, basis);
    Stage { name, role: Role { holds_queue: true, ..role } }
};
pub(super) static DECODE: Stage =
    of(Pool::Decode, "decode", Decode, "the decode worker's time on the reply");

/// For a worker that does both halves.
pub(super) mod unified {
    use super::*;

    pub(in super::super) static QUEUE: Stage = Stage::derived("queue", Queue, "the engine's queue");
    pub(in super::super) static PREFILL: Stage =
        Stage::derived("prefill", Prefill, "the first step to the first token");
    pub(in super::super) static DECODE: Stage =
        Stage::derived("decode", Decode, "the first token to the last");
}
