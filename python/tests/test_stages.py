import asyncio
import inspect
import random
import time

import pytest

import tailsight
from tailsight import request, stage

TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def test_stages_nest_and_are_dated(recording):
    before = time.time_ns()
    with request("rank"):
        with stage("features", kind="feature_fetch"), stage("redis"):
            time.sleep(0.002)
        with stage("forward"):
            pass
    assert recording.tree() == [" > rank", "rank > features", "features > redis", "rank > forward"]
    root, features = recording.one("rank"), recording.one("features")
    assert before - 10**6 <= root.start <= features.start < features.end <= root.end
    assert root.end <= time.time_ns() + 10**6
    assert features.ms >= 2
    assert (root.kind, features.kind) == (2, 1)
    assert features.attributes == {"tailsight.stage": "feature_fetch"}
    assert root.resource["service.name"] == "test"


def test_concurrent_tasks_keep_their_own_requests(recording):
    @stage("read")
    async def read(delay):
        await asyncio.sleep(delay)

    @request("rank")
    async def rank(number):
        await asyncio.gather(read(0.003 - number / 1000), read(0.001))
        await asyncio.to_thread(stage("in a thread")(lambda: None))
        return number

    async def main():
        return await asyncio.gather(*map(rank, range(3)))

    assert inspect.iscoroutinefunction(rank) and rank.__name__ == "rank"
    assert asyncio.run(main()) == [0, 1, 2]
    for root in recording.named("rank"):
        stages = [span.name for span in recording.spans() if span.parent == root.id]
        assert stages == ["read", "read", "in a thread"]


def test_tags_go_to_the_request_and_marks_to_the_stage(recording):
    with request("rank"), stage("features"), stage("read", tags={"feature.key": "f17"}):
        tailsight.tag({"app.tenant": "acme"}, input_tokens=12, priority="bulk", region=None)
        tailsight.cache_hit(False)
        tailsight.retry(2)
        tailsight.fallback(True)
    assert recording.one("rank").attributes == {
        "app.tenant": "acme",
        "gen_ai.usage.input_tokens": 12,
        "request.priority": "bulk",
    }
    marks = {"cache.hit": False, "retry.count": 2, "fallback.used": True}
    assert recording.one("read").attributes == marks | {"feature.key": "f17"}


def test_a_failure_can_be_marked_without_an_exception(recording):
    with request("rank"), stage("rules"):
        tailsight.fail("503")
    assert [span.has_failed for span in recording.spans()] == [False, True]
    assert recording.one("rules").attributes == {"error.type": "503"}


def test_an_error_is_raised_and_recorded_without_its_message(recording):
    with pytest.raises(KeyError), request("rank"), stage("read"):
        raise KeyError("hunter2")
    for span in recording.spans():
        assert span.has_failed and span.attributes == {"error.type": "KeyError"}
    assert "hunter2" not in recording.path.read_text()


def test_a_cancelled_stage_is_a_lower_bound_and_a_cancelled_request_has_failed(recording):
    @request("rank")
    async def rank():
        with stage("read"):
            await asyncio.sleep(60)

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(asyncio.wait_for(rank(), 0.05))
    read = recording.one("read")
    assert read.attributes == {"tailsight.cancelled": True} and not read.has_failed
    assert recording.one("rank").has_failed


def test_stages_after_a_break_are_not_inside_the_async_generator(recording):
    async def tokens():
        with stage("generate"), stage("step"):
            yield 1
            yield 2

    @request("chat")
    async def chat():
        async for _ in tokens():
            break
        for name in ("moderation", "audit"):
            with stage(name):
                await asyncio.sleep(0.01)
        tailsight.cache_hit(True)

    asyncio.run(chat())
    assert recording.tree()[2:] == ["generate > step", "chat > moderation", "chat > audit"]
    assert recording.one("chat").attributes == {"cache.hit": True}


def test_an_abandoned_generator_does_not_capture_later_requests(recording):
    def tokens():
        with stage("decode"):
            yield 1
            yield 2

    with request("first"):
        stream = tokens()
        next(stream)
    with request("second"):
        stream.close()
        with stage("parse"):
            pass
    assert recording.tree() == [" > first", "first > decode", " > second", "second > parse"]
    assert recording.one("decode").attributes["tailsight.cancelled"]


def test_a_request_is_a_stage_only_of_one_that_still_runs(recording):
    @request("job")
    async def job():
        pass

    async def main():
        with request("outer"):
            await job()
            later = asyncio.create_task(job())
        await later

    asyncio.run(main())
    assert recording.tree() == [" > outer", "outer > job", " > job"]


def test_the_callers_trace_is_continued_and_passed_on(recording):
    headers = {"TraceParent": f"00-{TRACE}-{CALLER}-00", "tracestate": "a=b"}
    with request("rank", headers=headers), stage("call"):
        outgoing = tailsight.trace_headers()
    assert (recording.one("rank").trace, recording.one("rank").parent) == (TRACE, CALLER)
    call = recording.one("call")
    assert outgoing == {"traceparent": f"00-{TRACE}-{call.id}-01", "tracestate": "a=b"}


@pytest.mark.parametrize(
    "header",
    [
        None,
        7,
        "",
        "junk",
        f"ff-{TRACE}-{CALLER}-01",
        f"00-{'0' * 32}-{CALLER}-01",
        f"00-{TRACE}-{CALLER}",
    ],
)
def test_a_bad_traceparent_starts_a_new_trace(recording, header):
    with request("rank", headers={"traceparent": header}):
        pass
    assert recording.one("rank").parent == ""


def test_headers_may_be_bytes(recording):
    with request("rank", headers={b"Traceparent": f"00-{TRACE}-{CALLER}-01".encode()}):
        pass
    assert recording.one("rank").parent == CALLER


def test_seeding_the_random_module_does_not_repeat_ids(recording):
    for _ in range(2):
        random.seed(0)
        with request("rank"):
            pass
    assert len({span.trace for span in recording.spans()}) == 2


def test_nothing_is_recorded_outside_a_request(recording):
    with stage("load"), tailsight.batch("forward", [tailsight.enqueue()]):
        tailsight.tag(tenant="acme")
        tailsight.cache_hit(True)
        assert tailsight.trace_headers() == {}
    assert recording.spans() == []


def test_a_request_that_never_ends_holds_a_bounded_number_of_spans(recording):
    with request("stream"):
        for _ in range(10_050):
            with stage("step"):
                pass
    assert (len(recording.spans()), tailsight.dropped_spans()) == (10_001, 50)


def test_misuse_is_named():
    def tokens():
        yield

    with pytest.raises(TypeError, match="needs a name"):
        stage(tokens)
    with pytest.raises(TypeError, match="generator"):
        stage("decode")(tokens)
    with pytest.raises(ValueError, match="feature_fetch"):
        stage("read", kind="fetch")
    with pytest.raises(TypeError, match="tickets"):
        tailsight.batch("forward", ["text"])
    once = stage("read")
    with pytest.raises(RuntimeError, match="used already"), once, once:
        pass
