"""A Triton model whose batches take a fixed time and a time for each request, a little unevenly."""

import asyncio  # noqa: F401 - otherwise Triton imports it during the first request
import random
import time
from typing import Any

import triton_python_backend_utils as triton  # type: ignore[import-not-found]

FIXED_MS = 8.0
EACH_MS = 3.0


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        time.sleep((FIXED_MS + EACH_MS * len(requests)) * random.lognormvariate(0, 0.1) / 1000)
        inputs = (triton.get_input_tensor_by_name(request, "IN") for request in requests)
        return [triton.InferenceResponse([triton.Tensor("OUT", it.as_numpy())]) for it in inputs]
