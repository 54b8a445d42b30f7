"""Generates the events of a fleet of agents, and records them for the final check."""

import itertools
import json
import threading
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from random import Random

from chaos.bank import KEYED, KEYLESS, PROBE


@dataclass
class Events:
    """A set of events, each identified by its action id."""

    actions: set = field(default_factory=set)
    requests: set = field(default_factory=set)
    unreadable: set = field(default_factory=set)

    def add(self, other):
        self.actions |= other.actions
        self.requests |= other.requests
        self.unreadable |= other.unreadable

    def __len__(self):
        return len(self.actions) + len(self.requests) + len(self.unreadable)


@dataclass
class Batch(Events):
    lines: list = field(default_factory=list)

    def write(self, **event):
        self.lines.append(json.dumps(event).encode())


class Agents:
    """The events in `sent` may have reached the log. Those in `acknowledged` must be there."""

    def __init__(self, seed, bank):
        self.sent, self.acknowledged = Events(), Events()
        self.causes = {}  # For each dependant, its cause.
        self.duplicates = self.late_dependants = 0
        self._dice, self._bank, self._lock = Random(seed), bank, threading.Lock()
        self._numbers = itertools.count()
        self._roots, self._lines = deque(maxlen=2000), deque(maxlen=5000)
        self._asked, self._dependants = deque(maxlen=100), deque(maxlen=100)

    def everyday(self, size):
        """Return a batch of mostly plain actions, with two undo requests in a thousand events."""
        shares = {
            self._plain: 953,
            self._duplicate: 30,
            self._dependant: 10,
            self._dependant_of_an_undo: 2,
            self._request: 2,
            self._unreadable: 3,
        }
        with self._lock:
            batch = Batch()
            self._plain(batch)
            for add in self._dice.choices(list(shares), shares.values(), k=size - 1):
                add(batch)
            self._lines += batch.lines
            self.sent.add(batch)
        return batch

    def bad_version(self, size):
        """Return a new version, its action ids and their batch, for a person to undo in bulk."""
        with self._lock:
            batch, version = Batch(), self._name("bad-")
            members = [self._action(batch, prompt_version=version) for _ in range(size)]
            for cause in members[::5]:
                self._dependant(batch, cause)
            self.sent.add(batch)
            self.sent.requests.update(members)
        return version, members, batch

    def probe(self, undone=None):
        """Return a new action's id, a dependant's id, and a batch with both and an undo request.

        The request is for the new action. The dependant's cause is `undone`, or else the new
        action.
        """
        with self._lock:
            batch = Batch()
            name = self._action(batch, self._name(PROBE), KEYED)
            dependant = self._dependant(batch, undone or name)
            self._request(batch, name)
            self.sent.add(batch)
        return name, dependant, batch

    def acknowledge(self, events):
        with self._lock:
            self.acknowledged.add(events)

    def _name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def _action(self, batch, name=None, tool=None, prompt_version="good", **fields):
        name = name or self._name("a")
        batch.actions.add(name)
        batch.write(
            action_id=name,
            tool=tool or self._dice.choice([KEYED, KEYED, KEYLESS]),
            ts=datetime.now(UTC).isoformat(),
            prompt_version=prompt_version,
            args={"order": name},
            amount="12.50",
            currency="EUR",
            **fields,
        )
        return name

    def _plain(self, batch):
        self._roots.append(self._action(batch))

    def _duplicate(self, batch):
        if self._lines:
            batch.lines.append(self._dice.choice(self._lines))
            self.duplicates += 1

    def _dependant(self, batch, cause=None):
        cause = cause or self._dice.choice(
            self._dice.choice([self._roots, self._dependants or self._roots])
        )
        name = self._action(batch, caused_by=cause)
        self.causes[name] = cause
        self._dependants.append(name)
        return name

    def _dependant_of_an_undo(self, batch):
        if self._asked:
            self._dependant(batch, cause := self._dice.choice(self._asked))
            self.late_dependants += cause in self._bank.refunds

    def _request(self, batch, name=None):
        name = name or self._dice.choice(self._roots)
        batch.requests.add(name)
        batch.write(type="undo.requested", action_id=name, request_id=self._name("r"), by="desk")
        self._asked.append(name)

    def _unreadable(self, batch):
        batch.unreadable.add(name := self._name("unreadable"))
        batch.write(action_id=name)  # It names no tool.
