"""The one place that turns settings into adapters. Each is imported only if it is needed."""

import logging
import os
from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from amends.app import local_socket, locations
from amends.app.settings import Settings
from amends.domain import bounds
from amends.domain.access.tokens import ADMIN, Holder
from amends.domain.actions.action import Key
from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import can_be_called, in_force, is_own
from amends.domain.errors import AmendsError, Misuse
from amends.domain.offsets import Topic
from amends.domain.roles import Role
from amends.domain.undo.rulings import Policy
from amends.streams.gate.catalog_records import record_catalog
from amends.streams.gate.gate import Gate as Gate
from amends.streams.gate.reservations import Reservations
from amends.streams.log.protocol import Log
from amends.streams.log.sqlite_log import SqliteLog

if TYPE_CHECKING:
    from amends.compensators.executor import Executor
    from amends.compensators.registry import CompensatorRegistry
    from amends.compensators.worker import Worker
    from amends.projections.clickhouse.connections import Server
    from amends.projections.clickhouse.database import Database
    from amends.streams.pipeline import Pipeline

CATALOG_NEEDED = (
    "This ledger has a catalog, but this process does not have its file, and so cannot call "
    "compensators. Run it in the catalog's folder, or set AMENDS_CATALOG."
)

logger = logging.getLogger(__name__)  # The SDK uses this too, and leaves structlog to its host.


@dataclass
class Ledger:
    """An open ledger. Every use case takes one."""

    settings: Settings
    catalog: Catalog
    log: Log
    database: "Database"
    pipeline: "Pipeline"
    asker: Holder = ADMIN  # Use cases see and touch only the tenants that it reaches.
    catalog_problem: str | None = None  # Why a server has not taken up its changed catalog.

    def for_asker(self, asker: Holder) -> "Ledger":
        """For a server's request, whose queries are bounded and hold up no worker."""
        return replace(self, asker=asker, database=self.database.questions)

    def move_to(self, database: "Database") -> None:
        """After a rebuild. A request that has begun has its own copy, and stays with the old."""
        self.database, self.pipeline = database, self.pipeline.successor(database)

    def use(self, catalog: Catalog) -> None:
        """Go by another catalog. A request that has begun plans with its own copy of the old."""
        self.catalog = self.gate.catalog = catalog
        self.pipeline.use(catalog)

    def urgently(self) -> "Ledger":
        """For a small query that must not wait behind other people's questions."""
        return replace(self, database=self.pipeline.database)

    @property
    def policy(self) -> Policy:
        return Policy(self.catalog, self.settings.patience)

    @property
    def gate(self) -> Gate:
        return self.pipeline.gate

    def worker(self, watch: bool = False) -> "Worker":
        """A compensator worker. This imports the catalog's functions."""
        from amends.compensators.worker import Worker

        return Worker(self.pipeline, self.registry(), self.policy, _now, watch)

    def executor(self, only: Collection[Key] | None = None) -> "Executor":
        """The executor, of all proposals or `only` of some. This imports the functions too."""
        from amends.compensators.executor import Executor

        return Executor(self.pipeline, self.registry(), self.policy, _now, only)

    def registry(self) -> "CompensatorRegistry":
        """Raises Misuse if a function does not import, or the catalog's file is elsewhere."""
        from amends.compensators.registry import CompensatorRegistry

        if not can_be_called(self.catalog):
            raise Misuse(CATALOG_NEEDED)
        settings = self.settings
        settings.find_modules_beside_catalog()
        return CompensatorRegistry(
            self.catalog, settings.webhook_secret, settings.secrets, os.environ
        )


_now = partial(datetime.now, UTC)


@asynccontextmanager
async def open_ledger(
    settings: Settings, own: Collection[Role] | None = None, to_restore: bool = False
) -> AsyncIterator[Ledger]:
    """Open the ledger, to run the roles in `own` as they are needed.

    By default that is every role where a part is embedded. With both Kafka and a ClickHouse server
    it is none: the workers have the fleet's catalog and credentials, and this machine may not.
    """
    from amends.projections.clickhouse.database import Database, QueryQuota
    from amends.streams.pipeline import Pipeline
    from amends.streams.state.folders import StoreFolders

    if own is None:
        own = () if settings.is_fleet else tuple(Role)
    catalog = settings.load_catalog()
    async with open_gate(settings, catalog, to_restore=to_restore) as gate:
        log = gate.log
        if not to_restore:
            catalog = gate.catalog = await _catalog_in_force(settings, gate, catalog, bool(own))
        location = _server(settings) or _data(settings) / f"chdb-{log.id}"
        bounds = QueryQuota(settings.query_seconds, settings.query_mb)
        # Only a fleet's workers have a store each. Elsewhere every command may need it.
        folder = settings.data / f"{settings.prefix}.{log.id}.state"
        stores = StoreFolders(folder, are_shared=not settings.is_fleet)
        async with Database.open(location, settings.prefix, bounds) as database:
            with closing(stores):
                pipeline = Pipeline(log, database, gate, stores, catalog, own)
                yield Ledger(settings, catalog, log, database, pipeline)


async def _catalog_in_force(
    settings: Settings, gate: Gate, catalog: Catalog, runs_roles: bool
) -> Catalog:
    """Record this process's catalog in the ledger or, if it has none, take the ledger's.

    Where a server or a fleet's workers run the ledger, their catalog counts. A command may have an
    old copy, and so it replaces no record.
    """
    if not is_own(catalog):
        return in_force(catalog, (await gate.controls_log.now()).catalog)
    try:
        may_replace = runs_roles and may_replace_catalog(settings)
        await record_catalog(gate.controls_log, catalog, may_replace)
    except AmendsError as error:  # Someone who may only read still gets an answer.
        logger.warning("the catalog was not recorded in the ledger: %s", error)
    return catalog


def may_replace_catalog(settings: Settings) -> bool:
    """Not a running server's, and not with another file than the one beside the data folder."""
    beside, used = settings.data.parent / locations.CATALOG_NAME, settings.catalog_path
    is_other = used and os.path.lexists(beside) and beside.resolve() != used.resolve()
    return not (is_other or local_socket.is_served(settings))


@asynccontextmanager
async def open_gate(
    settings: Settings, catalog: Catalog, *only: Topic, to_restore: bool = False
) -> AsyncIterator[Gate]:
    """Freezes, limits, holds and tokens need the log, and no database."""
    async with (
        open_log(settings, *only, to_restore=to_restore) as log,
        Reservations.open(log, settings.data, settings.prefix, _patience(only)) as reservations,
    ):
        yield Gate(log, reservations, catalog)


def open_log(
    settings: Settings, *only: Topic, to_restore: bool = False
) -> AbstractAsyncContextManager[Log]:
    """An agent uses `only` some topics, and needs no right to the others."""
    if not (access := settings.kafka_access()):
        _data(settings)
        return SqliteLog.open(settings.log_path, _patience(only))
    from amends.streams.log.kafka.kafka_log import KafkaLog
    from amends.streams.log.kafka.topics import Topics

    return KafkaLog.open(access, Topics(settings.prefix, settings.partitions, only, to_restore))


def _patience(only: Collection[Topic]) -> float:
    """An agent has less time to wait for another writer."""
    return bounds.SDK_SECONDS if only else bounds.STALL_SECONDS


def _server(settings: Settings) -> "Server | None":
    from amends.projections.clickhouse.connections import Server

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
