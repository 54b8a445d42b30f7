"""Runs a query for many ids, calls or targets at once."""

import uuid
from collections.abc import AsyncIterator, Callable, Iterable
from itertools import islice
from typing import Any

import orjson

from amends.domain import bounds
from amends.projections.clickhouse.blocks import Block
from amends.projections.clickhouse.database import Database
from amends.projections.sql.statements import PAIRS

Pair = tuple[str, str]


def select(stored: uuid.UUID) -> str:
    """Return a query for the `tenant` and `name` of each pair in a stored list."""
    return f"SELECT tenant_id AS tenant, action_id AS name FROM picks WHERE list = '{stored}'"


async def store(database: Database, pairs: Iterable[Pair]) -> uuid.UUID:
    """Put the pairs into the scratch table `picks`, and return the id of their list."""
    text = str(name := uuid.uuid4())
    block = Block("picks", ["list", "tenant_id", "action_id"])
    await database.insert(block.with_rows((text, *pair) for pair in pairs))
    return name


async def rows(
    database: Database,
    sql: str,
    pairs: Iterable[Pair],
    decode: Callable[[bytes], Any] = orjson.loads,
    /,
    **parameters: Any,
) -> AsyncIterator[Any]:
    """Run `sql` for batches of `PAIRS`. ClickHouse works on a batch while the last is decoded.

    A long list goes through a table, which is many times faster than putting it into the query.
    """
    previous_lines: Iterable[bytes] = ()
    remaining = iter(pairs)
    while part := list(islice(remaining, bounds.PAIRS_AT_ONCE)):
        if len(part) <= bounds.PAIRS_INLINE and len(ascii(part)) <= bounds.PARAMETER_BYTES:
            answer = database.json_lines(sql, pairs=list(map(tuple, part)), **parameters)
        else:
            stored = select(await store(database, part))
            answer = database.json_lines(sql.replace(PAIRS, stored), **parameters)
        for line in previous_lines:
            yield decode(line)
        previous_lines = await answer
    for line in previous_lines:
        yield decode(line)
