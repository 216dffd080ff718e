"""What the package costs, beside the plain OpenTelemetry SDK in the same run.

    python python/benchmark.py

Needs opentelemetry-sdk and its OTLP/HTTP exporter. Exits with 1 if a target is missed. Times are
processor time of the whole process, so the exporter's thread is counted too.
"""

import array
import contextlib
import gc
import logging
import multiprocessing
import socket
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import tailsight

STAGES = 9
SPANS = STAGES + 1
# A round's spans fit in either buffer, so neither side saves time by dropping them.
REQUESTS_A_ROUND = 150
ROUNDS = 15
REQUESTS_WHILE_DOWN = 20_000
# What two runs of the same code differ by.
NOISE = 1.1

Mark = Callable[[str], contextlib.AbstractContextManager[Any]]


class Discard(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@contextlib.contextmanager
def collector() -> Iterator[str]:
    """In a process of its own, so that its time is not ours."""
    with HTTPServer(("127.0.0.1", 0), Discard) as server:
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1/traces"
        finally:
            process.terminate()


def serve(request: Mark = tailsight.request, stage: Mark = tailsight.stage) -> None:
    with request("rank"):
        for _ in range(STAGES):
            with stage("step"):
                pass


def round_of(request: Callable[[], None], flush: Callable[[], object]) -> tuple[float, float]:
    """Microseconds a span: on the request's thread, and in all."""
    began = time.thread_time(), time.process_time()
    for _ in range(REQUESTS_A_ROUND):
        request()
    marked = time.thread_time()
    flush()
    scale = 1e6 / REQUESTS_A_ROUND / SPANS
    return (marked - began[0]) * scale, (time.process_time() - began[1]) * scale


def cost_of_a_stage(url: str) -> bool:
    # Two, since the package leaves a processor in the one that it joins.
    provider, joined = TracerProvider(), TracerProvider()
    for each in (provider, joined):
        each.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url)))
    theirs = provider.get_tracer("benchmark").start_as_current_span
    rounds: dict[str, list[tuple[float, float]]] = {"SDK": [], "ours": [], "ours in the SDK": []}
    for _ in range(ROUNDS):
        rounds["SDK"].append(round_of(lambda: serve(theirs, theirs), provider.force_flush))
        tailsight.configure(to=url)
        rounds["ours"].append(round_of(serve, tailsight.flush))
        tailsight.configure(tracer_provider=joined)
        rounds["ours in the SDK"].append(round_of(serve, tailsight.flush))
        tailsight.shutdown()
    provider.shutdown()
    joined.shutdown()
    costs: dict[str, list[float]] = {
        name: [statistics.median(column) for column in zip(*times, strict=True)]
        for name, times in rounds.items()
    }
    base = costs["SDK"]
    print("a span            in the request       with export")
    for name, (own, whole) in costs.items():
        print(
            f"{name:16}{own:6.1f} µs {own / base[0]:5.2f}x {whole:8.1f} µs {whole / base[1]:5.2f}x"
        )
    # Inside the SDK a stage is one of its spans and our own work besides, so it has no such target.
    return all(ours <= sdk for ours, sdk in zip(costs["ours"], base, strict=True))


def latencies(url: str) -> tuple[float, float, list[int]]:
    """p50 and p99 in microseconds, and the live memory blocks after each quarter of the run."""
    tailsight.configure(to=url)
    times, blocks = array.array("d", [0] * REQUESTS_WHILE_DOWN), []
    for nth in range(REQUESTS_WHILE_DOWN):
        began = time.perf_counter()
        serve()
        times[nth] = (time.perf_counter() - began) * 1e6
        # A service is not busy all the time, and the exporter needs its turn.
        time.sleep(1e-4)
        if (nth + 1) % (REQUESTS_WHILE_DOWN // 4) == 0:
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    cuts = statistics.quantiles(times, n=100)
    return cuts[49], cuts[98], blocks


def collector_down(url: str) -> bool:
    with socket.socket() as refusing, socket.create_server(("127.0.0.1", 0)) as hanging:
        refusing.bind(("127.0.0.1", 0))
        urls = {"up": url} | {
            name: f"http://127.0.0.1:{end.getsockname()[1]}"
            for name, end in [("refusing", refusing), ("hanging", hanging)]
        }
        print("\ncollector   p50 µs  p99 µs  dropped  live blocks by quarter")
        results = {}
        for name, address in urls.items():
            p50, p99, blocks = results[name] = latencies(address)
            print(f"{name:10}{p50:8.1f}{p99:8.1f}{tailsight.dropped_spans():9}  {blocks}")
        tailsight.shutdown()
    up = results.pop("up")
    return all(
        p50 <= NOISE * up[0] and p99 <= NOISE * up[1] and blocks[-1] <= 1.01 * blocks[0]
        for p50, p99, blocks in results.values()
    )


if __name__ == "__main__":
    logging.getLogger("tailsight").setLevel(logging.ERROR)
    with collector() as address:
        is_met = [cost_of_a_stage(address), collector_down(address)]
    sys.exit(0 if all(is_met) else "a target was missed")
