"""Which span the running code is in.

A context variable follows tasks and threads, but a generator shares its consumer's. So a span that
a generator has open is tied to its frame, and is the current one only while that is on the stack.
"""

from __future__ import annotations

import asyncio
import inspect
import sys
import threading
import weakref
from contextvars import ContextVar, Token
from types import FrameType

from ._spans import Shared, Span

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
# These open a span for their caller, as does a generator under `contextmanager`.
_OPENERS = frozenset(["__enter__", "__aenter__", "enter_context", "enter_async_context"])

latest: ContextVar[Entered | None] = ContextVar("tailsight", default=None)
# By the id of the frame: a reference would keep an abandoned generator from being closed.
_generators: dict[int, _InGenerator] = {}


class Entered:
    """Makes a span the current one until `leave`."""

    __slots__ = ("_frame", "_outer", "_token", "_undo", "span")

    def __init__(self, span: Span, outer: Entered | None, frame: FrameType) -> None:
        self.span = span
        self._outer = outer
        self._frame = id(frame)
        self._token: Token[Entered | None] | None = latest.set(self)
        self._undo = span.activate()

    def leave(self, is_abandoned: bool = False) -> None:
        outer, token = self._outer, self._token
        # Or requests that each start the next would all stay in memory.
        self._outer = self._token = None
        if outer and (is_abandoned or outer.span.heir):
            self._mend_abandoned(outer.span, is_abandoned)
        # A stage can end long after the one around it, or in another context.
        if token and (outer is None or not outer.span.end or latest.get() is self):
            try:
                latest.reset(token)
            except ValueError:
                return
            if self._undo:
                self._undo()
            if type(before := token.old_value) is _InGenerator and before.has_left:
                before.step_aside()

    def _mend_abandoned(self, outer: Span, is_abandoned: bool) -> None:
        """After a `break`, an async generator is closed later and in another task.

        A task that its consumer starts meanwhile inherits its stage, and is not really inside it.
        """
        span = self.span
        if isinstance(span, Shared) or isinstance(outer, Shared) or span.trace is not outer.trace:
            return
        while outer.heir is not None:
            outer = outer.heir
            span.parent_id = outer.id
        if is_abandoned:
            span.heir = outer


class _InGenerator(Entered):
    __slots__ = ("_code", "_consumer", "_hidden", "_home", "_is_nested", "_to_consumer", "has_left")

    def __init__(self, span: Span, outer: Entered | None, frame: FrameType) -> None:
        before = latest.get()
        super().__init__(span, outer, frame)
        self._token = None
        self.has_left = False
        self._code = frame.f_code
        self._home = weakref.ref(_task_or_thread())
        self._is_nested = before is outer
        # What is current while no generator runs, and how to tell other libraries so.
        self._consumer: Entered | None = before
        self._to_consumer = self._undo
        if type(before) is _InGenerator and before.is_at_home():
            self._consumer, self._to_consumer = before._consumer, before._to_consumer
        self._hidden = _generators.get(self._frame)
        _generators[self._frame] = self

    def is_at_home(self) -> bool:
        """False in a task or thread that inherited the span, whose stack never has the frame."""
        return self._home() is _task_or_thread()

    def step_aside(self) -> None:
        latest.set(self._consumer)
        if self._to_consumer:
            self._to_consumer()

    def leave(self, is_abandoned: bool = False) -> None:
        outer, self.has_left = self._outer, True
        # Without a token, it leaves the context variable alone.
        super().leave(is_abandoned)
        if self._hidden and not self._hidden.has_left:
            _generators[self._frame] = self._hidden
        else:
            _generators.pop(self._frame, None)
        if latest.get() is not self:
            return
        if self._is_nested and type(outer) is _InGenerator and not outer.has_left:
            latest.set(outer)
            if self._undo:
                self._undo()
        else:
            self.step_aside()


def enter(span: Span, outer: Entered | None, frame: FrameType) -> Entered:
    """Ties the span to the frame whose `with` it is, which is `frame` or a caller of it."""
    code = frame.f_code
    if not code.co_flags & _GENERATOR and code.co_name not in _OPENERS:
        return Entered(span, outer, frame)
    caller = frame.f_back
    if code.co_flags & _GENERATOR:
        while caller and caller.f_code.co_flags & _GENERATOR:
            caller = caller.f_back
        if caller is None or caller.f_code.co_name not in _OPENERS:
            return _InGenerator(span, outer, frame)
    return enter(span, outer, caller) if caller else Entered(span, outer, frame)


def innermost() -> Entered | None:
    entered = latest.get()
    if type(entered) is _InGenerator and entered.is_at_home():
        entered = entered._consumer
    if not _generators:
        return entered
    frame: FrameType | None = sys._getframe(1)
    own = entered._frame if entered else 0
    while frame:
        held = _generators.get(id(frame))
        if held and held._code is frame.f_code:
            return entered if _is_inside(entered, held) else held
        if id(frame) == own:
            break
        frame = frame.f_back
    return entered


def leave_generators() -> None:
    """Before a new request, which the SDK would put inside that of a suspended generator."""
    if type(entered := latest.get()) is _InGenerator and entered.is_at_home():
        entered.step_aside()


def forget() -> None:
    latest.set(None)
    _generators.clear()


def _is_inside(inner: Entered | None, outer: Entered) -> bool:
    while inner and inner is not outer:
        inner = inner._outer
    return inner is outer


def _task_or_thread() -> object:
    loop = asyncio._get_running_loop()
    return (loop and asyncio.current_task(loop)) or threading.current_thread()
