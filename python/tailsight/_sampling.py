"""Keeps every slow or failed request and one in n of the others, which then counts n times."""

import math
from collections import deque

from ._spans import ids

# The slowest 3% of the last thousand are slow whatever the threshold: p99 lies well inside them.
SLOW_SHARE = 0.03
WINDOW = 1000
# Until this many have been seen, all are kept.
RECOMPUTE_EVERY = 50
BANDS_PER_DOUBLING = 16
MAX_ENDPOINTS = 256


class Sampler:
    """Not safe across threads: its caller holds a lock."""

    def __init__(self, one_in: int, slow: int | None) -> None:
        self._one_in = one_in
        self._slow = math.inf if slow is None else slow
        self._endpoints: dict[str, _Endpoint] = {}

    def weight(self, name: str, latency: int, has_failed: bool) -> int:
        """How many requests this one stands for; zero if it is left out."""
        if name not in self._endpoints and len(self._endpoints) >= MAX_ENDPOINTS:
            name = ""
        endpoint = self._endpoints.get(name) or self._endpoints.setdefault(name, _Endpoint())
        slow = min(endpoint.observe(latency), self._slow)
        if has_failed or latency >= slow:
            return 1
        return self._one_in if endpoint.draw(latency, self._one_in) else 0


class _Endpoint:
    def __init__(self) -> None:
        self._latencies: deque[int] = deque(maxlen=WINDOW)
        self._seen = 0
        self._slow = 0
        # For each band of latency: the place in the current run of n, and the place that is kept.
        self._bands: dict[int, tuple[int, int]] = {}

    def observe(self, latency: int) -> int:
        self._latencies.append(latency)
        self._seen += 1
        if self._seen % RECOMPUTE_EVERY == 0:
            ranked = sorted(self._latencies)
            self._slow = ranked[int(len(ranked) * (1 - SLOW_SHARE))] + 1
        return self._slow

    def draw(self, latency: int, one_in: int) -> bool:
        """One of every n requests of like latency, at a random place among them.

        Each has the same chance as under a coin toss, but no band can get more or fewer than its
        share by luck, which is what moves the percentiles of a small sample.
        """
        band = int(math.log2(max(latency, 1)) * BANDS_PER_DOUBLING)
        place, kept = self._bands.get(band, (0, 0))
        if place == 0:
            kept = ids.randrange(one_in)
        self._bands[band] = ((place + 1) % one_in, kept)
        return place == kept
