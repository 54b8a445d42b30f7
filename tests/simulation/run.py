"""Plays one seed: a phase with faults, a phase to settle in, an audit, and a rebuild."""

import traceback
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from amends.app.runtime import workers
from amends.domain.offsets import Partition, Topic
from amends.domain.roles import Role
from amends.streams.log.protocol import PositionLost
from simulation import seams
from simulation.auditor import Auditor
from simulation.closing import Closing, as_rows
from simulation.fleet import Fleet
from simulation.log import Log
from simulation.people import People
from simulation.provider import Provider
from simulation.safeguards import SAFEGUARDS
from simulation.story import SECONDS, WAIT_TIMEOUT, Story
from simulation.tables import Tables
from simulation.world import Broken, Weather, World

_QUIET_SECONDS = WAIT_TIMEOUT.total_seconds() + 6  # Longer than any role waits.
_LONGEST_SECONDS = 600
_IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


@dataclass
class Result:
    rule: str | None  # The auditor's rule that was broken, if any.
    problem: str | None
    counts: Counter
    trace: list
    tables: Tables  # The tables as they were before the rebuild.

    def lines(self):
        return [f"{at:8.3f}  {who:<12} {what:<20} {more}" for at, who, what, more in self.trace]


def play(seed, *without):
    """Play a seed, with the safeguards that `without` names switched off."""
    world, rule, problem = World(seed), None, None
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(prefix="amends-seed-", dir=_IN_MEMORY))
        stack.enter_context(seams.inside(world))
        for safeguard in without:
            stack.enter_context(SAFEGUARDS[safeguard]())
        run = _Run(world, Path(folder))
        tables = run.fleet.tables
        try:
            world.loop.run(run.play())
        except Broken as error:
            rule, problem = error.rule, str(error)
        except Exception:
            rule, problem = "error", traceback.format_exc()
        finally:
            run.fleet.close()
    return Result(rule, problem, world.counts, world.trace, tables)


def outcome(seed, without=()):
    """Play a seed, and return the seed, its problem or None, and the counts of what happened."""
    result = play(seed, *without)
    return seed, result.problem, result.counts


class _Run:
    def __init__(self, world, folder):
        self.world, self.log = world, Log(world)
        self.story = Story(world, self.log)
        self.provider = Provider(world, self.story)
        self.auditor = self.provider.auditor = Auditor(world, self.story, self.provider)
        self.log.on_record = self.auditor.record.add
        self.fleet = Fleet(world, self.log, self.provider, folder)
        self.people = People(world, self.story, self.provider, self.fleet, self.auditor)
        self.has_proposals = any(effect.tool == "payout" for effect in self.story.effects)

    async def play(self):
        self.world.note("storm", str(self.world.weather))
        self.fleet.begin(with_executor=self.has_proposals)
        self.story.begin(self.provider)
        self.people.begin()
        if (dice := self.world.plot("retention")).random() < 0.15:
            self.world.loop.after(dice.uniform(2, SECONDS), self.cut_the_log)
        await self.world.loop.pause(SECONDS + 4)

        self.world.note("calm")
        self.world.weather = Weather()
        self.world.on_rebalance()
        await self.settle()
        await self.audit()
        for process in self.fleet.running:
            self.world.kill(process)
        await self.rebuild()

    def cut_the_log(self):
        """Delete the events that the projector has stored, even if a store or the decider lags."""
        stored = self.fleet.tables.positions.items()
        own = (row for row in stored if row[0][0] == Role.PROJECTOR)
        self.log.cut({Partition(Topic(topic), n): at for (*_, topic, n), (at, _) in own})

    async def settle(self):
        """Wait until nothing has happened for longer than any role waits."""
        world = self.world
        while world.now < world.trace[-1][0] + _QUIET_SECONDS or self.is_busy():
            if world.now > _LONGEST_SECONDS:
                raise Broken("unsettled", "the faults have long stopped, and it goes on")
            await self.people.release_pauses()
            await world.loop.pause(2)

    def is_busy(self):
        is_frozen = any(process.is_stopped for process in self.fleet.running)
        return is_frozen or self.story.unsent or self.provider.unfinished or self.people.are_busy

    async def audit(self):
        closing = Closing(self.story, self.provider, self.auditor, self.log, self.fleet.tables)
        closing.audit()
        for process in self.fleet.running:
            processor = self.fleet.ledgers[process].pipeline.processor
            if processor.state.store.times_opened:
                with suppress(PositionLost):  # It would exit, and be filled at its next start.
                    async with processor.open_state() as state:
                        await processor.reach(await self.log.ends())
                        closing.audit_store(process.name, state)

    async def rebuild(self):
        """Throw the tables and the stores away, and let every role replay the log."""
        self.world.note("rebuild")
        old, before = self.fleet.tables, (self.auditor.record.decisions, self.auditor.calls)
        new = self.fleet.tables = Tables()
        self.log.cuts.clear()
        ledger = self.fleet.open(tuple(Role), "new")
        await workers.run_until_idle(ledger, ledger.worker(watch=True))
        if self.has_proposals:
            await workers.run_until_idle(ledger, ledger.executor())
        if (self.auditor.record.decisions, self.auditor.calls) != before:
            raise Broken("replay decides", "a replay of the log has added to it")
        if as_rows(new.actions.values()) != as_rows(old.actions.values()):
            raise Broken("replay differs", "a new projection gives other answers")
