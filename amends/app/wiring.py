"""The one place that turns settings into adapters. Each is imported only if it is needed."""

import os
from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from amends.app.settings import Settings
from amends.ledger import limits
from amends.ledger.catalog import Catalog
from amends.ledger.errors import Misuse
from amends.ledger.places import Topic
from amends.ledger.roles import Role
from amends.ledger.rulings import Policy
from amends.streams.log import Log
from amends.streams.sqlite_log import SqliteLog

if TYPE_CHECKING:
    from amends.compensators.worker import Worker
    from amends.projections.database import Database, Server
    from amends.streams.pipeline import Pipeline


@dataclass(frozen=True)
class Ledger:
    """An open ledger. Every use case takes one."""

    settings: Settings
    catalog: Catalog
    log: Log
    database: "Database"
    pipeline: "Pipeline"

    @property
    def policy(self) -> Policy:
        return Policy(self.catalog, self.settings.patience)

    def worker(self, watch: bool = False) -> "Worker":
        """A compensator worker. This imports the catalog's functions."""
        from amends.compensators.toolbox import Toolbox
        from amends.compensators.worker import Worker

        settings = self.settings
        settings.find_modules_beside_catalog()
        toolbox = Toolbox(self.catalog, settings.webhook_secret, settings.secrets, os.environ)
        return Worker(self.pipeline, toolbox, self.policy, partial(datetime.now, UTC), watch)


@asynccontextmanager
async def open_ledger(
    settings: Settings, own: Collection[Role] | None = None
) -> AsyncIterator[Ledger]:
    """Open the ledger, to run the roles in `own` as they are needed.

    By default that is every role where a part is embedded. With both Kafka and a ClickHouse server
    it is none: the workers have the fleet's catalog and credentials, and this machine may not.
    """
    from amends.projections.database import Database
    from amends.streams.pipeline import Pipeline

    if own is None:
        own = () if settings.kafka and settings.clickhouse else tuple(Role)
    catalog = settings.load_catalog()
    async with open_log(settings) as log:
        location = _server(settings) or _data(settings) / f"chdb-{log.id}"
        async with Database.open(location, settings.prefix) as database:
            yield Ledger(settings, catalog, log, database, Pipeline(log, database, catalog, own))


def open_log(settings: Settings, only: Topic | None = None) -> AbstractAsyncContextManager[Log]:
    """An agent uses `only` one topic, needs no right to the others, and has less time to wait."""
    if not (access := settings.kafka_access()):
        patience = limits.SDK_SECONDS if only else limits.STALL_SECONDS
        return SqliteLog.open(_data(settings) / f"{settings.prefix}.sqlite", patience)
    from amends.streams.kafka_log import KafkaLog
    from amends.streams.kafka_topics import Topics

    return KafkaLog.open(access, Topics(settings.prefix, settings.partitions, only))


def _server(settings: Settings) -> "Server | None":
    from amends.projections.database import Server

    if not settings.clickhouse:
        return None
    return Server(
        settings.clickhouse,
        settings.clickhouse_user,
        settings.clickhouse_password,
        settings.clickhouse_ca_file,
    )


def _data(settings: Settings) -> Path:
    try:
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Misuse(f"Cannot use AMENDS_DATA {settings.data}: {error.strerror}.") from None
    return settings.data
