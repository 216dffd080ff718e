"""Gradient-boosted trees, trained at start-up on made-up payments."""

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier  # type: ignore[import-untyped]

FEATURES = 40


class Model:
    def __init__(self) -> None:
        random = np.random.default_rng(1)
        rows = random.normal(size=(1000, FEATURES + 1))
        risk = rows[:, 0] + rows[:, 3] * rows[:, 17] + np.abs(rows[:, FEATURES])
        is_fraud = risk + random.normal(scale=0.5, size=len(rows)) > 2.5
        trees = GradientBoostingClassifier(max_depth=4, max_features="sqrt", random_state=1)
        self._trees = trees.fit(rows, is_fraud)

    def score(self, features: list[float], amount: float) -> float:
        row = np.array([[*features, np.log1p(amount) - 4]])
        return float(self._trees.predict_proba(row)[0, 1])
