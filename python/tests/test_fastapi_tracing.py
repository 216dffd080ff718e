"""Beside FastAPI's own tracing, which starts as soon as an OpenTelemetry SDK is set up."""

import asyncio

import httpx
import pytest
from conftest import Recording
from fastapi import FastAPI
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import tailsight


@pytest.mark.parametrize("shares_provider", [True, False])
@pytest.mark.parametrize("is_outermost", [True, False])
def test_a_request_has_one_server_span_above_its_stages(tmp_path, is_outermost, shares_provider):
    theirs, recording = TracerProvider(), Recording(tmp_path / "traces.jsonl")
    ours = theirs if shares_provider else TracerProvider(resource=theirs.resource)
    tailsight.configure(to=recording.path, tracer_provider=ours)
    app = FastAPI(telemetry={"tracer_provider": theirs})
    app.get("/rank")(tailsight.stage("forward")(lambda: 1))
    if not is_outermost:
        app.add_middleware(tailsight.Middleware)

    async def call():
        transport = httpx.ASGITransport(tailsight.Middleware(app) if is_outermost else app)
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            await client.get("/rank", headers={"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"})

    asyncio.run(call())
    spans = recording.spans()
    [root] = [span for span in spans if span.parent not in {one.id for one in spans}]
    assert (root.name, root.kind, root.trace) == ("GET /rank", 2, "a" * 32)
    assert recording.one("forward").trace == root.trace


def test_an_sdk_that_comes_too_late_to_be_joined_is_warned_of(collector, monkeypatch, caplog):
    async def app(scope, receive, send):
        await send({"type": "lifespan.startup.complete"})

    def start_up():
        asyncio.run(
            tailsight.Middleware(app)({"type": "lifespan"}, None, lambda _: asyncio.sleep(0))
        )

    tailsight.configure(to=collector.url)
    start_up()
    assert "twice" not in caplog.text
    monkeypatch.setattr(trace, "get_tracer_provider", TracerProvider)
    start_up()
    assert "each request twice" in caplog.text
