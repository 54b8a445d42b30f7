"""A large ledger, made inside ClickHouse and put into the real tables.

Two versions share the fleet, and both change after each million actions. A tenth of the actions
are reported twice, one in a hundred is undone, and one in a thousand is updated ten minutes later.
"""

import asyncio
from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from amends.app.wiring import Ledger
from amends.ledger.places import Partition, Span, Topic
from amends.ledger.sweeps import Sweep
from amends.projections.spread import note
from benchmarks import workload

WINDOW = timedelta(hours=3.5)
GAP = WINDOW / 100_000
GAP_MS = GAP // timedelta(milliseconds=1)
FIRST = 2_000_000  # The window's first action.
DECIDED = 2**40  # An offset that the log does not reach.

# For each tool, and under "" for all: actions, calls, open actions and open money.
Counts = dict[str, tuple[int, int, int, Decimal]]


class Question(NamedTuple):
    """What one of the two versions did, and its successors."""

    length: timedelta
    start: datetime = workload.START + FIRST * GAP

    @property
    def end(self) -> datetime:
        return self.start + self.length

    @property
    def versions(self) -> list[str]:
        millions = range(FIRST, FIRST + self.length // GAP, 1_000_000)
        return [f"p-{2 * (n // 1_000_000)}" for n in millions]

    def answer(self) -> Counts:
        calls = self.length // GAP // 10
        charged, nothing = calls - calls // 10, Decimal(0)
        money = charged * Decimal("84.10")
        return {
            "look_up": (2 * calls, calls, 0, nothing),
            "book": (calls, calls, calls, nothing),
            "charge": (calls, calls, charged, money),
            "text": (calls, calls, calls, nothing),
            "": (5 * calls, calls, 2 * calls + charged, money),
        }


_START = workload.START.timestamp()
_TENANT, _ID = "concat('store-', toString(intDiv(n, 5) % 200))", "lower(hex(sipHash128(n)))"
_REPORTS = f"""
SELECT
    number AS n,
    {_TENANT} AS tenant_id,
    {_ID} AS action_id,
    lower(hex(sipHash128('call', intDiv(n, 5)))) AS call_id,
    addMilliseconds(toDateTime64({_START}, 6, 'UTC'), n * {GAP_MS}) AS ts,
    concat('p-', toString(2 * intDiv(n, 1000000) + intDiv(n, 5) % 2)) AS prompt_version,
    {list(workload.TOOLS)}[n % 5 + 1] AS tool,
    [0, 0, 2, 3, 4][n % 5 + 1] AS class,
    arrayJoin(if(cityHash64(n) % 10 = 0, ['started', 'committed'], ['committed'])) AS status,
    concat('ref_', lower(hex(cityHash64('ref', n)))) AS ref,
    if(tool = 'charge', '84.10', NULL) AS amount
FROM $numbers
"""
_INTO_REPORTS = """
INSERT INTO reports (
    tenant_id, action_id, call_id, stated_ts, received, offset, prompt_version, agent_id, model,
    tool, class, status, external_ref, amount, currency, args, result
)
SELECT
    tenant_id, action_id, call_id, ts, ts, 2 * n + (status = 'committed'), prompt_version,
    'front-desk', 'model-large-2', tool, class, status, if(tool IN ('book', 'charge'), ref, NULL),
    amount, if(tool = 'charge', 'USD', NULL),
    concat(
        '{"cents":8410,"currency":"usd","customer":"customer-', toString(cityHash64(n) % 1000000),
        '@example.com","note":"A table for four at seven, by the window if possible"}'
    ),
    concat('{"id":"', ref, '","ok":true,"fee":0.31}')
FROM
"""
_UPDATES = f"""
INSERT INTO reports (tenant_id, action_id, type, received, source, offset, observed_by)
SELECT
    {_TENANT},
    {_ID},
    'action.updated',
    addMilliseconds(toDateTime64({_START}, 3, 'UTC'), n * {GAP_MS} + 600000),
    1,
    number,
    ['guest']
FROM (SELECT number, 1000 * number + 4 AS n FROM $numbers)
"""
_DECISIONS = f"""
INSERT INTO decisions (tenant_id, action_id, seq, offset, state, body)
SELECT
    id.1, id.2,
    arrayJoin([1, 2, 3]) AS seq,
    {DECIDED} + 3 * number + seq - 1,
    ['requested', 'running', 'reversed'][seq] AS state,
    format(
        '{{{{"type":"undo.decided","tenant_id":"{{}}","action_id":"{{}}","seq":{{}},"state":"{{}}",'
        || '"at":"2026-10-20T00:00:00Z","request":{{{{"id":"r","at":"2026-10-20T00:00:00Z"}}}}}}}}',
        id.1, id.2, seq, state
    )
FROM (SELECT number, 100 * number + 3 AS n, ({_TENANT}, {_ID}) AS id FROM $numbers)
"""


def reports(first: int, end: int) -> Iterator[str]:
    """Queries for the reports of these actions."""
    for start in range(first, end, 500_000):
        yield _over(_REPORTS, start, start + 500_000)


async def add_reports(ledger: Ledger, first: int, end: int) -> None:
    """Action n has the offsets 2n and 2n + 1 of the first partition."""
    for query in reports(first, end):
        await ledger.database.rows(f"{_INTO_REPORTS} ({query})")


async def add(ledger: Ledger, first: int, end: int) -> None:
    """The actions, with their updates and undos."""
    await add_reports(ledger, first, end)
    await ledger.database.rows(_over(_UPDATES, first // 1000, end // 1000))
    await note(ledger.database, Sweep((Span(Partition(Topic.UNDOS), first // 1000, end // 1000),)))
    await ledger.database.rows(_over(_DECISIONS, first // 100, end // 100))
    await let_merges_end(ledger)


async def let_merges_end(ledger: Ledger) -> None:
    while await ledger.database.rows("SELECT 1 FROM system.merges"):  # noqa: ASYNC110
        await asyncio.sleep(1)


def _over(sql: str, first: int, end: int) -> str:
    return sql.replace("$numbers", f"numbers({first}, {end - first})")
