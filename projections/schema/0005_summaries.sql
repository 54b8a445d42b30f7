-- Summaries, which keep the queue, the metrics and the charts quick however large the ledger is.
-- A row is worked out afresh from the other tables whenever one of its inputs changes. Its `stamp`
-- says how far the log had been projected, so the newest wins whoever writes last.

-- One row for each action that has a decision. If no report has arrived, `tool` is empty.
CREATE TABLE IF NOT EXISTS standings
(
    key UInt128,
    tenant_id LowCardinality(String),
    action_id String,
    stamp UInt64,
    undo_state LowCardinality(String),
    reason LowCardinality(Nullable(String)),
    cause Nullable(String),
    asker LowCardinality(Nullable(String)),
    asked_at DateTime64(6, 'UTC'),
    decided_at DateTime64(6, 'UTC'),
    verdict_at Nullable(DateTime64(6, 'UTC')),
    failed_at Array(DateTime64(3, 'UTC')),
    -- Only while it is a proposal that has yet to run.
    runs_at Nullable(DateTime64(6, 'UTC')),
    tool LowCardinality(String),
    class Nullable(UInt8),
    is_irreversible Bool,
    ts DateTime64(6, 'UTC'),
    place UInt128,
    window_until Nullable(DateTime64(6, 'UTC'))
)
ENGINE = ReplacingMergeTree(stamp)
ORDER BY key
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- One row for each hour, so that it is replaced whole. The arrays have an element for each tenant,
-- version and class.
CREATE TABLE IF NOT EXISTS volumes
(
    hour DateTime64(0, 'UTC'),
    stamp UInt64,
    tenants Array(LowCardinality(String)),
    versions Array(LowCardinality(Nullable(String))),
    classes Array(Nullable(UInt8)),
    totals Array(UInt64),
    minutes Array(Array(UInt8)),
    counts Array(Array(UInt32))
)
ENGINE = ReplacingMergeTree(stamp)
ORDER BY hour
SETTINGS index_granularity = 16, fsync_after_insert = 1, fsync_part_directory = 1;

ALTER TABLE plans ADD COLUMN IF NOT EXISTS incident String
MATERIALIZED JSONExtractString(body, 'request', 'incident');

CREATE TABLE IF NOT EXISTS members
(
    plan_id String,
    tenant_id LowCardinality(String),
    action_id String,
    key UInt128 MATERIALIZED reinterpretAsUInt128(sipHash128(tenant_id, action_id))
)
ENGINE = ReplacingMergeTree
ORDER BY (plan_id, tenant_id, action_id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS members_of_plans TO members AS
SELECT plan_id, JSONExtractString(member, 1) AS tenant_id, JSONExtractString(member, 2) AS action_id
FROM plans
ARRAY JOIN JSONExtractArrayRaw(body, 'members') AS member;

INSERT INTO members (plan_id, tenant_id, action_id)
SELECT plan_id, JSONExtractString(member, 1), JSONExtractString(member, 2)
FROM plans
ARRAY JOIN JSONExtractArrayRaw(body, 'members') AS member;
