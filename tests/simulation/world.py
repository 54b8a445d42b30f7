"""What all parts of one seed share: the random generator, the clock, the faults and the trace."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from random import Random

from amends.domain.errors import Unavailable
from simulation.loop import PROCESS, Loop

START = datetime(2026, 11, 5, 14, tzinfo=UTC)
PLOTS = 1_000_000  # Seeds that differ by a multiple of this share a plot, but not a timing.
_LONGEST_POLL = 0.25
_SESSION_SECONDS = 2


class Broken(Exception):
    """A promise was broken. `rule` names the auditor's check that failed."""

    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


@dataclass(frozen=True)
class Weather:
    """The probability of each fault. A seed lacks some kinds, so that others get further."""

    latency: float = 0.01  # Seconds, on average.
    poll: float = 3  # The longest that a role sleeps between two polls.
    lag: float = 0.2  # The longest that a batch waits for its Faust agent.
    ambush: float = 0  # At each append of a lease, or of a failure in an incident.
    crash: float = 0  # At each await, as is `freeze`, which suspends the process.
    freeze: float = 0
    stall: float = 0  # At each request to the log or the database, as is `outage`.
    outage: float = 0
    trouble: float = 0  # At each call to the provider.
    bounce: float = 0  # For each undo.
    transaction: float = 0  # Before each append by an agent.
    facts_lost: float = 0  # For each batch of facts.
    split_groups: bool = False  # If true, two deciders and two compensators are active at once.

    @classmethod
    def draw(cls, dice):
        return cls(
            latency=dice.choice([0.01, 0.03, 0.06]),
            poll=dice.choice([0.6, 1.5]),
            lag=dice.choice([0.2, 0.2, 5]),
            ambush=dice.choice([0, 0.3, 0.6]),
            crash=dice.choice([0, 0.0005, 0.002]),
            freeze=dice.choice([0, 0.001, 0.003]),
            stall=dice.choice([0, 0.01, 0.03]),
            outage=dice.choice([0, 0.005, 0.02]),
            trouble=dice.choice([0.1, 0.4, 0.7]),
            bounce=dice.choice([0, 0.2, 0.6]),
            transaction=dice.choice([0, 0, 0.1]),
            facts_lost=dice.choice([0, 0.3, 1]),
            split_groups=dice.random() < 0.5,
        )


class World:
    def __init__(self, seed):
        self.dice, self._plot = Random(seed), seed % PLOTS
        self.loop = Loop(self._interrupt, self._stretch)
        self.weather = Weather.draw(self.plot("weather"))
        self.trace, self.counts = [], Counter()
        self.on_death = lambda process: None
        self.on_rebalance = lambda: None
        self.on_ambush = []

    @property
    def now(self):
        return self.loop.now

    def plot(self, part):
        """Return a separate generator for one part of the plot, which timing then cannot affect."""
        return Random(f"{self._plot} {part}")

    def clock(self):
        return START + timedelta(seconds=self.loop.now)

    def chance(self, probability):
        return self.dice.random() < probability

    def note(self, what, detail="", process=None):
        process = process or PROCESS.get()
        self.counts[what] += 1
        self.trace.append((self.loop.now, process.name if process else "", what, detail))

    def wait(self, shortest, longest):
        return self.loop.pause(self.dice.uniform(shortest, longest))

    def travel(self):
        """Return a future that completes after the network delay of one request or answer."""
        if self.chance(self.weather.stall):
            self.counts["stall"] += 1
            return self.wait(0.3, 3)
        return self.loop.pause(2 * self.weather.latency * self.dice.random())

    def maybe_fail(self, what):
        if self.chance(self.weather.outage):
            self.note("outage", what)
            raise Unavailable(f"{what} failed.")

    def expose(self):
        """Make faults more likely at the next few awaits. They do most harm just after a write."""
        if process := PROCESS.get():
            process.exposed = 8

    def kill(self, process):
        process.is_stopped = process.is_dead = True

    def crash(self, process):
        self.kill(process)
        self.on_death(process)
        self.loop.after(self.dice.uniform(0, _SESSION_SECONDS), self.on_rebalance)

    def _interrupt(self, process):
        weather, roll = self.weather, self.dice.random()
        if process.exposed:
            process.exposed -= 1
            roll /= 8
        if roll < weather.crash:
            self.note("crash", process=process)
            self.crash(process)
        elif roll < weather.crash + weather.freeze:
            seconds = self.dice.choice([1, 4, 12]) * self.dice.uniform(0.5, 1.5)
            self.note("freeze", f"for {seconds:.1f} s", process)
            process.is_stopped = True
            self.loop.after(seconds, self.loop.resume, process)
            # Noted so that the wait for the ledger to settle starts again here.
            self.loop.after(seconds, self.note, "thaw", "", process)
            for after in (_SESSION_SECONDS, seconds):
                self.loop.after(after, self.on_rebalance)

    def _stretch(self, seconds):
        """Lengthen short sleeps, because the roles' empty polls would be most of a seed's cost."""
        if 0 < seconds <= _LONGEST_POLL:
            return self.dice.uniform(seconds, self.weather.poll)
        return seconds
