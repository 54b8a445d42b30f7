"""A stand-in for a Faust agent in a Kafka consumer group."""

from amends.domain.offsets import FACTS
from amends.streams.log.protocol import Batch
from simulation.loop import PROCESS


class Agent:
    """Replaces `FaustRole`. It notices a rebalance only between two batches."""

    def __init__(self, name, log, topics, on_batch, resume, stored=None):
        self._world, self._log, self._members = log.world, log, log.groups[name]
        self._on_batch, self._resume = on_batch, resume
        self._partitions = [partition for partition in log.records if partition.topic in topics]
        self._process, self._assigned = PROCESS.get(), []

    def assigned(self):
        return set(self._assigned)

    async def run(self):
        self._members.append(self._process)
        while True:
            change = self._log.next_change(self._partitions)
            if (share := self._share()) != self._assigned:
                self._assigned = []
                await self._world.travel()
                self._log.announce(self._partitions)  # Wake the other members of the group.
                start = await self._resume() if self._resume else self._log.readable()
                self._assigned, positions = share, dict(start)
            for partition in self._assigned:
                positions[partition] = await self._deliver(partition, positions.get(partition, 0))
            await change

    def _share(self):
        """Return this member's partitions. In a split group, every member gets all of them."""
        if self._world.weather.split_groups:
            return self._partitions
        awake = [each for each in self._members if not each.is_stopped]
        return self._partitions[awake.index(self._process) :: len(awake)]

    async def _deliver(self, partition, position):
        """Deliver a partition's new records, and return the new position. Markers are skipped."""
        world, log = self._world, self._log
        start, end = max(position, log.cuts[partition]), log.readable()[partition]
        if records := list(filter(None, log.records[partition][start:end])):
            await (world.wait(0, world.weather.lag) if world.chance(0.3) else world.travel())
            if partition == FACTS and world.chance(world.weather.facts_lost):
                world.note("facts lost")
            else:
                batch = Batch(partition, records[0].offset, records[-1].offset + 1, records)
                await self._on_batch(batch)
        return max(position, end)
