"""Requests and stages: blocks of code that become spans."""

from __future__ import annotations

import concurrent.futures
import functools
import inspect
import math
import sys
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, cast

from . import _gpu, _w3c
from ._clock import SECOND, now
from ._current import Entered, enter, innermost, leave_generators
from ._exit import unfinished
from ._pauses import this_thread
from ._recorder import begin_request, span_of
from ._spans import Attributes, Span
from ._vocabulary import ERROR_TYPE, MODEL_KINDS, Kind, Tags, attributes_of

P = ParamSpec("P")
R = TypeVar("R")


class Stage:
    """What `request`, `stage` and `batch` return: use it once in `with`, or as a decorator.

    An exception marks the span as failed, with its type and never its message. Cancellation marks
    it `tailsight.cancelled`: its length is then only a lower bound, and a request has failed.
    """

    __slots__ = (
        "_attributes",
        "_entered",
        "_memory",
        "_name",
        "_reads_memory",
        "_span",
        "_waits_for_gpu",
        "_was_used",
    )

    def __init__(
        self, name: str, attributes: Attributes, reads_memory: bool, waits_for_gpu: bool
    ) -> None:
        if not isinstance(name, str):
            raise TypeError('a stage needs a name, as in @tailsight.stage("features")')
        self._name = name
        self._attributes = attributes
        self._reads_memory = reads_memory
        self._waits_for_gpu = waits_for_gpu
        self._was_used = False
        self._span: Span | None = None

    def _begin(self, start: int, outer: Entered | None) -> Span | None:
        parent = span_of(outer)
        return parent.child(self._name, start, self._attributes) if parent else None

    def _end(self, span: Span, end: int) -> None:
        span.finish(end)

    def cut_short(self, span: Span, end: int) -> None:
        span.cancel()
        self._end(span, end)

    def _again(self) -> Stage:
        return Stage(self._name, self._attributes.copy(), self._reads_memory, self._waits_for_gpu)

    def __enter__(self) -> None:
        if self._was_used:
            raise RuntimeError(f"this stage was used already: call stage({self._name!r}) each time")
        self._was_used = True
        start, outer = now(), innermost()
        span = self._span = self._begin(start, outer)
        if span is not None:
            unfinished[self] = span
            if watch := this_thread.watch:
                watch.began(self, start)
            self._entered = enter(span, outer, sys._getframe(1))
            self._memory = _gpu.read_memory() if self._reads_memory else None

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if self._waits_for_gpu and self._span and error is None:
                _gpu.wait()
        except BaseException as failure:
            self._finish(failure)
            raise
        self._finish(error)

    async def __aenter__(self) -> None:
        """As `with`, but the event loop runs on while the stage waits for the GPU."""
        self.__enter__()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if self._waits_for_gpu and self._span and error is None:
                await _gpu.wait_off_the_loop()
        except BaseException as failure:
            self._finish(failure)
            raise
        self._finish(error)

    def _finish(self, error: BaseException | None) -> None:
        span, self._span = self._span, None
        if span is None:
            return
        # An HTTP request ends with its reply. What its background tasks raise is not its outcome.
        if error is not None and not span.end:
            _note_error(span, error)
        if self._memory:
            _gpu.record_memory(span, self._memory)
        self._entered.leave(error is not None and isinstance(error, GeneratorExit))
        end = now()
        if watch := this_thread.watch:
            watch.ended(self, self._name, end)
        if unfinished.pop(self, None) and not span.end:
            self._end(span, end)

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator returns before it runs: use `with` inside it instead")

        @functools.wraps(function)
        async def awaited(*args: P.args, **kwargs: P.kwargs) -> Any:
            async with self._again():
                return await cast(Any, function(*args, **kwargs))

        @functools.wraps(function)
        def called(*args: P.args, **kwargs: P.kwargs) -> R:
            with self._again():
                return function(*args, **kwargs)

        return cast(Callable[P, R], awaited) if inspect.iscoroutinefunction(function) else called


def _note_error(span: Span, error: BaseException) -> None:
    # Such as `SystemExit`, with which gunicorn aborts a worker, or gevent's `Timeout`.
    if not isinstance(error, Exception) or isinstance(error, concurrent.futures.CancelledError):
        span.cancel()
    else:
        span.mark(ERROR_TYPE, type(error).__qualname__)
        span.fail()


class Request(Stage):
    __slots__ = ("_budget", "_headers", "_may_nest")

    def __init__(
        self, name: str, budget: float | None, headers: Mapping[str, str], may_nest: bool
    ) -> None:
        super().__init__(name, {}, reads_memory=True, waits_for_gpu=False)
        self._budget = checked_budget(budget)
        self._headers = headers
        self._may_nest = may_nest

    def _again(self) -> Stage:
        return Request(self._name, self._budget, self._headers, self._may_nest)

    def _begin(self, start: int, outer: Entered | None) -> Span:
        # A task inherits the request that started it, and may live much longer.
        if self._may_nest and outer and any(one.trace.root for one in outer.span.members()):
            span = outer.span.child(self._name, start, self._attributes)
        else:
            leave_generators()
            span = begin_request(self._name, start, self._attributes, self._headers)
        if self._budget is not None:
            deadline = start + int(self._budget * SECOND)
            for one in span.members():
                one.deadline = deadline if one.deadline is None else min(one.deadline, deadline)
        return span

    def _end(self, span: Span, end: int) -> None:
        for member in span.members():
            if member.trace.root is member:
                member.trace.cancel_waits(end)
        span.finish(end)


def request(
    name: str, *, budget: float | None = None, headers: Mapping[Any, object] | None = None
) -> Stage:
    """Marks one request. Inside another that is still running, it is a stage of that one.

    Args:
        name: What was asked for, such as `POST /score`. Requests are grouped by it: leave ids out.
        budget: The seconds that it may take, for `time_left` and `fetch`. Nothing is interrupted.
        headers: The caller's headers, as text or bytes, to continue its trace.
    """
    return Request(name, budget, _w3c.as_text(headers.items()) if headers else {}, may_nest=True)


def stage(
    name: str, *, kind: Kind | None = None, tags: Tags | None = None, wait_for_gpu: bool = False
) -> Stage:
    """Marks a stage of the current request, or of every member of the current batch.

    Args:
        name: Your own word for it.
        kind: What sort of work it is, if the analyser cannot tell from the name.
        tags: Describes this stage alone, as in `{"feature.key": key}`.
        wait_for_gpu: Ends the stage only once the CUDA kernels that it launched have run.
    """
    reads_memory = wait_for_gpu or kind in MODEL_KINDS
    attributes = {} if kind is None and not tags else attributes_of(kind, tags)
    return Stage(name, attributes, reads_memory, wait_for_gpu)


def checked_budget(budget: float | None) -> float | None:
    if budget is not None and not math.isfinite(budget):
        raise ValueError(f"budget is a time in seconds, or None, not {budget!r}")
    return budget
