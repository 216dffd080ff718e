"""The time left in a request's budget, and calls that give way to a default when it runs out."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ._clock import SECOND, now
from ._current import innermost
from ._marks import _mark, fallback
from ._stages import stage
from ._vocabulary import CANCELLED, Kind

T = TypeVar("T")
D = TypeVar("D")

# A store that hangs must not cost a thread for every request.
MAX_BLOCKING_CALLS = 256

# One class from Python 3.11 on.
_TIMEOUTS = (TimeoutError, asyncio.TimeoutError, concurrent.futures.TimeoutError)


def time_left() -> float | None:
    """The seconds left in the current request's budget, down to zero; `None` if it has none.

    In a batch, those of its most pressed member. A budget ends with its request, so work that goes
    on in the background has none.
    """
    entered = innermost()
    running = (
        one.deadline for one in (entered.span.members() if entered else ()) if one.trace.root
    )
    deadline = min((one for one in running if one is not None), default=None)
    return None if deadline is None else max(deadline - now(), 0) / SECOND


async def fetch(
    name: str,
    call: Awaitable[T],
    *,
    default: D,
    timeout: float | None = None,
    reserve: float = 0,
    kind: Kind = "feature_fetch",
) -> T | D:
    """Awaits `call` as a stage. If time runs out, cancels it and returns `default`.

    The stage records whether it fell back. A `TimeoutError` from `call` falls back too; any other
    error is raised.

    Args:
        timeout: The most seconds to wait. The request's budget may leave fewer.
        reserve: The seconds of the budget to leave for the stages that follow.
    """
    limit = _limit(timeout, reserve)
    with stage(name, kind=kind):
        if limit == 0 and inspect.iscoroutine(call):
            call.close()
            return _give_up(default)
        try:
            if sys.version_info >= (3, 11):
                async with asyncio.timeout(limit):
                    value = await call
            else:
                value = await asyncio.wait_for(call, limit)
        except _TIMEOUTS:
            return _give_up(default)
        fallback(False)
        return value


def fetch_blocking(
    name: str,
    call: Callable[[], T],
    *,
    default: D,
    timeout: float | None = None,
    reserve: float = 0,
    kind: Kind = "feature_fetch",
) -> T | D:
    """As `fetch`, for a function that blocks.

    A thread cannot be cancelled: `call` runs on one of its own, and is left to finish there. Give
    its client a time-out too, since no more than 256 such calls run at once.
    """
    limit = _limit(timeout, reserve)
    with stage(name, kind=kind):
        try:
            value = call() if limit is None else _call_within(limit, call)
        except _TIMEOUTS:
            return _give_up(default)
        fallback(False)
        return value


def _limit(timeout: float | None, reserve: float) -> float | None:
    left = time_left()
    limits = [one for one in (timeout, None if left is None else left - reserve) if one is not None]
    return min(max(min(limits), 0), threading.TIMEOUT_MAX) if limits else None


def _give_up(default: D) -> D:
    fallback(True)
    _mark(CANCELLED, True)
    return default


def _call_within(limit: float, call: Callable[[], T]) -> T:
    deadline, slots = now() + limit * SECOND, _slots
    if limit == 0 or not slots.acquire(timeout=limit):
        raise TimeoutError
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:  # noqa: BLE001 (the caller raises it)
            outcome.set_exception(error)
        finally:
            slots.release()

    # A daemon, unlike an executor's threads, so that a hung call does not hold up the exit.
    thread = threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True)
    try:
        thread.start()
    except RuntimeError:
        slots.release()
        raise
    return outcome.result(max(deadline - now(), 0) / SECOND)


def _free_all_slots() -> None:
    global _slots
    _slots = threading.Semaphore(MAX_BLOCKING_CALLS)


_slots = threading.Semaphore(MAX_BLOCKING_CALLS)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_all_slots)
