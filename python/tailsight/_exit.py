"""How a process ends. No signal handler is installed.

Python runs a handler only between bytecodes, so with one, SIGTERM would no longer end a process
that hangs in native code.
"""

import signal
import sys
import threading
from collections.abc import Callable
from typing import Protocol

from ._clock import now
from ._spans import Span


class Unfinished(Protocol):
    def cut_short(self, span: Span, end: int) -> None: ...


# The stages that are open, oldest first. Whoever removes one ends it.
unfinished: dict[Unfinished, Span] = {}


def end_unfinished() -> None:
    end = now()
    for stage in reversed(unfinished.copy()):
        if (span := unfinished.pop(stage, None)) and not span.end:
            stage.cut_short(span, max(end, span.start))


def dies_on_sigterm() -> bool:
    return signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def is_pool_worker() -> bool:
    """`with multiprocessing.Pool()` kills its workers as soon as it has their results."""
    process = sys.modules.get("multiprocessing.process")
    return process is not None and "PoolWorker" in process.current_process().name


def at_exit_of_child(finish: Callable[[], None]) -> None:
    """The children of multiprocessing leave without running `atexit`."""
    util = sys.modules.get("multiprocessing.util")
    if util and sys.modules["multiprocessing.process"].parent_process():
        util.Finalize(None, _after_threads, (finish,), exitpriority=0)


def _after_threads(finish: Callable[[], None]) -> None:
    """A child may wait for its threads only after its finalisers, and they may still serve."""

    def wait_and_finish() -> None:
        while threads := _awaited_threads():
            threads[0].join()
        finish()

    if _awaited_threads():
        threading.Thread(target=wait_and_finish, name=_LAST_THREAD, daemon=False).start()
    else:
        finish()


_LAST_THREAD = "tailsight exit"


def _awaited_threads() -> list[threading.Thread]:
    others = set(threading.enumerate()) - {threading.main_thread()}
    return [one for one in others if one.is_alive() and not one.daemon and one.name != _LAST_THREAD]
