"""Times in which the process stood still: garbage collections, and a blocked event loop.

A collection can begin inside any allocation, even under one of our locks. So a pause is only noted
here, and becomes a span on the exporter's thread.
"""

import asyncio
import gc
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


class LoopWatch:
    """A stall is a stretch in which a timer was overdue and no stage began or ended.

    A late timer alone would not do: a loop that works through a long queue is late too, but busy.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._seen = self._due = now()
        self._began: object = None
        self._beat()

    def began(self, stage: object, time: int) -> None:
        self._advance(time, None)
        self._began = stage

    def ended(self, stage: object, name: str, time: int) -> None:
        self._advance(time, name if stage is self._began else None)

    def _advance(self, time: int, blocker: str | None) -> None:
        since = self._seen if blocker or self._seen > self._due else self._due
        if time - since >= MIN_STALL and time > self._due and self.loop.is_running():
            details: Attributes = {PAUSE_STAGE: blocker} if blocker else {}
            _note("event loop stall", "event_loop", since, time, details)
        self._seen, self._began = time, None

    def _beat(self) -> None:
        time = now()
        self._advance(time, None)
        if _on_collection in gc.callbacks:
            self._due = time + HEARTBEAT
            # In an empty context, or the timer would keep the first request alive for ever.
            self.loop.call_later(HEARTBEAT / SECOND, self._beat, context=Context())
        elif this_thread.watch is self:
            this_thread.watch = None


class _ThisThread(threading.local):
    watch: LoopWatch | None = None


this_thread = _ThisThread()


def watch_running_loop() -> None:
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        this_thread.watch = None
        return
    if this_thread.watch is None or this_thread.watch.loop is not loop:
        this_thread.watch = LoopWatch(loop)
