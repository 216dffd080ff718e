"""Marks the stages of a service's requests, so that `tailsight analyze` can say where p99 goes.

    tailsight.configure(service="ranker", to="traces.jsonl")

    with tailsight.request("rank", budget=0.1):
        with tailsight.stage("features"):
            ...
        with tailsight.stage("forward"):
            ...

The spans are ordinary OpenTelemetry. Times are given in seconds. Until `configure` is called
nothing is exported, and outside a request nothing is recorded.
"""

from ._asgi import Middleware
from ._deadline import fetch, fetch_blocking, time_left
from ._marks import cache_hit, fail, fallback, retry, tag, trace_headers
from ._queues import Ticket, batch, enqueue
from ._setup import configure, dropped_spans, flush, shutdown
from ._stages import Stage, request, stage
from ._vocabulary import Kind

__all__ = [
    "Kind",
    "Middleware",
    "Stage",
    "Ticket",
    "batch",
    "cache_hit",
    "configure",
    "dropped_spans",
    "enqueue",
    "fail",
    "fallback",
    "fetch",
    "fetch_blocking",
    "flush",
    "request",
    "retry",
    "shutdown",
    "stage",
    "tag",
    "time_left",
    "trace_headers",
]
