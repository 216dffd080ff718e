"""A generator shares its consumer's context, but not its stages."""

import asyncio
import contextlib
import gc

import pytest
from opentelemetry.sdk.trace import TracerProvider

import tailsight
from tailsight import request, stage


@pytest.fixture(params=["alone", "in the SDK"])
def recording(request, recording):
    if request.param == "in the SDK":
        tailsight.configure(to=recording.path, tracer_provider=TracerProvider())
    return recording


def generate(number, steps=2):
    with request(f"r{number}", budget=1000 * (number + 1)):
        for _ in range(steps):
            with stage(f"step{number}"):
                yield
                tailsight.tag(number=number, budget=round(tailsight.time_left(), -3))


def test_generators_that_take_turns_keep_their_own_requests(recording):
    running = [generate(number) for number in range(3)]
    for _ in range(3):
        for one in running:
            next(one, None)
        with request("health"):
            pass
    each = [[f" > r{n}", f"r{n} > step{n}", f"r{n} > step{n}", " > health"] for n in range(3)]
    assert sorted(recording.tree()) == sorted(line for lines in each for line in lines)
    for n in range(3):
        assert recording.one(f"r{n}").attributes == {"number": n, "budget": 1000 * (n + 1)}


def test_a_consumer_and_its_generator_keep_their_own_stages(recording):
    def tokens():
        with stage("decode"):
            yield
            with stage("step"):
                yield

    with request("chat"):
        stream = tokens()
        next(stream)
        with stage("send"):
            for _ in stream:
                with stage("write"):
                    pass
            with stage("close"):
                pass
        with stage("audit"):
            pass
    assert recording.tree()[1:] == [
        "chat > decode",
        "chat > send",
        "decode > step",
        "send > write",
        "send > close",
        "chat > audit",
    ]


def test_tasks_of_an_async_generator_are_in_its_stage_and_its_consumer_is_not(recording):
    @stage("read")
    async def read():
        pass

    async def tokens():
        async with stage("decode"):
            yield
            await asyncio.gather(read())
            yield
            yield

    @request("chat")
    async def chat():
        count = 0
        async for _ in tokens():
            if (count := count + 1) == 2:
                break
        with stage("audit"):
            pass

    asyncio.run(chat())
    assert recording.tree()[1:] == ["chat > decode", "decode > read", "chat > audit"]


def test_a_context_manager_opens_a_stage_for_its_caller(recording):
    def helper():
        with stage("outer"):
            yield

    @contextlib.contextmanager
    def timed():
        yield from helper()

    @contextlib.asynccontextmanager
    async def served():
        with request("rank"):
            yield

    async def main():
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(served())
            with timed(), stage("inner"):
                pass

    asyncio.run(main())
    assert recording.tree() == [" > rank", "rank > outer", "outer > inner"]


def test_a_decode_loop_that_is_never_empty_keeps_no_finished_requests(recording):
    running = []
    for number in range(200):
        running.append(generate(number))
        running = [one for one in running if next(one, True) is None]
    assert sum(isinstance(one, tailsight._current.Entered) for one in gc.get_objects()) < 30
    for one in running:
        one.close()
