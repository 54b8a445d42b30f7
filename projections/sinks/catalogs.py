"""Records which catalogs rows were built with, since another catalog gives other rows."""

from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import shared_text
from amends.domain.values.digests import digest_of
from amends.projections.clickhouse.blocks import Block
from amends.projections.clickhouse.database import Database


def block(catalog: Catalog) -> Block:
    return Block("catalogs", ["digest", "tools"]).with_rows(
        [[_rules_digest(catalog), len(catalog.tools)]]
    )


async def other_tool_counts(database: Database, catalog: Catalog) -> list[int]:
    """Return the number of tools in each recorded catalog that differs from this one."""
    return list((await _others(database, catalog)).values())


async def other_digests(database: Database, catalog: Catalog) -> set[str]:
    return set(await _others(database, catalog))


def text_digest(text: str) -> str:
    """Return the digest of a catalog that the log has recorded as this text."""
    return digest_of([text])


async def _others(database: Database, catalog: Catalog) -> dict[str, int]:
    same = {_rules_digest(catalog), catalog.digest}  # Release 0.1.0 stored the whole file's digest.
    rows = await database.rows("SELECT digest, max(tools) FROM catalogs GROUP BY digest")
    return {digest: tools for digest, tools in rows if digest not in same}


def _rules_digest(catalog: Catalog) -> str:
    """Leave out addresses: no row depends on them, and a process without the file has none."""
    return text_digest(shared_text(catalog))
