-- One row for each action. For each field an update beats a report, a further status beats a
-- nearer one, and then the later in the log wins. argMax passes over a report that lacks the field.
SELECT
    a.*,
    if(u.undo_state = '', 'none', u.undo_state) AS undo_state,
    u.reason AS reason,
    toBool(
        undo_state IN ('review', 'refused', 'orphaned', 'failed', 'unknown')
        OR (
            undo_state IN ('none', 'requested', 'running')
            AND ifNull(a.class, 1) != 0
            AND a.status NOT IN ('failed', 'lapsed')
        )
    ) AS open
FROM
(
    SELECT
        action_id,
        CAST(r.tenant_id AS String) AS tenant_id,
        assumeNotNull(argMaxIf(r.tool, rank, NOT r.is_update)) AS tool,
        if(max(r.dated), minIf(r.ts, r.dated), minIf(r.ts, NOT r.is_update)) AS ts,
        argMax(r.call_id, rank) AS call_id,
        argMax(r.agent_id, rank) AS agent_id,
        argMax(r.model, rank) AS model,
        argMax(r.prompt_version, rank) AS prompt_version,
        argMax(r.tool_version, rank) AS tool_version,
        argMax(r.class, rank) AS class,
        coalesce(
            argMax(r.reversibility, rank),
            multiIf(class <= 1, 'reversible', class <= 3, 'compensable', class <= 5, 'irreversible', NULL)
        ) AS reversibility,
        ['started', 'held', 'lapsed', 'failed', 'committed'][max(reach)] AS status,
        argMax(r.args, rank) AS args,
        argMax(r.result, rank) AS result,
        argMax(r.idempotency_key, rank) AS idempotency_key,
        argMax(r.external_ref, rank) AS external_ref,
        argMax(r.target, rank) AS target,
        argMax(r.prior_state, rank) AS prior_state,
        argMax(r.new_state, rank) AS new_state,
        argMax(r.inverse, rank) AS inverse,
        coalesce(
            argMax(r.window_until, rank),
            addMilliseconds(ts, toInt64(1000 * argMax(r.window_seconds, rank)))
        ) AS window_until,
        arraySort(groupUniqArrayArray(r.observed_by)) AS observed_by,
        argMaxIf(r.caused_by, rank, notEmpty(r.caused_by)) AS caused_by,
        argMax(r.supersedes, rank) AS supersedes,
        argMax(r.undoes, rank) AS undoes,
        argMax(r.undo, rank) AS undo,
        ifNull(argMax(r.pivot, rank), false) AS pivot,
        argMax(r.amount, rank) AS amount,
        argMax(r.currency, rank) AS currency,
        argMax(r.caller_confirmed, rank) AS caller_confirmed,
        argMax(r.url, rank) AS url,

        argMax(r.undoes_ref, rank) AS undoes_ref,
        minIf(r.place, NOT r.is_update) AS place,
        minIfOrNull(r.place, reach = 5) AS committed_place,
        toBool(max(reach BETWEEN 1 AND 4)) AS was_uncommitted,
        toBool(max(r.dated)) AS dated,
        max(r.dated AND $window) AS dated_in_window,
        uniqExactIf(r.tool, NOT r.is_update) AS tools,
        groupUniqArray(r.args) AS all_args,
        arraySort(groupUniqArrayIf((rank, r.other), r.other IS NOT NULL)).2 AS all_other
    FROM
    (
        SELECT
            *,
            indexOf(['started', 'held', 'lapsed', 'failed', 'committed'], ifNull(status, '')) AS reach,
            $place AS place,
            bitShiftLeft(toUInt128(8 * toUInt8(is_update) + reach), 112) + place AS rank
        FROM reports
        WHERE $reports
    ) AS r
    GROUP BY r.tenant_id, action_id
    -- An action that has only updates has not arrived.
    HAVING NOT min(r.is_update)
) AS a
LEFT JOIN ($undos) AS u ON a.tenant_id = u.tenant_id AND a.action_id = u.action_id
