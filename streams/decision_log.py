"""Uses the log as a lock: append a decision, read it back, and see whether it counted."""

import asyncio
import secrets
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from amends.domain.actions.action import Key
from amends.domain.incidents.pauses import Pauses
from amends.domain.offsets import DECISIONS, Span, Topic
from amends.domain.undo.decisions import Decision
from amends.domain.undo.entries import UndoControl, encode_entry, read_entry
from amends.streams.log.protocol import Log, batched, split_batch
from amends.streams.state import index
from amends.streams.state.state import State
from amends.streams.state.updates import apply_decisions
from amends.streams.state.views import StoredUndos

Rule = Callable[[Decision], Decision | None]
Rules = Iterable[tuple[Key, Rule]]


class DecisionLog:
    """Use only while the store is open. `undos` and `pauses` are as of the last `follow`."""

    def __init__(self, log: Log, state: State) -> None:
        self._log, self._state = log, state
        self.listeners: list[Callable[[], None]] = []  # Each is called after new decisions.
        self.undos = StoredUndos(state)
        self.leases_seen = 0  # How many `started` decisions, by any worker, this has applied.
        self.pauses, self._pauses_at = Pauses(), 0
        self._has_counted: dict[str, bool] = {}  # For each append in progress, by nonce.
        self._reading = asyncio.Lock()

    @property
    def position(self) -> int:
        return self._state.offset(DECISIONS)

    async def follow(self, end: int | None = None) -> None:
        """Apply the decisions topic to the store, up to `end` or else to the topic's end."""
        end = await self._log.end(DECISIONS) if end is None else end
        if end > self.position:
            async with self._reading:
                async for batch in self._log.read(Span(DECISIONS, self.position, end)):
                    for part in split_batch(batch):
                        self._on_applied(apply_decisions(self._state, part))
                        await asyncio.sleep(0)
        self._read_pauses()

    async def append(self, decisions: Sequence[Decision]) -> list[Decision]:
        """Append decisions, and return those that count: the first in the log for their `seq`."""
        if not decisions:
            return []
        nonce = secrets.token_hex(8)
        signed = [decision.replace(nonce=f"{nonce}{n}") for n, decision in enumerate(decisions)]
        self._has_counted |= {decision.nonce: False for decision in signed}
        try:
            for values in batched(map(encode_entry, signed)):
                await self._log.append(Topic.DECISIONS, values)
            await self.follow()
            return [decision for decision in signed if self._has_counted[decision.nonce]]
        finally:
            for decision in signed:
                del self._has_counted[decision.nonce]

    async def apply(self, rules: Rules) -> None:
        """Apply each action's rules in order. A rule whose decision loses a race is run again."""
        queues: defaultdict[Key, deque[Rule]] = defaultdict(deque)
        for key, rule in rules:
            queues[key].append(rule)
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

    def _read_pauses(self) -> None:
        """Read from the store, because another process may have applied part of the log."""
        if self._pauses_at < self.position:
            for offset, raw in self._state.store.scan(
                index.PAUSES, index.by_offset(self._pauses_at)
            ):
                if isinstance(entry := read_entry(raw), Decision | UndoControl):
                    self.pauses.apply(int.from_bytes(offset), entry)
            self._pauses_at = self.position

    def _on_applied(self, counted: Iterable[Decision]) -> None:
        for decision in counted:
            self.leases_seen += decision.event == "started"
            if decision.nonce in self._has_counted:
                self._has_counted[decision.nonce] = True
        self._read_pauses()
        for listener in self.listeners:
            listener()


class NotActive(Exception):
    """A rule has yielded a decision, which only the active decider may append."""


class Writer(NamedTuple):
    """Appends the active decider's decisions. For a standby, it raises NotActive instead."""

    decisions: DecisionLog
    is_active: bool

    def check_is_active(self) -> None:
        if not self.is_active:
            raise NotActive

    async def apply(self, rules: Rules) -> None:
        if self.is_active:
            await self.decisions.apply(rules)
        elif any(rule(self.decisions.undos[key]) for key, rule in rules):
            raise NotActive
