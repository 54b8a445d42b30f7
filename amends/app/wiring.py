"""Opens the log, the gate and the ledger. Client libraries are imported only when needed."""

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
from amends.domain.access.tokens import ADMIN, TokenHolder
from amends.domain.actions.action import Key
from amends.domain.catalog.model import Catalog
from amends.domain.catalog.shared_catalog import can_be_called, catalog_in_force, is_from_file
from amends.domain.errors import AmendsError, Misuse
from amends.domain.offsets import Topic
from amends.domain.roles import Role
from amends.domain.undo.rulings import Policy
from amends.streams.gate.gate import Gate as Gate
from amends.streams.gate.reservations import Reservations
from amends.streams.log.protocol import Log
from amends.streams.log.sqlite_log import SqliteLog

if TYPE_CHECKING:
    from amends.compensators.executor import Executor
    from amends.compensators.registry import CompensatorRegistry
    from amends.compensators.worker import CompensatorWorker
    from amends.projections.clickhouse.database import Database
    from amends.streams.pipeline import Pipeline

CATALOG_NEEDED = (
    "This ledger has a catalog, but this process does not have its file, and so cannot call "
    "compensators. Run it in the catalog's folder, or set AMENDS_CATALOG."
)

logger = logging.getLogger(__name__)  # Not structlog, because the SDK uses this module too.


@dataclass
class Ledger:
    """An open ledger, which every use case takes. Agents use the SDK's `amends.Ledger` instead."""

    settings: Settings
    catalog: Catalog
    log: Log
    database: "Database"
    pipeline: "Pipeline"
    requester: TokenHolder = ADMIN  # Use cases are confined to the tenants of this token holder.
    catalog_problem: str | None = None  # Why a server has not loaded its changed catalog file.

    def for_requester(self, requester: TokenHolder) -> "Ledger":
        """Return a copy for one HTTP request, whose queries are bounded and delay no worker."""
        return replace(self, requester=requester, database=self.database.queries)

    def switch_database(self, database: "Database") -> None:
        """Switch to a rebuilt database. Requests in progress keep the old database."""
        self.database, self.pipeline = database, self.pipeline.after_rebuild(database)

    def switch_catalog(self, catalog: Catalog) -> None:
        """Switch to another catalog. Requests in progress keep planning with the old catalog."""
        self.catalog = self.gate.catalog = catalog
        self.pipeline.use_catalog(catalog)

    def with_priority(self) -> "Ledger":
        """Return a copy that uses the workers' pool, so a small query waits for no user's query."""
        return replace(self, database=self.pipeline.database)

    @property
    def policy(self) -> Policy:
        return Policy(self.catalog, self.settings.patience)

    @property
    def gate(self) -> Gate:
        return self.pipeline.gate

    def worker(self, watch: bool = False) -> "CompensatorWorker":
        """Build a compensator worker. This imports the catalog's functions."""
        from amends.compensators.worker import CompensatorWorker

        return CompensatorWorker(self.pipeline, self.registry(), self.policy, _now, watch)

    def executor(self, only: Collection[Key] | None = None) -> "Executor":
        """Build an executor for all proposals, or `only` some. This also imports the functions."""
        from amends.compensators.executor import Executor

        return Executor(self.pipeline, self.registry(), self.policy, _now, only)

    def registry(self) -> "CompensatorRegistry":
        """Raises Misuse if a function does not import, or this process lacks the catalog file."""
        from amends.compensators.registry import CompensatorRegistry

        if not can_be_called(self.catalog):
            raise Misuse(CATALOG_NEEDED)
        settings = self.settings
        settings.add_catalog_folder_to_sys_path()
        return CompensatorRegistry(
            self.catalog, settings.webhook_secret, settings.secrets, os.environ
        )


_now = partial(datetime.now, UTC)


@asynccontextmanager
async def open_ledger(
    settings: Settings, own: Collection[Role] | None = None, to_restore: bool = False
) -> AsyncIterator[Ledger]:
    """Open the ledger. This process runs the roles in `own` when they are needed.

    The default is every role if the log or the database is embedded. In a fleet it is no role,
    because the workers have the catalog and credentials, and this machine may not.
    """
    from amends.projections.clickhouse.connections import Server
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
        location: Server | Path
        if url := settings.clickhouse:
            user, password = settings.clickhouse_user, settings.clickhouse_password
            location = Server(url, user, password, settings.clickhouse_ca_file)
        else:
            location = _ensure_data(settings) / f"chdb-{log.id}"
        quota = QueryQuota(settings.query_seconds, settings.query_mb)
        # In a fleet each worker has its own store. Otherwise all processes share one.
        folder = settings.data / f"{settings.prefix}.{log.id}.state"
        stores = StoreFolders(folder, are_shared=not settings.is_fleet)
        async with Database.open(location, settings.prefix, quota) as database:
            with closing(stores):
                pipeline = Pipeline(log, database, gate, stores, catalog, own)
                yield Ledger(settings, catalog, log, database, pipeline)


async def _catalog_in_force(
    settings: Settings, gate: Gate, catalog: Catalog, runs_roles: bool
) -> Catalog:
    """Record this process's catalog in the ledger or, if it has none, use the ledger's.

    A command never replaces the catalog of a server or a fleet, because its own copy may be old.
    """
    if not is_from_file(catalog):
        return catalog_in_force(catalog, (await gate.controls_log.current()).catalog)
    try:
        may_replace = runs_roles and may_replace_catalog(settings)
        await gate.controls_log.record_catalog(catalog, may_replace)
    except AmendsError as error:  # A user with read-only access must still get an answer.
        logger.warning("the catalog was not recorded in the ledger: %s", error)
    return catalog


def may_replace_catalog(settings: Settings) -> bool:
    """False while a server runs, or if the catalog beside the data folder is not the one in use."""
    beside, used = settings.data.parent / locations.CATALOG_NAME, settings.catalog_path
    is_other = used and os.path.lexists(beside) and beside.resolve() != used.resolve()
    return not (is_other or local_socket.is_server_running(settings))


@asynccontextmanager
async def open_gate(
    settings: Settings, catalog: Catalog, *only: Topic, to_restore: bool = False
) -> AsyncIterator[Gate]:
    """Open what freezes, limits, holds and tokens need: the log, but no database."""
    async with (
        open_log(settings, *only, to_restore=to_restore) as log,
        Reservations.open(log, settings.data, settings.prefix, _lock_timeout(only)) as reservations,
    ):
        yield Gate(log, reservations, catalog)


def open_log(
    settings: Settings, *only: Topic, to_restore: bool = False
) -> AbstractAsyncContextManager[Log]:
    """An agent opens `only` some topics, so that it needs no rights to the others."""
    if not (access := settings.kafka_access()):
        _ensure_data(settings)
        return SqliteLog.open(settings.log_path, _lock_timeout(only))
    from amends.streams.log.kafka.kafka_log import KafkaLog
    from amends.streams.log.kafka.topics import Topics

    return KafkaLog.open(access, Topics(settings.prefix, settings.partitions, only, to_restore))


def _lock_timeout(only: Collection[Topic]) -> float:
    """Return how long to wait for another writer. An agent, which names topics, waits less."""
    return bounds.SDK_SECONDS if only else bounds.STALL_SECONDS


def _ensure_data(settings: Settings) -> Path:
    try:
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Misuse(f"Cannot use AMENDS_DATA {settings.data}: {error.strerror}.") from None
    return settings.data
