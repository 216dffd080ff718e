"""Somebody else's API. It is the only place where a timer stands in for work."""

import asyncio
import os
import random
import time

from aiohttp import web
from common import log, setting

STARTED = time.monotonic()


async def spend(request, mechanism, median_ms, sigma):
    trace_id = request.headers.get("traceparent", "-none").split("-")[1]
    start, delay = time.time(), random.lognormvariate(0, sigma) * median_ms / 1000
    # The delay that was drawn, so that a stall of this process does not pass for it.
    log(mechanism, start, start + delay, trace_id)
    await asyncio.sleep(delay)


async def answer(request):
    if random.random() < setting("VENDOR_FAILS", 0.0):
        raise web.HTTPServiceUnavailable()
    await spend(request, "vendor", setting("VENDOR_MS", 25), setting("VENDOR_SIGMA", 0.2))
    if request.match_info["what"] == "shard4" and random.random() < setting("SHARD_STALLS", 0.0):
        await spend(request, "shard stall", 200, 0.3)
    if (time.monotonic() - STARTED) % 11 < setting("VENDOR_EPISODE_S", 0.0):
        await spend(request, "vendor episode", 300, 0.3)
    return web.json_response({"ok": True})


async def token(request):
    await spend(request, "token", 180, 0.2)
    return web.json_response({"expires_in": setting("TOKEN_S", 3600)})


app = web.Application()
app.add_routes([web.post("/v1/{what}", answer), web.post("/oauth/token", token)])
web.run_app(app, host="127.0.0.1", port=int(os.environ["PORT"]), print=None)
