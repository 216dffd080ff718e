"""Ends the waits that outlast a request whose span is the OpenTelemetry SDK's own."""

from __future__ import annotations

import weakref

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk import trace as sdk

from ._clock import wall_offset
from ._spans import Trace

_SERVED = "_tailsight_served"


class _Served(Trace):
    """This process's part in one trace. A caller may have several requests open in it."""

    __slots__ = ("__weakref__", "requests")

    def __init__(self, trace_id: int) -> None:
        super().__init__(trace_id, None)
        self.requests: set[int] = set()


class Waits(sdk.SpanProcessor):
    def __init__(self) -> None:
        # Each lives as long as the SDK's spans do, so one that never ends leaks nothing.
        self._open = weakref.WeakValueDictionary[int, _Served]()

    def adopt(self, ours: Trace, theirs: trace.Span) -> None:
        """Has the waits of `ours` cancelled when the request around `theirs` ends."""
        if served := self._open.get(theirs.get_span_context().trace_id):
            ours.waits = served.waits

    def on_start(self, span: sdk.Span, parent_context: Context | None = None) -> None:
        if span.parent is None or span.parent.is_remote:
            ids = span.context
            served = self._open.setdefault(ids.trace_id, _Served(ids.trace_id))
            served.requests.add(ids.span_id)
            setattr(span, _SERVED, served)

    def on_end(self, span: sdk.ReadableSpan) -> None:
        is_request = span.parent is None or span.parent.is_remote
        if is_request and (served := self._open.get(span.context.trace_id)):
            served.requests.discard(span.context.span_id)
            if served.waits and not served.requests and span.end_time:
                served.cancel_waits(span.end_time - wall_offset())

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True


_added = weakref.WeakKeyDictionary[sdk.TracerProvider, Waits]()


def waits_of(provider: sdk.TracerProvider) -> Waits:
    """One for each provider, since the SDK has no way to remove a processor."""
    if provider not in _added:
        _added[provider] = Waits()
        provider.add_span_processor(_added[provider])
    return _added[provider]
