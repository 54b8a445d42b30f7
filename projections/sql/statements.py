"""SQL fragments for finding actions and decisions."""

from amends.domain.actions import action
from amends.domain.erasure import pseudonyms

# These queries need no reordering, and the search for a better plan takes a fifth of their time.
NO_TUNING = (
    "SETTINGS query_plan_optimize_join_order_limit = 0, enable_join_runtime_filters = 0, "
    "use_statistics = 0, optimize_use_projections = 0"
)

# The parameter `pairs` as a table. A pair is a tenant and an id, a call, a target or the like.
PAIRS = (
    "SELECT (arrayJoin({pairs:Array(Tuple(String, String))}) AS pair).1 AS tenant, pair.2 AS name"
)
IS_IN_PAIRS = f"(tenant_id, action_id) IN ({PAIRS})"

# A condition on `actions`: a report has arrived. The other rows have only a decision.
ARRIVED = "tool != ''"
IS_WRITE = "ifNull(class, 1) != 0"  # An unclassified action may be a write.
IS_ERASED = f"(ifNull(other, '') = '{action.IS_ERASED}')"  # For `actions` and `reports`.
# The name of the partition that a row came from, in `reports` and `claims`, and in `rejects`.
PARTITION_OF_SOURCE = (
    "if(source = 65535, 'holds/0', "
    "concat(if(source % 2, 'undos/', 'actions/'), toString(intDiv(source, 2))))"
)
PARTITION_OF_REJECT = (
    "if(match(place, '^[a-z]+/[0-9]+@') AND endsWith(place, '@' || toString(offset)), "
    "substringIndex(place, '@', 1), 'rejects/0')"
)
# The column of `actions` that each of these kinds in `action_lookups` indexes.
COLUMN_OF = {
    "call": "call_id",
    "supersedes": "supersedes",
    "undoes": "undoes",
    "key": "idempotency_key",
    "ref": "external_ref",
}


def key_sql(tenant: str, name: str) -> str:
    """Return SQL that computes the column `key` from a tenant and an action id."""
    return f"reinterpretAsUInt128(sipHash128({tenant}, {name}))"


def pseudonym_sql(name: str) -> str:
    """Return SQL that computes `pseudonyms.pseudonym`."""
    start, digits = pseudonyms.START, pseudonyms.DIGITS
    is_one = f"startsWith({name}, '{start}') AND lengthUTF8({name}) = {len(start) + digits}"
    return f"if({is_one}, {name}, '{start}' || lower(left(hex(SHA256({name})), {digits})))"


def term(kind: str, tenant: str = "tenant", name: str = "name") -> str:
    """Return SQL for a value's hash in `action_lookups`. Ids and calls have no tenant in it."""
    return f"cityHash64({name})" if kind in ("id", "call") else f"cityHash64({tenant}, {name})"


def in_minutes_of(kind: str, pairs: str = PAIRS) -> str:
    """Return a condition that keeps only the minutes where `action_lookups` has the pairs."""
    terms = f"kind = '{kind}' AND term IN (SELECT {term(kind)} FROM ({pairs}))"
    return f"minute IN (SELECT minute FROM action_lookups WHERE {terms})"


def is_one_of(pairs: str = PAIRS) -> str:
    """Return a condition for the actions that the query `pairs` lists as `tenant, name`."""
    keys = f"SELECT {key_sql('tenant', 'name')} FROM ({pairs})"
    return f"{in_minutes_of('id', pairs)} AND key IN ({keys})"


def counted_decisions(condition: str) -> str:
    """Return a query for the matching decisions that count: the first in the log at each `seq`."""
    rivals = f"SELECT tenant_id, action_id, seq FROM decisions WHERE {condition}"
    firsts = (
        f"SELECT min(offset) FROM decisions WHERE (tenant_id, action_id, seq) IN ({rivals}) "
        "GROUP BY key, seq"
    )
    return f"SELECT *, key FROM decisions WHERE ({condition}) AND offset IN ({firsts})"
