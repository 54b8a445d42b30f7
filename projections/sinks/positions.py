"""Stores how far each role has read in each partition of the log."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from amends.domain.errors import AmendsError, Misuse
from amends.domain.offsets import LEDGER_TOPICS, Offsets, Partition, Topic, count_behind
from amends.projections.clickhouse.blocks import Block
from amends.projections.clickhouse.connections import DatabaseDamaged
from amends.projections.clickhouse.database import Database

_COLUMNS = ["role", "log_id", "topic", "partition", "position", "latest_ms"]
_TOPICS = tuple(topic.value for topic in LEDGER_TOPICS)
_BROKEN_PARTS = (
    "SELECT 1 FROM system.detached_parts "
    "WHERE database = currentDatabase() AND startsWith(reason, 'broken')"
)


class Positions:
    """A position only grows, so the value that this process last saw is a safe lower bound."""

    def __init__(self, database: Database, log_id: str) -> None:
        self._database, self._log_id = database, log_id
        self._known: defaultdict[str, dict[Partition, int]] = defaultdict(dict)
        self._latest: defaultdict[Partition, int] = defaultdict(int)
        self._next_store: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._read_in_session = 0

    def known(self, role: str) -> Offsets:
        return self._known[role]

    def roles(self) -> list[str]:
        return list(self._known)

    def latest_ms(self, partition: Partition) -> int:
        """Return the latest receive time among the projected records, or 0 if it is unknown."""
        return self._latest[partition]

    async def refresh(self) -> None:
        if (session := self._database.lock_session) and session == self._read_in_session:
            return  # Only this process has written since, and `store` has kept the cache current.
        before = {role: dict(known) for role, known in self._known.items()}
        rows = await self._database.rows(
            "SELECT role, log_id, topic, partition, max(position), max(latest_ms) "
            f"FROM positions WHERE topic IN {_TOPICS} GROUP BY ALL"
        )
        stored: defaultdict[str, dict[Partition, int]] = defaultdict(dict)
        for role, log_id, topic, number, position, latest_ms in rows:
            if log_id != self._log_id:
                raise Misuse(
                    f"{self._database} contains the projection of another log ({log_id}). "
                    "Use that log, or another AMENDS_PREFIX."
                )
            stored[role][partition := Partition(Topic(topic), number)] = position
            self._advance(role, partition, position, latest_ms)
        if any(count_behind(known, stored[role]) for role, known in before.items()):
            raise AmendsError(
                f"{self._database} has lost rows that it had stored, as when a backup is "
                "restored. Restart amends: it resumes from the stored rows, and skips nothing."
            )
        # On opening, chDB silently detaches a broken part. The positions still cover those rows.
        if self._database.lock_session and await self._database.rows(_BROKEN_PARTS):
            raise DatabaseDamaged(self._database)
        self._read_in_session = session

    async def store(
        self,
        role: str,
        positions: Offsets,
        after: Sequence[Block] = (),
        latest_ms: Mapping[Partition, int] = {},
    ) -> None:
        """Insert the rows in `after` first, and then the positions.

        A crash between the two repeats the batch. The other order would lose it.
        """
        marks = [(where, at, latest_ms.get(where, 0)) for where, at in positions.items()]
        rows = ([role, self._log_id, *where, at, latest] for where, at, latest in marks)
        await self._database.insert(*after, Block("positions", _COLUMNS).with_rows(rows))
        for mark in marks:
            self._advance(role, *mark)
        self._next_store.pop(role, asyncio.Event()).set()

    async def wait(self, role: str, seconds: float) -> None:
        """Wait until this process stores a position for the role, or until the timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._next_store[role].wait()

    def _advance(self, role: str, partition: Partition, position: int, latest_ms: int) -> None:
        self._known[role][partition] = max(position, self._known[role].get(partition, 0))
        self._latest[partition] = max(latest_ms, self._latest[partition])
