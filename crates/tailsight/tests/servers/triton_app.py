"""An app on Triton's real gRPC client. Usage: HOST:PORT. It prints what it was told."""

import json
import queue
import sys

import numpy
import tritonclient.grpc as triton

client = triton.InferenceServerClient(sys.argv[1])


def inputs(value):
    tensor = triton.InferInput("IN", [1], "FP32")
    tensor.set_data_from_numpy(numpy.array([value], dtype=numpy.float32))
    return [tensor]


said = [
    client.infer("encoder", inputs(nth)).as_numpy("OUT").tolist() for nth in range(10)
]
said.append(client.get_model_metadata("encoder", as_json=True))
for model, limit in [("missing", None), ("preprocess", 0.1)]:
    try:
        client.infer(model, inputs(1), client_timeout=limit)
    except triton.InferenceServerException as error:
        said.append([error.status(), limit or error.message()])

results = queue.Queue()
client.start_stream(lambda result, error: results.put(error or result))
for nth in range(3):
    client.async_stream_infer("encoder", inputs(nth))
    said.append(results.get(timeout=30).as_numpy("OUT").tolist())
client.stop_stream()
print(json.dumps(said))
