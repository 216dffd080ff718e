"""A search service: aiohttp as server and client, with one thread that runs the model."""

import asyncio
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context

import aiohttp
from aiohttp import web
from common import VENDOR, compute, log, logged, setting, span
from opentelemetry import trace

BATCH_SIZE, BATCH_WINDOW_S = 3, 0.15
model_thread = ThreadPoolExecutor(1)
waiting = asyncio.Queue()
routes = web.RouteTableDef()


async def run_model(ms):
    def job():
        log("model queue", submitted)
        with span("sess_run"):
            compute(ms)
        log("model and its queue", submitted)

    submitted = time.time()
    await asyncio.get_running_loop().run_in_executor(model_thread, copy_context().run, job)


async def call(request, what):
    async with request.app["vendor"].post(f"/v1/{what}") as reply:
        await reply.read()


@routes.post("/rerank")
async def rerank(request):
    await call(request, "candidates")
    tokens = int(60 * random.lognormvariate(0, setting("LENGTH_SIGMA", 0.1)))
    trace.get_current_span().set_attribute("wp_cnt", tokens)
    await run_model(setting("MODEL_MS", 2) * tokens / 60)
    return web.json_response({})


@routes.post("/query")
async def query(request):
    with span("scatter"):
        await asyncio.gather(*(call(request, f"shard{shard}") for shard in range(6)))
    await run_model(2)
    return web.json_response({})


@routes.post("/vectors")
async def vectors(_request):
    started, done = asyncio.Event(), asyncio.Event()
    member = trace.Link(trace.get_current_span().get_span_context())
    with span("coalesce"), logged("batch window"):
        waiting.put_nowait((member, started, done))
        await started.wait()
    await done.wait()
    return web.json_response({})


async def run_batches():
    while True:
        batch = [await waiting.get()]
        with suppress(TimeoutError):
            async with asyncio.timeout(BATCH_WINDOW_S):
                while len(batch) < BATCH_SIZE:
                    batch.append(await waiting.get())
        with span("drain", links=[link for link, _, _ in batch], attributes={"n": len(batch)}):
            for _, started, _ in batch:
                started.set()
            await asyncio.to_thread(compute, 6 + len(batch))
        for _, _, done in batch:
            done.set()


async def on_queued(_session, call, _params):
    call.queued = time.time()


async def on_dequeued(_session, call, _params):
    log("http pool", call.queued)


async def lifetime(app):
    hooks = aiohttp.TraceConfig()
    hooks.on_connection_queued_start.append(on_queued)
    hooks.on_connection_queued_end.append(on_dequeued)
    pool = aiohttp.TCPConnector(limit=setting("HTTP_POOL", 100))
    batcher = asyncio.create_task(run_batches())
    async with aiohttp.ClientSession(VENDOR, connector=pool, trace_configs=[hooks]) as session:
        app["vendor"] = session
        yield
    batcher.cancel()


app = web.Application()
app.add_routes(routes)
app.cleanup_ctx.append(lifetime)
web.run_app(app, host="127.0.0.1", port=int(os.environ["PORT"]), print=None)
