"""Inside an application that has the OpenTelemetry SDK set up."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import Recording
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import tailsight
from tailsight import batch, configure, enqueue, request, stage


class Application:
    def __init__(self):
        self.provider = TracerProvider(resource=Resource({"service.name": "theirs"}))
        self.exporter = InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("theirs").start_as_current_span

    def spans(self):
        spans = self.exporter.get_finished_spans()
        spans = [span for span in spans if "tailsight.pause" not in span.attributes]
        return sorted(spans, key=lambda span: span.start_time)

    def tree(self):
        names = {span.context.span_id: span.name for span in self.spans()}
        return [f"{names.get(s.parent and s.parent.span_id, '')} > {s.name}" for s in self.spans()]


@pytest.fixture
def application():
    application = Application()
    configure(tracer_provider=application.provider)
    return application


def test_our_spans_and_theirs_nest_both_ways(application):
    headers = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    with request("rank", headers=headers), stage("features"):
        with application.span("GET"), stage("parse"):
            tailsight.tag(tenant="acme")
            outgoing = tailsight.trace_headers()["traceparent"]
        with pytest.raises(OSError), stage("retry", kind="downstream"):
            raise OSError
    expected = [" > rank", "rank > features", "features > GET", "GET > parse", "features > retry"]
    assert application.tree() == expected
    rank, _, _, parse, failed = application.spans()
    assert (rank.kind, dict(rank.attributes)) == (trace.SpanKind.SERVER, {"tenant": "acme"})
    assert outgoing.startswith(f"00-{'a' * 32}-{parse.context.span_id:016x}-")
    assert not failed.status.is_ok and failed.attributes["tailsight.stage"] == "downstream"
    assert not trace.get_current_span().is_recording()


def test_their_server_span_serves_as_the_request(application):
    with application.span("POST /rank"), ThreadPoolExecutor(1) as pool:
        tailsight.tag(input_tokens=3)
        ticket = enqueue()

        def work():
            with batch("forward", [ticket]), application.span("kernel"):
                pass

        pool.submit(work).result()
    expected = [" > POST /rank", "POST /rank > queue", "POST /rank > forward", "forward > kernel"]
    assert application.tree() == expected
    assert application.spans()[0].attributes["gen_ai.usage.input_tokens"] == 3


def test_a_wait_that_outlasts_their_server_span_is_cancelled_with_it(application):
    with application.span("POST /rank"):
        with application.span("submit"):
            ticket = enqueue()
        assert [span.name for span in application.spans()] == ["submit"]
    ticket.run(lambda: None)
    root, _, wait = application.spans()
    assert wait.attributes["tailsight.cancelled"] and abs(wait.end_time - root.end_time) < 10**6


def test_the_global_provider_is_joined_unasked(monkeypatch):
    application = Application()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: application.provider)
    configure()
    heap = [[] for _ in range(300_000)]
    with request("rank"):
        gc.collect()
    assert tailsight.flush(30) and heap
    assert {span.name for span in application.exporter.get_finished_spans()} == {"rank", "gc"}


def test_our_sampler_thins_their_spans_with_ours(tmp_path):
    application, recording = Application(), Recording(tmp_path / "traces.jsonl")
    with pytest.raises(ValueError, match="give to="):
        configure(tracer_provider=application.provider, keep_one_in=10)
    configure(tracer_provider=application.provider, to=recording.path, keep_one_in=10)
    for _ in range(1000):
        with application.span("POST", kind=trace.SpanKind.SERVER), stage("features"):
            application.span("GET")(lambda: None)()
    roots = recording.named("POST")
    # The first 50, the slowest 3%, and a tenth of the others.
    assert 100 < len(roots) < 400 and len(application.spans()) == 3000
    assert recording.tree() == [" > POST", "POST > features", "features > GET"] * len(roots)
    assert {(s.kind, s.attributes["sampleRate"], s.resource["service.name"]) for s in roots} == {
        (2, 1, "theirs"),
        (2, 10, "theirs"),
    }


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_their_events_and_links_reach_our_collector(collector, monkeypatch, protocol):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    application = Application()
    configure(tracer_provider=application.provider, to=collector.url)
    with application.span("batch", links=[trace.Link(trace.SpanContext(1, 2, True))]) as span:
        span.add_event("first token", {"index": 0}, timestamp=span.start_time + 5)
    assert tailsight.flush(30)
    scopes = [document["resourceSpans"][0]["scopeSpans"][0] for document in collector.documents]
    [sent] = [one for scope in scopes for one in scope["spans"] if one["name"] == "batch"]
    assert sent["links"] == [{"traceId": f"{1:032x}", "spanId": f"{2:016x}"}]
    assert sent["events"] == [
        {
            "timeUnixNano": str(span.start_time + 5),
            "name": "first token",
            "attributes": [{"key": "index", "value": {"intValue": "0"}}],
        }
    ]
