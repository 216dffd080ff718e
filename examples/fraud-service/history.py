"""A cache in the process that is large enough to make the garbage collector pause.

A full collection visits every object, and comes once a quarter as many again have been made.
"""

from collections import deque

CARDS_KEPT = 1000
PAYMENTS_A_CARD = 1000


class History:
    def __init__(self, card: int) -> None:
        self.card = card
        # Each payment points back at its history, so only the collector can free an evicted one.
        self.payments = [[self] for _ in range(PAYMENTS_A_CARD)]


class HistoryCache:
    def __init__(self) -> None:
        self._recent = deque(map(History, range(CARDS_KEPT)), maxlen=CARDS_KEPT)

    def load(self, card: int) -> None:
        self._recent.append(History(card))
