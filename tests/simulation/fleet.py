"""The simulated processes, which run the real roles and stores and restart when they die."""

import asyncio
import shutil
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from amends.app import wiring
from amends.app.runtime import workers
from amends.app.runtime.faust_jobs import faust_jobs
from amends.app.runtime.jobs import run_caller
from amends.app.settings import Settings
from amends.compensators.executor import Executor
from amends.compensators.registry import CompensatorRegistry
from amends.compensators.transports.python import PythonFunction
from amends.compensators.worker import CompensatorWorker
from amends.domain.roles import STREAM_ROLES, Role
from amends.streams.gate.gate import Gate
from amends.streams.log.protocol import PositionLost
from amends.streams.pipeline import Pipeline
from amends.streams.state.folders import StoreFolders
from amends.streams.state.store import Store
from simulation.loop import PROCESS, Process
from simulation.story import CATALOG, WAIT_TIMEOUT
from simulation.tables import Database, Tables

_ALL = tuple(Role)
_ONE_MACHINE = Settings().model_copy(update={"patience": WAIT_TIMEOUT})
_FLEET = _ONE_MACHINE.model_copy(update={"kafka": "simulated", "clickhouse": "simulated"})
# Each layout lists the roles of each process. Processes on one machine share a store.
_LAYOUTS = [
    (_FLEET, [_ALL, _ALL]),
    (_FLEET, [_ALL, _ALL]),
    (_FLEET, [STREAM_ROLES, (Role.COMPENSATOR,), (Role.COMPENSATOR,)]),
    (_FLEET, [(Role.PROJECTOR,), (Role.DECIDER,), (Role.DECIDER, Role.COMPENSATOR)]),
    (_ONE_MACHINE, [_ALL, _ALL]),
]

# When the worker began the step that led to a call. The call must take account of every event that
# was acknowledged by then.
_STEP_BEGAN = ContextVar("step_began")


class _Audited:
    async def step(self, *, start=True):
        _STEP_BEGAN.set(asyncio.get_running_loop().time())
        await super().step(start=start)
        self._calls.registry.auditor.check_breakers(self._decisions.pauses)


class _Worker(_Audited, CompensatorWorker): ...


class _Executor(_Audited, Executor): ...


class _OnThisLoop(PythonFunction):
    async def _call(self, argument):
        return await self.function(argument, _STEP_BEGAN.get())


class _Registry(CompensatorRegistry):
    """Passes each provider call to the auditor just after amends has made its last check."""

    def __init__(self, provider):
        self._provider, self.auditor = provider, provider.auditor
        super().__init__(CATALOG, None, (), {})

    def attempt(self, tool, undo, *more):
        self.auditor.call_begins(undo, _STEP_BEGAN.get())
        return super().attempt(tool, undo, *more)

    def execute(self, name, task):
        self.auditor.call_begins(task, _STEP_BEGAN.get())
        return super().execute(name, task)

    def _find(self, address, name, key):
        return _OnThisLoop(getattr(self._provider, address.removeprefix("provider:")))


class FragileStore(Store):
    """The real store, with a history of its writes so that a crash can roll them back."""

    async def _open(self):
        await super()._open()
        self._earlier = []

    def write(self, changes):
        self._earlier.append(dict(zip(changes, self.get_many(changes), strict=True)))
        super().write(changes)

    def clear(self):
        super().clear()
        self._earlier = []

    def crash(self, world):
        """Close the store after a crash. It is kept, loses its latest writes, or is deleted."""
        fate = world.dice.choice(["kept", "kept", "falls back", "falls back", "lost"])
        if self._db is not None:
            world.note(f"store {fate}")
            count = world.dice.choice([1, 2, 3, 10, 30]) if fate == "falls back" else 0
            for changes in self._earlier[::-1][:count]:
                super().write(changes)
            if fate == "lost":
                self._db.close()
                shutil.rmtree(self.folder)
        self.close()


@dataclass
class _Ledger(wiring.Ledger):
    fleet: Any = None

    def worker(self, watch=False):
        return _Worker(self.pipeline, self.fleet.registry, self.policy, self.fleet.clock, watch)

    def executor(self, only=None):
        return _Executor(self.pipeline, self.fleet.registry, self.policy, self.fleet.clock, only)


class Fleet:
    def __init__(self, world, log, provider, folder):
        self._world, self._log, self._folder = world, log, folder
        self.tables, self.registry, self.clock = Tables(), _Registry(provider), world.clock
        self._settings, self._layout = world.plot("layout").choice(_LAYOUTS)
        self.command_roles = () if self._settings.is_fleet else _ALL
        self.running = {}  # For each worker's process, its index in the layout.
        self.ledgers = {}  # By process.
        self._started, self._has_executor = 0, False
        world.on_death = self._after_death

    def open(self, own, machine="shared"):
        """Open a ledger for this process. No write asks the gate, so it has no reservations."""
        log, database = self._log, Database(self._world, self.tables)
        stores = StoreFolders(self._folder / machine, are_shared=machine == "shared")
        pipeline = Pipeline(log, database, Gate(log, None, CATALOG), stores, CATALOG, own)
        parts = {"log": log, "database": database, "pipeline": pipeline}
        ledger = _Ledger(settings=self._settings, catalog=CATALOG, fleet=self, **parts)
        self.ledgers[PROCESS.get()] = ledger
        return ledger

    def begin(self, with_executor):
        self._has_executor = with_executor
        for number in range(len(self._layout)):
            self._start(number)

    def close(self, process=None):
        """Close the store of one process, or the stores of all."""
        for each in [process] if process else self.ledgers:
            if ledger := self.ledgers.get(each):
                ledger.pipeline.processor.state.store.close()

    async def _work(self, number):
        """Run a process's roles as `amends worker` does, without the jobs that only monitor."""
        roles, is_fleet = self._layout[number], self._settings.is_fleet
        ledger = self.open((), f"machine-{number}") if is_fleet else self.open(roles)
        callers = [ledger.worker(watch=True)] if Role.COMPENSATOR in roles else []
        callers += [ledger.executor()] if callers and self._has_executor else []
        if is_fleet:
            jobs = faust_jobs(ledger, roles, callers, None)
        else:
            jobs = [
                workers.every_tick(ledger.pipeline.run_own_roles),
                *map(run_caller, callers),
            ]
        try:
            await asyncio.gather(*jobs)
        except PositionLost as error:
            if not any(self._log.cuts.values()):
                raise
            self._world.note("exit", str(error)[:50])  # Its next start refills its store.
            self._world.crash(PROCESS.get())

    def _start(self, number):
        self._started += 1
        roles = "".join(role[0] for role in self._layout[number])
        self.running[process := Process(f"{roles}{number}-{self._started}")] = number
        self._world.loop.start(self._work(number), process)

    def _after_death(self, process):
        if ledger := self.ledgers.get(process):
            ledger.pipeline.processor.state.store.crash(self._world)
        if (number := self.running.pop(process, None)) is not None:
            self._world.loop.after(self._world.dice.uniform(0, 2), self._start, number)
