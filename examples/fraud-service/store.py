"""The feature store: forty numbers for each card, in Redis."""

import asyncio
import random
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis

import tailsight
from model import FEATURES

CARDS = 200
# Features are standardised, so zero is the average card.
DEFAULTS = [0.0] * FEATURES


class TracedPool(BlockingConnectionPool):
    """Times the wait for a free connection. Reconnecting is the store's time, not the pool's."""

    async def get_connection(self, *args: Any, **kwargs: Any) -> Any:
        with tailsight.stage("pool", kind="queue"):
            connection = await super().get_connection(*args, **kwargs)  # type: ignore[no-untyped-call]
        try:
            await super().ensure_connection(connection)
        except BaseException:
            await self.release(connection)
            raise
        return connection

    async def ensure_connection(self, connection: Any) -> None:
        """Put off until the wait has ended."""


class Store:
    def __init__(self, port: int, pool_size: int) -> None:
        pool = TracedPool(host="127.0.0.1", port=port, max_connections=pool_size)
        self._redis = Redis.from_pool(pool)

    async def prepare(self) -> None:
        chance = random.Random(1)
        await self._redis.mset(
            {key: chance.gauss(0, 1) for card in range(CARDS) for key in _keys(card)}
        )
        # Opens the connections, so that no request has to.
        connections = range(self._redis.connection_pool.max_connections)
        await asyncio.gather(*(self._redis.exists("card") for _ in connections))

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
