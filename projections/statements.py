"""The SQL that queries share. Users' values reach it only as parameters."""

from collections.abc import Iterable, Sequence

from amends.ledger.places import Partition, Span, Topic
from amends.ledger.sweeps import Sweep

# The parameter `pairs` as a table. A pair is a tenant and an id, a call, a target or the like.
PAIRS = (
    "SELECT pair.1 AS tenant, pair.2 AS name "
    "FROM (SELECT arrayJoin({pairs:Array(Tuple(String, String))}) AS pair)"
)
IS_NAMED = f"(tenant_id, action_id) IN ({PAIRS})"


def looked_up(kind: str, terms: str) -> str:
    """A condition that lets `reports` be read only where the terms point."""
    return f"ts IN (SELECT ts FROM lookups WHERE kind = '{kind}' AND term IN ({terms}))"


def reports_of(pairs: str = PAIRS) -> str:
    """A condition on `reports`: those of the actions that a query of `tenant, name` lists."""
    found = looked_up("id", f"SELECT cityHash64(name) FROM ({pairs})")
    return f"{found} AND (tenant_id, action_id) IN ({pairs})"


def source(partition: Partition) -> int:
    if partition.topic is Topic.HOLDS:
        return 2**16 - 1
    return 2 * partition.number + (partition.topic is Topic.UNDOS)


def in_spans(spans: Iterable[Span]) -> str:
    """A condition on any table with `source` and `offset`."""
    return _any(
        f"source = {source(span.partition)} AND offset >= {span.start} AND offset < {span.end}"
        for span in spans
    )


def arrivals_in(spans: Iterable[Span]) -> str:
    """A condition on `lookups`."""
    terms = ((source(span.partition) << 48, span) for span in spans)
    ranges = (f"term >= {base + span.start} AND term < {base + span.end}" for base, span in terms)
    return f"kind = 'arrival' AND {_any(ranges)}"


def reports_in(sweep: Sweep) -> str:
    times = f"SELECT ts FROM lookups WHERE {arrivals_in(sweep.spans)}"
    return f"ts IN ({times}) AND {in_spans(sweep.spans)}"


def reports_among(spans: Sequence[Span]) -> str:
    """As `reports_in`, for spans of any length: it reads the minutes that they touch."""
    minutes = f"SELECT toStartOfMinute(ts) FROM lookups WHERE {arrivals_in(spans)}"
    return f"toStartOfMinute(ts) IN ({minutes}) AND {in_spans(spans)}"


def _any(conditions: Iterable[str]) -> str:
    return f"({' OR '.join(conditions) or 0})"
