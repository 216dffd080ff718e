//! Each tool's export. A new one is an entry here and a sample in `fuzz/seeds/exports`.

use tailsight_model::SpanKind::{Client, Server};
use tailsight_model::time::Unit::{Microseconds, Milliseconds, Nanoseconds, Seconds};
use tailsight_model::vocabulary::SERVICE;

use super::layout::{Layout, Tool};
use crate::dialects::agents::{LANGFUSE_KIND, LANGSMITH_KIND, MLFLOW_KIND, OPENINFERENCE_KIND};
use crate::dialects::langfuse::{self, TRACE_NAME};
use crate::dialects::xray;
use crate::request_log::OutcomeKind::{Error, GrpcCode, SpanCode};

pub(super) static TOOLS: [Tool; 8] =
    [LANGFUSE, LANGSMITH, PHOENIX, MLFLOW, HONEYCOMB, DATADOG, X_RAY, RCAEVAL];

const MODEL: &str = "gen_ai.request.model";
const INPUT_TOKENS: &str = "gen_ai.usage.input_tokens";
const OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";

/// An observation's own `latency` is seconds in some files and milliseconds in others.
const LANGFUSE: Tool = Tool {
    signature: &[
        &["start_time", "parent_observation_id"],
        &["start_time", "type=GENERATION"],
        &["start_time", "type=SPAN", "level"],
        &["latency", "html_path"],
        &["latency", "bookmarked"],
        &["latency", "observations"],
    ],
    envelope: &["data"],
    passed_over: &[&["type=EVENT"], &["id=t-", "!end_time"]],
    layouts: &[
        Layout {
            marks: &[&["id", "timestamp", "latency", "!trace_id"]],
            trace: &["id"],
            id: &[],
            start: &["timestamp"],
            duration: Some((&["latency"], Seconds)),
            attributes: &[("release", &["release"])],
            free_attributes: &["metadata.resource_attributes", "metadata"],
            ..Layout::USUAL
        },
        Layout {
            parent: &["parent_observation_id"],
            trace_as_parent: Some("t-"),
            name: &["name", "type"],
            outcome: &[("level", SpanCode)],
            kind: Some((LANGFUSE_KIND, &["type"])),
            of_model_call: &[
                (MODEL, &["model", "provided_model_name"]),
                (INPUT_TOKENS, &["input_usage", "usage.input", "usage_details.input"]),
                (OUTPUT_TOKENS, &["output_usage", "usage.output", "usage_details.output"]),
            ],
            attributes: &[(TRACE_NAME, &["trace_name"])],
            free_attributes: &["metadata.resource_attributes", "metadata.attributes", "metadata"],
            first_token: &["completion_start_time"],
            ..Layout::USUAL
        },
    ],
    ..Tool::named(langfuse::FORMAT_NAME)
};

/// In what the SDK sends, a run's end is a `patch` with the same id.
const LANGSMITH: Tool = Tool {
    signature: &[&["run_type", "dotted_order"], &["run_type=llm"], &["run_type=chain"]],
    envelope: &["runs"],
    layouts: &[Layout {
        marks: &[&["start_time", "run_type"], &["dotted_order"]],
        id: &["id", "run_id"],
        parent: &["parent_run_id"],
        children: &["child_runs"],
        outcome: &[("error", Error), ("status", SpanCode)],
        kind: Some((LANGSMITH_KIND, &["run_type"])),
        of_model_call: &[
            (MODEL, &["extra.metadata.ls_model_name", "extra.invocation_params.model"]),
            (
                INPUT_TOKENS,
                &[
                    "prompt_tokens",
                    "extra.metadata.usage_metadata.input_tokens",
                    "outputs.usage_metadata.input_tokens",
                ],
            ),
            (
                OUTPUT_TOKENS,
                &[
                    "completion_tokens",
                    "extra.metadata.usage_metadata.output_tokens",
                    "outputs.usage_metadata.output_tokens",
                ],
            ),
        ],
        free_attributes: &["extra.metadata"],
        first_token: &["first_token_time"],
        chunk_events: Some(("new_token", "new_token")),
        ..Layout::USUAL
    }],
    ..Tool::named("LangSmith")
};

/// Phoenix and MLflow each have a form of their own, and one with OTLP's names.
const NEAR_OTLP: Layout = Layout {
    marks: &[&["start_time", "context.span_id"], &["start_time_unix_nano"]],
    trace: &["context.trace_id", "trace_id", "info.trace_id"],
    id: &["context.span_id", "span_id"],
    parent: &["parent_id", "parent_span_id"],
    start: &["start_time", "start_time_unix_nano"],
    end: &["end_time", "end_time_unix_nano"],
    outcome: &[("status_code", SpanCode), ("status.code", SpanCode)],
    free_attributes: &["attributes"],
    ..Layout::USUAL
};

const PHOENIX: Tool = Tool {
    signature: &[
        &["context.span_id", "span_kind"],
        &["start_time_unix_nano", "attributes.openinference.span.kind"],
    ],
    envelope: &["data"],
    layouts: &[Layout { kind: Some((OPENINFERENCE_KIND, &["span_kind"])), ..NEAR_OTLP }],
    ..Tool::named("Phoenix")
};

const MLFLOW: Tool = Tool {
    signature: &[
        &["attributes.mlflow.spanType", "start_time_unix_nano"],
        &["attributes.mlflow.spanType", "status_code"],
    ],
    envelope: &["traces"],
    embedded: &["trace", "spans"],
    layouts: &[Layout {
        kind: Some((MLFLOW_KIND, &["attributes.mlflow.spanType"])),
        of_model_call: &[
            (MODEL, &["attributes.mlflow.llm.model", "attributes.model"]),
            (INPUT_TOKENS, &["attributes.mlflow.chat.tokenUsage.input_tokens"]),
            (OUTPUT_TOKENS, &["attributes.mlflow.chat.tokenUsage.output_tokens"]),
        ],
        chunk_events: Some(("mlflow.chunk.item.0", "mlflow.chunk.item.")),
        ..NEAR_OTLP
    }],
    ..Tool::named("MLflow")
};

/// A span's events and links are rows of their own.
const HONEYCOMB: Tool = Tool {
    signature: &[&["trace.trace_id", "trace.span_id", "duration_ms"]],
    passed_over: &[&["meta.annotation_type"], &["trace.parent_id", "!trace.span_id"]],
    layouts: &[Layout {
        marks: &[&["trace.trace_id"]],
        fields: Some("data"),
        trace: &["trace.trace_id"],
        id: &["trace.span_id"],
        parent: &["trace.parent_id"],
        start: &["timestamp", "time"],
        end: &[],
        duration: Some((&["duration_ms"], Milliseconds)),
        span_kind: &["span.kind"],
        outcome: &[("error", Error), ("status_code", SpanCode)],
        attributes: &[
            (SERVICE, &["service.name", "service_name"]),
            ("sampleRate", &["sample_rate"]),
        ],
        free_attributes: &[""],
        ..Layout::USUAL
    }],
    ..Tool::named("Honeycomb")
};

/// What a tracer sends to the agent.
const DATADOG_SPAN: Layout = Layout {
    marks: &[&["span_id", "start"]],
    id: &["span_id"],
    has_decimal_ids: true,
    name: &["name", "operation_name", "type"],
    name_if_label: &["resource", "resource_name"],
    start: &["start"],
    end: &[],
    clock: Some(Nanoseconds),
    duration: Some((&["duration"], Nanoseconds)),
    span_kind: &["meta.span.kind"],
    outcome: &[("error", Error), ("status", SpanCode)],
    attributes: &[(SERVICE, &["service"]), ("host.name", &["hostname", "host"])],
    free_attributes: &["meta", "metrics"],
    ..Layout::USUAL
};

const DATADOG: Tool = Tool {
    signature: &[&["resource", "service", "duration"], &["resource_name", "start_timestamp"]],
    envelope: &["data"],
    layouts: &[
        // The spans API, whose times have only milliseconds.
        Layout {
            marks: &[&["span_id", "start_timestamp"]],
            fields: Some("attributes"),

            start: &["start_timestamp"],
            end: &["end_timestamp"],
            clock: None,
            duration: Some((&["custom.duration"], Nanoseconds)),
            span_kind: &["custom.span.kind"],
            outcome: &[("status", SpanCode)],
            free_attributes: &["custom"],
            ..DATADOG_SPAN
        },
        // With an end, the duration's unit need not be known.
        Layout {
            marks: &[&["span_id", "start", "end"]],
            end: &["end"],
            clock: None,
            duration: None,
            ..DATADOG_SPAN
        },
        DATADOG_SPAN,
    ],
    ..Tool::named("Datadog")
};

const X_RAY_SUBSEGMENT: Layout = Layout {
    children: &["subsegments"],
    clock: Some(Seconds),
    implied_kinds: &[(&[&["namespace=aws"], &["namespace=remote"]], Client)],
    outcome: &[("fault", Error), ("error", Error)],
    attributes: &[("http.response.status_code", &["http.response.status"])],
    free_attributes: &["annotations"],
    ..Layout::USUAL
};

/// The summary of a trace, a segment, which is named after its service, and a subsegment.
const X_RAY: Tool = Tool {
    signature: &[&["trace_id=1-", "id", "name"], &["id=1-", "has_fault"]],
    envelope: &["Traces", "TraceSummaries"],
    embedded: &["Document", "TraceSegmentDocuments"],
    layouts: &[
        Layout {
            marks: &[&["start_time", "has_fault"]],
            trace: &["id"],
            id: &[],
            name: &["http.http_method", "entry_point.name"],
            duration: Some((&["response_time", "duration"], Seconds)),
            outcome: &[("has_fault", Error), ("has_error", Error)],
            attributes: &[
                ("url.path", &["http.http_url"]),
                ("http.response.status_code", &["http.http_status"]),
            ],
            ..Layout::USUAL
        },
        Layout {
            marks: &[&["start_time", "!type=subsegment"]],
            name: &["http.request.method", "name"],
            implied_kinds: &[(&[&[]], Server)],
            attributes: &[
                (SERVICE, &["name"]),
                ("host.id", &["aws.ec2.instance_id", "aws.ecs.container"]),
                ("url.path", &["http.request.url"]),
                ("http.response.status_code", &["http.response.status"]),
            ],
            ..X_RAY_SUBSEGMENT
        },
        X_RAY_SUBSEGMENT,
    ],
    ..Tool::named(xray::FORMAT_NAME)
};

const RCAEVAL: Tool = Tool {
    signature: &[&["start_time_millis", "service_name", "operation_name", "duration"]],
    layouts: &[Layout {
        id: &["span_id"],
        parent: &["parent_span_id"],
        name: &["operation_name"],
        end: &[],
        clock: Some(Microseconds),
        duration: Some((&["duration"], Microseconds)),
        outcome: &[("status_code", GrpcCode)],
        attributes: &[(SERVICE, &["service_name"])],
        ..Layout::USUAL
    }],
    ..Tool::named("RCAEval")
};
