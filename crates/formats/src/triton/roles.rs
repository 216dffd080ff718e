//! The stages that Triton's timestamps delimit, and what each is called after its model's name.

use tailsight_model::Origin::{Derived, Observed};
use tailsight_model::StageKind::*;
use tailsight_model::{Origin, Role, StageKind};

pub(super) struct Phase {
    pub name: &'static str,
    pub role: Role,
}

const fn phase(name: &'static str, kind: StageKind, origin: Origin, basis: &'static str) -> Phase {
    Phase { name, role: Role { server: Some("Triton"), ..Role::new(Some(kind), origin, basis) } }
}

/// Time between two timestamps that nothing in the trace accounts for.
const fn gap(name: &'static str, basis: &'static str) -> Phase {
    phase(name, Unobserved, Origin::Unobserved, basis)
}

impl Phase {
    /// For a phase in which the model may call others.
    const fn calling(self) -> Phase {
        Phase { role: self.role.owning_gaps(), ..self }
    }
}

const fn whole(basis: &'static str) -> Role {
    Role::new(Some(Other), Observed, basis)
}

const fn request(basis: &'static str) -> Role {
    Role { hides_errors: true, ..whole(basis) }
}

pub(super) static HTTP_REQUEST: Role = request("HTTP_RECV_START to the last HTTP_SEND_END");
pub(super) static GRPC_REQUEST: Role = request("GRPC_WAITREAD_END to the last GRPC_SEND_END");
pub(super) static CORE_REQUEST: Role = request("REQUEST_START to REQUEST_END");
pub(super) static UNANSWERED_REQUEST: Role = whole("arrival to REQUEST_END; no reply was sent");
pub(super) static STEP: Role = whole("QUEUE_START to COMPUTE_END, or to the next step's start");
pub(super) static CUSTOM: Role = Role::new(None, Observed, "the backend's own _START and _END");

pub(super) static RECEIVE: Phase =
    phase("receive", Network, Observed, "HTTP_RECV_START to HTTP_RECV_END");
pub(super) static HTTP_FRONTEND: Phase =
    gap("frontend before REQUEST_START", "HTTP_RECV_END to REQUEST_START");
pub(super) static GRPC_FRONTEND: Phase =
    gap("frontend before REQUEST_START", "GRPC_WAITREAD_END to REQUEST_START");
pub(super) static QUEUE: Phase = phase("queue", Queue, Observed, "QUEUE_START to COMPUTE_START");
pub(super) static TIMED_OUT: Phase = phase(
    "queue (timed out)",
    Queue,
    Derived,
    "QUEUE_START to the reply, slow and without compute",
);
pub(super) static REJECTED: Phase =
    phase("queue (full)", Queue, Derived, "QUEUE_START to the reply, without REQUEST_END");
pub(super) static CACHE_HIT: Phase =
    phase("cache hit", Other, Derived, "QUEUE_START to the reply, quick and without compute");
pub(super) static INPUT: Phase =
    phase("compute_input", ComputeInput, Observed, "COMPUTE_START to COMPUTE_INPUT_END");
pub(super) static INFER: Phase =
    phase("compute_infer", Compute, Observed, "COMPUTE_INPUT_END to COMPUTE_OUTPUT_START")
        .calling();
pub(super) static COMPUTE: Phase =
    phase("compute_infer", Compute, Observed, "COMPUTE_START to COMPUTE_END").calling();
/// The reply is often on its way before `COMPUTE_END`.
pub(super) static OUTPUT: Phase = Phase {
    name: "compute_output",
    role: Role::new(Some(ComputeOutput), Observed, "COMPUTE_OUTPUT_START to COMPUTE_END")
        .handing_over(),
};
pub(super) static AFTER_COMPUTE: Phase =
    gap("wait after COMPUTE_END", "COMPUTE_END to INFER_RESPONSE_COMPLETE").calling();
pub(super) static STREAMING: Phase = phase(
    "streaming",
    Decode,
    Observed,
    "the first response after COMPUTE_END to the last SEND_END",
)
.calling();
pub(super) static BEFORE_SEND: Phase =
    gap("frontend before SEND_START", "the end of the model's work to SEND_START");
pub(super) static SEND: Phase = phase("send", Network, Observed, "SEND_START to SEND_END");
