"""Decides through the log, which is the lock: append, read back, and see whether it counted."""

import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from amends.ledger.actions import Key
from amends.ledger.brakes import Brakes
from amends.ledger.decisions import Decision, Undos
from amends.ledger.entries import Control, PlanSeal, encode_entry, read_entry
from amends.ledger.errors import Unreadable
from amends.ledger.places import DECISIONS, Span, Topic
from amends.projections import incidents, undos
from amends.projections.database import Database
from amends.projections.writer import moment
from amends.streams.log import Log, batched

Rule = Callable[[Decision], Decision | None]


class Journal:
    """Undo states: the projection's, with the log after `position` folded in.

    `undos` is true for the actions that were loaded, and `brakes` once they were, as of the last
    `follow`.
    """

    def __init__(self, log: Log, database: Database, position: int) -> None:
        self._log, self._database, self._position = log, database, position
        self._loaded: set[Key] = set()
        self.undos = Undos()
        self.brakes = Brakes()
        self.plans_end = position  # No plan has been sealed since.
        self.changed: set[Key] = set()  # Grows until its reader empties it.

    def __len__(self) -> int:
        return max(len(self._loaded), len(self.undos))

    @property
    def position(self) -> int:
        return self._position

    async def load(self, keys: Iterable[Key]) -> None:
        missing = [key for key in dict.fromkeys(keys) if key not in self._loaded]
        self.take(await undos.load(self._database, missing))
        self._loaded.update(missing)

    def take(self, stored: Undos) -> Undos:
        """Count as loaded what has been read from the projection since this journal was made."""
        for key, undo in stored.items():
            # At the same seq the projection's came first, since it has the log from its start.
            if undo.seq >= self._seq(key):
                self.undos[key] = undo
        self._loaded.update(stored)
        return stored

    async def load_brakes(self) -> None:
        for offset, control in await incidents.controls(self._database):
            self.brakes.fold(offset, control)
        for offset, failure in await incidents.failures(self._database):
            self.brakes.fold(offset, failure)

    async def follow(self, own: Mapping[bytes, Decision] | None = None) -> set[str]:
        """Read to the end of the log. Returns the nonces of the decisions there that count.

        `own` are messages that need no parsing, since this process has just written them.
        """
        counted = set()
        end = await self._log.end(DECISIONS)
        async for batch in self._log.read(Span(DECISIONS, self._position, end)):
            for record in batch.records:
                with suppress(Unreadable):  # The projector keeps it as a reject.
                    raw = record.value or b""
                    entry = (own and own.get(raw)) or read_entry(raw, moment(record.timestamp))
                    if isinstance(entry, Decision | Control):
                        self.brakes.fold(record.offset, entry)
                    elif isinstance(entry, PlanSeal):
                        self.plans_end = record.offset + 1
                    if isinstance(entry, Decision) and self._fold(entry):
                        counted.add(entry.nonce)
            self._position = batch.end
        return counted

    async def append(self, decisions: Sequence[Decision]) -> list[Decision]:
        """Append decisions that follow loaded states, and return those that count."""
        if not decisions:
            return []
        nonce = secrets.token_hex(8)
        signed = [d.but(nonce=f"{nonce}{n}") for n, d in enumerate(decisions)]
        own = {encode_entry(decision): decision for decision in signed}
        for values in batched(own):
            await self._log.append(Topic.DECISIONS, values)
        counted = await self.follow(own)
        return [decision for decision in signed if decision.nonce in counted]

    async def apply(self, rules: Iterable[tuple[Key, Rule]]) -> None:
        """Apply each action's rules in order. One whose decision loses is asked again."""
        queues: defaultdict[Key, deque[Rule]] = defaultdict(deque)
        for key, rule in rules:
            queues[key].append(rule)
        if queues:
            await self.load(queues)
            await self.follow()
        while queues:
            decisions = []
            for key, queue in list(queues.items()):
                while queue and not (decision := queue[0](self.undos[key])):
                    queue.popleft()
                if queue and decision:
                    decisions.append(decision)
                else:
                    del queues[key]
            for decision in await self.append(decisions):
                queues[decision.key].popleft()

    def _seq(self, key: Key) -> int:
        return self.undos[key].seq if key in self.undos else 0

    def _fold(self, decision: Decision) -> bool:
        self.changed.add(key := decision.key)  # Even if `load` has brought it already.
        counts = decision.seq > self._seq(key)
        if counts:
            self.undos[key] = decision
        return counts
