"""Exits and forks, each in an interpreter of its own."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from otlp_files import read_spans

import tailsight


def run_script(source, path, status=0):
    header = f"import os, tailsight\ntailsight.configure(to={str(path)!r})\n"
    environment = os.environ | {"PYTHONPATH": str(Path(tailsight.__file__).parent.parent)}
    script = header + textwrap.dedent(source)
    ended = subprocess.run([sys.executable, "-c", script], env=environment, check=False, timeout=60)
    assert ended.returncode == status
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


POOL = """
        import multiprocessing

        @tailsight.request("rank")
        def serve(_):
            pass

        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(serve, range(40))
"""


def test_a_pool_that_kills_its_workers_loses_nothing(tmp_path, collector):
    assert len(run_script(POOL, tmp_path / "t.jsonl")) == 40
    run_script(f"        tailsight.configure(to={collector.url!r}){POOL}", tmp_path / "t.jsonl")
    assert [span.name for span in collector.spans()].count("rank") == 40


def test_sigterm_loses_no_finished_request_and_still_kills(tmp_path):
    source = """
        import signal

        for _ in range(40):
            with tailsight.request("rank"):
                pass
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        os.kill(os.getpid(), signal.SIGTERM)
    """
    assert len(run_script(source, tmp_path / "t.jsonl", -signal.SIGTERM)) == 40


@pytest.mark.parametrize("status", [0, 1])
def test_a_request_that_a_signal_handler_aborts_has_failed(tmp_path, status):
    source = f"""
        import signal, sys

        signal.signal(signal.SIGTERM, lambda *_: sys.exit({status}))
        with tailsight.request("rank"), tailsight.stage("forward"):
            signal.raise_signal(signal.SIGTERM)
    """
    rank, forward = run_script(source, tmp_path / "t.jsonl", status)
    assert rank.has_failed and forward.attributes == {"tailsight.cancelled": True}


@pytest.mark.parametrize("in_child", [False, True])
@pytest.mark.parametrize("has_sdk", [False, True])
def test_only_a_request_that_hangs_at_exit_is_cancelled(tmp_path, in_child, has_sdk):
    source = f"""
        import multiprocessing, signal, threading, time

        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if {has_sdk}:
            from opentelemetry.sdk.trace import TracerProvider
            tailsight.configure(to={str(tmp_path / "t.jsonl")!r}, tracer_provider=TracerProvider())

        def serve(name, seconds, began):
            with tailsight.request(name), tailsight.stage("forward"):
                began.set()
                time.sleep(seconds)

        def main():
            for name, seconds in [("hung", 600), ("slow", 0.2)]:
                args = (name, seconds, began := threading.Event())
                threading.Thread(target=serve, args=args, daemon=name == "hung").start()
                began.wait()

        if {in_child}:
            multiprocessing.get_context("fork").Process(target=main).start()
        else:
            main()
    """
    hung, forward, slow, _ = run_script(source, tmp_path / "t.jsonl")
    assert hung.has_failed and hung.ms >= 200 and not slow.has_failed
    assert (forward.parent, forward.attributes) == (hung.id, {"tailsight.cancelled": True})


def test_a_request_in_flight_outlives_a_second_configure_and_is_recorded_once(tmp_path):
    source = f"""
        with tailsight.request("moved"):
            tailsight.configure(to={str(tmp_path / "t.jsonl")!r})
        with tailsight.request("cut"):
            tailsight.shutdown()
        assert tailsight.dropped_spans() == 0
    """
    spans = run_script(source, tmp_path / "t.jsonl")
    assert [(span.name, span.has_failed) for span in spans] == [("moved", False), ("cut", True)]
