"""What is known about the current request or stage. Outside a request these do nothing."""

from . import _recorder, _w3c
from ._recorder import current_span
from ._vocabulary import (
    CACHE_HIT,
    ERROR_TYPE,
    FALLBACK_USED,
    RETRY_COUNT,
    Tags,
    Value,
    attributes_of,
)


def tag(tags: Tags | None = None, /, **named: Value) -> None:
    """Describes the current request: `tag(input_tokens=212, priority="bulk", tenant="acme")`.

    `input_tokens`, `output_tokens` and `priority` get their standard attribute names. A key with
    dots goes in a mapping. A value of `None` is left out.
    """
    span = current_span()
    for member in span.members() if span else ():
        for key, value in attributes_of(None, {**(tags or {}), **named}).items():
            (member.request or member).mark(key, value)


def cache_hit(hit: bool) -> None:
    """Says whether the current stage found its answer in a cache. Mark hits as well as misses."""
    _mark(CACHE_HIT, bool(hit))


def retry(earlier_attempts: int) -> None:
    """Says how many attempts came before the current stage: zero for the first."""
    _mark(RETRY_COUNT, earlier_attempts)


def fallback(used: bool) -> None:
    """Says whether the current stage made do with a default. Mark both, so that there is a rate."""
    _mark(FALLBACK_USED, bool(used))


def fail(reason: str) -> None:
    """Marks the current stage or request as failed, where no exception passes through it."""
    if span := current_span():
        span.mark(ERROR_TYPE, reason)
        span.fail()


def trace_headers() -> dict[str, str]:
    """The headers for an outgoing call, with which the callee continues this trace."""
    if _recorder.active and _recorder.active.sdk:
        return _recorder.active.sdk.headers()
    span = current_span()
    members = span.members() if span else ()
    return _w3c.headers_for(members[0]) if members else {}


def _mark(key: str, value: object) -> None:
    if span := current_span():
        span.mark(key, value)
