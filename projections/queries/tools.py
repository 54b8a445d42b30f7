"""Summarises the tools that appear in the ledger, and samples their arguments and results."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from amends.domain.catalog.findings import Usage
from amends.domain.values import exact_json
from amends.projections.clickhouse.database import Database
from amends.projections.sql.statements import ARRIVED

_SAMPLES = 50
_SAMPLE_BYTES = 64 * 1024


async def usage(database: Database) -> dict[str, Usage]:
    """Return each tool's usage, most used first."""
    rows = await database.rows(
        "SELECT tool, count(), max(class), countIf(class IS NULL AND open), "
        f"groupUniqArray(currency) FROM actions FINAL WHERE {ARRIVED} "
        "GROUP BY tool ORDER BY count() DESC, tool"
    )
    return {
        tool: Usage(count, class_, unclassified, frozenset(currencies))
        for tool, count, class_, unclassified, currencies in rows
    }


async def samples(database: Database, tools: Collection[str]) -> dict[str, list[dict[str, Any]]]:
    """Return the `args` and `result` of each tool's latest reports, except very large values."""
    by_tool = defaultdict(list)
    rows = await database.rows(
        f"SELECT tool, if(length(args) < {_SAMPLE_BYTES}, args, NULL), "
        f"if(length(result) < {_SAMPLE_BYTES}, result, NULL) FROM reports "
        f"WHERE tool IN {{tools:Array(String)}} ORDER BY ts DESC LIMIT {_SAMPLES} BY tool",
        tools=list(tools),
    )
    for tool, *texts in rows:
        args, result = (exact_json.loads(text or "null") for text in texts)
        by_tool[tool].append({"args": args, "result": result})
    return by_tool
