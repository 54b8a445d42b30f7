-- A crash replays a batch, so every table gives the same answers with rows repeated or out of
-- order. No row is ever changed. A migration may be cut short, so each statement can run twice.

-- One row for each report of an action and each update to one. fold.py folds them.
CREATE TABLE IF NOT EXISTS reports
(
    tenant_id LowCardinality(String),
    action_id String,
    key UInt128 MATERIALIZED reinterpretAsUInt128(sipHash128(tenant_id, action_id)) CODEC(NONE),
    amends_version UInt16 EPHEMERAL,
    type String EPHEMERAL,
    is_update Bool DEFAULT type = 'action.updated',
    stated_ts Nullable(DateTime64(6, 'UTC')) EPHEMERAL,
    dated Bool DEFAULT stated_ts IS NOT NULL,
    ts DateTime64(6, 'UTC') DEFAULT ifNull(stated_ts, received) CODEC(Delta, ZSTD),

    received_ms Int64 EPHEMERAL,
    received DateTime64(3, 'UTC')
        DEFAULT fromUnixTimestamp64Milli(clamp(received_ms, 0, 9214646400000), 'UTC') CODEC(Delta, ZSTD),
    -- Twice the partition, plus one on the undos topic.
    source UInt16,
    offset UInt64 CODEC(Delta, ZSTD),
    reach UInt8 MATERIALIZED
        indexOf(['started', 'held', 'lapsed', 'failed', 'committed'], ifNull(status, '')),
    -- Which row's fields win. An update beats a report, a further status beats a nearer one, and
    -- then the later in the log wins. The low 112 bits are its place in the log.
    rank UInt128 MATERIALIZED
        bitShiftLeft(toUInt128(8 * toUInt8(is_update) + reach), 112)
        + bitShiftLeft(toUInt128(toUnixTimestamp64Milli(received)), 64)
        + bitShiftLeft(toUInt64(source), 48) + offset CODEC(ZSTD),

    -- Not LowCardinality: on a Nullable column it doubles the cost of an insert.
    tool Nullable(String),
    status Nullable(String),
    class Nullable(UInt8),
    reversibility Nullable(String),
    call_id Nullable(String),
    agent_id Nullable(String),
    model Nullable(String),
    prompt_version Nullable(String),
    tool_version Nullable(String),
    idempotency_key Nullable(String),
    external_ref Nullable(String),
    target Nullable(String),
    window_until Nullable(DateTime64(6, 'UTC')),
    window_seconds Nullable(Float64),
    observed_by Array(String),
    caused_by Array(String),
    supersedes Nullable(String),
    undoes Nullable(String),
    undoes_ref Nullable(String),
    pivot Nullable(Bool),
    amount Nullable(String),
    currency Nullable(String),
    caller_confirmed Nullable(Bool),
    url Nullable(String),

    -- JSON text, with the digits that were sent.
    args Nullable(String),
    args_hash Nullable(UInt64) MATERIALIZED cityHash64(args),
    result Nullable(String),
    prior_state Nullable(String),
    new_state Nullable(String),
    inverse Nullable(String),
    undo Nullable(String),
    other Nullable(String)
)
ENGINE = MergeTree
PARTITION BY toYYYYMM(received)
ORDER BY ts
SETTINGS index_granularity = 2048, fsync_after_insert = 1, fsync_part_directory = 1;

-- Says at which `ts` to look in reports for an id, a call and so on. A term is only a pointer:
-- every query compares the real values, so a collision costs time and hides nothing.
CREATE TABLE IF NOT EXISTS lookups
(
    kind Enum8('id' = 1, 'arrival', 'call', 'target', 'supersedes', 'undoes', 'key', 'ref'),
    term UInt64,
    ts DateTime64(6, 'UTC')
)
ENGINE = MergeTree
ORDER BY (kind, term)
SETTINGS index_granularity = 1024, fsync_after_insert = 1, fsync_part_directory = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS lookups_of_reports TO lookups AS
SELECT kind, assumeNotNull(found) AS term, ts
FROM reports
ARRAY JOIN
    [1, 2, 3, 4, 5, 6, 7, 8] AS kind,
    [
        cityHash64(action_id),
        bitShiftLeft(toUInt64(source), 48) + offset,
        cityHash64(tenant_id, call_id),
        cityHash64(tenant_id, target),
        cityHash64(tenant_id, supersedes),
        cityHash64(tenant_id, undoes),
        cityHash64(tenant_id, idempotency_key),
        cityHash64(tenant_id, external_ref)
    ] AS found
WHERE found IS NOT NULL;

-- Some action has a report in `minute`, and its earliest in `first`. Both count from the epoch.
CREATE TABLE IF NOT EXISTS spread
(
    minute UInt32,
    first UInt32
)
ENGINE = ReplacingMergeTree
ORDER BY (minute, first)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- Each caused_by twice: from the cause down to the dependant, and back up.
CREATE TABLE IF NOT EXISTS links
(
    upward Bool,
    tenant_id LowCardinality(String),
    here String,
    there String
)
ENGINE = ReplacingMergeTree
ORDER BY (upward, tenant_id, here, there)
SETTINGS index_granularity = 1024, fsync_after_insert = 1, fsync_part_directory = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS links_of_reports TO links AS
SELECT upward, tenant_id, if(upward, action_id, cause) AS here, if(upward, cause, action_id) AS there
FROM reports
ARRAY JOIN caused_by AS cause
ARRAY JOIN [false, true] AS upward;

-- Every action that was ever undone or lapsed, and all that descends from one. It lets the orphan
-- detector pass over every other dependant with one join.
CREATE TABLE IF NOT EXISTS shadow
(
    tenant_id LowCardinality(String),
    action_id String
)
ENGINE = ReplacingMergeTree
ORDER BY (tenant_id, action_id)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- Every decision in the log, those that lost their seq too. fold.py picks the one that stands.
CREATE TABLE IF NOT EXISTS decisions
(
    tenant_id LowCardinality(String),
    action_id String,
    key UInt128 MATERIALIZED reinterpretAsUInt128(sipHash128(tenant_id, action_id)),
    seq UInt32,
    offset UInt64,
    received DateTime64(3, 'UTC'),
    state LowCardinality(String),
    reason Nullable(String),
    rested_on Nullable(String),
    body String CODEC(ZSTD),
    INDEX by_offset offset TYPE minmax GRANULARITY 1
)
ENGINE = ReplacingMergeTree
ORDER BY (tenant_id, action_id, seq, offset)
SETTINGS index_granularity = 1024, fsync_after_insert = 1, fsync_part_directory = 1;

CREATE TABLE IF NOT EXISTS plans
(
    offset UInt64,
    plan_id String,
    is_seal Bool,
    body String CODEC(ZSTD)
)
ENGINE = ReplacingMergeTree
ORDER BY offset
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

CREATE TABLE IF NOT EXISTS claims
(
    -- Whether a report that arrives later can add to what the claim means.
    standing Bool,
    source UInt16,
    offset UInt64,
    kind LowCardinality(String),
    received DateTime64(3, 'UTC'),
    tenant_id LowCardinality(String),
    action_id String,
    call_id String,
    body String CODEC(ZSTD)
)
ENGINE = ReplacingMergeTree
ORDER BY (standing, source, offset, kind)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

CREATE TABLE IF NOT EXISTS rejects
(
    id String,
    at DateTime64(6, 'UTC'),
    -- Keeps the lines of one file in order.
    offset UInt64,
    place String,
    reason String,
    -- In base64, since it need not be text.
    raw String CODEC(ZSTD)
)
ENGINE = MergeTree
ORDER BY (at, offset)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;

-- How far each role has come. Written after all else that a batch causes.
CREATE TABLE IF NOT EXISTS positions
(
    role LowCardinality(String),
    log_id LowCardinality(String),
    topic LowCardinality(String),
    partition UInt16,
    position UInt64
)
ENGINE = ReplacingMergeTree(position)
ORDER BY (role, log_id, topic, partition)
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1;
