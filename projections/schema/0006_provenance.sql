-- The latest receive time among the records before the position. It distinguishes the topic that
-- was projected from one that was lost and has been filled again.
ALTER TABLE positions ADD COLUMN IF NOT EXISTS latest_ms Int64;

-- Every catalog that rows were built with.
CREATE TABLE IF NOT EXISTS catalogs
(
    digest String,
    tools UInt32
)
ENGINE = ReplacingMergeTree
ORDER BY digest
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;
