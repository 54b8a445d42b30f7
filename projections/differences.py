"""Compares the projection in use with a model that was just made from the log.

A repeated row changes no answer, so tables are compared as sets. `shadow` and `held` are not
compared: what they hold depends on when their roles ran.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

from amends.ledger import limits
from amends.ledger.places import Offsets, Span
from amends.projections import spread, statements
from amends.projections.database import Database

_SPILL = f"SETTINGS max_bytes_before_external_group_by = {limits.AUDIT_MB * limits.MB}"
_ACTION = "tenant_id, action_id"


class Difference(TypedDict):
    table: str
    change: Literal["changed", "removed", "added"]
    row: dict[str, str]  # The columns that name it. None if it is about the whole table.


class _Table(NamedTuple):
    names_a_row: str
    says_more: str = ""
    rows: str = "SELECT * FROM {table}"
    stamped_by: str = ""  # A summary's row is replaced when the log adds to it.


_TABLES = {
    "reports": _Table("source, offset", _ACTION),
    "decisions": _Table("offset", _ACTION),
    "claims": _Table("source, offset, kind", _ACTION),
    "plans": _Table("offset", "plan_id"),
    "controls": _Table("offset"),
    "rejects": _Table("id", "place"),
    "booked": _Table("offset", _ACTION),
    "members": _Table(f"plan_id, {_ACTION}"),
    "links": _Table("tenant_id, here, there, upward"),
    "lookups": _Table("kind, term, ts"),
    "standings": _Table(
        _ACTION,
        rows="SELECT * EXCEPT stamp REPLACE arraySort(failed_at) AS failed_at FROM {table} FINAL",
        stamped_by="key",
    ),
    "volumes": _Table(
        "hour, tenant_id, prompt_version, class",
        rows="SELECT hour, tenants AS tenant_id, versions AS prompt_version, classes AS class, "
        "totals, minutes, counts FROM {table} FINAL "
        "ARRAY JOIN tenants, versions, classes, totals, minutes, counts",
        stamped_by="hour",
    ),
}


class Suspects(NamedTuple):
    stamps: Mapping[str, int]  # For each table that differs, the model's newest at the time.
    unnoted: list[Difference]


async def in_structure(live: Database, model: Database) -> list[Difference]:
    """The tables and views that it lacks, or has with other columns or another query."""

    async def described(database: Database) -> dict[str, object]:
        rows = await database.outside.rows(
            "SELECT name, replaceAll(as_select, {quoted:String}, ''), columns FROM system.tables "
            "JOIN (SELECT table AS name, arraySort(groupArray((c.name, type))) AS columns "
            "FROM system.columns AS c WHERE database = {name:String} GROUP BY table) AS c "
            "USING name WHERE database = {name:String}",
            name=database.name,
            quoted=f"`{database.name}`.",
        )
        bare = f"FROM {database.name}."  # A name is quoted only where it has to be.
        return {name: (query.replace(bare, "FROM "), columns) for name, query, columns in rows}

    found = await described(live)
    return [
        {"table": name, "change": "changed" if name in found else "removed", "row": {}}
        for name, wanted in sorted((await described(model)).items())
        if found.get(name) != wanted
    ]


async def suspect(live: Database, model: Database, indexed: Offsets) -> Suspects:
    """Note in the model the hashes of the rows that only one of the two has."""
    lane, stamps = model.summaries, {}
    await lane.command(
        "CREATE TABLE suspects (name String, is_live Bool, hash UInt128) "
        "ENGINE = MergeTree ORDER BY (name, is_live)"
    )
    for name, table in _TABLES.items():
        await lane.command(
            f"INSERT INTO suspects SELECT '{name}', min(is_live), hash FROM ("
            f"SELECT hash, true AS is_live FROM ({_hashed(live, name)}) UNION ALL "
            f"SELECT hash, false AS is_live FROM ({_hashed(model, name)})"
            f") GROUP BY hash HAVING min(is_live) = max(is_live) {_SPILL}"
        )
        if await lane.rows(f"SELECT 1 FROM suspects WHERE name = '{name}' LIMIT 1"):
            newest = f"SELECT max(stamp) FROM {name}" if table.stamped_by else "SELECT 0"
            [(stamps[name],)] = await lane.rows(newest)
    reports = statements.in_spans(Span(p, 0, n) for p, n in indexed.items())
    unnoted: list[Difference] = [
        {"table": "spread", "change": "removed", "row": {"minutes": str(minutes)}}
        for minutes in await spread.unnoted(lane, reports, f"`{live.name}`.spread", _SPILL)
    ]
    return Suspects(stamps, unnoted)


async def confirm(
    live: Database, model: Database, suspects: Suspects
) -> tuple[list[Difference], int]:
    """The first that the model's further rows do not explain, and how many there are."""
    found: list[Difference] = []
    total = len(suspects.unnoted)
    for name, stamp in suspects.stamps.items():
        table = _TABLES[name]
        columns = [each for each in f"{table.names_a_row}, {table.says_more}".split(", ") if each]
        said = ", ".join(f"ifNull(toString(any({column})), 'null')" for column in columns)
        rows = await model.summaries.rows(
            f"SELECT min(is_live), max(is_live), count() OVER (), [{said}] "
            f"FROM ({_unexplained(live, model, name, stamp)}) GROUP BY {table.names_a_row} "
            f"ORDER BY {table.names_a_row} LIMIT {limits.AUDIT_LISTED}"
        )
        total += rows[0][2] if rows else 0
        found += [
            {
                "table": name,
                "change": "added" if only_live else "changed" if some_live else "removed",
                "row": dict(zip(columns, values, strict=True)),
            }
            for only_live, some_live, _, values in rows
        ]
    return [*found, *suspects.unnoted][: limits.AUDIT_LISTED], total


def _unexplained(live: Database, model: Database, name: str, stamp: int) -> str:
    def suspected(database: Database, is_live: bool) -> str:
        hashes = f"SELECT hash FROM suspects WHERE name = '{name}' AND is_live = {is_live}"
        return f"FROM ({_hashed(database, name)}) WHERE hash IN ({hashes})"

    rows = (
        f"SELECT *, true AS is_live {suspected(live, True)} "
        f"AND hash NOT IN (SELECT hash {suspected(model, True)}) "
        f"UNION ALL SELECT *, false AS is_live {suspected(model, False)}"
    )
    if by := _TABLES[name].stamped_by:
        replaced = f"SELECT {by} FROM {name} WHERE stamp > {stamp}"
        return f"SELECT * FROM ({rows}) WHERE {by} NOT IN ({replaced})"
    return rows


def _hashed(database: Database, name: str) -> str:
    rows = _TABLES[name].rows.format(table=f"`{database.name}`.{name}")
    return (
        f"SELECT *, reinterpretAsUInt128(sipHash128(toString(tuple(*)))) AS hash FROM ({rows} "
        "SETTINGS asterisk_include_materialized_columns = 1)"
    )
