"""OpenTelemetry's environment variables. A bad value is reported and passed over, as it asks."""

import logging
import math
import os
import socket
import sys
from urllib.parse import unquote, urlsplit, urlunsplit

log = logging.getLogger("tailsight")

DEFAULT_COLLECTOR = "http://localhost:4318"
TRACES_PATH = "/v1/traces"


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def exporter(setting: str) -> str:
    return text(_exporter_variable(setting))


def exporter_timeout() -> float:
    return number(_exporter_variable("TIMEOUT"), 10_000) / 1000


def _exporter_variable(setting: str) -> str:
    for_traces = f"OTEL_EXPORTER_OTLP_TRACES_{setting}"
    return for_traces if text(for_traces) else f"OTEL_EXPORTER_OTLP_{setting}"


def endpoint() -> str:
    if whole := text("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        return whole
    base = urlsplit(text("OTEL_EXPORTER_OTLP_ENDPOINT") or DEFAULT_COLLECTOR)
    path = base.path.rstrip("/").removesuffix(TRACES_PATH) + TRACES_PATH
    return urlunsplit(base._replace(path=path))


def traces_exporter() -> str:
    """Where spans go if the code does not say: `otlp`, `console` or `none`."""
    chosen = text("OTEL_TRACES_EXPORTER").lower() or "otlp"
    if "otlp" in map(str.strip, chosen.split(",")):
        return "otlp"
    if chosen not in ("console", "none"):
        raise ValueError("OTEL_TRACES_EXPORTER cannot be used: set it to otlp, console or none")
    return chosen


def number(name: str, default: float) -> float:
    try:
        value = float(text(name) or default)
    except ValueError:
        value = math.nan
    if 0 <= value < math.inf:
        return value
    log.warning("%s is not a number of zero or more; using %s", name, default)
    return default


def pairs(listed: str) -> dict[str, str]:
    split = (item.partition("=") for item in listed.split(","))
    return {key.strip(): unquote(value.strip()) for key, has_value, value in split if has_value}


def is_disabled() -> bool:
    return text("OTEL_SDK_DISABLED").lower() == "true"


def keep_one_in() -> int:
    """Zero for none at all."""
    sampler = text("OTEL_TRACES_SAMPLER").lower().removeprefix("parentbased_")
    if sampler == "traceidratio":
        share = min(number("OTEL_TRACES_SAMPLER_ARG", 1), 1)
        return round(1 / share) if share >= 1e-9 else 0
    return 0 if sampler == "always_off" else 1


def resource(service: str | None) -> dict[str, object]:
    attributes: dict[str, object] = {
        "service.name": f"unknown_service:{os.path.basename(sys.executable or 'python')}",
        "host.name": socket.gethostname(),
        "process.pid": os.getpid(),
        "telemetry.sdk.name": "tailsight",
        "telemetry.sdk.language": "python",
        **pairs(text("OTEL_RESOURCE_ATTRIBUTES")),
    }
    if name := service or text("OTEL_SERVICE_NAME"):
        attributes["service.name"] = name
    return attributes


def of_this_process(resource: dict[str, object]) -> dict[str, object]:
    """Each worker has queues and pauses of its own, so each is an instance."""
    pid = os.getpid()
    instance = resource.get("service.instance.id")
    if instance is None or resource["process.pid"] != pid:
        instance = f"{instance or socket.gethostname()}:{pid}"
    return {**resource, "service.instance.id": instance, "process.pid": pid}
