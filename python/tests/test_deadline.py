import asyncio
import threading

import pytest

import tailsight
from tailsight import fetch, fetch_blocking, request, stage, time_left

FELL_BACK = {"tailsight.stage": "feature_fetch", "fallback.used": True, "tailsight.cancelled": True}


def test_the_budget_runs_down_and_an_inner_one_cannot_extend_it():
    assert time_left() is None
    with request("rank", budget=100), stage("features"):
        assert 50 < time_left() < 100
        with request("inner", budget=1000):
            assert time_left() < 100
    with request("rank", budget=-1):
        assert time_left() == 0


@pytest.mark.parametrize(
    ("budget", "options"),
    [(None, {"timeout": 0.01}), (0.01, {}), (50, {"reserve": 49.99}), (0, {})],
)
def test_a_late_call_gives_way_to_the_default(recording, budget, options):
    @request("rank", budget=budget)
    async def rank():
        return await fetch("features", asyncio.sleep(30), default=[0], **options)

    hung = threading.Event()
    assert asyncio.run(rank()) == [0]
    with request("rank", budget=budget):
        assert fetch_blocking("features", hung.wait, default=[0], **options) == [0]
    hung.set()
    assert [span.attributes for span in recording.named("features")] == [FELL_BACK] * 2
    assert not any(span.has_failed for span in recording.spans())


def test_a_call_in_time_records_that_no_fallback_was_used(recording):
    @request("rank", budget=30)
    async def rank():
        return await fetch("features", asyncio.sleep(0, 7), default=0)

    assert asyncio.run(rank()) == 7
    with request("rank", budget=30):
        assert fetch_blocking("features", stage("redis")(lambda: 7), default=0) == 7
    assert [s.attributes["fallback.used"] for s in recording.named("features")] == [False] * 2
    assert "features > redis" in recording.tree()


def test_other_errors_and_cancellation_are_not_hidden(recording):
    with pytest.raises(ZeroDivisionError), request("rank"):
        fetch_blocking("broken", lambda: 1 / 0, default=0, timeout=30)
    assert recording.one("broken").has_failed

    @request("rank")
    async def rank():
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        await fetch("left", asyncio.sleep(30), default=0, timeout=30)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(rank())
    assert "fallback.used" not in recording.one("left").attributes


def test_hung_calls_take_a_bounded_number_of_threads():
    hung, before = threading.Event(), threading.active_count()
    for _ in range(300):
        assert tailsight.fetch_blocking("features", hung.wait, default=0, timeout=1e-4) == 0
    started = threading.active_count() - before
    hung.set()
    assert 200 < started <= 256


def test_background_work_is_not_held_to_the_budget_of_a_request_that_has_ended():
    async def main():
        with request("rank", budget=0):
            refresh = asyncio.create_task(fetch("refresh", asyncio.sleep(0, "real"), default=None))
        return await refresh

    assert asyncio.run(main()) == "real"
