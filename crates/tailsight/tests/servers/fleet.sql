-- Adds requests of an embedding service, five spans each, from 2026-01-01T00:00:00Z on. Each pod
-- runs a batch of four every 57.6 ms. One input in 200 is long, and its batch is padded to it.
INSERT INTO {table} (
    Timestamp, Duration, TraceId, SpanId, ParentSpanId, ServiceName, SpanName, SpanKind,
    StatusCode, ScopeName, ResourceAttributes, SpanAttributes
)
SELECT
    fromUnixTimestamp64Nano(toInt64(starts[stage])),
    ends[stage] - starts[stage],
    trace,
    ids[stage],
    if(stage = 1, '', ids[1]),
    'embed',
    ['POST /embed', 'tokenize', 'queue', 'forward', 'postprocess'][stage],
    if(stage = 1, 'Server', 'Internal'),
    'Unset',
    'embed',
    map('service.name', 'embed', 'service.version', '1.4.2', 'k8s.pod.name', pod_name),
    multiIf(
        stage = 1, map('http.route', '/embed', 'http.response.status_code', '200', 'tenant', tenant),
        stage = 2, map('gen_ai.usage.input_tokens', toString(lengths[request % 4 + 1])),
        stage = 4, map('batch.id', toString(batch), 'batch.size', '4'),
        map()
    )
FROM (
    SELECT
        number AS request,
        intDiv(request, 4) AS batch,
        batch % {pods} AS pod,
        concat('embed-', toString(pod)) AS pod_name,
        concat('tenant-', toString(cityHash64(request, 1) % 20)) AS tenant,
        arrayMap(
            member -> cityHash64(batch * 4 + member, 2), range(4)
        ) AS dice,
        arrayMap(die -> if(die % 200 = 0, 200 + die % 301, 10 + die % 13), dice) AS lengths,
        1767225600100000000 + intDiv(batch, {pods}) * 57600000 + pod * 1000000 AS began,
        began + 4000000 + arrayMax(lengths) * 80000 + cityHash64(batch, 3) % 1000000 AS done,
        began - 100000 - cityHash64(request, 4) % 8000000 AS queued,
        queued - 200000 - cityHash64(request, 5) % 100000 AS arrived,
        done + 400000 + cityHash64(request, 6) % 300000 AS answered,
        [arrived, arrived, queued, began, done] AS starts,
        [answered, queued, began, done, answered] AS ends,
        lower(hex(sipHash128(request))) AS trace,
        arrayMap(
            stage -> lower(hex(bitOr(cityHash64(request, 7, stage), 0x1000000000000000))), range(5)
        ) AS ids
    FROM numbers({first}, {requests})
)
ARRAY JOIN [1, 2, 3, 4, 5] AS stage
