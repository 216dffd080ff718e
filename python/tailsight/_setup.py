"""Turning the recording on and off."""

import atexit
import math
import os
import sys
from typing import Any

from . import _environment as environment
from . import _exit, _pauses, _recorder
from ._clock import SECOND
from ._export import Settings
from ._outputs import Collector, open_output
from ._recorder import EXIT_TIMEOUT, Recorder

DEFAULT_MAX_SPANS = 16_384

_tap: Any = None
_dropped_before = 0


def configure(
    *,
    service: str | None = None,
    to: str | os.PathLike[str] | None = None,
    keep_one_in: int | None = None,
    keep_slower_than: float | None = None,
    tracer_provider: object = None,
) -> None:
    """Starts recording. Call it once, before or after forking; a second call replaces the first.

    If the OpenTelemetry SDK is set up, the stages become its spans and leave through its exporters.
    `to` then gets all of its spans too, and `keep_one_in` applies to that copy.

    Args:
        service: The service's name. By default `OTEL_SERVICE_NAME`, or the SDK's.
        to: A file to append to, or a collector's URL. By default `OTEL_EXPORTER_OTLP_ENDPOINT`.
        keep_one_in: Exports only one in so many ordinary requests, and all slow or failed ones.
        keep_slower_than: The seconds from which a request is slow, besides the slowest 3%.
        tracer_provider: The SDK's `TracerProvider` to join, if it is not the global one.

    Raises:
        ValueError: If a setting makes no sense.
        OSError: If the file cannot be written.
    """
    global _tap, _dropped_before
    one_in, slow = keep_one_in, keep_slower_than
    if one_in is not None and not (isinstance(one_in, int) and one_in >= 1):
        raise ValueError(f"keep_one_in is a whole number, such as 20 for 5%, not {one_in!r}")
    if slow is not None and not 0 < slow < math.inf:
        raise ValueError(f"keep_slower_than is a time in seconds, such as 0.25, not {slow!r}")
    provider = _sdk_provider(tracer_provider)
    if provider and to is None and (one_in or 1) > 1:
        raise ValueError(
            "keep_one_in cannot thin out what the OpenTelemetry SDK's own exporters send: "
            "give to= a file or a collector, and remove the SDK's exporter"
        )
    if one_in is None:
        one_in = 1 if provider else environment.keep_one_in()
    if environment.is_disabled() or one_in == 0:
        return shutdown()
    if to is None and not provider and environment.traces_exporter() == "none":
        return shutdown()
    resource = environment.resource(service)
    if provider:
        resource |= {
            **provider.resource.attributes,
            **({"service.name": service} if service else {}),
        }
    settings = Settings(
        output=None if provider and to is None else open_output(to),
        resource=resource,
        keep_one_in=one_in,
        slow=None if slow is None else int(slow * SECOND),
        max_spans=int(environment.number("OTEL_BSP_MAX_QUEUE_SIZE", DEFAULT_MAX_SPANS)),
        interval=max(environment.number("OTEL_BSP_SCHEDULE_DELAY", 500), 10) / 1000,
    )
    replaced = _recorder.active and _recorder.active.exporter
    _stop()
    recorder = Recorder(settings, None)
    if provider:
        from ._sdk import Sdk, Tap

        recorder.sdk = Sdk(provider, recorder.running_exporter)
        if settings.output:
            _tap = Tap(recorder.running_exporter)
            provider.add_span_processor(_tap)
    _recorder.active, _dropped_before = recorder, 0
    # Requests in flight have not failed, and go on with the new settings.
    for span in _exit.unfinished.copy().values():
        for member in span.members():
            if replaced and member.trace.sink is replaced and settings.output:
                member.trace.sink = recorder.running_exporter()
    # Registered after the SDK's own hook, so that it runs first.
    atexit.register(shutdown)


def flush(timeout: float = 5.0) -> bool:
    """Exports the spans of finished requests, and says whether all of them arrived in time."""
    recorder = _recorder.active
    if recorder is None:
        return True
    is_done = recorder.exporter.flush(timeout)
    if recorder.sdk:
        return bool(recorder.sdk.provider.force_flush(int(timeout * 1000))) and is_done
    return is_done


def shutdown() -> None:
    """Exports what is left, for up to five seconds, and stops recording. Runs at exit by itself.

    Requests that are still running are recorded as cancelled.
    """
    if _recorder.active:
        _recorder.active.notice_fork()
        _exit.end_unfinished()
    _stop()


def _stop() -> None:
    global _tap, _dropped_before
    recorder, _recorder.active = _recorder.active, None
    if recorder is None:
        return
    atexit.unregister(shutdown)
    recorder.exporter.close(EXIT_TIMEOUT)
    _dropped_before = recorder.exporter.dropped
    _pauses.stop()
    # The SDK has no way to remove a processor.
    if _tap:
        _tap.exporter, _tap = None, None


def dropped_spans() -> int:
    """How many spans this process lost since `configure`, to a full buffer or a refusal."""
    return _recorder.active.exporter.dropped if _recorder.active else _dropped_before


def warn_of_late_sdk() -> None:
    recorder = _recorder.active
    is_alone = recorder and not recorder.sdk and isinstance(recorder.settings.output, Collector)
    if is_alone and _sdk_provider(None):
        environment.log.warning(
            "the OpenTelemetry SDK was set up after configure(), so a collector may get each "
            "request twice. Call configure() after it, or give FastAPI telemetry={'tracing': False}"
        )


def _sdk_provider(given: object) -> Any:
    sdk = sys.modules.get("opentelemetry.sdk.trace")
    provider = given
    if sdk and given is None:
        provider = sys.modules["opentelemetry.trace"].get_tracer_provider()
    if sdk and isinstance(provider, sdk.TracerProvider):
        return provider
    if given is not None:
        raise ValueError("tracer_provider must be an opentelemetry.sdk.trace.TracerProvider")
    return None
