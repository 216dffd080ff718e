"""The feature store: forty numbers for each card, in Redis."""

import random
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis

import tailsight
from model import FEATURES

CARDS = 200
# Features are standardised, so zero is the average card.
DEFAULTS = [0.0] * FEATURES


class TracedPool(BlockingConnectionPool):
    async def get_connection(self, *args: Any, **kwargs: Any) -> Any:
        with tailsight.stage("pool", kind="queue"):
            return await super().get_connection(*args, **kwargs)  # type: ignore[no-untyped-call]


class Store:
    def __init__(self, port: int, pool_size: int) -> None:
        pool = TracedPool(host="127.0.0.1", port=port, max_connections=pool_size)
        self._redis = Redis.from_pool(pool)

    async def fill(self) -> None:
        chance = random.Random(1)
        await self._redis.mset(
            {key: chance.gauss(0, 1) for card in range(CARDS) for key in _keys(card)}
        )

    async def read_batched(self, card: int) -> list[float]:
        with tailsight.stage("redis MGET"):
            return [float(value or 0) for value in await self._redis.mget(_keys(card))]

    async def read_per_key(self, card: int) -> list[float]:
        values = []
        for key in _keys(card):
            with tailsight.stage("redis GET", tags={"feature.key": key.rpartition(":")[2]}):
                values.append(float(await self._redis.get(key) or 0))
        return values

    async def close(self) -> None:
        await self._redis.aclose()


def _keys(card: int) -> list[str]:
    return [f"card:{card}:f{feature}" for feature in range(FEATURES)]
