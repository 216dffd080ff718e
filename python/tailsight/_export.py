"""A bounded buffer between the requests and the one thread that encodes and sends their spans."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from ._clock import wall_offset
from ._environment import log, of_this_process
from ._exit import dies_on_sigterm, is_pool_worker
from ._outputs import Busy, File, Output, PartlyRefused, Refused
from ._sampling import Sampler
from ._spans import Span
from ._vocabulary import CANCELLED, HTTP_STATUS, OLD_HTTP_STATUS, SET_ASIDE, WEIGHT

SPANS_PER_EXPORT = 512
# A busy thread keeps the interpreter for 5 ms at a time. This many spans take about 0.1 ms.
SPANS_PER_TURN = 8
FIRST_BACKOFF, MAX_BACKOFF = 0.5, 8.0
SECONDS_BETWEEN_WARNINGS = 60
MAX_WAIT_IN_POOL = 1.0
# No errors of this service, but not to be sampled away either.
REFUSALS = (408, 429)


@dataclass(frozen=True)
class Settings:
    output: Output | None
    resource: dict[str, object]
    keep_one_in: int
    slow: int | None
    max_spans: int
    interval: float


class Exporter:
    """Serves one process; a forked child makes another from the same settings."""

    def __init__(self, settings: Settings, each_round: Callable[[], None]) -> None:
        self.dropped = 0
        self._settings = settings
        self._each_round = each_round
        self._resource = of_this_process(settings.resource)
        self._sampler = Sampler(settings.keep_one_in, settings.slow)
        # Re-entrant: a collection may finalise a generator, and so end its stage, while it is held.
        self._lock = threading.RLock()
        self._requests: deque[list[Span]] = deque()
        self._buffered = 0
        self._lost_exports = 0
        self._flushes: deque[threading.Event] = deque()
        self._wake = threading.Event()
        self._closed = threading.Event()
        self._is_started = False
        self._thread = threading.Thread(target=self._run, name="tailsight", daemon=True)
        output = settings.output
        # A pipe could hold up a request for any length of time.
        self._file = output if isinstance(output, File) and output.is_regular else None
        self._is_pool_worker = False
        self._may_be_killed = False
        self._is_behind = False
        self._is_failing = False
        self._warned: dict[str, float] = {}

    def start(self) -> bool:
        """Put off until the first request, so that a server can fork before there is a thread."""
        with self._lock:
            was_started, self._is_started = self._is_started, True
        if not was_started:
            self._is_pool_worker = is_pool_worker()
            self._may_be_killed = self._is_pool_worker or dies_on_sigterm()
            self._thread.start()
        return not was_started

    def keeps(self, root: Span) -> bool:
        if self._settings.keep_one_in == 1 or SET_ASIDE in root.attributes:
            return True
        status = root.attributes.get(HTTP_STATUS, root.attributes.get(OLD_HTTP_STATUS))
        has_failed = root.has_failed or CANCELLED in root.attributes or status in REFUSALS
        with self._lock:
            weight = self._sampler.weight(root.name, root.end - root.start, has_failed)
        root.attributes[WEIGHT] = weight
        return weight > 0

    def submit(self, spans: list[Span]) -> None:
        """All or none of them: a request with holes would be misread.

        A process that may be killed without notice leaves nothing in the buffer, where it can.
        """
        if self._may_be_killed and self._file and self._write_at_once(self._file, spans):
            return
        with self._lock:
            if self._buffered + len(spans) > self._settings.max_spans or self._closed.is_set():
                self.dropped += len(spans)
                return
            self._requests.append(spans)
            self._buffered += len(spans)
        is_due = self._buffered >= min(SPANS_PER_EXPORT, self._settings.max_spans // 2)
        if is_due and not self._is_failing and not self._wake.is_set():
            self._wake.set()
        if self._is_pool_worker and threading.current_thread() is not self._thread:
            self._wait_for_export()

    def _write_at_once(self, file: File, spans: list[Span]) -> bool:
        if self._closed.is_set() or self._is_failing:
            return False
        try:
            offset = wall_offset()
            encoded = [file.encoding.span(span, offset) for span in spans]
            file.write_held(file.encoding.request(self._resource, encoded))
        except Exception:  # noqa: BLE001 (the thread tries again, and reports it)
            return False
        return True

    def _wait_for_export(self) -> None:
        """A collector that is slow or down is left to the thread, until that has caught up."""
        if not self._is_behind and not self._is_failing:
            self._is_behind = not self.flush(MAX_WAIT_IN_POOL)

    def count_dropped(self, count: int) -> None:
        with self._lock:
            self.dropped += count

    def flush(self, timeout: float) -> bool:
        if not self._is_started or self._closed.is_set():
            return True
        done, lost = threading.Event(), self._lost_exports
        self._flushes.append(done)
        self._wake.set()
        return done.wait(timeout) and self._lost_exports == lost

    def close(self, timeout: float) -> None:
        # A collector that is known to be down must not hold up every exit.
        self.flush(min(timeout, FIRST_BACKOFF) if self._is_failing else timeout)
        with self._lock:
            self._closed.set()
            self.dropped += self._buffered
            self._requests = deque()
        self._wake.set()
        self._release_file()
        if self.dropped:
            log.warning("%d spans were dropped", self.dropped)

    def abandon(self) -> None:
        """In a forked child, where our thread is gone and may have taken a lock with it."""
        self._lock = threading.RLock()
        self._closed = threading.Event()
        self._closed.set()
        self._release_file()

    def _release_file(self) -> None:
        if self._file:
            self._file.release()

    def _run(self) -> None:
        reported = 0
        while not self._closed.is_set():
            self._wake.wait(self._settings.interval)
            self._wake.clear()
            flushes = [self._flushes.popleft() for _ in range(len(self._flushes))]
            # A server may install its handler late, and a rotator may have moved the file.
            self._may_be_killed = self._is_pool_worker or dies_on_sigterm()
            self._release_file()
            try:
                self._each_round()
                self._drain()
            except Exception as error:  # noqa: BLE001 (the thread must live on)
                self._warn("export failed: %s", type(error).__name__)
            self._is_behind &= self._buffered > 0
            for flush in flushes:
                flush.set()
            if self.dropped > reported:
                reported = self.dropped
                self._warn("%d spans dropped so far; keep_one_in= exports fewer", reported)

    def _drain(self) -> None:
        """Only what is there now, so that a flush ends even under load."""
        requests = self._requests
        waiting = len(requests)
        while waiting and self._settings.output and not self._closed.is_set():
            spans: list[Span] = []
            while waiting and len(spans) < SPANS_PER_EXPORT:
                spans += requests.popleft()
                waiting -= 1
            lost = len(spans)
            try:
                lost = self._send(self._settings.output, spans)
            finally:
                self._lost_exports += lost > 0
                with self._lock:
                    if not self._closed.is_set():
                        self._buffered -= len(spans)
                        self.dropped += lost

    def _send(self, output: Output, spans: list[Span]) -> int:
        """Returns how many of them did not arrive."""
        offset, encoded = wall_offset(), []
        for count, span in enumerate(spans, 1):
            try:
                encoded.append(output.encoding.span(span, offset))
            except Exception:  # noqa: BLE001 (a tag may be any object)
                self.count_dropped(1)
            if count % SPANS_PER_TURN == 0:
                time.sleep(0)
        request = output.encoding.request(self._resource, encoded)
        backoff, lost = FIRST_BACKOFF, len(spans)
        while not self._closed.is_set():
            try:
                output.write(request)
                self._is_failing = False
                return 0
            except Refused as error:
                self._warn("%s refused spans: %s", output.name, error)
                if isinstance(error, PartlyRefused):
                    lost = min(error.spans, lost)
                break
            except OSError as error:
                self._is_failing = True
                self._warn("cannot export to %s, and will try again: %s", output.name, error)
                if isinstance(error, Busy) and error.seconds >= backoff:
                    # Not even a flush cuts short what the collector asked for.
                    self._closed.wait(error.seconds)
                    continue
            # Only a flush or the close ends this wait early.
            self._wake.wait(backoff)
            self._wake.clear()
            backoff = min(2 * backoff, MAX_BACKOFF)
        self._is_failing = False
        return lost

    def _warn(self, message: str, *values: object) -> None:
        last = self._warned.get(message)
        if last is None or time.monotonic() - last >= SECONDS_BETWEEN_WARNINGS:
            self._warned[message] = time.monotonic()
            log.warning(message, *values)
