"""Exports 200 requests through the OpenTelemetry SDK in each of four ways, to HOST:PORT.

Each way names its own requests. One request in twenty is slow, in `tokenize`.
"""

import sys
import time

import grpc
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

MS = 1_000_000


def export(name, exporter):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    for nth in range(200):
        now = time.time_ns()
        root = tracer.start_span(name, kind=trace.SpanKind.SERVER, start_time=now)
        context = trace.set_span_in_context(root)
        for stage, ms in [("tokenize", 2 if nth % 20 else 90), ("forward", 10)]:
            span = tracer.start_span(stage, context, start_time=now)
            now += ms * MS
            span.end(now)
        root.end(now)
    provider.shutdown()


def main(address):
    url = f"http://{address}/v1/traces"
    export("http", over_http.OTLPSpanExporter(url))
    export("http-gzip", over_http.OTLPSpanExporter(url, compression=Compression.Gzip))
    url = f"http://{address}"
    export("grpc", over_grpc.OTLPSpanExporter(url))
    gzip = grpc.Compression.Gzip
    export("grpc-gzip", over_grpc.OTLPSpanExporter(url, compression=gzip))


if __name__ == "__main__":
    main(sys.argv[1])
