"""A service whose ONNX model sorts a large tensor for one input in thirty. Usage: PORT FOLDER.

It writes OpenTelemetry's spans and ONNX Runtime's profile into FOLDER, the latter at Ctrl-C.
"""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

port, folder = sys.argv[1:]
rng = np.random.default_rng(1)


def tensor(name, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, None)


def branch(name, *nodes):
    return helper.make_graph(nodes, name, [], [tensor(nodes[-1].output[0])])


constants = {
    "weights": rng.random((512, 512), np.float32),
    "repeats": np.array([8, 1]),
    "width": np.array([512]),
    "limit": np.float32(0.97),
}
rerank = branch(
    "rerank",
    helper.make_node("Tile", ["hidden", "repeats"], ["wide"]),
    helper.make_node("TopK", ["wide", "width"], ["sorted", "order"], name="rank_all"),
)
plain = branch("plain", helper.make_node("Identity", ["hidden"], ["same"]))
nodes = [
    helper.make_node("MatMul", ["x", "weights"], ["hidden"], name="project"),
    helper.make_node("Greater", ["doubt", "limit"], ["unsure"]),
    helper.make_node("If", ["unsure"], ["y"], then_branch=rerank, else_branch=plain),
]
graph = helper.make_graph(
    nodes,
    "scorer",
    [tensor("x"), tensor("doubt")],
    [tensor("y")],
    [numpy_helper.from_array(value, name) for name, value in constants.items()],
)
model = helper.make_model(
    graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
)
onnxruntime.disable_telemetry_events()
options = onnxruntime.SessionOptions()
options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(model.SerializeToString(), options)
x = rng.random((256, 512), np.float32)
provider = TracerProvider()
tracer = provider.get_tracer("scorer")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        with tracer.start_as_current_span("GET /score"):
            doubt = np.array(rng.random(), np.float32)
            with tracer.start_as_current_span("inference"):
                session.run(None, {"x": x, "doubt": doubt})
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


with open(f"{folder}/spans.json", "w") as spans:
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=spans)))
    server = HTTPServer(("127.0.0.1", int(port)), Handler)
    print("ready", file=sys.stderr, flush=True)
    try:
        server.serve_forever()
    except KeyboardInterrupt:
        session.end_profiling()
