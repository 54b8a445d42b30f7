-- One row for each action: its reports merged into one, and its current decision. The decider
-- writes it (action_rows.py), and fills it from its store after this migration. Read it with FINAL.
--
-- A row moves when a report gives the action an earlier time, and when it gets its first decision.
-- The same insert then puts a tombstone at every sorting key that the row may have had. Before
-- FINAL, filter only on the sorting key: any other condition could let an outdated row through.
CREATE TABLE IF NOT EXISTS actions
(
    has_decision Bool,
    -- The minute of `ts`, since the epoch. 0 while the action has a decision but no report.
    minute UInt32 CODEC(Delta, LZ4),
    key UInt128 MATERIALIZED reinterpretAsUInt128(sipHash128(tenant_id, action_id)) CODEC(NONE),
    version UInt64,
    deleted UInt8,

    tenant_id LowCardinality(String),
    action_id String,
    ts DateTime64(6, 'UTC'),
    -- Empty while the action has a decision but no report.
    tool LowCardinality(String),
    status LowCardinality(String),
    class Nullable(UInt8),
    reversibility Nullable(String),
    call_id Nullable(String),
    agent_id Nullable(String),
    model Nullable(String),
    prompt_version LowCardinality(Nullable(String)),
    tool_version Nullable(String),
    idempotency_key Nullable(String),
    external_ref Nullable(String),
    target Nullable(String),
    window_until Nullable(DateTime64(6, 'UTC')),
    observed_by Array(String),
    caused_by Array(String),
    supersedes Nullable(String),
    undoes Nullable(String),
    undoes_ref Nullable(String),
    pivot Bool,
    -- With the digits that were sent.
    amount Nullable(String),
    currency LowCardinality(Nullable(String)),
    caller_confirmed Nullable(Bool),
    url Nullable(String),

    place UInt128,
    committed_place Nullable(UInt128),
    last_write_place UInt128,
    was_uncommitted Bool,
    only_proposed Bool,
    conflicts Array(String),
    -- The times other than `ts` by which a time window matches the action.
    other_times Array(DateTime64(6, 'UTC')),
    -- The times other than `ts` under which the table `reports` has the action's reports.
    report_times Array(DateTime64(6, 'UTC')),
    -- Causes that a report named, and that `caused_by` lacks since another report ranks higher.
    other_causes Array(String),
    has_several_runs Bool,
    -- Whether one of several runs has a version, model or agent other than the action's.
    has_other_authors Bool,

    -- Computed on insert, so that a blast radius reads numbers and no text.
    call_hash Nullable(UInt64) MATERIALIZED cityHash64(tenant_id, call_id),
    amount_value Decimal128(18) MATERIALIZED toDecimal128OrZero(ifNull(amount, ''), 18),
    -- Equal for two actions with amounts that may be duplicates, and 0 for an action that cannot
    -- be. Of a number in `args`, only the digits 1 to 9 are hashed, since 1.50 equals 15e-1.
    effect_hash UInt64 MATERIALIZED if(
        amount IS NULL OR (idempotency_key IS NULL AND external_ref IS NULL),
        0,
        cityHash64(
            tenant_id,
            tool,
            replaceRegexpAll(if(amount IS NULL, '', ifNull(args, '')), '[eE][-+]?[0-9]+|[-0.]', '')
        )
    ),
    -- 0 without an amount or a ref. Two amounts with different refs are always both counted.
    ref_hash UInt64 MATERIALIZED if(amount IS NULL, 0, ifNull(cityHash64(external_ref), 0)),

    open Bool,
    undo_state LowCardinality(String),
    seq UInt32,
    reason LowCardinality(Nullable(String)),
    cause Nullable(String),
    -- The person who asked for the undo.
    asker Nullable(String),
    asked_at DateTime64(6, 'UTC'),
    decided_at DateTime64(6, 'UTC'),
    verdict_at Nullable(DateTime64(6, 'UTC')),
    failed_at_ms Array(Int64),
    -- Set only for a proposal that has yet to run.
    runs_at Nullable(DateTime64(6, 'UTC')),

    -- JSON text.
    decision String,
    runs String,
    args Nullable(String),
    result Nullable(String),
    prior_state Nullable(String),
    new_state Nullable(String),
    inverse Nullable(String),
    undo Nullable(String),
    other Nullable(String)
)
ENGINE = ReplacingMergeTree(version, deleted)
-- Within six hours, the rows with a decision lie together, so the queue reads little else. With
-- `has_decision` first, every part would overlap all others, and FINAL would have to merge them.
ORDER BY (intDiv(minute, 360), has_decision, minute, key)
SETTINGS index_granularity = 2048, fsync_after_insert = 1, fsync_part_directory = 1;

-- An index: the minutes of `actions` in which to look for an id, a call and so on. A row may be
-- outdated. Every query compares the real values, so a wrong pointer only costs time.
CREATE TABLE IF NOT EXISTS action_lookups
(
    kind Enum8(
        'id' = 1, 'call', 'target', 'supersedes', 'undoes', 'key', 'ref', 'authors', 'cause', 'time'
    ),
    -- A hash of the value. For `time`, the minute of one of the action's other times.
    term UInt64,
    minute UInt32,
    -- Tells apart the actions that share a key or a ref. 0 for the other kinds.
    action UInt64
)
ENGINE = ReplacingMergeTree
ORDER BY (kind, term, minute, action)
SETTINGS index_granularity = 1024, fsync_after_insert = 1, fsync_part_directory = 1;

CREATE MATERIALIZED VIEW IF NOT EXISTS lookups_of_actions TO action_lookups AS
SELECT kind, assumeNotNull(found) AS term, minute, if(kind IN (6, 7), toUInt64(key), 0) AS action
FROM actions
ARRAY JOIN
    arrayConcat(
        [1, 2, 3, 4, 5, 6, 7, 8],
        arrayWithConstant(length(caused_by) + length(other_causes), 9),
        arrayWithConstant(length(other_times), 10)
    ) AS kind,
    arrayConcat(
        [
            cityHash64(action_id),
            cityHash64(call_id),
            cityHash64(tenant_id, target),
            cityHash64(tenant_id, supersedes),
            cityHash64(tenant_id, undoes),
            cityHash64(tenant_id, idempotency_key),
            cityHash64(tenant_id, external_ref),
            if(has_other_authors, 0, NULL)
        ],
        arrayMap(each -> cityHash64(tenant_id, each), arrayConcat(caused_by, other_causes)),
        arrayMap(each -> toUInt64(intDiv(toUnixTimestamp64Second(each), 60)), other_times)
    ) AS found
WHERE found IS NOT NULL AND NOT deleted;

-- The view that analysts query.
CREATE OR REPLACE VIEW agent_actions AS
SELECT
    action_id, tenant_id, tool, ts, call_id, agent_id, model, prompt_version, tool_version, class,
    reversibility, status, args, result, idempotency_key, external_ref, target, prior_state,
    new_state, inverse, window_until, observed_by, caused_by, supersedes, undoes, undo, pivot,
    toDecimal128OrNull(actions.amount, 18) AS amount, currency, caller_confirmed, url, other,
    undo_state, reason, open
FROM actions FINAL
WHERE tool != '';

-- The decider takes over from the roles `intake` and `orphans` where the slower of them stopped.
INSERT INTO positions (role, log_id, topic, partition, position)
SELECT 'upgrade', log_id, topic, partition, min(reached)
FROM
(
    SELECT role, log_id, topic, partition, max(position) AS reached
    FROM positions
    WHERE role IN ('intake', 'orphans')
    GROUP BY role, log_id, topic, partition
)
GROUP BY log_id, topic, partition
HAVING count() = 2;

-- Databases of schemas 1 to 7 may have these, although files 1 to 7 do not create them.
DROP VIEW IF EXISTS
    lookups_of_reports, lookups_of_future_reports, links_of_reports, held_of_reports;

DROP TABLE IF EXISTS lookups, links, spread, shadow, held, booked, standings, volumes
SETTINGS max_table_size_to_drop = 0;
