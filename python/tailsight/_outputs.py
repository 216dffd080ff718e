"""Where encoded spans go: a file or a collector."""

import contextlib
import gzip
import http.client
import io
import os
import re
import ssl
import sys
from typing import Protocol
from urllib.parse import urlsplit, urlunsplit

from . import _environment as environment
from ._otlp import Encoding, Json, Protobuf, rejected_spans

RETRIED_STATUSES = (429, 502, 503, 504)
MAX_REPLY = 65_536
MAX_RETRY_AFTER = 30


class Refused(Exception):
    """Sending the same again would not help, unlike after an `OSError`."""


class PartlyRefused(Refused):
    def __init__(self, spans: int) -> None:
        super().__init__(f"{spans} of them; see its log")
        self.spans = spans


class Busy(OSError):
    def __init__(self, status: int, retry_after: str) -> None:
        super().__init__(f"HTTP {status}")
        is_seconds = re.fullmatch(r"[0-9]{1,9}", retry_after)
        self.seconds = min(int(retry_after), MAX_RETRY_AFTER) if is_seconds else 0


class Output(Protocol):
    name: str
    encoding: Encoding

    def write(self, request: bytes) -> None: ...


def open_output(to: str | os.PathLike[str] | None) -> Output:
    if to is None and environment.traces_exporter() == "console":
        return Console()
    protocol = environment.exporter("PROTOCOL").lower() or "http/protobuf"
    if to is None:
        if protocol not in ("http/protobuf", "http/json"):
            raise ValueError(
                f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol}, but tailsight speaks http/protobuf "
                "and http/json. Use the collector's HTTP port (4318), or set up the OpenTelemetry "
                "SDK before calling configure(), which then exports through it"
            )
        return Collector(environment.endpoint(), is_json=protocol == "http/json")
    if isinstance(to, str) and "://" in to:
        url = urlsplit(to)
        path = url.path if url.path.strip("/") else environment.TRACES_PATH
        # With a URL in the code, a protocol such as grpc is meant for another exporter.
        return Collector(urlunsplit(url._replace(path=path)), is_json=protocol == "http/json")
    if isinstance(to, str) and re.fullmatch(r"[\w.-]+:\d+", to):
        raise ValueError(f"to={to!r} looks like an address: write http://{to}")
    return File(to)


class Console:
    def __init__(self) -> None:
        self.name = "standard output"
        self.encoding: Encoding = Json()

    def write(self, request: bytes) -> None:
        sys.stdout.write(request.decode())
        sys.stdout.flush()


class _Held(io.FileIO):
    def __del__(self) -> None:
        """Closed by its last user, since any thread may be writing."""
        self.close()


class File:
    """Appends a line in one write, so processes can share the file and a rotator can move it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.path.abspath(path)
        self.encoding: Encoding = Json()
        os.makedirs(os.path.dirname(self.name), exist_ok=True)
        self._is_torn = False
        self._held: _Held | None = None
        self.write(b"")
        self.is_regular = os.path.isfile(self.name)
        # A pipe, such as /dev/stdout, has no size.
        if size := os.path.getsize(self.name):
            with open(self.name, "rb") as file:
                file.seek(size - 1)
                self._is_torn = file.read(1) != b"\n"

    def write(self, request: bytes) -> None:
        with open(self.name, "ab", buffering=0) as file:
            self._append(file, request)

    def write_held(self, request: bytes) -> None:
        """Keeps the file open until `release`: each system call gives up the interpreter."""
        file = self._held = self._held or _Held(self.name, "ab")
        self._append(file, request)

    def release(self) -> None:
        self._held = None

    def _append(self, file: io.FileIO, request: bytes) -> None:
        line = b"\n" + request if self._is_torn else request
        is_torn = self._is_torn = file.write(line) != len(line)
        if is_torn:
            raise Refused("the disk is full")


class Collector:
    """OTLP over HTTP. No connection is kept, so there is none for a forked child to share."""

    def __init__(self, address: str, *, is_json: bool) -> None:
        url = urlsplit(address)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("a collector's address is like http://localhost:4318")
        if url.username is not None:
            raise ValueError("give a collector's credentials in OTEL_EXPORTER_OTLP_HEADERS")
        # Without the query, which may hold a key.
        self.name = f"{url.scheme}://{url.netloc}{url.path}"
        self.encoding: Encoding = Json() if is_json else Protobuf()
        self._tls = _tls() if url.scheme == "https" else None
        self._address = (url.hostname, url.port or (443 if self._tls else 80))
        self._target = urlunsplit(("", "", url.path or "/", url.query, ""))
        self._timeout = environment.exporter_timeout() or None
        self._headers = _headers()
        self._headers["Content-Type"] = "application/json" if is_json else "application/x-protobuf"
        self._is_gzipped = environment.exporter("COMPRESSION") == "gzip"
        if self._is_gzipped:
            self._headers["Content-Encoding"] = "gzip"

    def write(self, request: bytes) -> None:
        body = gzip.compress(request, compresslevel=1) if self._is_gzipped else request
        try:
            with contextlib.closing(self._connect()) as connection:
                connection.request("POST", self._target, body, self._headers)
                reply = connection.getresponse()
                answer = reply.read(MAX_REPLY)
        except http.client.HTTPException as error:
            raise OSError("no HTTP reply; OTLP over HTTP is usually on port 4318") from error
        if reply.status in RETRIED_STATUSES:
            raise Busy(reply.status, reply.getheader("Retry-After", "").strip())
        if reply.status >= 300:
            raise Refused(f"HTTP {reply.status}")
        if rejected := rejected_spans(answer):
            raise PartlyRefused(rejected)

    def _connect(self) -> http.client.HTTPConnection:
        if self._tls is None:
            return http.client.HTTPConnection(*self._address, timeout=self._timeout)
        return http.client.HTTPSConnection(*self._address, timeout=self._timeout, context=self._tls)


def _headers() -> dict[str, str]:
    headers = environment.pairs(environment.exporter("HEADERS"))
    for name, value in headers.items():
        # Checked here because http.client's own complaint would quote the secret.
        if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and re.fullmatch(r"[ -~]*", value)):
            raise ValueError("OTEL_EXPORTER_OTLP_HEADERS must be name=value pairs in plain ASCII")
    return headers


def _tls() -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=environment.exporter("CERTIFICATE") or None)
    if certificate := environment.exporter("CLIENT_CERTIFICATE"):
        context.load_cert_chain(certificate, environment.exporter("CLIENT_KEY") or None)
    return context
