-- Freezes, and the pausing, resuming and closing of incidents.
CREATE TABLE IF NOT EXISTS controls
(
    offset UInt64,
    body String
)
ENGINE = ReplacingMergeTree
ORDER BY offset
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- Temporary id lists (of actions, calls or targets) that are too long for a query's text.
CREATE TABLE IF NOT EXISTS picks
(
    list UUID,
    tenant_id String,
    action_id String,
    key UInt128 MATERIALIZED reinterpretAsUInt128(sipHash128(tenant_id, action_id)),
    added DateTime MATERIALIZED now()
)
ENGINE = MergeTree
ORDER BY list
TTL added + INTERVAL 1 HOUR;
