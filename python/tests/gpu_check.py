"""Checks the GPU records on a real CUDA device. Needs only torch and the standard library.

python python/tests/gpu_check.py traces.jsonl
tailsight analyze traces.jsonl
"""

import asyncio
import json
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import torch
from otlp_files import read_spans

import tailsight

MIB = 2**20
# The process may hold this much, so that the allocator runs out long before the device does.
LIMIT = 2048 * MIB
REQUESTS = 400
SQUEEZED_EVERY = 25

failures = []


def check(claim, holds, measured):
    print(f"{'ok    ' if holds else 'FAILED'} {claim}: {measured}")
    if not holds:
        failures.append(claim)


def allocate(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def launch(matrix, count):
    for _ in range(count):
        product = matrix @ matrix
    return product


def asynchronous_kernels(matrix):
    for waits in (False, True):
        for _ in range(10):
            with tailsight.request(f"kernels, wait_for_gpu={waits}"):
                with tailsight.stage("forward", kind="compute", wait_for_gpu=waits):
                    product = launch(matrix, 40)
                with tailsight.stage("postprocess"):
                    product[0, 0].item()


async def wait_in_event_loop(matrix):
    """How often another task ran while the stage waited."""
    turns = 0

    async def count_turns():
        nonlocal turns
        while True:
            await asyncio.sleep(0.001)
            turns += 1

    counter = asyncio.create_task(count_turns())
    async with tailsight.request("event loop"), tailsight.stage("forward", wait_for_gpu=True):
        launch(matrix, 40)
    is_idle = torch.cuda.current_stream().query()
    counter.cancel()
    return turns, is_idle


def allocator_retries(matrix):
    """A large block fits only once the allocator has given back the many small ones it caches."""
    for number in range(REQUESTS):
        is_squeezed = number % SQUEEZED_EVERY == SQUEEZED_EVERY - 1
        if is_squeezed:
            torch.cuda.empty_cache()
            cached = [allocate(20 * MIB) for _ in range(70)]
            del cached
        name = "POST /predict"
        with tailsight.request(name), tailsight.stage("forward", wait_for_gpu=True):
            tailsight.tag({"tailsight.check.squeezed": is_squeezed})
            allocate(1000 * MIB)
            launch(matrix[:1024, :1024], 4)


def fragmentation():
    torch.cuda.empty_cache()
    with tailsight.request("fragments"), tailsight.stage("forward", kind="compute"):
        allocate(1024 * MIB)
        pieces = [allocate(32 * MIB) for _ in range(32)]
        del pieces[::2]


def out_of_memory():
    try:
        with tailsight.request("too large"), tailsight.stage("forward", kind="compute"):
            allocate(2 * LIMIT)
    except torch.cuda.OutOfMemoryError:
        pass


def graph_capture(matrix):
    graph = torch.cuda.CUDAGraph()
    forward = tailsight.stage("forward", wait_for_gpu=True)
    with tailsight.request("capture"), torch.cuda.graph(graph), forward:
        doubled = matrix[0] * 2
    graph.replay()
    return torch.equal(doubled, matrix[0] * 2)


def microseconds_a_stage(**options):
    began = time.perf_counter()
    with tailsight.request("overhead"):
        for _ in range(200):
            with tailsight.stage("forward", **options):
                pass
    return round((time.perf_counter() - began) / 200 * 1e6, 1)


def judge(spans, retries):
    requests = {span.id: span for span in spans if not span.parent}

    def stages(request, name="forward"):
        own = (span for span in spans if span.name == name and span.parent in requests)
        return [span for span in own if requests[span.parent].name == request]

    def median_ms(request, name):
        return round(statistics.median(span.ms for span in stages(request, name)), 2)

    for waits in (False, True):
        request = f"kernels, wait_for_gpu={waits}"
        times = {name: median_ms(request, name) for name in ("forward", "postprocess")}
        larger, smaller = ("forward", "postprocess") if waits else ("postprocess", "forward")
        check(f"{request}: booked to {larger}", times[larger] > 5 * times[smaller], times)

    counts = {True: [], False: []}
    for span in stages("POST /predict"):
        is_squeezed = requests[span.parent].attributes["tailsight.check.squeezed"]
        counts[is_squeezed].append(span.attributes["gpu.memory.alloc_retries"])
    check("each squeezed request met a retry", all(counts[True]), counts[True])
    check("no other did", not any(counts[False]), f"{sum(counts[False])} in {len(counts[False])}")
    check("the total is torch's", sum(counts[True] + counts[False]) == retries, retries)

    memory = stages("fragments")[0].attributes
    check("fragmentation is seen", memory["gpu.memory.fragmentation"] > 0.3, json.dumps(memory))
    failed = stages("too large")[0]
    is_counted = failed.has_failed and failed.attributes.get("gpu.memory.num_ooms") == 1
    check("running out of memory is counted", is_counted, json.dumps(failed.attributes))


def main(path):
    path.unlink(missing_ok=True)
    tailsight.configure(service="gpu-check", to=path)
    with tailsight.request("before CUDA"), tailsight.stage("forward", wait_for_gpu=True):
        pass
    check("a stage does not start CUDA", not torch.cuda.is_initialized(), torch.__version__)

    device = torch.cuda.get_device_properties(0)
    torch.cuda.set_per_process_memory_fraction(LIMIT / device.total_memory)
    matrix = torch.randn(4096, 4096, device="cuda")
    launch(matrix, 5)[0, 0].item()
    launch(matrix[:1024, :1024], 5)[0, 0].item()

    asynchronous_kernels(matrix)
    turns, is_idle = asyncio.run(wait_in_event_loop(matrix))
    check("async with waits, and lets the loop run", is_idle and turns >= 5, f"{turns} turns")
    allocate(1000 * MIB)
    before = torch.cuda.memory_stats()["num_alloc_retries"]
    allocator_retries(matrix)
    retries = torch.cuda.memory_stats()["num_alloc_retries"] - before
    fragmentation()
    out_of_memory()
    check("a CUDA graph can be captured", graph_capture(matrix), "replayed")
    costs = {
        "plain": microseconds_a_stage(),
        "with memory": microseconds_a_stage(kind="compute"),
        "with waiting": microseconds_a_stage(wait_for_gpu=True),
    }
    print(f"{device.name}: microseconds a stage {costs}")

    tailsight.shutdown()
    judge(read_spans(path), retries)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
