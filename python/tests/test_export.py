import logging
import os
import ssl
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from collector import Collector
from otlp_files import read_spans

import tailsight
from tailsight import configure, request, stage


def serve(count=1):
    for _ in range(count):
        with request("rank"), stage("forward"):
            pass


def run_script(source, path):
    header = f"import os, tailsight\ntailsight.configure(to={str(path)!r})\n"
    environment = os.environ | {"PYTHONPATH": str(Path(tailsight.__file__).parent.parent)}
    script = header + textwrap.dedent(source)
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=60)
    return [span for span in read_spans(path) if "tailsight.pause" not in span.attributes]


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
        ({}, {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "HTTP port"),
        ({}, {"OTEL_EXPORTER_OTLP_HEADERS": "key=hunter2%0Aother"}, "name=value"),
    ],
)
def test_a_bad_setting_is_refused_with_its_remedy(
    collector, monkeypatch, settings, variables, complaint
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=complaint) as refusal:
        configure(**{"to": collector.url} | settings)
    assert "hunter2" not in str(refusal.value)


def test_a_busy_collector_is_tried_again_and_a_refusal_is_counted(collector, caplog):
    collector.statuses = [503, 200, 401]
    configure(to=f"{collector.url}/v1/traces?key=hunter2")
    serve()
    assert tailsight.flush(30) and len(collector.spans()) == 2
    serve()
    assert tailsight.flush(30) and len(collector.spans()) == 2
    assert tailsight.dropped_spans() >= 2
    assert "HTTP 401" in caplog.text and "hunter2" not in caplog.text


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


def test_exporters_that_were_replaced_do_not_hold_up_the_exit(tmp_path):
    source = f"""
        import multiprocessing.util

        for _ in range(20):
            tailsight.configure(to={str(tmp_path / "traces.jsonl")!r})
            with tailsight.request("rank"):
                pass
    """
    assert len(run_script(source, tmp_path / "traces.jsonl")) == 20


def test_forked_workers_export_their_own_spans_once(tmp_path):
    source = """
        import multiprocessing

        @tailsight.request("rank")
        def serve():
            pass

        serve()
        workers = [multiprocessing.get_context("fork").Process(target=serve) for _ in range(3)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        serve()
    """
    spans = run_script(source, tmp_path / "traces.jsonl")
    assert len(spans) == len({span.trace for span in spans}) == 5
    assert len({span.resource["service.instance.id"] for span in spans}) == 4


def test_a_fork_while_the_buffer_is_locked_does_not_hang_the_child(tmp_path):
    source = """
        import threading

        def hold():
            with tailsight._recorder.active.exporter._lock:
                held.set()
                forked.wait()

        held, forked = threading.Event(), threading.Event()
        with tailsight.request("parent"):
            threading.Thread(target=hold).start()
            held.wait()
            child = os.fork()
            forked.set()
        if child:
            os.waitpid(child, 0)
        else:
            with tailsight.request("child"):
                pass
    """
    assert [span.name for span in run_script(source, tmp_path / "t.jsonl")] == ["parent", "child"]
