"""Runs examples/fraud-service under `tailsight load`."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx

ROOT = Path(__file__).parent.parent.parent
EXAMPLE = ROOT / "examples/fraud-service"
BINARY = os.environ.get("TAILSIGHT", ROOT / "target/debug/tailsight")
STOCK_LAUNCHER = [Path(sys.executable).with_name("opentelemetry-instrument"), "--"]
PAYMENT = {"card": 7, "amount": 25.0}


def tailsight(*arguments, status=0):
    command = [BINARY, *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def analyze(*arguments):
    [group] = [
        group for group in tailsight("analyze", *arguments)["groups"] if "/score" in group["name"]
    ]
    return group


def causes(group, scope="tail"):
    return [finding["cause"] for finding in group["findings"] if finding["scope"] == scope]


@contextlib.contextmanager
def started(command, environment=None, stderr=None):
    """Yields the process, and waits for it to stop and write its last spans."""
    environment = {**os.environ, "FRAUD_PYTHON": sys.executable, **(environment or {})}
    pipes = {"stdout": subprocess.PIPE, "stderr": stderr, "text": True}
    with subprocess.Popen(list(map(str, command)), env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.wait(60)


@contextlib.contextmanager
def recorder(folder):
    """Runs `tailsight record`, and yields the environment in which an SDK exports to it."""
    command = [BINARY, "record", "--out", folder, "--listen", "127.0.0.1:0"]
    with started(command, stderr=subprocess.PIPE) as process:
        addresses = (re.search(r"127\.0\.0\.1:\d+", line) for line in process.stderr)
        yield {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{next(filter(None, addresses))[0]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_METRICS_EXPORTER": "none",
            "OTEL_LOGS_EXPORTER": "none",
        }


@contextlib.contextmanager
def service(*switches, launcher=(), environment=None):
    """Yields its URL once it answers."""
    command = [*launcher, EXAMPLE / "run", "--port", 0, *switches]
    with started(command, environment) as process:
        url = process.stdout.readline().strip()
        assert url, "the service did not start"
        httpx.get(url.replace("/score", "/health"), timeout=60, trust_env=False).raise_for_status()
        yield url


def load(url, folder, rate, requests):
    flags = ["--rate", rate, "--requests", requests, "--seed", 1, "--no-diagnosis"]
    # The faults are far larger than the lag of a client on a busy machine.
    flags.append("--allow-invalid")
    return tailsight("load", url, "--body", json.dumps(PAYMENT), "--out", folder, *flags)


def run(folder, *switches, rate, requests):
    """Leaves the client's log in `folder/client`, and the service's spans in `folder/spans`."""
    with service("--traces", folder / "spans", *switches) as url:
        load(url, folder / "client", rate, requests)
