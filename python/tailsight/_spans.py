"""Spans, and what the spans of one request share."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Sequence
from typing import Protocol

from ._vocabulary import CANCELLED, INTERNAL

Attributes = dict[str, object]

# Bounds the memory of a request that never ends.
MAX_SPANS_IN_REQUEST = 10_000

# Not the module's generator: services that seed it would all draw the same ids.
ids = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=ids.seed)


def new_span_id() -> int:
    return ids.getrandbits(64) or 1


class Sink(Protocol):
    def keeps(self, root: Span) -> bool: ...
    def submit(self, spans: list[Span]) -> None: ...
    def count_dropped(self, count: int) -> None: ...


class Trace:
    """One request's finished spans, held until its end decides whether they are kept."""

    __slots__ = ("finished", "id", "is_kept", "root", "sink", "state", "waits")

    def __init__(self, trace_id: int, sink: Sink | None) -> None:
        self.id = trace_id
        self.sink = sink
        self.state = ""
        self.root: Span | None = None
        self.finished: list[Span] = []
        self.waits: dict[Span, bool] = {}
        self.is_kept: bool | None = None

    def add(self, span: Span) -> None:
        is_root = span is self.root
        if is_root or len(self.finished) < MAX_SPANS_IN_REQUEST:
            self.finished.append(span)
        elif self.sink:
            self.sink.count_dropped(1)
        if is_root:
            self.root = None
            self.is_kept = self.sink is not None and self.sink.keeps(span)
        if self.is_kept is not None:
            self._hand_over()

    def cancel_waits(self, end: int) -> None:
        for wait in self.waits.copy():
            if self.waits.pop(wait, False):
                wait.cancel()
                wait.finish(end)

    def _hand_over(self) -> None:
        # A stage on another thread may end at this very moment; `pop` gives each span to one of us.
        spans = []
        try:
            while self.finished:
                spans.append(self.finished.pop())
        except IndexError:
            pass
        if self.is_kept and self.sink:
            self.sink.submit(spans)


class Span:
    __slots__ = (
        "attributes",
        "deadline",
        "end",
        "events",
        "has_failed",
        "heir",
        "id",
        "kind",
        "links",
        "name",
        "parent_id",
        "request",
        "start",
        "trace",
    )

    def __init__(
        self, trace: Trace, parent_id: int, name: str, start: int, attributes: Attributes
    ) -> None:
        self.trace = trace
        self.id = ids.getrandbits(64) or new_span_id()
        self.parent_id = parent_id
        self.name = name
        self.kind = INTERNAL
        self.start = start
        self.end = 0
        self.attributes = attributes
        self.has_failed = False
        self.deadline: int | None = None
        # None on the request's own span: a cycle would be work for the garbage collector.
        self.request: Span | None = None
        # Set if a generator was closed in this stage: the stage that its consumer is really in.
        self.heir: Span | None = None
        self.events: Sequence[tuple[int, str, Attributes]] = ()
        self.links: Sequence[tuple[int, int]] = ()

    def child(self, name: str, start: int, attributes: Attributes) -> Span:
        span = Span(self.trace, self.id, name, start, attributes)
        span.deadline = self.deadline
        span.request = self.request or self
        return span

    def members(self) -> Sequence[Span]:
        return (self,)

    def pinned(self) -> Span:
        """This place in the request, for use from another thread or task."""
        return self

    def activate(self) -> Callable[[], object] | None:
        """Tells other libraries that this is the current span, and returns how to undo that."""
        return None

    def mark(self, key: str, value: object) -> None:
        self.attributes[key] = value

    def fail(self) -> None:
        self.has_failed = True

    def cancel(self) -> None:
        """A request that is cut short has failed its caller. A stage may not have been needed."""
        for span in self.members():
            span.mark(CANCELLED, True)
            if span.trace.root is span:
                span.fail()

    def finish(self, end: int) -> None:
        self.end = end
        self.trace.add(self)


class Shared(Span):
    """Work for several requests at once. Each gets a span of its own, so each can be sampled."""

    __slots__ = ("spans",)

    def __init__(self, spans: list[Span]) -> None:
        self.spans = spans
        self.end = 0
        self.heir = None

    def child(self, name: str, start: int, attributes: Attributes) -> Span:
        return Shared([span.child(name, start, attributes.copy()) for span in self.spans])

    def members(self) -> Sequence[Span]:
        return self.spans

    def pinned(self) -> Span:
        return Shared([span.pinned() for span in self.spans])

    def activate(self) -> Callable[[], object] | None:
        return self.spans[0].activate() if self.spans else None

    def mark(self, key: str, value: object) -> None:
        for span in self.spans:
            span.mark(key, value)

    def fail(self) -> None:
        for span in self.spans:
            span.fail()

    def finish(self, end: int) -> None:
        self.end = end
        for span in self.spans:
            span.finish(end)
