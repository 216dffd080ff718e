"""Turns the protobuf that `tailsight record` stores into OTLP JSON."""

import base64
import io
from collections.abc import Iterator
from typing import Any

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

Json = dict[str, Any]


def exports(recorded: bytes) -> Iterator[Json]:
    stream = io.BytesIO(recorded)
    while length := int.from_bytes(stream.read(4), "big"):
        message = ExportTraceServiceRequest.FromString(stream.read(length))
        export = MessageToDict(message, use_integers_for_enums=True)
        # OTLP writes ids in hexadecimal, where protobuf's own JSON has base64.
        for span in spans(export):
            for holder in [span, *span.get("links", [])]:
                for key in holder.keys() & {"traceId", "spanId", "parentSpanId"}:
                    holder[key] = base64.b64decode(holder[key]).hex()
        yield export


def spans(export: Json) -> Iterator[Json]:
    for resource in export["resourceSpans"]:
        for scope in resource["scopeSpans"]:
            yield from scope["spans"]
