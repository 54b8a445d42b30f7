"""Generates a large ledger with SQL, directly in the real ClickHouse tables.

Two prompt versions run at a time, and both change after each million actions. Three actions in five
are writes, each reported twice, and one action in a hundred is undone. A call's subject is a
phone number. If BENCH_DATA names a folder, the generated data is kept there for later runs.
"""

import asyncio
import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from amends.app.settings import Settings
from amends.app.wiring import open_ledger
from amends.projections.clickhouse.database import Database
from amends.streams.state.state import FORMAT
from benchmarks import workload

WINDOW, WINDOW_ACTIONS = timedelta(hours=3.5), 100_000
GAP = WINDOW / WINDOW_ACTIONS
GAP_MS = GAP // timedelta(milliseconds=1)
IN_STORE = 180_000  # The state store has only the first actions, so only they can be undone.
CUSTOMERS, FIRST_PHONE = 500_000, 5_000_000  # The calls go to each customer in turn.
_AT_ONCE = 500_000

# For each tool, and under "" for the total: actions, calls, open actions and open money.
Counts = dict[str, tuple[int, int, int, Decimal]]


class Question(NamedTuple):
    """The blast radius of the even-numbered versions among the first `among` actions."""

    among: int
    start: datetime = workload.START

    @property
    def end(self) -> datetime:
        return self.start + self.among * GAP

    @property
    def versions(self) -> list[str]:
        return [f"p-{2 * (n // 1_000_000)}" for n in range(0, self.among, 1_000_000)]

    def answer(self) -> Counts:
        calls = self.among // 10
        charged, nothing = calls - calls // 10, Decimal(0)
        money = charged * Decimal("84.10")
        return {
            "look_up": (2 * calls, calls, 0, nothing),
            "book": (calls, calls, calls, nothing),
            "charge": (calls, calls, charged, money),
            "text": (calls, calls, calls, nothing),
            "": (5 * calls, calls, 2 * calls + charged, money),
        }


# SQL aliases for the fields of action n. Its reports are at offsets 2n and 2n + 1 of partition 0.
_WITH = f"""
WITH
    number AS n,
    concat('store-', toString(intDiv(n, 5) % 200)) AS tenant_id,
    lower(hex(sipHash128(n))) AS action_id,
    lower(hex(sipHash128('call', intDiv(n, 5)))) AS call_id,
    {int(1000 * workload.START.timestamp())} + n * {GAP_MS} AS ms,
    fromUnixTimestamp64Milli(toInt64(ms), 'UTC') AS ts,
    concat('p-', toString(2 * intDiv(n, 1000000) + intDiv(n, 5) % 2)) AS prompt_version,
    {list(workload.TOOLS)}[n % 5 + 1] AS tool,
    [0, 0, 2, 3, 4][n % 5 + 1] AS class,
    class > 0 AS is_write,
    n % 100 = 3 AS is_undone,
    concat('ref_', lower(hex(cityHash64('ref', n)))) AS ref,
    if(tool = 'charge', '84.10', NULL) AS amount,
    bitShiftLeft(toUInt128(ms), 64) + 2 * n AS place
"""
_OF_A_REPORT = {
    **{name: name for name in ("tenant_id", "action_id", "call_id", "ts", "prompt_version")},
    **{name: name for name in ("tool", "class", "amount")},
    "agent_id": "'front-desk'",
    "model": "'model-large-2'",
    "status": "if(is_committed, 'committed', 'started')",
    "currency": "if(tool = 'charge', 'USD', NULL)",
    "external_ref": "if(is_committed AND tool IN ('book', 'charge'), ref, NULL)",
    "target": "if(is_committed AND tool = 'book', concat('booking/', ref), NULL)",
    "subject": f"concat('+1202', toString({FIRST_PHONE} + intDiv(n, 5) % {CUSTOMERS}))",
    "args": """concat(
        '{"cents":8410,"currency":"usd","customer":"customer-', toString(cityHash64(n) % 1000000),
        '@example.com","note":"A table for four at seven, by the window if possible"}'
    )""",
    "result": """if(is_committed, concat('{"fee":0.31,"id":"', ref, '","ok":true}'), NULL)""",
}
_REPORT = _OF_A_REPORT | {"dated": "1", "received": "ts"}
_REPORT |= {"offset": "2 * n + (is_write AND is_committed)"}
_ROW = _OF_A_REPORT | {
    "minute": "intDiv(ms, 60000)",
    "version": "1 + (is_write AND is_committed)",
    "reversibility": "['reversible', 'compensable', 'irreversible'][intDiv(class, 2) + 1]",
    "place": "place",
    "committed_place": "if(is_committed, place + is_write, NULL)",
    "last_write_place": "place",
    "was_uncommitted": "is_write",
    "open": "is_write",
    "undo_state": "'none'",
    "runs": "'[]'",
}
_TOMBSTONE = {name: name for name in ("tenant_id", "action_id")} | {
    "minute": _ROW["minute"],
    "version": "5",
    "deleted": "1",
}
_STATE = "['requested', 'running', 'reversed'][step]"
_BODY = f"""concat(
    '{{"type":"undo.decided","tenant_id":"', tenant_id, '","action_id":"', action_id,
    '","seq":', toString(step), ',"state":"', {_STATE},
    '","at":"2026-10-20T00:00:00Z","request":{{"id":"r","at":"2026-10-20T00:00:00Z"}}}}'
)"""
_UNDONE_ROW = _ROW | {"has_decision": "1", "version": "5", "open": "0", "seq": "step"}
_UNDONE_ROW |= {"undo_state": _STATE, "decision": _BODY, "asked_at": "ts", "decided_at": "ts"}
_DECISION = {name: name for name in ("tenant_id", "action_id")} | {
    "seq": "step",
    "offset": f"{2**40} + 3 * n + step",  # The real log never reaches these offsets.
    "received": "ts",
    "state": _STATE,
    "body": _BODY,
}


def inserts(
    table: str, columns: dict[str, str], first: int, end: int, names: str, where: str = "1"
) -> Iterator[str]:
    """Yield INSERTs for a range of actions. The SQL may use the aliases in `names` and `_WITH`."""
    for start in range(first, end, _AT_ONCE):
        yield (
            f"INSERT INTO {table} ({', '.join(columns)}) {_WITH}, {names} "
            f"SELECT {', '.join(columns.values())} "
            f"FROM numbers({start}, {min(_AT_ONCE, end - start)}) WHERE {where}"
        )


async def add_reports(database: Database, first: int, end: int) -> None:
    each = "arrayJoin(if(is_write, [0, 1], [1])) AS is_committed"
    for statement in inserts("reports", _REPORT, first, end, each):
        await database.command(statement)


def _rows(size: int) -> Iterator[str]:
    yield from inserts("actions", _ROW, 0, size, "1 AS is_committed")
    undone = "1 AS is_committed, 3 AS step"
    yield from inserts("actions", _TOMBSTONE, 0, size, undone, "is_undone")
    yield from inserts("actions", _UNDONE_ROW, 0, size, undone, "is_undone")
    yield from inserts("decisions", _DECISION, 0, size, "arrayJoin([1, 2, 3]) AS step", "is_undone")


async def _fill(folder: Path, size: int) -> None:
    (catalog := folder / "amends.toml").write_text(workload.CATALOG_WITH_UNDOS)
    (folder / "provider.py").write_text("async def undo(undo): pass")
    async with open_ledger(Settings(data=folder / ".amends", catalog=catalog)) as ledger:
        database = ledger.database
        await add_reports(database, 0, min(IN_STORE, size))
        async with ledger.pipeline.processor.open_state():
            pass  # Opening the store fills it. It never reads the reports that are added later.
        await add_reports(database, IN_STORE, size)
        for statement in _rows(size):
            await database.command(statement)
        while await database.rows("SELECT 1 FROM system.merges"):  # noqa: ASYNC110
            await asyncio.sleep(1)
        # Add outdated rows for the window's writes, so that FINAL has rows to drop.
        [outdated] = inserts("actions", _ROW, 0, WINDOW_ACTIONS, "0 AS is_committed", "is_write")
        await database.command(outdated)


@contextmanager
def ledger(size: int) -> Iterator[Path]:
    """Yield the folder of an embedded ledger. Do not change it, because later runs may reuse it."""
    if size < WINDOW_ACTIONS or size % 100:
        raise SystemExit(f"A ledger's size must be whole hundreds, from {WINDOW_ACTIONS:,} up.")
    schema = sorted((Path(__file__).parent.parent / "projections" / "schema").glob("*.sql"))
    tables = re.sub(r"--.*|\s", "", "".join(path.read_text() for path in schema))
    recipe = f"{tables} {FORMAT} {_REPORT} {list(_rows(1))}"
    with kept(f"ledger-{size}", recipe, lambda folder: asyncio.run(_fill(folder, size))) as folder:
        yield folder


@contextmanager
def kept(name: str, recipe: str, fill: Callable[[Path], None]) -> Iterator[Path]:
    """Yield a folder that `fill` has filled, in this run or an earlier one with the same recipe."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(os.environ.get("BENCH_DATA") or temporary, name).resolve()
        mark, digest = folder / "filled", hashlib.sha256(recipe.encode()).hexdigest()
        if not (mark.exists() and mark.read_text() == digest):
            print(f"  (filling {folder})", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            fill(folder)
            mark.write_text(digest)
            os.sync()  # Otherwise, writing it to disk would use a core during the measurement.
        yield folder
