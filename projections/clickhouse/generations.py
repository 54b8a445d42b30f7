"""The successive databases of one ledger, named PREFIX at first and PREFIX@TIME after a rebuild.

The current database is the newest that is marked complete, so a switch is one statement. Each is a
whole projection with its own positions, so a process that still uses an old one does no harm.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from typing import Literal

from amends.domain.errors import Unavailable
from amends.projections.clickhouse.database import Database
from amends.projections.clickhouse.migrations import COMPLETE_MARK, CURRENT_DATABASE, migrate

_TIME = "%Y%m%d%H%M%S"


async def current_name(database: Database) -> str:
    """Return the current database's name. This works even if `database` has been dropped."""
    [(name,)] = await database.system.rows(CURRENT_DATABASE, prefix=_prefix(database))
    return str(name)


@asynccontextmanager
async def draft(
    database: Database, purpose: Literal["rebuild", "audit"], now: datetime
) -> AsyncIterator[Database]:
    """Create an empty database, and drop it afterwards unless it has become the current one.

    Drafts that killed processes may have left are dropped first. This makes a running rebuild fail,
    and also an audit that began over a day ago.
    """
    if purpose == "audit":
        stem, yesterday = f"{_prefix(database)}@audit-", f"{now - timedelta(days=1):{_TIME}}"
        stale = [name for name in await _list_dated(database, stem) if name < stem + yesterday]
        new = database.with_name(f"{stem}{now:{_TIME}%f}")
    else:
        stem = f"{_prefix(database)}@"
        earlier, current = await _list_dated(database, stem), await current_name(database)
        stale = [name for name in earlier if name > current]
        numbers = (int(name.removeprefix(stem)) + 1 for name in earlier)  # Clocks differ.
        new = database.with_name(f"{stem}{max([int(f'{now:{_TIME}}'), *numbers])}")
    for name in stale:
        await _drop(database, name)
    try:
        await database.system.run_job(lambda client: migrate(client, new.name))
        yield new
    finally:
        with suppress(Unavailable):  # The next draft drops it.
            if await current_name(database) != new.name:
                await _drop(database, new.name)


async def switch_to(new: Database) -> None:
    await new.command(
        f"CREATE TABLE IF NOT EXISTS {COMPLETE_MARK} (nothing UInt8) ENGINE = MergeTree ORDER BY ()"
    )
    new.connections.announce_switch()


async def drop_older(new: Database) -> None:
    if await current_name(new) >= new.name:
        for name in [_prefix(new), *await _list_dated(new, f"{_prefix(new)}@")]:
            if name < new.name:
                await _drop(new, name)


async def names_to_keep(database: Database) -> list[str]:
    """List this database, the current one, and the drafts that may replace the current one."""
    current, sql = await current_name(database), "SELECT name FROM system.databases"
    names = (name for (name,) in await database.system.rows(sql))
    return [database.name, *(name for name in names if name >= current)]


async def all_names(database: Database) -> list[str]:
    """List the current database, and then the ledger's others, old ones and drafts alike."""
    current, sql = await current_name(database), "SELECT name FROM system.databases"
    names = (name for (name,) in await database.system.rows(sql))
    return [
        current,
        *(n for n in names if n != current and n.partition("@")[0] == _prefix(database)),
    ]


def _prefix(database: Database) -> str:
    return database.name.partition("@")[0]


async def _list_dated(database: Database, stem: str) -> list[str]:
    sql = "SELECT name FROM system.databases WHERE startsWith(name, {stem:String})"
    names = (name for (name,) in await database.system.rows(sql, stem=stem))
    return [name for name in names if name.removeprefix(stem).isdecimal()]


async def _drop(database: Database, name: str) -> None:
    await database.system.maintenance.command(
        f"DROP DATABASE IF EXISTS `{name}` SYNC SETTINGS max_table_size_to_drop = 0"
    )
