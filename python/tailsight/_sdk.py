"""Joins the application's OpenTelemetry SDK. Imported only if there is one."""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Callable, Mapping

from opentelemetry import context, propagate, trace
from opentelemetry.context import Context
from opentelemetry.sdk import trace as sdk

from . import _pauses
from ._clock import now, wall_offset
from ._current import latest
from ._export import Exporter
from ._otlp import SCOPE, plain
from ._sdk_waits import waits_of
from ._spans import Attributes, Span, Trace
from ._vocabulary import STAGE_KIND

_RECORD = "_tailsight_record"


class Sdk:
    def __init__(self, provider: sdk.TracerProvider, on_use: Callable[[], object]) -> None:
        self.provider = provider
        self._tracer = provider.get_tracer(SCOPE)
        self._on_use = on_use
        self._waits = waits_of(provider)
        self._disowned: trace.Span | None = None

    def disown_current(self) -> None:
        """In a forked child, whose copy of the span will be recording for ever."""
        theirs = trace.get_current_span()
        self._disowned = theirs if theirs.get_span_context().is_valid else None

    def begin_request(
        self, name: str, start: int, attributes: Attributes, headers: Mapping[str, str]
    ) -> Span:
        parent = context.get_current()
        if trace.get_current_span(parent) is self._disowned:
            parent = trace.set_span_in_context(trace.INVALID_SPAN, parent)
        # Under the SDK's own middleware, the request has its server span already.
        outer = trace.get_current_span(parent)
        is_inner = outer.is_recording() and not _is_foreign(outer, self._tracer)
        if headers and not outer.is_recording():
            parent = propagate.extract(headers, parent)
        kind = trace.SpanKind.INTERNAL if is_inner else trace.SpanKind.SERVER
        if is_inner:
            # Or the analyser would guess it from the name, and take `POST /predict` for the model.
            attributes[STAGE_KIND] = "other"
        span = self._parentless(name, start, attributes)
        span.open(parent, kind)
        span.trace.root = span
        return span

    def adopt_current(self) -> Span | None:
        """The SDK's current span, as a request of ours."""
        theirs = trace.get_current_span()
        if not theirs.is_recording() or theirs is self._disowned:
            return None
        self._on_use()
        _pauses.watch_running_loop()
        # Marked as ended, so that it holds on to none of the stages.
        span = self._parentless("", now(), {})
        span.trace.is_kept = False
        self._waits.adopt(span.trace, theirs)
        span.theirs, span.context = theirs, context.get_current()
        return span

    def record_alone(self, name: str, start: int, end: int, attributes: Attributes) -> None:
        span = self._parentless(name, start, attributes)
        span.open(Context())
        span.finish(end)

    def headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        propagate.inject(headers)
        return headers

    def _parentless(self, name: str, start: int, attributes: Attributes) -> SdkSpan:
        span = SdkSpan(Trace(0, None), 0, name, start, attributes)
        span.tracer, span.offset = self._tracer, wall_offset()
        return span


def _is_foreign(span: trace.Span, tracer: trace.Tracer) -> bool:
    """Whether it is exported by another provider, and so would be a missing parent in ours."""
    theirs, ours = getattr(span, "_span_processor", None), getattr(tracer, "span_processor", None)
    return theirs is not None and ours is not None and theirs is not ours


class SdkSpan(Span):
    __slots__ = ("context", "offset", "theirs", "tracer")

    context: Context
    # The same for a whole request, so that its spans fit together.
    offset: int
    theirs: trace.Span
    tracer: trace.Tracer

    def open(self, parent: Context, kind: trace.SpanKind = trace.SpanKind.INTERNAL) -> None:
        start = self.start + self.offset
        self.theirs = self.tracer.start_span(self.name, parent, kind, start_time=start)
        self.context = trace.set_span_in_context(self.theirs, parent)
        for key, value in self.attributes.items():
            self.mark(key, value)

    def child(self, name: str, start: int, attributes: Attributes) -> Span:
        span = SdkSpan(self.trace, self.id, name, start, attributes)
        span.deadline, span.request = self.deadline, self.request or self
        span.tracer, span.offset = self.tracer, self.offset
        span.open(self._innermost())
        return span

    def pinned(self) -> Span:
        span = copy.copy(self)
        span.request, span.context = self.request or self, self._innermost()
        return span

    def _innermost(self) -> Context:
        """The application may have opened spans of its own inside this one."""
        is_latest = (entered := latest.get()) and entered.span is self
        if not is_latest or _is_foreign(trace.get_current_span(), self.tracer):
            return self.context
        return context.get_current()

    def activate(self) -> Callable[[], object]:
        # Not `detach`, which logs an error if a generator ends in another context than it began in.
        undo = functools.partial(context.attach, context.get_current())
        context.attach(self.context)
        return undo

    def mark(self, key: str, value: object) -> None:
        if self.theirs.is_recording():
            self.theirs.set_attribute(key, plain(value))

    def fail(self) -> None:
        if self.theirs.is_recording():
            self.theirs.set_status(trace.StatusCode.ERROR)

    def finish(self, end: int) -> None:
        # A request's route is known only now.
        if self.request is None:
            self.theirs.update_name(self.name)
        self.theirs.end(end + self.offset)
        self.end = end
        self.trace.add(self)


class Tap(sdk.SpanProcessor):
    """Feeds all of the provider's spans, whoever made them, to our sampler and exporter."""

    def __init__(self, exporter: Callable[[], Exporter]) -> None:
        self.exporter: Callable[[], Exporter] | None = exporter
        # Each record lives as long as the SDK's span does, so one that never ends leaks nothing.
        self._open = weakref.WeakValueDictionary[int, _Tapped]()

    def on_start(self, span: sdk.Span, parent_context: Context | None = None) -> None:
        if self.exporter is None or (ids := span.get_span_context()) is None:
            return
        parent = getattr(trace.get_current_span(parent_context), _RECORD, None)
        ours = parent.trace if parent else Trace(ids.trace_id, self.exporter())
        record = _Tapped(ours, span.parent.span_id if span.parent else 0, "", 0, {})
        record.id = ids.span_id
        if parent is None:
            ours.root = record
        setattr(span, _RECORD, record)
        self._open[ids.span_id] = record

    def on_end(self, span: sdk.ReadableSpan) -> None:
        record = self._open.pop(span.context.span_id, None)
        if record is None or span.start_time is None or span.end_time is None:
            return
        offset = wall_offset()
        record.name = span.name
        record.kind = span.kind.value + 1
        record.start = span.start_time - offset
        record.attributes = dict(span.attributes or {})
        record.has_failed = not span.status.is_ok
        record.events = [
            (event.timestamp - offset, event.name, dict(event.attributes or {}))
            for event in span.events
        ]
        record.links = [(link.context.trace_id, link.context.span_id) for link in span.links]
        record.finish(span.end_time - offset)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self.exporter is None or self.exporter().flush(timeout_millis / 1000)


class _Tapped(Span):
    __slots__ = ("__weakref__",)
