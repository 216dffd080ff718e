"""The attributes and stage kinds that the analyser reads."""

from collections.abc import Mapping
from typing import Literal, get_args

Value = str | bool | int | float | None
Tags = Mapping[str, Value]

Kind = Literal[
    "network",
    "parse",
    "feature_fetch",
    "tokenize",
    "preprocess",
    "queue",
    "batch_assembly",
    "compute_input",
    "compute",
    "compute_output",
    "prefill",
    "decode",
    "detokenize",
    "postprocess",
    "downstream",
    "other",
]
KINDS = frozenset(get_args(Kind))
MODEL_KINDS = frozenset(["compute_input", "compute", "compute_output", "prefill", "decode"])

STAGE_KIND = "tailsight.stage"
CANCELLED = "tailsight.cancelled"
SET_ASIDE = "tailsight.set_aside"
PAUSE = "tailsight.pause"
PAUSE_STAGE = "tailsight.pause.stage"
TTFT_MS = "tailsight.ttft_ms"
STALL_MS = "tailsight.stall_ms"
WEIGHT = "sampleRate"
BATCH_ID = "batch.id"
BATCH_MAX_LENGTH = "batch.max_length"
BATCH_SIZE = "batch.size"
BATCH_TOTAL_LENGTH = "batch.total_length"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
PRIORITY = "request.priority"
CACHE_HIT = "cache.hit"
RETRY_COUNT = "retry.count"
FALLBACK_USED = "fallback.used"
ERROR_TYPE = "error.type"
HTTP_STATUS = "http.response.status_code"
OLD_HTTP_STATUS = "http.status_code"

STANDARD_KEYS = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "priority": PRIORITY}

# OTLP's numbers for span kinds.
INTERNAL = 1
SERVER = 2


def attributes_of(kind: Kind | None, tags: Tags | None) -> dict[str, object]:
    attributes: dict[str, object] = {}
    if tags:
        given = ((key, value) for key, value in tags.items() if value is not None)
        attributes = {STANDARD_KEYS.get(key, key): value for key, value in given}
    if kind is not None:
        if kind not in KINDS:
            raise ValueError(f"kind is one of {', '.join(sorted(KINDS))}, not {kind!r}")
        attributes[STAGE_KIND] = kind
    return attributes
