"""OpenTelemetry's environment variables. A bad value is reported and passed over, as it asks."""

import logging
import math
import os
import socket
import sys
from urllib.parse import unquote

log = logging.getLogger("tailsight")

DEFAULT_COLLECTOR = "http://localhost:4318"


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
    base = text("OTEL_EXPORTER_OTLP_ENDPOINT") or DEFAULT_COLLECTOR
    return text("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or base.rstrip("/") + "/v1/traces"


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
    return {"service.instance.id": f"{socket.gethostname()}:{pid}", **resource, "process.pid": pid}
