-- Reports from before this column have their subject among the unknown fields.
ALTER TABLE reports
    ADD COLUMN IF NOT EXISTS subject Nullable(String)
        DEFAULT nullIf(JSONExtractString(ifNull(other, ''), 'subject'), ''),
    ADD COLUMN IF NOT EXISTS target_list Array(String);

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
    -- Its own, or else its call's.
    subject Nullable(String),
    -- The first, if there is a list. Search `targets`.
    target Nullable(String),
    target_list Array(String),
    targets Array(String) MATERIALIZED
        if(empty(target_list) AND target IS NOT NULL, [assumeNotNull(target)], target_list),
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

-- An index: the minutes of `actions` in which to look for an id, a call and so on. It has only
-- hashes. A row may be outdated. Every query compares the real values, so a wrong pointer only
-- costs time.
CREATE TABLE IF NOT EXISTS action_lookups
(
    kind Enum8(
        'id' = 1, 'call', 'target', 'supersedes', 'undoes', 'key', 'ref', 'authors', 'cause',
        'time', 'value'
    ),
    -- A hash of the value. For `time`, the minute of one of the action's other times.
    term UInt64,
    minute UInt32,
    -- The low half of the action's `key`, for `key`, `ref` and `value`. 0 for the other kinds.
    action UInt64,
    -- Only for `value`, so that a search can be ordered and confined without reading `actions`.
    millisecond UInt16,
    tenant_hash UInt64
)
ENGINE = ReplacingMergeTree
ORDER BY (kind, term, minute, millisecond, action)
SETTINGS index_granularity = 1024, fsync_after_insert = 1, fsync_part_directory = 1;

-- The WITH clause defines the terms of the kind `value`. Queries take it from this file
-- (search_terms.py), so a search and the index always agree. Every insert analyses this view again,
-- and copies a function's argument to each place that uses it, so use a large argument once.
CREATE MATERIALIZED VIEW IF NOT EXISTS lookups_of_actions TO action_lookups AS
WITH
    -- JSON's strings, numbers and booleans, at any depth. A key is told by its colon.
    (json -> arrayMap(
        token -> if(startsWith(token, '"'), JSONExtractString(token), token),
        arrayFilter(
            token -> token != 'null' AND NOT endsWith(token, ':'),
            extractAll(json, '"(?:[^"\\\\]|\\\\.)*":?|[-+.\\w]+')
        )
    )) AS values_in,
    -- A write's result may have a reference for the customer. A read's may list other customers.
    if(ifNull(class, 1) != 0 AND length(result) <= 4096, assumeNotNull(result), '') AS receipt,
    -- What an action is found by. A target is also known by its id, as `order/17` is by `17`.
    arrayFilter(text -> text != '', arrayConcat(
        [action_id, ifNull(call_id, ''), ifNull(external_ref, ''), ifNull(subject, '')],
        targets,
        arrayMap(each -> substringIndex(each, '/', -1), targets),
        values_in(concat(ifNull(args, ''), ',', receipt))
    )) AS searched_values,

    -- Without letter case, outer spaces or `#`. Turkish has an i with a dot and one without.
    -- Normalising a long run of accents takes quadratic time, so a long text is only lowered.
    (text -> trimBoth(replaceAll(multiIf(
        isValidASCII(text), lower(text),
        length(text) > 2048, lowerUTF8(toValidUTF8(text)),
        replaceRegexpAll(normalizeUTF8NFKCCasefold(toValidUTF8(text)), 'i\\x{307}|\\x{131}', 'i')
    ), '#', ''), ' \t\r\n')) AS plain,
    -- A value and, if it is a longer text, the e-mail addresses, ids and phone numbers in it. The
    -- range ß-ỿ has the letters of scripts that put spaces between words. \pL is far slower.
    (text -> arrayPushFront(if(
        match(text, '[0-9@]') AND match(text, '[^-_.+@0-9a-zß-ỿ]'),
        arrayConcat(
            arrayFilter(word -> length(word) >= 4 AND match(word, '[0-9@]'), extractAll(
                replaceRegexpAll(text, '\'s( |$)', ' '),
                '[0-9a-zß-ỿ]+(?:[-_.+@\']+[0-9a-zß-ỿ]+)*'
            )),
            extractAll(text, '(?:\\+|\\b)[0-9](?:[ ().-]{0,2}[0-9]){6,}\\b')
        ),
        []
    ), text)) AS with_parts,

    -- Seven or more digits after any zeros, with no letter, and no colon as in a time.
    (text -> match(text, '^[^1-9a-zß-ỿ:]*[1-9][^0-9a-zß-ỿ:]*(?:[0-9][^0-9a-zß-ỿ:]*){6,}$')) AS is_phone,
    (phone -> trimLeft(replaceRegexpAll(phone, '\\(0\\)|[^0-9]', ''), '0')) AS digits,
    -- Without the country code, if it may have one. No code is the start of another.
    (phone -> if(
        match(phone, '^[^0-9]*(?:\\+|00|[1-9](?:[^0-9]*[0-9]){10})'),
        replaceRegexpOne(
            digits(phone),
            '^(?:[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|...)0?',
            ''
        ),
        digits(phone)
    )) AS national,

    (texts -> arrayFlatten(arrayMap(
        text -> if(
            is_phone(text),
            [cityHash64(text), cityHash64(digits(text)), cityHash64('national', national(text))],
            [cityHash64(text)]
        ),
        arrayFlatten(arrayMap(text -> with_parts(text), arrayMap(text -> plain(text), texts)))
    ))) AS stored_terms
SELECT
    pointer.1 AS kind,
    assumeNotNull(pointer.2) AS term,
    minute,
    if(kind IN (6, 7, 11), toUInt64(key), 0) AS action,
    toUInt16(if(kind = 11, toUnixTimestamp64Milli(ts) % 60000, 0)) AS millisecond,
    if(kind = 11, cityHash64(tenant_id), 0) AS tenant_hash
FROM actions
ARRAY JOIN arrayConcat(
    arrayFilter(each -> each.2 IS NOT NULL, [
        (1, cityHash64(action_id)),
        (2, cityHash64(call_id)),
        (4, cityHash64(tenant_id, supersedes)),
        (5, cityHash64(tenant_id, undoes)),
        (6, cityHash64(tenant_id, idempotency_key)),
        (7, cityHash64(tenant_id, external_ref)),
        (8, if(has_other_authors, 0, NULL))
    ]),
    arrayMap(each -> (3, cityHash64(tenant_id, each)), targets),
    arrayMap(each -> (9, cityHash64(tenant_id, each)), arrayConcat(caused_by, other_causes)),
    arrayMap(each -> (10, toUInt64(intDiv(toUnixTimestamp64Second(each), 60))), other_times),
    arrayMap(each -> (11, each), arrayDistinct(stored_terms(searched_values)))
) AS pointer
WHERE NOT deleted;

-- The view that analysts query.
CREATE OR REPLACE VIEW agent_actions AS
SELECT
    action_id, tenant_id, tool, ts, call_id, agent_id, model, prompt_version, tool_version, class,
    reversibility, status, args, result, idempotency_key, external_ref, target, prior_state,
    new_state, inverse, window_until, observed_by, caused_by, supersedes, undoes, undo, pivot,
    toDecimal128OrNull(actions.amount, 18) AS amount, currency, caller_confirmed, url, other,
    undo_state, reason, open, subject, targets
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
