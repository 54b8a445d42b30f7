"""The catalogs that rows were made with. Another would make other rows of the same log."""

from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import share
from amends.domain.values.digests import digest_of
from amends.projections.clickhouse.blocks import Block
from amends.projections.clickhouse.database import Database


def block(catalog: Catalog) -> Block:
    return Block("catalogs", ["digest", "tools"]).of([[_rules_digest(catalog), len(catalog.tools)]])


async def others(database: Database, catalog: Catalog) -> list[int]:
    """How many tools each had that is not this one."""
    same = {_rules_digest(catalog), catalog.digest}  # Release 0.1.0 stored the whole file's digest.
    rows = await database.rows("SELECT digest, max(tools) FROM catalogs GROUP BY digest")
    return [tools for digest, tools in rows if digest not in same]


def _rules_digest(catalog: Catalog) -> str:
    """No row depends on an address, and a process without the file knows none."""
    return digest_of([share(catalog)])
