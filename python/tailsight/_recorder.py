"""What `configure` set up, and the one place where a span without a parent of ours begins."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from . import _current, _exit, _pauses, _w3c
from ._export import Exporter, Settings
from ._spans import Attributes, Span, Trace, ids
from ._vocabulary import SERVER

if TYPE_CHECKING:
    from ._sdk import Sdk

EXIT_TIMEOUT = 5.0


class Recorder:
    def __init__(self, settings: Settings, sdk: "Sdk | None") -> None:
        self.settings = settings
        self.sdk = sdk
        self._begin_process()

    def _begin_process(self) -> None:
        self._pid = os.getpid()
        self._exporter = Exporter(self.settings, self._export_pauses)
        self._is_running = False
        _pauses.start()

    @property
    def exporter(self) -> Exporter:
        # A server that forks from C runs no hooks.
        self.notice_fork()
        return self._exporter

    def notice_fork(self) -> None:
        if self._pid != os.getpid():
            ids.seed()
            _exit.unfinished.clear()
            self._exporter.abandon()
            self._begin_process()

    def running_exporter(self) -> Exporter:
        exporter = self.exporter
        if not self._is_running:
            self._is_running = True
            if exporter.start():
                _exit.at_exit_of_child(self._end_process)
        return exporter

    def _end_process(self) -> None:
        if self is active:
            _exit.end_unfinished()
            self.exporter.flush(EXIT_TIMEOUT)
            if self.sdk:
                self.sdk.provider.force_flush(int(EXIT_TIMEOUT * 1000))

    def _export_pauses(self) -> None:
        for name, start, end, attributes in _pauses.take():
            if self.sdk:
                self.sdk.record_alone(name, start, end, attributes)
            else:
                span = Span(Trace(ids.getrandbits(128), None), 0, name, start, attributes)
                span.end = end
                self._exporter.submit([span])


active: Recorder | None = None


def _after_fork() -> None:
    # The request that forked never ends in the child, which may go on to serve many others.
    _current.forget()
    _exit.unfinished.clear()
    if active:
        active.notice_fork()
        if active.sdk:
            active.sdk.disown_current()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def current_span() -> Span | None:
    return span_of(_current.innermost())


def span_of(entered: _current.Entered | None) -> Span | None:
    """Ours, or else one that the application's OpenTelemetry SDK has open."""
    if entered is None:
        return active.sdk.adopt_current() if active and active.sdk else None
    span = entered.span
    while span.heir is not None:
        span = span.heir
    return span


def begin_request(
    name: str, start: int, attributes: Attributes, headers: Mapping[str, str]
) -> Span:
    recorder, exporter = active, None
    if recorder:
        exporter = recorder.running_exporter()
        _pauses.watch_running_loop()
        if recorder.sdk:
            return recorder.sdk.begin_request(name, start, attributes, headers)
    trace_id, parent_id, state = _w3c.caller(headers) or (ids.getrandbits(128), 0, "")
    trace = Trace(trace_id, exporter)
    trace.state = state
    trace.root = span = Span(trace, parent_id, name, start, attributes)
    span.kind = SERVER
    return span
