-- A table with the columns, compression, order and indexes that the OpenTelemetry Collector's
-- ClickHouse exporter gives its own.
CREATE TABLE IF NOT EXISTS {table} (
    Timestamp DateTime64(9) CODEC(Delta, ZSTD),
    Duration UInt64 CODEC(ZSTD),
    TraceId String CODEC(ZSTD),
    SpanId String CODEC(ZSTD),
    ParentSpanId String CODEC(ZSTD),
    TraceState String CODEC(ZSTD),
    ServiceName LowCardinality(String) CODEC(ZSTD),
    SpanName LowCardinality(String) CODEC(ZSTD),
    SpanKind LowCardinality(String) CODEC(ZSTD),
    StatusCode LowCardinality(String) CODEC(ZSTD),
    StatusMessage String CODEC(ZSTD),
    ScopeName String CODEC(ZSTD),
    ScopeVersion String CODEC(ZSTD),
    ResourceAttributes Map(LowCardinality(String), String) CODEC(ZSTD),
    SpanAttributes Map(LowCardinality(String), String) CODEC(ZSTD),
    `Events.Timestamp` Array(DateTime64(9)) CODEC(ZSTD),
    `Events.Name` Array(LowCardinality(String)) CODEC(ZSTD),
    `Events.Attributes` Array(Map(LowCardinality(String), String)) CODEC(ZSTD),
    `Links.TraceId` Array(String) CODEC(ZSTD),
    `Links.SpanId` Array(String) CODEC(ZSTD),
    `Links.TraceState` Array(String) CODEC(ZSTD),
    `Links.Attributes` Array(Map(LowCardinality(String), String)) CODEC(ZSTD),
    INDEX traces TraceId TYPE bloom_filter(0.001) GRANULARITY 1,
    INDEX resource_keys mapKeys(ResourceAttributes) TYPE bloom_filter(0.01) GRANULARITY 1,
    INDEX resource_values mapValues(ResourceAttributes) TYPE bloom_filter(0.01) GRANULARITY 1,
    INDEX span_keys mapKeys(SpanAttributes) TYPE bloom_filter(0.01) GRANULARITY 1,
    INDEX span_values mapValues(SpanAttributes) TYPE bloom_filter(0.01) GRANULARITY 1,
    INDEX durations Duration TYPE minmax GRANULARITY 1
)
ENGINE = MergeTree
PARTITION BY toDate(Timestamp)
ORDER BY (ServiceName, SpanName, toDateTime(Timestamp))
