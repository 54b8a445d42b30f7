-- The actions that the holds topic speaks of. Only for these does intake look into the book.
CREATE TABLE IF NOT EXISTS booked
(
    tenant_id LowCardinality(String),
    action_id String,
    offset UInt64,
    INDEX by_offset offset TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree
ORDER BY (tenant_id, action_id, offset)
SETTINGS index_granularity = 1024, fsync_after_insert = 1, fsync_part_directory = 1;

-- Each report that says `held`, until its time has run out and it has been looked at. A row that
-- comes back is only looked at again.
CREATE TABLE IF NOT EXISTS held
(
    tool String,
    since DateTime64(3, 'UTC'),
    tenant_id LowCardinality(String),
    action_id String,
    is_over UInt8,
    added DateTime MATERIALIZED now()
)
ENGINE = ReplacingMergeTree(is_over)
ORDER BY (tool, since, tenant_id, action_id)
TTL added + INTERVAL 1 HOUR DELETE WHERE is_over = 1
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS held_of_reports TO held AS
SELECT ifNull(reports.tool, '') AS tool, least(ts, received) AS since, tenant_id, action_id
FROM reports
WHERE status = 'held';

INSERT INTO held (tool, since, tenant_id, action_id)
SELECT ifNull(tool, ''), least(ts, received), tenant_id, action_id
FROM reports
WHERE status = 'held';

ALTER TABLE reports ADD COLUMN IF NOT EXISTS is_proposal Bool;
