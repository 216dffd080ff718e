"""A question-answering service: FastAPI under uvicorn, with httpx and Redis."""

import asyncio
import gc
import os
import random
import time
from collections import deque
from contextlib import asynccontextmanager
from typing import Annotated

import anyio.to_thread
import httpx
import redis.asyncio
from common import EVERYONE, VENDOR, compute, interpret, log, logged, setting, span
from fastapi import Depends, FastAPI

cache = redis.asyncio.Redis.from_url(os.environ["REDIS_URL"])
vendor = httpx.AsyncClient(base_url=VENDOR)
blocking_vendor = httpx.Client(base_url=VENDOR)
vendor_slots = asyncio.Semaphore(setting("VENDOR_SLOTS", 100))
index_lock = asyncio.Lock()
sessions = deque(maxlen=400)
token_expiry = collection_start = 0.0


def remember_session():
    sessions.append([[turn] for turn in range(setting("SESSION_OBJECTS"))])


def on_collection(phase, info):
    global collection_start
    if phase == "start":
        collection_start = time.time()
    elif info["generation"] == 2:
        log("gc", collection_start, request=EVERYONE)


@asynccontextmanager
async def lifespan(_app):
    anyio.to_thread.current_default_thread_limiter().total_tokens = setting("THREADS", 40)
    for _ in range(sessions.maxlen):
        remember_session()
    gc.callbacks.append(on_collection)
    if keys := setting("REDIS_KEYS"):
        await cache.execute_command("DEBUG", "POPULATE", keys)
    yield


app = FastAPI(lifespan=lifespan)


async def refresh_token():
    global token_expiry
    if time.time() > token_expiry:
        with logged("token refresh"):
            reply = await vendor.post("/oauth/token")
        token_expiry = time.time() + reply.json()["expires_in"]


async def complete():
    start = time.time()
    for attempt in range(4):
        log("retry", start)
        if (await vendor.post("/v1/complete")).status_code != 503:
            return
        await asyncio.sleep(0.12 * 2**attempt * random.uniform(0.8, 1.2))


@app.post("/answer")
async def answer():
    await cache.get("prompt")
    with span("mk_ctx"):
        interpret(1)
        remember_session()
    await refresh_token()
    start = time.time()
    async with vendor_slots:
        log("semaphore", start)
        await complete()
    await cache.incr("answers")
    return {}


async def now():
    return time.time()


@app.post("/summarise")
def summarise(arrived: Annotated[float, Depends(now)]):
    log("thread pool", arrived)
    with span("mk_ctx"):
        interpret(1)
    blocking_vendor.post("/v1/complete")
    return {}


@app.post("/lookup")
async def lookup():
    await vendor.post("/v1/embed")
    with span("turnstile"), logged("lock"):
        await index_lock.acquire()
    try:
        with span("knn_probe"):
            await asyncio.to_thread(compute, 2)
    finally:
        index_lock.release()
    return {}


@app.post("/admin/reindex")
async def reindex():
    async with index_lock:
        with span("regraph"):
            await asyncio.to_thread(compute, 250)
    return {}


@app.post("/admin/sessions")
async def count_sessions():
    with logged("redis keys", EVERYONE):
        return {"sessions": len(await cache.keys("*session*"))}
