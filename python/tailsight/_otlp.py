"""The two encodings of an OTLP export request: JSON for files, protobuf for collectors."""

import json
import math
import numbers
import re
import struct
from collections.abc import Iterable, Mapping
from typing import Protocol

from ._spans import Span

SCOPE = "tailsight"
MAX_TEXT = 1024
STATUS_ERROR = 2

Plain = bool | int | float | str | list["Plain"]


class Encoding(Protocol):
    """Spans are encoded one by one, so that the exporter can give way in between."""

    def span(self, span: Span, offset: int) -> bytes: ...
    def request(self, resource: Mapping[str, object], spans: Iterable[bytes]) -> bytes: ...


def rejected_spans(reply: bytes) -> int:
    """From a collector's `partial_success`, in either encoding."""
    # In protobuf the count is the first field of the first field, after that one's length.
    if found := re.match(rb"\n[\x80-\xff]*[\0-\x7f]\x08([\x80-\xff]{0,8}[\0-\x7f])", reply):
        return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
    found = re.search(rb'"rejected(?:S|_s)pans"\s*:\s*"?(\d{1,18})', reply)
    return int(found[1]) if found else 0


def plain(value: object) -> Plain:
    """The nearest value that OTLP can hold. NumPy's scalars count as numbers."""
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, bool):
        return value
    if isinstance(value, int | numbers.Integral):
        return int(value) if -(2**63) <= int(value) < 2**63 else _text(hex(int(value)))
    if isinstance(value, float | numbers.Real):
        return float(value) if math.isfinite(value) else str(float(value))
    if isinstance(value, list | tuple):
        return [plain(item) for item in value if not isinstance(item, list | tuple)]
    return _text(str(value))


def _text(text: str) -> str:
    # A lone surrogate, as in an undecodable path, would get the whole request refused.
    text = text[:MAX_TEXT]
    return text if text.isascii() else text.encode(errors="replace").decode()


class Json:
    def __init__(self) -> None:
        # Kept, since a line may hold no more than one request.
        self._head: tuple[object, bytes] = (None, b"")

    def span(self, span: Span, offset: int) -> bytes:
        fields: dict[str, object] = {
            "traceId": f"{span.trace.id:032x}",
            "spanId": f"{span.id:016x}",
            "name": plain(span.name),
            "kind": span.kind,
            "startTimeUnixNano": str(span.start + offset),
            "endTimeUnixNano": str(span.end + offset),
        }
        if span.parent_id:
            fields["parentSpanId"] = f"{span.parent_id:016x}"
        if span.attributes:
            fields["attributes"] = _json_pairs(span.attributes)
        if span.has_failed:
            fields["status"] = {"code": STATUS_ERROR}
        if span.events:
            fields["events"] = [
                {"timeUnixNano": str(at + offset), "name": name, "attributes": _json_pairs(pairs)}
                for at, name, pairs in span.events
            ]
        if span.links:
            fields["links"] = [
                {"traceId": f"{trace:032x}", "spanId": f"{to:016x}"} for trace, to in span.links
            ]
        return _dumps(fields).encode()

    def request(self, resource: Mapping[str, object], spans: Iterable[bytes]) -> bytes:
        known, head = self._head
        if known is not resource:
            head = b'{"resourceSpans":[{"resource":%b,"scopeSpans":[{"scope":%b,"spans":[' % (
                _dumps({"attributes": _json_pairs(resource)}).encode(),
                _dumps({"name": SCOPE}).encode(),
            )
            self._head = resource, head
        return b"%b%b]}]}]}\n" % (head, b",".join(spans))


_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def _json_pairs(attributes: Mapping[str, object]) -> list[object]:
    pairs = dict(attributes).items()
    return [{"key": plain(key), "value": _json_value(plain(value))} for key, value in pairs]


def _json_value(value: Plain) -> object:
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    return {"arrayValue": {"values": [_json_value(item) for item in value]}}


class Protobuf:
    """The numbers are those of the fields in opentelemetry/proto/trace/v1/trace.proto."""

    def span(self, span: Span, offset: int) -> bytes:
        parts = [
            _ids(span.trace.id, span.id),
            _field(4, span.parent_id.to_bytes(8, "big")) if span.parent_id else b"",
            _string(5, span.name),
            bytes([6 << 3, span.kind]),
            _time(7, span.start + offset),
            _time(8, span.end + offset),
            _pairs(9, span.attributes),
        ]
        for at, name, pairs in span.events:
            parts.append(_field(11, _time(1, at + offset) + _string(2, name) + _pairs(3, pairs)))
        parts.extend(_field(13, _ids(*link)) for link in span.links)
        if span.has_failed:
            parts.append(_field(15, bytes([3 << 3, STATUS_ERROR])))
        return _field(2, b"".join(parts))

    def request(self, resource: Mapping[str, object], spans: Iterable[bytes]) -> bytes:
        scope_spans = _field(1, _string(1, SCOPE)) + b"".join(spans)
        return _field(1, _field(1, _pairs(1, resource)) + _field(2, scope_spans))


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def _field(number: int, content: bytes) -> bytes:
    return b"%c%b%b" % (number << 3 | 2, _varint(len(content)), content)


def _string(number: int, text: object) -> bytes:
    return _field(number, _text(str(text)).encode())


def _time(number: int, nanos: int) -> bytes:
    return struct.pack("<BQ", number << 3 | 1, nanos)


def _ids(trace_id: int, span_id: int) -> bytes:
    return _field(1, trace_id.to_bytes(16, "big")) + _field(2, span_id.to_bytes(8, "big"))


def _pairs(number: int, attributes: Mapping[str, object]) -> bytes:
    return b"".join(
        _field(number, _string(1, key) + _field(2, _value(plain(value))))
        for key, value in dict(attributes).items()
    )


def _value(value: Plain) -> bytes:
    if isinstance(value, str):
        return _field(1, value.encode())
    if isinstance(value, bool):
        return bytes([2 << 3, value])
    if isinstance(value, int):
        return bytes([3 << 3]) + _varint(value % 2**64)
    if isinstance(value, float):
        return struct.pack("<Bd", 4 << 3 | 1, value)
    return _field(5, b"".join(_field(1, _value(item)) for item in value))
