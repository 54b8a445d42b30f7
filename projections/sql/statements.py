"""The SQL that queries share. Users' values reach it only as parameters."""

# The queries here are right as written, and looking for a better plan is a fifth of their time.
NO_TUNING = (
    "SETTINGS query_plan_optimize_join_order_limit = 0, enable_join_runtime_filters = 0, "
    "use_statistics = 0, optimize_use_projections = 0"
)

# The parameter `pairs` as a table. A pair is a tenant and an id, a call, a target or the like.
PAIRS = (
    "SELECT (arrayJoin({pairs:Array(Tuple(String, String))}) AS pair).1 AS tenant, pair.2 AS name"
)
IS_IN_PAIRS = f"(tenant_id, action_id) IN ({PAIRS})"

# A condition on `actions`. Of the other rows only a decision is known.
ARRIVED = "tool != ''"
# For each kind in `action_lookups` that points to the value of one column.
COLUMN_OF = {
    "call": "call_id",
    "target": "target",
    "supersedes": "supersedes",
    "undoes": "undoes",
    "key": "idempotency_key",
    "ref": "external_ref",
}


def key_sql(tenant: str, name: str) -> str:
    """The `key` that the tables have for an action."""
    return f"reinterpretAsUInt128(sipHash128({tenant}, {name}))"


def term(kind: str, tenant: str = "tenant", name: str = "name") -> str:
    """What `action_lookups` has for a value. People name ids and calls without their tenant."""
    return f"cityHash64({name})" if kind in ("id", "call") else f"cityHash64({tenant}, {name})"


def in_minutes_of(kind: str, pairs: str = PAIRS) -> str:
    """A condition on `actions`: the minutes in which to look for a query's `tenant, name`s."""
    terms = f"kind = '{kind}' AND term IN (SELECT {term(kind)} FROM ({pairs}))"
    return f"minute IN (SELECT minute FROM action_lookups WHERE {terms})"


def is_one_of(pairs: str = PAIRS) -> str:
    """A condition on `actions`: those that a query of `tenant, name` lists."""
    keys = f"SELECT {key_sql('tenant', 'name')} FROM ({pairs})"
    return f"{in_minutes_of('id', pairs)} AND key IN ({keys})"


def counted_decisions(condition: str) -> str:
    """The decisions that meet a condition and that count: each is the first at its `seq`."""
    rivals = f"SELECT tenant_id, action_id, seq FROM decisions WHERE {condition}"
    firsts = (
        f"SELECT min(offset) FROM decisions WHERE (tenant_id, action_id, seq) IN ({rivals}) "
        "GROUP BY key, seq"
    )
    return f"SELECT *, key FROM decisions WHERE ({condition}) AND offset IN ({firsts})"
