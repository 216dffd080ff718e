"""Exits and forks, each in an interpreter of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from otlp_files import read_spans

import tailsight


def run_script(source, path):
    header = f"import os, tailsight\ntailsight.configure(to={str(path)!r})\n"
    environment = os.environ | {"PYTHONPATH": str(Path(tailsight.__file__).parent.parent)}
    script = header + textwrap.dedent(source)
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=60)
    return [span for span in read_spans(path) if "tailsight.pause" not in span.attributes]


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


@pytest.mark.parametrize("has_sdk", [False, True])
def test_a_worker_forked_inside_a_request_does_not_stay_in_it(tmp_path, has_sdk):
    source = f"""
        if {has_sdk}:
            from opentelemetry.sdk.trace import TracerProvider
            tailsight.configure(to={str(tmp_path / "t.jsonl")!r}, tracer_provider=TracerProvider())

        with tailsight.request("parent", budget=0):
            if not os.fork():
                with tailsight.request("job"):
                    tailsight.tag(has_budget=tailsight.time_left() is not None)
                tailsight.flush(30)
                os._exit(0)
            os.wait()
    """
    parent, job = run_script(source, tmp_path / "t.jsonl")
    assert (job.parent, job.attributes) == ("", {"has_budget": False})
    assert job.resource["service.instance.id"] != parent.resource["service.instance.id"]
