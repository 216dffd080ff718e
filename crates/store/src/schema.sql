-- Version 1 of the store. Times are nanoseconds since the epoch, except where they say seconds.
-- Large values come last in a row, so that the others can be read without them.

CREATE TABLE settings (key TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;

CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    fingerprint BLOB NOT NULL UNIQUE,
    received INTEGER NOT NULL,
    spans INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    first_start INTEGER NOT NULL,
    last_end INTEGER NOT NULL,
    traces BLOB NOT NULL, -- index.rs
    body BLOB NOT NULL    -- zstd of an OTLP export request
);
CREATE INDEX batches_by_time ON batches (last_end, first_start, bytes);

CREATE TABLE cells (
    width INTEGER NOT NULL, -- 1, 60 or 3600 seconds
    start INTEGER NOT NULL, -- seconds
    reach INTEGER NOT NULL, -- the second in which its last request ends
    has_orphans INTEGER NOT NULL,
    is_sealed INTEGER NOT NULL DEFAULT 0,
    updated INTEGER NOT NULL,
    spans INTEGER NOT NULL,
    summary BLOB NOT NULL, -- zstd of summary.rs: Summary
    picks BLOB NOT NULL,   -- zstd of sample.rs: Picks
    traces BLOB NOT NULL,  -- zstd of an OTLP export request for each pick
    UNIQUE (width, start)
);
CREATE INDEX seconds_by_reach ON cells (reach, start, has_orphans) WHERE width = 1;
CREATE INDEX sealed_cells ON cells (width, start, updated) WHERE is_sealed;

-- Minutes and hours that are yet to be made from the cells inside them.
CREATE TABLE stale (
    width INTEGER NOT NULL,
    start INTEGER NOT NULL,
    changed INTEGER NOT NULL,
    PRIMARY KEY (width, start)
) WITHOUT ROWID;

CREATE TABLE scrapes (
    target TEXT NOT NULL,
    time INTEGER NOT NULL,
    is_first_of_minute INTEGER NOT NULL,
    len INTEGER NOT NULL,
    body BLOB NOT NULL, -- zstd of Prometheus text
    UNIQUE (time, target)
);
CREATE INDEX spare_scrapes ON scrapes (time) WHERE NOT is_first_of_minute;
