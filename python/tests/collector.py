"""An OTLP receiver on loopback that decodes with OpenTelemetry's own protobuf classes."""

import base64
import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from otlp_files import spans_in


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts = []
        self.documents = []
        # The statuses of the next replies, before 200.
        self.statuses = []
        self.retry_after = "0"
        self.reply = b""
        self._may_answer = threading.Event()
        self.release()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def hang(self):
        self._may_answer.clear()

    def release(self):
        self._may_answer.set()

    def spans(self):
        spans = (span for document in self.documents for span in spans_in(document))
        return [span for span in spans if "tailsight.pause" not in span.attributes]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server._may_answer.wait()
        self.server.posts.append((self.path, self.headers))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        if status == 200:
            is_json = self.headers["Content-Type"] == "application/json"
            self.server.documents.append(json.loads(body) if is_json else _as_json(body))
        self.send_response(status)
        self.send_header("Retry-After", self.server.retry_after)
        self.send_header("Content-Length", str(len(self.server.reply)))
        self.end_headers()
        self.wfile.write(self.server.reply)

    def log_message(self, *_):
        pass


def _as_json(body):
    def hex_ids(fields):
        ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
        return fields | {key: base64.b64decode(fields[key]).hex() for key in ids}

    fields = MessageToDict(ExportTraceServiceRequest.FromString(body), use_integers_for_enums=True)
    return json.loads(json.dumps(fields), object_hook=hex_ids)
