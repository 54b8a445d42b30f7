"""Compares the live projection with a model: a fresh projection of the same log.

A repeated row changes no answer, so tables are compared as sets.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

from amends.domain import bounds
from amends.domain.offsets import AGENT_TOPICS, Partition, Span, source_number
from amends.projections.clickhouse.database import Database
from amends.projections.sinks.action_rows import TIE_BREAK_BITS

_SPILL = f"SETTINGS max_bytes_before_external_group_by = {bounds.AUDIT_MB * bounds.MB}"
_ACTION = "tenant_id, action_id"

MASK_BITS = 64
# A set of offsets. The key is a partition and offset // MASK_BITS, and each offset is one bit.
OffsetMasks = dict[tuple[Partition, int], int]


class Difference(TypedDict):
    table: str
    change: Literal["changed", "removed", "added"]
    row: dict[str, str]  # The columns that identify the row. Empty for a whole table.


class _Table(NamedTuple):
    key_columns: str
    extra_columns: str = ""
    is_replaced: bool = False  # A row is replaced when its action gets another event.
    compared: str = "*"


_TABLES = {
    "reports": _Table("source, offset", _ACTION),
    "decisions": _Table("offset", _ACTION),
    # Release 0.1.0 left `place` out of the body. Other columns have the same information.
    "claims": _Table(
        "source, offset, kind",
        _ACTION,
        compared="""* REPLACE replaceRegexpOne(body, ',"place":[0-9]+', '') AS body""",
    ),
    "plans": _Table("offset", "plan_id"),
    "controls": _Table("offset"),
    "rejects": _Table("id", "place"),
    "members": _Table(f"plan_id, {_ACTION}"),
    # The low bits of a version depend on when the row was written.
    "actions": _Table(
        _ACTION,
        is_replaced=True,
        compared=f"* REPLACE bitShiftRight(version, {TIE_BREAK_BITS}) AS version",
    ),
    "action_lookups": _Table(
        "kind, term, minute, action", compared="* REPLACE toUInt8(kind) AS kind"
    ),
}


async def compare_structure(live: Database, model: Database) -> list[Difference]:
    """List the tables and views that `live` lacks, or has with other columns or another query."""

    async def described(database: Database) -> dict[str, object]:
        rows = await database.system.rows(
            "SELECT name, replaceAll(as_select, {quoted:String}, ''), columns FROM system.tables "
            "JOIN (SELECT table AS name, arraySort(groupArray((c.name, type))) AS columns "
            "FROM system.columns AS c WHERE database = {name:String} GROUP BY table) AS c "
            "USING name WHERE database = {name:String}",
            name=database.name,
            quoted=f"`{database.name}`.",
        )
        bare = f"FROM {database.name}."  # A name is quoted only where it has to be.
        return {name: (query.replace(bare, "FROM "), columns) for name, query, columns in rows}

    actual = await described(live)
    return [
        {"table": name, "change": "changed" if name in actual else "removed", "row": {}}
        for name, wanted in sorted((await described(model)).items())
        if actual.get(name) != wanted
    ]


async def unmatched_events(live: Database, model: Database, spans: Sequence[Span]) -> OffsetMasks:
    """Return the agents' events in the spans that have a row in `live` which `model` lacks."""
    masks: OffsetMasks = {}
    by_source = {
        str(source_number(s.partition)): s for s in spans if s.partition.topic in AGENT_TOPICS
    }
    by_source |= {str(span.partition): span for span in by_source.values()}
    sources = dict.fromkeys(("reports", "claims"), "toString(source)")
    for name, source in (sources | {"rejects": "splitByChar('@', place)[1]"}).items():
        live_rows, model_rows = await _hashed(live, model, name)
        columns = f"hash, {source} AS origin, offset"
        for origin, word, mask in await model.maintenance.rows(
            f"SELECT origin, intDiv(offset, {MASK_BITS}) AS word, "
            f"groupBitOr(bitShiftLeft(toUInt64(1), offset % {MASK_BITS})) FROM ("
            f"SELECT origin, offset FROM (SELECT {columns}, true AS is_live FROM ({live_rows}) "
            f"UNION ALL SELECT {columns}, false AS is_live FROM ({model_rows})"
            f") GROUP BY hash, origin, offset HAVING min(is_live)) GROUP BY origin, word {_SPILL}"
        ):
            if (span := by_source.get(origin)) and span.start <= word * MASK_BITS < span.end:
                masks[span.partition, word] = masks.get((span.partition, word), 0) | mask
    return masks


async def mark_suspects(live: Database, model: Database) -> list[str]:
    """Store in `model` the hashes of the rows that only one side has. Return their tables."""
    pool, differing = model.maintenance, []
    await pool.command(
        "CREATE TABLE suspects (name String, is_live Bool, hash UInt128) "
        "ENGINE = MergeTree ORDER BY (name, is_live)"
    )
    await pool.command("CREATE TABLE first_look (hash UInt128) ENGINE = MergeTree ORDER BY ()")
    for name in _TABLES:
        live_rows, model_rows = await _hashed(live, model, name)
        # Extra, outdated pointers are harmless, and depend on how the events were batched.
        having = "NOT max(is_live)" if name == "action_lookups" else "min(is_live) = max(is_live)"
        await pool.command(
            f"INSERT INTO suspects SELECT '{name}', min(is_live), hash FROM ("
            f"SELECT hash, true AS is_live FROM ({live_rows}) UNION ALL "
            f"SELECT hash, false AS is_live FROM ({model_rows})"
            f") GROUP BY hash HAVING {having} {_SPILL}"
        )
        if await pool.rows(f"SELECT 1 FROM suspects WHERE name = '{name}' LIMIT 1"):
            differing.append(name)
            if _TABLES[name].is_replaced:
                keys = f"SELECT key {_suspected(name, live_rows, True)}"
                await pool.command(
                    f"INSERT INTO first_look SELECT hash FROM ({model_rows}) WHERE key IN ({keys})"
                )
    return differing


async def confirm_suspects(
    live: Database, model: Database, tables: Sequence[str]
) -> tuple[list[Difference], int]:
    """Return the first suspects that the model's newer rows do not explain, and their total."""
    differences: list[Difference] = []
    total = 0
    for name in tables:
        table = _TABLES[name]
        columns = list(filter(None, f"{table.key_columns}, {table.extra_columns}".split(", ")))
        shown = ", ".join(f"ifNull(toString(any({column})), 'null')" for column in columns)
        rows = await model.maintenance.rows(
            f"SELECT min(is_live), max(is_live), count() OVER (), [{shown}] "
            f"FROM ({await _unexplained(live, model, name)}) GROUP BY {table.key_columns} "
            f"ORDER BY {table.key_columns} LIMIT {bounds.AUDIT_LISTED}"
        )
        total += rows[0][2] if rows else 0
        differences += [
            {
                "table": name,
                "change": "added" if only_live else "changed" if some_live else "removed",
                "row": dict(zip(columns, values, strict=True)),
            }
            for only_live, some_live, _, values in rows
        ]
    return differences[: bounds.AUDIT_LISTED], total


async def _unexplained(live: Database, model: Database, name: str) -> str:
    live_rows, model_rows = await _hashed(live, model, name)
    only_live = (
        f"SELECT *, true AS is_live {_suspected(name, live_rows, True)} "
        f"AND hash NOT IN (SELECT hash {_suspected(name, model_rows, True)})"
    )
    if _TABLES[name].is_replaced:
        # `live` may have been read between two of the model's versions of an action.
        only_live += (
            f" AND key NOT IN (SELECT key FROM ({model_rows}) WHERE hash NOT IN first_look "
            f"AND key IN (SELECT key {_suspected(name, live_rows, True)}))"
        )
    return f"{only_live} UNION ALL SELECT *, false AS is_live {_suspected(name, model_rows, False)}"


def _suspected(name: str, rows: str, is_live: bool) -> str:
    hashes = f"SELECT hash FROM suspects WHERE name = '{name}' AND is_live = {is_live}"
    return f"FROM ({rows}) WHERE hash IN ({hashes})"


async def _hashed(live: Database, model: Database, name: str) -> list[str]:
    """Return one query for each database, which selects a table's rows with their hashes."""
    table = _TABLES[name]
    sources = [f"`{db.name}`.{name}{' FINAL' * table.is_replaced}" for db in (live, model)]
    if name == "action_lookups":  # From the model, take only the pointers that are current.
        [(view,)] = await model.rows(
            "SELECT as_select FROM system.tables "
            "WHERE database = currentDatabase() AND name = 'lookups_of_actions'"
        )
        sources[1] = f"({view.replace(' ARRAY JOIN ', ' FINAL ARRAY JOIN ')})"
    return [
        "SELECT *, reinterpretAsUInt128(sipHash128(toString(tuple(*)))) AS hash "
        f"FROM (SELECT {table.compared} FROM {source} "
        "SETTINGS asterisk_include_materialized_columns = 1)"
        for source in sources
    ]
