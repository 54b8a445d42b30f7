-- The decision that stands for each action: its highest seq, and of those the first in the log.
SELECT
    tenant_id,
    action_id,
    argMax(d.state, standing) AS undo_state,
    argMax(tuple(d.reason), standing).1 AS reason,
    argMax(d.body, standing) AS body
FROM (SELECT *, (seq, bitNot(offset)) AS standing FROM decisions WHERE $decisions) AS d
GROUP BY tenant_id, action_id
