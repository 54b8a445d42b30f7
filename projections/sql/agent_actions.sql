-- What analysts query. It is made again after every migration.
CREATE OR REPLACE VIEW agent_actions AS
SELECT
    action_id, tenant_id, tool, ts, call_id, agent_id, model, prompt_version, tool_version, class,
    reversibility, status, args, result, idempotency_key, external_ref, target, prior_state,
    new_state, inverse, window_until, observed_by, caused_by, supersedes, undoes, undo, pivot,
    toDecimal128OrNull(f.amount, 18) AS amount, currency, caller_confirmed, url,
    all_other[-1] AS other, undo_state, reason, open
FROM ($actions) AS f
