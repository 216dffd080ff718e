"""Reads back OTLP JSON, with the standard library alone."""

import json
from dataclasses import dataclass


@dataclass
class Span:
    trace: str
    id: str
    parent: str
    name: str
    kind: int
    start: int
    end: int
    attributes: dict
    has_failed: bool
    resource: dict

    @property
    def ms(self):
        return (self.end - self.start) / 1e6


def read_spans(path):
    """In order of their start."""
    documents = map(json.loads, path.read_text().splitlines())
    return sorted(
        (span for document in documents for span in spans_in(document)), key=lambda span: span.start
    )


def spans_in(document):
    for of_resource in document["resourceSpans"]:
        resource = _pairs(of_resource["resource"])
        for span in (span for scope in of_resource["scopeSpans"] for span in scope["spans"]):
            yield Span(
                trace=span["traceId"],
                id=span["spanId"],
                parent=span.get("parentSpanId", ""),
                name=span["name"],
                kind=span["kind"],
                start=int(span["startTimeUnixNano"]),
                end=int(span["endTimeUnixNano"]),
                attributes=_pairs(span),
                has_failed=span.get("status", {}).get("code") == 2,
                resource=resource,
            )


def _pairs(holder):
    return {pair["key"]: _value(pair["value"]) for pair in holder.get("attributes", [])}


def _value(value):
    [(kind, content)] = value.items()
    if kind == "arrayValue":
        return [_value(item) for item in content["values"]]
    return int(content) if kind == "intValue" else content
