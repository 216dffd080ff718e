"""Makes each HTTP request of an ASGI application a request of ours."""

import asyncio
import re
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from . import _recorder, _w3c
from ._clock import MILLISECOND, now
from ._setup import flush, warn_of_late_sdk
from ._spans import Span
from ._stages import Request, checked_budget
from ._vocabulary import HTTP_STATUS, STALL_MS, TTFT_MS

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

METHODS = frozenset(
    ["GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH", "QUERY"]
)
# In the scope, so that a mounted application with the middleware does not count the request again.
SEEN = "tailsight.seen"
# In the scope once FastAPI has begun its own span.
FASTAPI_TRACES = "fastapi.telemetry"


class Middleware:
    """ASGI middleware: `app.add_middleware(tailsight.Middleware)`, or `Middleware(app)`.

    A request is named by its method and route, continues the caller's `traceparent`, and ends with
    the last byte of its reply. A streamed reply also records the time to its first chunk and its
    longest stall. WebSockets pass through.

    Args:
        budget: The seconds that each request may take, for `time_left` and `fetch`.
        server_timing: Adds a `Server-Timing` header, which shows the stages to every caller.
    """

    def __init__(
        self,
        app: Callable[..., Awaitable[None]],
        *,
        budget: float | None = None,
        server_timing: bool = False,
    ) -> None:
        self._app = app
        self._budget = checked_budget(budget)
        self._adds_timing = server_timing

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, _flushing_at_shutdown(send))
        if scope["type"] != "http" or SEEN in scope:
            return await self._app(scope, receive, send)
        scope[SEEN] = True
        exchange = _Exchange(scope, receive, send, self._budget, self._adds_timing)
        with exchange:
            if FASTAPI_TRACES not in scope:
                _hand_trace_on(scope)
            await self._app(scope, exchange.receive, exchange.send)


def _hand_trace_on(scope: Message) -> None:
    """FastAPI takes its span's parent from the headers alone, and would begin a second request."""
    if _recorder.active and _recorder.active.sdk:
        ours = {key.encode(): text.encode() for key, text in _recorder.active.sdk.headers().items()}
        others = [pair for pair in scope.get("headers", ()) if pair[0].lower() not in ours]
        scope["headers"] = [*others, *ours.items()]


def _flushing_at_shutdown(send: Send) -> Send:
    """Uvicorn ends by raising the signal that stopped it, so `atexit` never runs."""

    async def flushing(message: Message) -> None:
        if message["type"] == "lifespan.startup.complete":
            warn_of_late_sdk()
        if message["type"].startswith("lifespan.shutdown."):
            await asyncio.to_thread(flush)
        await send(message)

    return flushing


class _Exchange(Request):
    def __init__(
        self, scope: Message, receive: Receive, send: Send, budget: float | None, adds_timing: bool
    ) -> None:
        headers = _w3c.as_text(scope.get("headers", ()))
        self._method = scope["method"] if scope["method"] in METHODS else "HTTP"
        super().__init__(self._method, budget, headers, may_nest=False)
        self._scope, self._receive, self._send = scope, receive, send
        self._root_path: str = scope.get("root_path", "")
        self._adds_timing = adds_timing
        self._status = 0
        self._has_disconnected = False
        # Known only for a reply that is no stream.
        self._bytes_left: int | None = None
        self._last_chunk = 0
        self._longest_stall = 0

    async def receive(self) -> Message:
        message = await self._receive()
        self._has_disconnected |= message["type"] == "http.disconnect"
        return message

    async def send(self, message: Message) -> None:
        span = self._span
        if span is None or span.end:
            return await self._send(message)
        if message["type"] == "http.response.start":
            self._status = message["status"]
            # A copy, since they may come as an iterator.
            headers = list(message.get("headers", ()))
            self._bytes_left = _content_length(headers)
            if self._adds_timing:
                headers.append((b"server-timing", _w3c.server_timing(span, now()).encode()))
            message = {**message, "headers": headers}
        is_body = message["type"] in ("http.response.body", "http.response.pathsend")
        has_more = message.get("more_body", False)
        if is_body and self._bytes_left is not None:
            # The client may leave as soon as it has them all.
            self._bytes_left -= len(message.get("body") or b"")
            has_more = has_more and self._bytes_left > 0
        elif is_body and message.get("body") and (has_more or self._last_chunk):
            self._note_chunk(span)
        was_listening = not self._has_disconnected
        await self._send(message)
        # Background tasks run after the reply, and are not the caller's time.
        if is_body and not has_more and not span.end:
            # A server also reports a disconnection once the reply is complete.
            self._has_disconnected = not was_listening
            self._end(span, now())

    def _note_chunk(self, span: Span) -> None:
        time = now()
        if self._last_chunk:
            self._longest_stall = max(self._longest_stall, time - self._last_chunk)
        else:
            span.mark(TTFT_MS, (time - span.start) / MILLISECOND)
        self._last_chunk = time

    def _end(self, span: Span, end: int) -> None:
        span.mark("http.request.method", self._method)
        if route := _route(self._scope, self._root_path):
            span.name = self._name = f"{self._method} {route}"
            span.mark("http.route", route)
        # Each path that a scanner tries would be a group of its own.
        elif self._status != 404:
            span.mark("url.path", self._scope["path"])
        if self._status:
            span.mark(HTTP_STATUS, self._status)
        if self._status >= 500:
            span.fail()
        if self._has_disconnected:
            span.cancel()
        if self._longest_stall:
            span.mark(STALL_MS, self._longest_stall / MILLISECOND)
        if request_id := self._headers.get("x-request-id"):
            span.mark("request.id", request_id)
        super()._end(span, end)


def _content_length(headers: list[tuple[bytes, bytes]]) -> int | None:
    stated = (value for name, value in headers if name.lower() == b"content-length")
    try:
        return int(next(stated, b""))
    except ValueError:
        return None


def _route(scope: Message, root_path: str) -> str | None:
    """The template that the framework matched, behind the prefixes of its routers and mounts."""
    route = scope.get("route")
    template = getattr(route, "path", None) or scope.get("path_template")
    if not isinstance(template, str):
        return None
    # A mount is the last route matched if the application inside it names none.
    if hasattr(route, "routes"):
        return template
    # Frameworks do not say what the prefixes were: they are the part of the path before the match.
    own = re.findall(r"{(\w+)", template)
    values = {name: str(value) for name, value in scope.get("path_params", {}).items()}
    matched = template.count("/") + sum(values.get(name, "").count("/") for name in own)
    placeholders = {value: f"{{{name}}}" for name, value in values.items() if name not in own}
    prefix = scope["path"].removeprefix(root_path).split("/")[:-matched]
    return "/".join(placeholders.get(part, part) for part in prefix) + template
