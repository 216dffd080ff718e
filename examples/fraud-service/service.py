"""POST /score: features from Redis, a tree ensemble, then a call to the rules service."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel, Field

import tailsight
from backends import Ports
from history import HistoryCache
from model import Model
from store import DEFAULTS, Store
from switches import Switches

BUDGET = 0.1
STORE_TIMEOUT = 0.03
RULES_ATTEMPTS = 3
RULES_BACKOFF = 0.1


class Payment(BaseModel):
    card: int
    amount: float = Field(ge=0, lt=1e9)


class Decision(BaseModel):
    score: float
    blocked: bool


def create_app(switches: Switches, ports: Ports) -> FastAPI:
    model = Model()
    store = Store(ports.store, switches.pool_size)
    read = store.read_batched if switches.reads == "batched" else store.read_per_key
    histories = HistoryCache() if switches.large_heap else None

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        await store.prepare()
        async with aiohttp.ClientSession(f"http://127.0.0.1:{ports.rules}") as app.state.rules:
            yield
        await store.close()

    app = FastAPI(lifespan=lifespan)
    app.add_middleware(tailsight.Middleware, budget=BUDGET, server_timing=True)

    @app.get("/health")
    async def health() -> bool:
        return True

    @app.post("/score")
    async def score(payment: Payment) -> Decision:
        if switches.timeouts:
            features = await tailsight.fetch(
                "features", read(payment.card), default=DEFAULTS, timeout=STORE_TIMEOUT
            )
        else:
            with tailsight.stage("features"):
                features = await read(payment.card)
        if histories:
            with tailsight.stage("history", kind="preprocess"):
                histories.load(payment.card)
        with tailsight.stage("model"):
            risk = model.score(features, payment.amount)
        return Decision(score=risk, blocked=await is_blocked(app.state.rules, payment.amount))

    return app


async def is_blocked(rules: aiohttp.ClientSession, amount: float) -> bool:
    for attempt in range(RULES_ATTEMPTS):
        if attempt:
            await asyncio.sleep(RULES_BACKOFF * attempt)
        try:
            with tailsight.stage("rules", kind="downstream"):
                tailsight.retry(attempt)
                async with rules.get(f"/rules?amount={amount:.2f}") as reply:
                    reply.raise_for_status()
                    return await reply.read() == b"true"
        except aiohttp.ClientError:
            continue
    raise HTTPException(502, "the rules service is not answering")
