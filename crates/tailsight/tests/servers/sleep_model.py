"""A Triton model that sleeps: for its `ms` parameter, plus `slow_ms` if the input is not zero."""

import asyncio  # noqa: F401 - otherwise Triton imports it during the first request
import json
import time

import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, args):
        parameters = json.loads(args["model_config"])["parameters"]
        self.ms = float(parameters["ms"]["string_value"])
        self.slow_ms = float(parameters["slow_ms"]["string_value"])

    def execute(self, requests):
        return [self.answer(request) for request in requests]

    def answer(self, request):
        values = triton.get_input_tensor_by_name(request, "IN").as_numpy()
        time.sleep((self.ms + self.slow_ms * bool(values.any())) / 1000)
        return triton.InferenceResponse([triton.Tensor("OUT", values)])
