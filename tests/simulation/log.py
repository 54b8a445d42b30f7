"""A log in memory, which shows every delay and failure that the `Log` protocol allows."""

import asyncio
import json
import re
from collections import Counter, defaultdict
from types import SimpleNamespace

from amends.domain.errors import Unavailable
from amends.domain.offsets import FACTS, Partition, Topic
from amends.streams.log.protocol import Batch, PlainRecord, PositionLost
from simulation.loop import end_early

PARTITIONS = dict.fromkeys(Topic, 1) | {Topic.ACTIONS: 3}
_FAILURE = re.compile(rb'"state":"(failed|unknown)"')
_OF_AGENTS = (Topic.ACTIONS, Topic.UNDOS)


class Log:
    id = "simulated"
    keys = SimpleNamespace(decrypt=lambda batch: asyncio.sleep(0, batch))  # Nothing is encrypted.

    def __init__(self, world):
        self.world = world
        # An offset that a transaction's marker or aborted record has used contains None.
        self.records = {
            Partition(topic, n): [] for topic, count in PARTITIONS.items() for n in range(count)
        }
        self.cuts = Counter()  # The first offset of each partition that retention has left.
        self.groups = defaultdict(list)  # The member processes of each consumer group.
        self.on_record = lambda partition, record: None
        self._ambushed, self._transactions, self._readers = {}, {}, defaultdict(list)
        world.on_rebalance = lambda: self.announce(self.records)

    async def append(self, topic, values):
        world = self.world
        partition = Partition(topic, world.dice.randrange(PARTITIONS[topic]))
        world.expose()
        is_lease = b'"event":"started"' in values[0]
        if is_lease or (b'"incident":' in values[0] and _FAILURE.search(values[0])):
            await self._maybe_ambush(json.loads(values[0])["action_id"])
        await world.travel()
        if world.chance(3 * world.weather.outage):
            self._go_wrong(partition, values)
        if topic in _OF_AGENTS and world.chance(world.weather.transaction):
            self._open_transaction(partition)
        self._store(partition, values)
        if is_lease and world.chance(0.7):
            end_early(self._ambushed.values())
        await world.travel()

    async def create_facts_topic(self): ...

    async def starts(self):
        return {partition: self.cuts[partition] for partition in self.records if partition != FACTS}

    async def ends(self):
        return await self._answer({p: end for p, end in self.readable().items() if p != FACTS})

    async def acknowledged(self):
        return await self._answer({p: len(all_) for p, all_ in self.records.items() if p != FACTS})

    async def end(self, partition):
        return await self._answer(self._transactions.get(partition, len(self.records[partition])))

    async def read(self, span):
        partition, start, dice = span.partition, span.start, self.world.dice
        assert span.end <= max(start, self.readable()[partition]), f"{span} cannot be read yet"
        while start < span.end:
            if start < self.cuts[partition]:
                raise PositionLost(partition, start)
            end = span.end if dice.random() < 0.7 else dice.randint(start + 1, span.end)
            records = list(filter(None, self.records[partition][start:end]))
            yield await self._answer(Batch(partition, start, end, records))
            start = end

    def readable(self):
        return {p: len(records) for p, records in self.records.items()} | self._transactions

    def cut(self, positions):
        """Delete the agents' records before these positions, as retention would."""
        self.world.note("retention")
        self.cuts |= Counter({p: at for p, at in positions.items() if p.topic in _OF_AGENTS})

    def next_change(self, partitions):
        """Return a future that completes when these partitions get records or are rebalanced."""
        future = self.world.loop.create_future()
        for partition in partitions:
            self._readers[partition].append(future)
        return future

    def announce(self, partitions):
        for partition in partitions:
            end_early(self._readers.pop(partition, ()))

    def _open_transaction(self, partition):
        """Open another producer's transaction, which hides later records until it is aborted."""

        def abort():
            del self._transactions[partition]
            self.records[partition].append(None)
            self.world.note("transaction ends", str(partition))
            self.announce([partition])

        if partition not in self._transactions:
            self.world.note("transaction", str(partition))
            self._transactions[partition] = len(self.records[partition])
            self.records[partition].append(None)
            self.world.loop.after(self.world.dice.uniform(0.5, 6), abort)

    async def _answer(self, answer):
        """Return the answer after a delay, in which it may go out of date, or else fail."""
        await self.world.travel()
        self.world.maybe_fail("reading the log")
        return answer

    async def _maybe_ambush(self, name):
        """Sometimes delay a decision's append, so that competing events can overtake it."""
        world, rival = self.world, self._ambushed.get(name)
        if rival and not rival.done() and world.chance(0.7):
            world.note("append lost", f"a second decision on {name}")
            raise Unavailable("The append was lost.")
        if world.chance(world.weather.ambush):
            world.note("ambush", name)
            world.loop.after(0, world.dice.choice(world.on_ambush))
            self._ambushed[name] = world.wait(0.2, 7)
            await self._ambushed[name]

    def _go_wrong(self, partition, values):
        world = self.world
        how = world.dice.choice(["lost", "cut short", "unacknowledged", "late", "repeated"])
        world.note(f"append {how}", str(partition))
        if how == "cut short":
            self._store(partition, values[: world.dice.randrange(len(values))])
        elif how == "late":
            world.loop.after(world.dice.uniform(0, 3), self._store, partition, values)
        elif how != "lost":
            self._store(partition, values)
        if how != "repeated":
            raise Unavailable(f"The append was {how}.")

    def _store(self, partition, values):
        records, received = self.records[partition], int(self.world.clock().timestamp() * 1000)
        for value in values:
            records.append(PlainRecord(len(records), received, value))
            self.on_record(partition, records[-1])
        self.announce([partition])
