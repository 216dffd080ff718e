import logging
import ssl
import subprocess
import time
import tracemalloc

import numpy as np
import pytest
from collector import Collector
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

import tailsight
from tailsight import configure, request, stage


def serve(count=1):
    for _ in range(count):
        with request("rank"), stage("forward"):
            pass


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_a_collector_gets_every_sort_of_value(collector, monkeypatch, protocol):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    configure(to=collector.url)
    values = {"text": "é\n\"'", "yes": True, "minus": -3, "real": 0.5, "list": [1, 2], "empty": ""}
    odd = {"numpy": np.int64(4), "nan": float("nan"), "huge": 2**64, "torn": "a\udc80"}
    with pytest.raises(OSError), request("rank"), stage("forward"):
        tailsight.tag(values | odd, long="x" * 5000)
        raise OSError
    assert tailsight.flush(30)
    root, forward = sorted(collector.spans(), key=lambda span: span.start)
    mended = {"numpy": 4, "nan": "nan", "huge": hex(2**64), "torn": "a?", "long": "x" * 1024}
    assert root.attributes == values | mended | {"error.type": "OSError"}
    assert (forward.parent, forward.trace, root.kind, root.has_failed) == (
        root.id,
        root.trace,
        2,
        True,
    )
    assert collector.posts[0][0] == "/v1/traces"


def test_the_usual_variables_are_read(collector, monkeypatch):
    for name, value in {
        "EXPORTER_OTLP_ENDPOINT": f"{collector.url}/otlp/",
        "EXPORTER_OTLP_HEADERS": "x-key=overridden",
        "EXPORTER_OTLP_TRACES_HEADERS": "authorization=Bearer%20abc, x-team=ml",
        "EXPORTER_OTLP_COMPRESSION": "gzip",
        "SERVICE_NAME": "ranker",
        "RESOURCE_ATTRIBUTES": "service.name=overridden,zone=a%2Cb",
        "TRACES_SAMPLER": "parentbased_traceidratio",
        "TRACES_SAMPLER_ARG": "0.1",
        "BSP_SCHEDULE_DELAY": "soon",
    }.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    configure()
    serve()
    assert tailsight.flush(30)
    path, headers = collector.posts[0]
    assert (path, headers["authorization"], headers["x-key"]) == (
        "/otlp/v1/traces",
        "Bearer abc",
        None,
    )
    assert headers["Content-Encoding"] == "gzip"
    [root] = [span for span in collector.spans() if span.name == "rank"]
    assert (root.resource["service.name"], root.resource["zone"]) == ("ranker", "a,b")
    assert root.attributes["sampleRate"] == 1


def test_a_collector_behind_tls_must_have_a_trusted_certificate(tmp_path, monkeypatch, caplog):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    making = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "ed25519",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
    ]
    making += ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(making, check=True, capture_output=True)
    tls, collector = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Collector()
    tls.load_cert_chain(certificate, key)
    collector.socket = tls.wrap_socket(collector.socket, server_side=True)
    with collector:
        configure(to=collector.url.replace("http", "https"))
        serve()
        for _ in range(300):
            if tailsight.flush(0.1) or "CERTIFICATE_VERIFY_FAILED" in caplog.text:
                break
        assert "CERTIFICATE_VERIFY_FAILED" in caplog.text and not collector.posts
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", str(certificate))
        configure(to=collector.url.replace("http", "https"))
        serve()
        tailsight.shutdown()
        assert len(collector.spans()) == 2


def test_settings_in_the_code_win(collector, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "overridden")
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    configure(service="ranker", to=f"{collector.url}/whole")
    serve()
    assert tailsight.flush(30) and collector.posts[0][0] == "/whole"
    assert collector.spans()[0].resource["service.name"] == "ranker"


@pytest.mark.parametrize("exporter", ["console", "None"])
def test_another_exporter_sends_nothing_to_the_collector(collector, monkeypatch, capsys, exporter):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", exporter)
    configure()
    serve()
    assert tailsight.flush(30) and not collector.posts
    assert ('"name":"forward"' in capsys.readouterr().out) == (exporter == "console")


def test_the_sdk_can_be_disabled(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "TRUE")
    configure(to=tmp_path / "traces.jsonl")
    serve()
    assert tailsight.flush() and not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "variables", "complaint"),
    [
        ({"keep_one_in": 0.05}, {}, "20 for 5%"),
        ({"keep_slower_than": float("nan")}, {}, "seconds"),
        ({"to": "collector:4318"}, {}, "write http://collector:4318"),
        ({"to": "grpc://collector"}, {}, "like http://"),
        ({"to": "http://me:hunter2@collector"}, {}, "credentials"),
        ({"tracer_provider": "sdk"}, {}, "TracerProvider"),
        ({"to": None}, {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "HTTP port"),
        ({"to": None}, {"OTEL_TRACES_EXPORTER": "zipkin"}, "otlp, console or none"),
        ({}, {"OTEL_EXPORTER_OTLP_HEADERS": "key=hunter2%0Aother"}, "name=value"),
    ],
)
def test_a_bad_setting_is_refused_with_its_remedy(
    collector, monkeypatch, settings, variables, complaint
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=complaint) as refusal:
        configure(**{"to": collector.url} | settings)
    assert "hunter2" not in str(refusal.value)


def test_a_busy_collector_is_tried_again_and_a_refusal_is_counted(collector, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "60000")
    collector.statuses = [503, 200, 401]
    configure(to=f"{collector.url}/v1/traces?key=hunter2")
    serve()
    assert tailsight.flush(30) and len(collector.spans()) == 2
    serve()
    assert not tailsight.flush(30) and len(collector.spans()) == 2
    assert tailsight.dropped_spans() >= 2
    assert "HTTP 401" in caplog.text and "hunter2" not in caplog.text


def test_a_collector_is_left_alone_for_as_long_as_it_asks(collector):
    collector.statuses, collector.retry_after = [429], "2"
    configure(to=collector.url)
    serve()
    start = time.monotonic()
    while not tailsight.flush(0.1):
        assert time.monotonic() - start < 30
    assert time.monotonic() - start >= 1.9 and len(collector.spans()) == 2


@pytest.mark.parametrize(
    "reply",
    [
        b'{"partialSuccess": {"rejectedSpans": "130"}}',
        ExportTraceServiceResponse(partial_success={"rejected_spans": 130}).SerializeToString(),
    ],
)
def test_spans_that_a_collector_rejects_are_counted_and_not_sent_again(
    collector, monkeypatch, caplog, reply
):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "60000")
    collector.reply = reply
    configure(to=collector.url)
    serve(100)
    assert not tailsight.flush(30)
    assert (tailsight.dropped_spans(), len(collector.posts)) == (130, 1)
    assert "refused spans: 130 of them" in caplog.text


def test_a_hung_collector_costs_whole_requests_and_no_memory(collector, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "101")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "60000")
    caplog.set_level(logging.WARNING)
    collector.hang()
    configure(to=collector.url)
    serve(100)
    assert not tailsight.flush(0.2)
    tracemalloc.start()
    serve(5000)
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert grown < 500_000, "5,000 requests would hold 4 MB"
    collector.release()
    assert tailsight.flush(30)
    names = [span.name for span in collector.spans()]
    assert 0 < names.count("rank") == names.count("forward") <= 50
    assert 0 <= tailsight.dropped_spans() - (2 * 5100 - len(names)) < 500, "the rest are pauses"
    tailsight.shutdown()
    assert "spans were dropped" in caplog.text


def test_a_file_that_ends_in_a_torn_line_is_continued_on_a_new_one(tmp_path):
    path = tmp_path / "traces.jsonl"
    path.write_text('{"resourceSp')
    configure(to=path)
    serve()
    tailsight.shutdown()
    assert path.read_text().startswith('{"resourceSp\n{"resourceSpans"')
