-- A crash replays a batch, so every table must give the same answers with rows repeated or out of
-- order. No row is ever updated. A migration may be interrupted, so each statement can run twice.

-- One row for each report of an action and each update to one.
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
    -- Twice the partition, plus one on the undos topic. 65535 on the holds topic.
    source UInt16,
    offset UInt64 CODEC(Delta, ZSTD),
    reach UInt8 MATERIALIZED
        indexOf(['started', 'held', 'lapsed', 'failed', 'committed'], ifNull(status, '')),
    -- Decides which row's fields win: an update beats a report, then the status that is further on,
    -- then the later in the log. The low 112 bits are the row's place: its rank over all
    -- partitions.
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

-- Every decision in the log, including those that do not count because another took their seq.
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

-- Undo messages: agents' undo requests, reported undos, proposals and questions.
CREATE TABLE IF NOT EXISTS claims
(
    -- Whether the message's meaning depends on reports that may arrive later.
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

-- How far each role has read. A position is written after all other rows of its batch.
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
