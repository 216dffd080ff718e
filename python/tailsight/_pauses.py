"""Times in which the process stood still: garbage collections, and a blocked event loop.

A collection can begin inside any allocation, even under one of our locks. So a pause is only noted
here, and becomes a span on the exporter's thread.
"""

import asyncio
import gc
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextvars import Context

from ._clock import MILLISECOND, SECOND, now
from ._spans import Attributes
from ._vocabulary import PAUSE, PAUSE_STAGE, SET_ASIDE

MIN_COLLECTION = 1 * MILLISECOND
MIN_STALL = 10 * MILLISECOND
HEARTBEAT = 5 * MILLISECOND
MAX_NOTED = 1024

_noted: deque[tuple[str, int, int, Attributes]] = deque(maxlen=MAX_NOTED)
_collection_start = 0


def start() -> None:
    stop()
    gc.callbacks.append(_on_collection)


def stop() -> None:
    _noted.clear()
    if _on_collection in gc.callbacks:
        gc.callbacks.remove(_on_collection)


def take() -> Iterator[tuple[str, int, int, Attributes]]:
    """Each as a span's name, start, end and attributes."""
    for _ in range(len(_noted)):
        yield _noted.popleft()


def _note(name: str, kind: str, start: int, end: int, details: Attributes) -> None:
    _noted.append((name, start, end, {PAUSE: kind, SET_ASIDE: "pause", **details}))


def _on_collection(phase: str, info: dict[str, int]) -> None:
    global _collection_start
    if phase == "start":
        _collection_start = now()
    elif _collection_start and (end := now()) - _collection_start >= MIN_COLLECTION:
        _note("gc", "gc", _collection_start, end, {"gc.generation": info["generation"]})


def _this_run() -> object:
    """Differs for each `run_until_complete`, since each installs hooks of its own."""
    return sys.get_asyncgen_hooks().firstiter


class LoopWatch:
    """A stall is a stretch in which a timer was overdue and no stage began or ended.

    A late timer alone would not do: a loop that works through a long queue is late too, but busy,
    and one that was stopped between two runs had nothing to do.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.is_beating = True
        self._seen = self._due = now()
        self._run = _this_run()
        # The stage that began last, as long as it has had the loop to itself.
        self._began: object = None
        self._awaits_turn = False
        # Empty, or the callbacks would keep the first request alive for ever.
        self._context = Context()
        self._set_timer(self._seen)

    def began(self, stage: object, time: int) -> None:
        if self._advance(time, None):
            self._began = stage
            if not self._awaits_turn:
                self._awaits_turn = True
                self.loop.call_soon(self._turn, context=self._context)

    def ended(self, stage: object, name: str, time: int) -> None:
        self._advance(time, name if stage is self._began else None)

    def _turn(self) -> None:
        """Runs before a stage that awaits can go on, so it is not blamed for another's stall."""
        self._awaits_turn, self._began = False, None

    def _advance(self, time: int, blocker: str | None) -> bool:
        """Whether the loop is being watched."""
        if not self.is_beating or asyncio._get_running_loop() is not self.loop:
            return False
        run = _this_run()
        since = self._seen if blocker or self._seen > self._due else self._due
        if time - since >= MIN_STALL and time > self._due and run is self._run:
            details: Attributes = {PAUSE_STAGE: blocker} if blocker else {}
            _note("event loop stall", "event_loop", since, time, details)
        self._seen, self._began, self._run = time, None, run
        return True

    def _beat(self) -> None:
        self.is_beating = this_thread.watch is self and _on_collection in gc.callbacks
        time = now()
        if self._advance(time, None):
            self._set_timer(time)

    def _set_timer(self, time: int) -> None:
        self._due = time + HEARTBEAT
        self.loop.call_later(HEARTBEAT / SECOND, self._beat, context=self._context)


class _ThisThread(threading.local):
    watch: LoopWatch | None = None


this_thread = _ThisThread()


def watch_running_loop() -> None:
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        this_thread.watch = None
        return
    watch = this_thread.watch
    if watch is None or watch.loop is not loop or not watch.is_beating:
        this_thread.watch = LoopWatch(loop)
