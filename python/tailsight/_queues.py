"""Requests that wait in a queue, and go on in another thread or task, alone or in a batch."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

from ._clock import now
from ._current import Entered, enter, innermost
from ._recorder import current_span
from ._spans import Attributes, Shared, Span, new_span_id
from ._stages import Stage
from ._vocabulary import (
    BATCH_ID,
    BATCH_MAX_LENGTH,
    BATCH_SIZE,
    BATCH_TOTAL_LENGTH,
    INPUT_TOKENS,
    Kind,
    Tags,
    attributes_of,
)

P = ParamSpec("P")
R = TypeVar("R")


class Ticket:
    """A request's place in a queue, from `enqueue`. Send it along with the work.

    If the request ends before anyone takes it up, the wait is recorded as cancelled.
    """

    __slots__ = ("_length", "_parent", "_wait")

    def __init__(self, name: str, length: int | None) -> None:
        parent = current_span()
        self._length = length
        self._parent = parent.pinned() if parent else Shared([])
        self._wait = self._parent.child(name, now(), attributes_of("queue", {INPUT_TOKENS: length}))
        for wait in self._wait.members():
            wait.trace.waits[wait] = True

    @contextmanager
    def resume(self) -> Iterator[None]:
        """Ends the wait. Stages inside the `with` belong to the ticket's request."""
        self._end_wait(now())
        entered = enter(self._parent, innermost(), sys._getframe())
        try:
            yield
        finally:
            entered.leave()

    def run(self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls `function` under `resume`, as in `pool.submit(ticket.run, predict, rows)`."""
        with self.resume():
            return function(*args, **kwargs)

    def _end_wait(self, end: int) -> None:
        for wait in self._wait.members():
            # Whoever removes it ends it: the worker, or the request as it gives up.
            if wait.trace.waits.pop(wait, False):
                wait.finish(end)


class Batch(Stage):
    __slots__ = ("_tickets",)

    def __init__(
        self, name: str, tickets: list[Ticket], attributes: Attributes, waits_for_gpu: bool
    ) -> None:
        super().__init__(name, attributes, reads_memory=True, waits_for_gpu=waits_for_gpu)
        self._tickets = tickets

    def _again(self) -> Stage:
        raise TypeError("a batch runs once: use it in `with`")

    def _begin(self, start: int, outer: Entered | None) -> Span:
        shared = {
            **self._attributes,
            BATCH_ID: f"{new_span_id():016x}",
            BATCH_SIZE: len(self._tickets),
        }
        lengths = [ticket._length for ticket in self._tickets if ticket._length is not None]
        if lengths and len(lengths) == len(self._tickets):
            shared[BATCH_MAX_LENGTH] = max(lengths)
            shared[BATCH_TOTAL_LENGTH] = sum(lengths)
        spans: list[Span] = []
        for ticket in self._tickets:
            ticket._end_wait(start)
            own = {} if ticket._length is None else {INPUT_TOKENS: ticket._length}
            spans += ticket._parent.child(self._name, start, {**shared, **own}).members()
        return Shared(spans)


def enqueue(name: str = "queue", *, length: int | None = None) -> Ticket:
    """Begins a wait of the current request, which lasts until its ticket is resumed or batched.

    Args:
        name: The wait's name as a stage. One with `pool` in it is read as a wait for a pool.
        length: The input's length in tokens, from which padding is worked out.
    """
    return Ticket(name, length)


def batch(
    name: str,
    tickets: Iterable[Ticket],
    *,
    kind: Kind = "compute",
    tags: Tags | None = None,
    wait_for_gpu: bool = False,
) -> Stage:
    """Marks work that is done for several requests at once, and ends their waits.

    Each gets the stage, with the batch's id and size and its own length, and any stages inside it.
    The same tickets may go through several batches in turn.
    """
    members = list(tickets)
    if not all(isinstance(member, Ticket) for member in members):
        raise TypeError("a batch's members are the tickets that enqueue() returned")
    return Batch(name, members, attributes_of(kind, tags), wait_for_gpu)
