"""Prints DuckDB's p50 and p99 by span name for a generated file, and the query's time."""

import json
import sys
import time

import duckdb

SPANS = "$.resourceSpans[*].scopeSpans[*].spans[*]"
# DuckDB refuses wildcards in a list of paths, hence three calls.
OTLP_JSON = f"""
SELECT unnest(json_extract_string(json, '{SPANS}.name')) AS name,
       unnest(json_extract_string(json, '{SPANS}.endTimeUnixNano'))::BIGINT
       - unnest(json_extract_string(json, '{SPANS}.startTimeUnixNano'))::BIGINT AS nanos
FROM read_ndjson_objects(?)
"""

TRITON_SPANS = {
    "request": ("HTTP_RECV_START", "HTTP_SEND_END"),
    "receive": ("HTTP_RECV_START", "HTTP_RECV_END"),
    "before_request": ("HTTP_RECV_END", "REQUEST_START"),
    "queue": ("QUEUE_START", "COMPUTE_START"),
    "compute_input": ("COMPUTE_START", "COMPUTE_INPUT_END"),
    "compute_infer": ("COMPUTE_INPUT_END", "COMPUTE_OUTPUT_START"),
    "compute_output": ("COMPUTE_OUTPUT_START", "COMPUTE_END"),
    "before_send": ("COMPUTE_END", "HTTP_SEND_START"),
    "send": ("HTTP_SEND_START", "HTTP_SEND_END"),
}
LENGTHS = ", ".join(
    f"max(ns) FILTER (name = '{end}') - max(ns) FILTER (name = '{start}') AS {span}"
    for span, (start, end) in TRITON_SPANS.items()
)
TRITON = f"""
UNPIVOT (
    SELECT {LENGTHS} FROM (
        SELECT id, timestamps[1].name AS name, timestamps[1].ns AS ns
        FROM read_json(?, format = 'array',
            columns = {{id: 'BIGINT', timestamps: 'STRUCT(name VARCHAR, ns BIGINT)[]'}})
    ) GROUP BY id
) ON {", ".join(TRITON_SPANS)} INTO NAME name VALUE nanos
"""

CSV = "SELECT name, end_ns - start_ns AS nanos FROM read_csv(?)"

format_name, path = sys.argv[1:]
durations = {"OTLP JSON": OTLP_JSON, "Triton": TRITON, "CSV": CSV}[format_name]
query = f"""
SELECT name, count(*), quantile_disc(nanos, [0.5, 0.99]) FROM ({durations})
GROUP BY name ORDER BY name
"""

connection = duckdb.connect()
connection.execute("SET enable_progress_bar = false")
# The first statement with a parameter imports modules, which is start-up and not the query.
connection.execute("SELECT json_extract_string(?, '$.a')", ["{}"]).fetchall()
started = time.perf_counter()
rows = connection.execute(query, [path]).fetchall()
seconds = time.perf_counter() - started
print(
    json.dumps({"seconds": seconds, "spans": sum(row[1] for row in rows), "rows": rows})
)
