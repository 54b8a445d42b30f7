"""How far each role has come in each partition of the log."""

from collections import defaultdict
from collections.abc import Sequence

from amends.ledger.errors import Misuse
from amends.ledger.places import Offsets, Partition, Topic
from amends.projections.blocks import Block
from amends.projections.database import Database


class Positions:
    """A position only grows, so what this process last saw is a safe lower bound."""

    def __init__(self, database: Database, log_id: str) -> None:
        self._database, self._log_id = database, log_id
        self._known: defaultdict[str, dict[Partition, int]] = defaultdict(dict)
        self._read_in_turn = 0

    def known(self, role: str) -> Offsets:
        return self._known[role]

    async def refresh(self) -> None:
        if (turn := self._database.turn) and turn == self._read_in_turn:
            return  # Only this process has written since, and it has done so through `store`.
        rows = await self._database.rows(
            "SELECT role, log_id, topic, partition, max(position) FROM positions GROUP BY ALL"
        )
        for role, log_id, topic, number, position in rows:
            if log_id != self._log_id:
                raise Misuse(
                    f"{self._database} holds the projection of another log ({log_id}). "
                    "Use that log, or another AMENDS_PREFIX."
                )
            self._raise(role, Partition(Topic(topic), number), position)
        self._read_in_turn = turn

    async def store(
        self, role: str, partition: Partition, position: int, after: Sequence[Block] = ()
    ) -> None:
        """Store a position `after` the rows that lead up to it.

        A crash between the two repeats the batch. The other order would lose it.
        """
        await self.store_all(role, {partition: position}, after)

    async def store_all(self, role: str, positions: Offsets, after: Sequence[Block] = ()) -> None:
        block = Block("positions", ["role", "log_id", "topic", "partition", "position"])
        rows = ([role, self._log_id, *partition, at] for partition, at in positions.items())
        await self._database.insert(*after, block.of(rows))
        for partition, position in positions.items():
            self._raise(role, partition, position)

    def _raise(self, role: str, partition: Partition, position: int) -> None:
        self._known[role][partition] = max(position, self._known[role].get(partition, 0))
