import asyncio
import re
import signal
import time

import httpx
import pytest
from fastapi import APIRouter, BackgroundTasks, FastAPI
from fastapi.responses import StreamingResponse
from otlp_files import read_spans

import tailsight
from tailsight import stage

app, mounted = FastAPI(), FastAPI()
for each in (app, mounted):
    each.add_middleware(tailsight.Middleware, budget=30, server_timing=each is app)
app.mount("/v2", mounted)


@app.get("/users/{user}")
@mounted.get("/users/{user}")
def in_a_thread(user: int, later: BackgroundTasks):
    for name in ("read key", "read key", "total"):
        with stage(name), stage("inner"):
            time.sleep(0.002)
    later.add_task(stage("audit")(lambda: None))
    return tailsight.time_left()


@app.get("/broken")
async def broken():
    raise KeyError


@app.get("/stream")
async def stream(pause: float):
    async def chunks():
        with stage("decode"):
            for delay in (0.02, 0, pause):
                await asyncio.sleep(delay)
                yield "token"

    return StreamingResponse(chunks())


@app.get("/sized")
async def sized():
    return StreamingResponse(iter(["one", "two"]), headers={"content-length": "6"})


router = APIRouter(prefix="/models")
router.add_api_route("/{model:path}", lambda model: model)
app.include_router(router, prefix="/api/{tenant}")


def get(path, served=app, **headers):
    async def call():
        transport = httpx.ASGITransport(served, raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            return await client.get(path, headers=headers)

    return asyncio.run(call())


def test_a_request_is_named_by_its_route_and_continues_the_trace(recording):
    reply = get("/users/7?key=hunter2", traceparent=f"00-{'a' * 32}-{'b' * 16}-01")
    root = recording.one("GET /users/{user}")
    assert 0 < reply.json() < 30
    assert (root.trace, root.parent) == ("a" * 32, "b" * 16)
    assert root.attributes == {
        "http.request.method": "GET",
        "http.route": "/users/{user}",
        "http.response.status_code": 200,
    }
    assert recording.tree().count("GET /users/{user} > read key") == 2
    assert recording.one("audit").start >= root.end


def test_server_timing_adds_up_the_requests_own_stages(recording):
    header = get("/users/7").headers["server-timing"]
    timings = {name: float(ms) for name, ms in re.findall(r"(\w+);dur=([\d.]+)", header)}
    assert list(timings) == ["read_key", "total_stage", "total"]
    reads = sum(span.ms for span in recording.named("read key"))
    assert timings["read_key"] == pytest.approx(reads, abs=0.001)
    assert timings["total"] >= reads + timings["total_stage"]


def test_server_timing_needs_no_exporter_and_is_off_unless_asked_for():
    assert "read_key;dur=" in get("/users/7").headers["server-timing"]
    assert "server-timing" not in get("/users/7", served=mounted).headers


def test_a_mounted_application_gives_one_request_with_the_whole_route(recording):
    get("/v2/users/7")
    assert [span.name for span in recording.spans() if span.kind == 2] == ["GET /v2/users/{user}"]


def test_a_routers_prefixes_are_part_of_the_route(recording):
    get("/api/acme/models/google/bert")
    assert recording.tree() == [" > GET /api/{tenant}/models/{model:path}"]


def test_an_error_fails_the_request_and_an_unknown_path_does_not(recording):
    assert (get("/broken").status_code, get("/wp-admin").status_code) == (500, 404)
    assert recording.one("GET /broken").has_failed
    assert not recording.one("GET").has_failed and "wp-admin" not in recording.path.read_text()


def test_a_stream_records_its_first_chunk_and_longest_stall(recording):
    assert get("/stream?pause=0.05").text == "token" * 3
    root = recording.one("GET /stream")
    first, stall = (root.attributes[f"tailsight.{key}_ms"] for key in ("ttft", "stall"))
    assert first >= 19 and stall >= 49 and first + stall <= root.ms
    assert "tailsight.cancelled" not in root.attributes


def test_a_client_that_leaves_cancels_the_request(recording):
    async def leave_after_the_first_chunk():
        has_chunk = asyncio.Event()

        async def receive():
            await has_chunk.wait()
            return {"type": "http.disconnect"}

        async def send(message):
            if message.get("body"):
                has_chunk.set()

        scope = {"type": "http", "method": "GET", "path": "/stream", "headers": []}
        await app(scope | {"query_string": b"pause=30"}, receive, send)

    asyncio.run(leave_after_the_first_chunk())
    assert all(span.attributes["tailsight.cancelled"] for span in recording.spans())
    assert recording.tree() == [" > GET /stream", "GET /stream > decode"]
    assert [span.has_failed for span in recording.spans()] == [True, False]


def test_a_reply_of_stated_length_is_no_stream(recording):
    assert get("/sized").text == "onetwo"
    assert not [key for key in recording.one("GET /sized").attributes if "tailsight" in key]


def test_spans_are_out_before_the_server_is_told_that_shutdown_is_complete(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "60000")
    # As under uvicorn, whose handler lets spans wait in the buffer.
    monkeypatch.setattr(signal, "getsignal", lambda _: signal.default_int_handler)
    tailsight.configure(to=tmp_path / "traces.jsonl")
    get("/broken")
    events, exported = ["lifespan.startup", "lifespan.shutdown"], {}

    async def receive():
        return {"type": events.pop(0)}

    async def send(message):
        exported[message["type"]] = len(read_spans(tmp_path / "traces.jsonl")) > 0

    asyncio.run(app({"type": "lifespan"}, receive, send))
    assert exported == {"lifespan.startup.complete": False, "lifespan.shutdown.complete": True}
