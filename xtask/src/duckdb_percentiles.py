"""Prints DuckDB's p50 and p99 by span name for an OTLP JSON lines file, and the query's time."""

import json
import sys
import time

import duckdb

SPANS = "$.resourceSpans[*].scopeSpans[*].spans[*]"
# DuckDB refuses wildcards in a list of paths, hence three calls.
QUERY = f"""
WITH spans AS (
    SELECT unnest(json_extract_string(json, '{SPANS}.name')) AS name,
           unnest(json_extract_string(json, '{SPANS}.endTimeUnixNano'))::BIGINT
           - unnest(json_extract_string(json, '{SPANS}.startTimeUnixNano'))::BIGINT AS nanos
    FROM read_ndjson_objects(?)
)
SELECT name, count(*), quantile_disc(nanos, [0.5, 0.99]) FROM spans GROUP BY name ORDER BY name
"""

connection = duckdb.connect()
connection.execute("SET enable_progress_bar = false")
# The first statement with a parameter imports modules, which is start-up and not the query.
connection.execute("SELECT json_extract_string(?, '$.a')", ["{}"]).fetchall()
started = time.perf_counter()
rows = connection.execute(QUERY, [sys.argv[1]]).fetchall()
seconds = time.perf_counter() - started
spans = sum(count for _, count, _ in rows)
print(
    json.dumps(
        {
            "version": duckdb.__version__,
            "seconds": seconds,
            "spans": spans,
            "rows": rows,
        }
    )
)
