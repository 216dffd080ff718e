"""The headers traceparent, tracestate and Server-Timing."""

import re
from collections.abc import Iterable, Mapping

from ._clock import MILLISECOND
from ._spans import Span

_TRACEPARENT = re.compile(r"([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(-.*)?")
_TRACESTATE = re.compile(r"[ -~]{1,512}")
# Proxies refuse a reply whose headers pass a few kilobytes.
MAX_TIMINGS = 24
MAX_TIMING_NAME = 48


def as_text(headers: Iterable[tuple[object, object]]) -> dict[str, str]:
    """With names in lower case. Message queues give bytes, and `None` for what is missing."""
    found = {}
    for header in headers:
        name, value = (one.decode("latin-1") if isinstance(one, bytes) else one for one in header)
        if isinstance(name, str) and isinstance(value, str):
            found[name.lower()] = value
    return found


def caller(headers: Mapping[str, str]) -> tuple[int, int, str] | None:
    """The trace's id, the calling span's id and the trace state. Names are in lower case."""
    match = _TRACEPARENT.fullmatch(headers.get("traceparent", "").strip())
    if match is None or match[1] == "ff" or (match[1] == "00" and match[4]):
        return None
    trace_id, span_id = int(match[2], 16), int(match[3], 16)
    state = headers.get("tracestate", "")
    if not (trace_id and span_id):
        return None
    return trace_id, span_id, state if _TRACESTATE.fullmatch(state) else ""


def headers_for(span: Span) -> dict[str, str]:
    headers = {"traceparent": f"00-{span.trace.id:032x}-{span.id:016x}-01"}
    return {**headers, "tracestate": span.trace.state} if span.trace.state else headers


def server_timing(request: Span, time: int) -> str:
    """The request's own stages that have ended, in order, and the total so far."""
    stages = [span for span in request.trace.finished[:] if span.parent_id == request.id]
    covered: dict[str, tuple[int, int]] = {}
    for span in sorted(stages, key=lambda span: span.start):
        name = re.sub(r"[^A-Za-z0-9_.-]+", "_", span.name)[:MAX_TIMING_NAME]
        name = name if name not in ("", "total") else f"{name}_stage"
        length, until = covered.get(name, (0, span.start))
        covered[name] = (length + max(span.end - max(span.start, until), 0), max(span.end, until))
    timings = [(name, length) for name, (length, _) in covered.items()][:MAX_TIMINGS]
    timings.append(("total", time - request.start))
    return ", ".join(f"{name};dur={length / MILLISECOND:.3f}" for name, length in timings)
