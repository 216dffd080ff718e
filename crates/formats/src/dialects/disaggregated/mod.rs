//! Stacks that can run prefill and decode on separate pools. Each times the two halves in its own
//! way, and all come out as one request with the same [`stages`] and the client's first token.
//!
//! Their logs mean nothing but those stages, so the readers are here too.

mod dynamo;
mod llm_d;
mod prefill_queue;
mod request;
mod sglang;
mod stages;
mod tensorrt_llm;
mod vllm;

pub(crate) use dynamo::DYNAMO;
pub(crate) use sglang::SGLANG;
use tailsight_model::Recording;
pub(crate) use tensorrt_llm::TENSORRT_LLM;

pub(super) fn rewrite(recording: &mut Recording) {
    prefill_queue::split(recording);
    sglang::join(recording);
    vllm::join(recording);
    llm_d::rewrite(recording);
}
