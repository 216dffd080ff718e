"""A gateway under OpenTelemetry's own launcher, streaming from two llama.cpp replicas.

Needs the `tailsight` binary ($TAILSIGHT, or target/debug/tailsight) and .ci/install-llama.
"""

import contextlib
import random
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fraud
import httpx

LLAMA = fraud.ROOT / "target/servers/llama"
PROMPT = {"prompt": "Count: 1, 2,", "max_tokens": 6, "ignore_eos": True, "stream": True}
REQUESTS = 130


@contextlib.contextmanager
def replica():
    """Yields the address of a server with one slot, once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [LLAMA / "bin/llama-server", "--model", LLAMA / "smol.gguf", "--offline"]
    command += ["--host", "127.0.0.1", "--port", port, "--threads", 1, "--parallel", 1]
    with fraud.started([*command, "--ctx-size", 512], stderr=subprocess.DEVNULL) as process:
        for _ in range(600):
            assert process.poll() is None, "llama.cpp has stopped"
            with contextlib.suppress(httpx.HTTPError):
                httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).raise_for_status()
                break
            time.sleep(0.1)
        yield f"127.0.0.1:{port}"


def send_sticky_load(url):
    """One tenant sends 85% of it, which keeps its replica 90% busy."""
    dice = random.Random(1)
    with httpx.Client(timeout=120, trust_env=False) as client, ThreadPoolExecutor(64) as pool:

        def ask(tenant):
            reply = client.post(url, json={**PROMPT, "tenant": tenant})
            return reply.raise_for_status().elapsed.total_seconds()

        alone = sorted(ask(nth % 2) for nth in range(8))[4]
        replies = []
        for _ in range(REQUESTS):
            replies.append(pool.submit(ask, int(dice.random() > 0.85)))
            time.sleep(dice.expovariate(0.9 / 0.85 / alone))
        assert all(reply.result() > 0 for reply in replies)


def test_sticky_routing_is_an_imbalance(tmp_path):
    with replica() as busy, replica() as other, fraud.recorder(tmp_path / "run") as environment:
        gateway = [sys.executable, Path(__file__).with_name("gateway.py")]
        command = [*fraud.STOCK_LAUNCHER, *gateway, f"http://{busy}", f"http://{other}"]
        with fraud.started(command, environment) as process:
            send_sticky_load(process.stdout.readline().strip())

    for metric in ["latency", "ttft"]:
        group = fraud.tailsight("analyze", tmp_path / "run", "--metric", metric)["groups"][0]
        assert fraud.causes(group)[0] == "imbalance", group["findings"]
        assert busy in group["findings"][0]["summary"]
        assert [row["name"] for row in group["replicas"]] == [busy, other]
        assert sum(row["requests"] for row in group["replicas"]) == REQUESTS + 8
