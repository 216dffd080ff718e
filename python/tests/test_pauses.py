import asyncio
import contextlib
import gc
import time

import tailsight
from tailsight import request, stage


def block_the_loop(seconds):
    time.sleep(seconds)


def stalls(recording, at_least_ms):
    return [span for span in recording.named("event loop stall") if span.ms >= at_least_ms]


def test_a_long_collection_is_a_span_of_its_own(recording):
    heap = [[] for _ in range(300_000)]
    with request("rank"):
        gc.collect()
    root = recording.one("rank")
    inside = [span for span in recording.named("gc") if root.start <= span.start < root.end]
    pause = max(inside, key=lambda span: span.ms)
    assert heap and pause.parent == "" and pause.end <= root.end
    assert pause.attributes == {
        "tailsight.pause": "gc",
        "tailsight.set_aside": "pause",
        "gc.generation": 2,
    }
    tailsight.shutdown()
    assert not [hook for hook in gc.callbacks if "tailsight" in hook.__module__]


def test_a_stall_names_the_stage_that_blocked_the_loop(recording):
    @request("rank")
    async def rank():
        with stage("forward"):
            block_the_loop(0.3)
        with stage("wait"):
            await asyncio.sleep(0.3)

    asyncio.run(rank())
    [stall], forward = stalls(recording, 290), recording.one("forward")
    assert (stall.start, stall.end) == (forward.start, forward.end)
    assert stall.attributes["tailsight.pause"] == "event_loop"
    assert stall.attributes["tailsight.pause.stage"] == "forward"


def test_a_stall_outside_any_stage_blames_none(recording):
    @request("rank")
    async def rank():
        asyncio.get_running_loop().call_later(0.001, block_the_loop, 0.3)
        with stage("wait"):
            await asyncio.sleep(0.002)

    asyncio.run(rank())
    [stall] = stalls(recording, 290)
    assert "tailsight.pause.stage" not in stall.attributes


def test_a_loop_that_is_only_busy_has_not_stalled(recording):
    @request("rank")
    async def rank():
        with stage("forward"):
            block_the_loop(0.002)

    async def rush():
        await asyncio.gather(*(rank() for _ in range(200)))

    asyncio.run(rush())
    assert stalls(recording, 300) == []


def test_a_stage_that_wakes_right_after_a_stall_is_not_blamed_for_it(recording):
    @request("rank")
    async def rank():
        with stage("wait"):
            asyncio.get_running_loop().call_soon(block_the_loop, 0.3)
            await asyncio.sleep(0)

    asyncio.run(rank())
    [stall] = stalls(recording, 290)
    assert "tailsight.pause.stage" not in stall.attributes


def test_a_loop_that_is_stopped_between_jobs_has_not_stalled(recording):
    @request("job")
    async def job(seconds):
        block_the_loop(seconds)

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.run_until_complete(job(0))
        time.sleep(0.3)
        loop.run_until_complete(job(0))
        assert stalls(recording, 290) == []
        loop.run_until_complete(job(0.3))
    assert len(stalls(recording, 290)) == 1


def test_a_loop_has_one_timer_however_often_its_thread_does_other_work(recording):
    @request("job")
    async def job():
        pass

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        for _ in range(20):
            with request("plain job"):
                pass
            loop.run_until_complete(job())
        loop.run_until_complete(asyncio.sleep(0.02))
        assert len(loop._scheduled) <= 1
