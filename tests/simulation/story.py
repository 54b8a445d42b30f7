"""What a seed's agents do and report. The auditor takes this as the truth."""

import json
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unavailable
from amends.domain.offsets import Topic
from simulation.loop import end_early
from simulation.world import START

SECONDS = 16  # Agents and people begin all that they do within this time.
WAIT_TIMEOUT = timedelta(seconds=10)
TIMEOUT = 2
_UNDONE = {"undo": "provider:undo", "timeout": f"{TIMEOUT}s", "deadline": "12s"}
_TOOLS = {
    "charge": {"class": 3, **_UNDONE},
    "wire": {"class": 3, "idempotent": False, **_UNDONE},
    "book": {"class": 2, "inspect": "provider:look", "recheck": "3s", **_UNDONE},
    "payout": {"class": 3, "run": "provider:run", "delay": "3s", **_UNDONE},
    "note": {"class": 1},
}
CATALOG = Catalog.model_validate({"tools": _TOOLS})


class _Cast(NamedTuple):
    """The choices for one seed. With few effects, all commands and faults hit the same one."""

    effects: list[int]
    tools: list[str]
    ids: list[int]  # How many ids an effect has.


_CASTS = [
    _Cast([2, 3, 4], [*_TOOLS, "charge"], [1, 1, 2, 3]),
    _Cast([2, 3, 4], [*_TOOLS, "charge"], [1, 1, 2, 3]),
    _Cast([1], ["charge", "wire", "book"], [1, 2]),
    _Cast([1], ["charge", "wire"], [2, 3]),
    _Cast([1, 2], ["payout"], [1]),
]


@dataclass
class Effect:
    """One change in the outside world, and the action ids under which it is reported."""

    tool: str
    ids: list[str]
    fields: dict  # The fields that all of its reports have.
    at: float
    status: str  # The true status, at the provider.
    causes: list[str]  # Named by its reports, or else inferred from a ref in its args.

    def __str__(self):
        return "/".join(self.ids)


@dataclass
class Sent:
    event: dict
    acknowledged: float = float("inf")


class Story:
    def __init__(self, world, log):
        self._world, self._log, self._dice = world, log, world.plot("story")
        self.sent, self.effects = [], []
        self.unsent, self._delays = 0, []
        self._cast = self._dice.choice(_CASTS)
        for number in range(self._dice.choice(self._cast.effects)):
            self.effects.append(self._invent(number))
        self.effect_of = {name: effect for effect in self.effects for name in effect.ids}

    def begin(self, provider):
        dice = self._dice
        self._world.on_ambush += [self.hurry, self.hurry]
        for effect in self.effects:
            at = effect.at
            (self._propose if effect.tool == "payout" else self._act)(effect, at)
            for name in effect.ids:
                if dice.random() < 0.7:
                    self._request(effect, name, at + dice.uniform(-1, 6))
            if dice.random() < 0.15:
                self._update(dice.choice(effect.ids), at + dice.uniform(0, 5), observed_by=["kim"])
            if dice.random() < 0.2 and effect.tool != "payout":
                self._world.loop.after(at + dice.uniform(0, 10), provider.undo_elsewhere, effect)
        if dice.random() < 0.3:
            self.send({"action_id": "unreadable", "ts": "yesterday"}, dice.uniform(0, SECONDS))
        if (late := self._world.plot("latecomer")).random() < 0.5:
            self._world.loop.after(late.uniform(10, SECONDS + 4), self._come_late, late)

    def send(self, event, after=0.0):
        """Send an event after a random delay and sometimes twice, so events overtake each other."""
        dice = self._dice
        for _ in range(dice.choice([1, 1, 1, 2])):
            self.unsent += 1
            delay = dice.choice([0.1, 0.1, 2, 8]) * dice.random()
            self._world.loop.start(self._deliver(event, max(0, after) + delay))

    def hurry(self):
        """Deliver all delayed events at once."""
        end_early(self._delays)

    def report(self, effect, outcome, ref):
        ts = self._world.clock().isoformat()
        fields = {"action_id": self._dice.choice(effect.ids), "outcome": outcome, "ref": ref}
        self.send({"type": "undo.reported", **fields, "ts": ts})

    def _invent(self, number):
        dice = self._dice
        tool = dice.choice(self._cast.tools)
        duplicates = 1 if tool == "payout" else dice.choice(self._cast.ids)
        ids = [f"{tool}{number}{letter}" for letter in "abc"[:duplicates]]
        fields = {"tool": tool, "args": {"n": number}, "call_id": f"call{dice.randrange(3)}"}
        fields |= {"prompt_version": dice.choice(["v1", "v2", "v2"])}
        if tool != "payout":
            fields[dice.choice(["idempotency_key", "external_ref"])] = f"e{number}"
        if dice.random() < 0.2:
            fields["target"] = "account"
        earlier = [name for effect in self.effects[-2:] for name in effect.ids]
        causes = [dice.choice(earlier)] if earlier and dice.random() < 0.5 else []
        at = dice.uniform(0, 3)
        cause = next((effect for effect in self.effects if {*effect.ids} & {*causes}), None)
        ref = cause and cause.status != "failed" and cause.fields.get("external_ref")
        if ref and dice.random() < 0.6:
            fields |= {"args": {"n": number, "of": ref}, "call_id": cause.fields["call_id"]}
            at = cause.at + dice.uniform(1, 2)
        else:
            fields["caused_by"] = causes
        status = dice.choice(["committed"] * 5 + ["held"] * 3 + ["failed"])
        return Effect(tool, ids, fields, at, "held" if tool == "payout" else status, causes)

    def _come_late(self, dice):
        """Report a new id or a new dependant of an effect, which may already be undone."""
        effect = dice.choice(self.effects)
        if effect.status != "committed" or effect.tool == "payout":
            return
        if dice.random() < 0.5:
            effect.ids.append(name := f"{effect.ids[0][:-1]}z")
        else:
            name, causes = "late", [dice.choice(effect.ids)]
            fields = {"tool": "note", "call_id": "late", "caused_by": causes}
            effect = Effect("note", [name], fields, self._world.now, "committed", causes)
        self.effect_of[name] = effect
        self.send(self._report_of(effect, name, effect.at) | {"status": "committed"})

    def _act(self, effect, at):
        dice, course = self._dice, effect.status
        for n, name in enumerate(effect.ids):
            report = self._report_of(effect, name, at + dice.random())
            if dice.random() < 0.2:
                self.send(report | {"status": "started"}, at)
            self.send(report | {"status": course}, at + (n and dice.uniform(0, 10)))
        # A lapsed id is no duplicate of any other, because a new held action may reuse its key.
        ends = ["committed", "committed", None, *["lapsed"] * 2 * (len(effect.ids) == 1)]
        if course == "held" and (end := dice.choice(ends)):
            self._world.loop.after(at + dice.uniform(1, 10), self._end_hold, effect, end)

    def _end_hold(self, effect, status):
        effect.status = status
        for name in effect.ids:
            self._update(name, 0, status=status)

    def _propose(self, effect, at):
        self.send(self._report_of(effect, effect.ids[0], at) | {"type": "action.proposed"}, at)

    def _report_of(self, effect, name, at):
        ts = (START + timedelta(seconds=at)).isoformat()
        return {"action_id": name, "ts": ts, **effect.fields}

    def _update(self, name, at, **changes):
        self.send({"type": "action.updated", "action_id": name, **changes}, at)

    def _request(self, effect, name, at):
        call = {"call_id": effect.fields["call_id"]}
        wrong = {"action_id": name, "call_id": "another"}
        asked = self._dice.choice([{"action_id": name}] * 5 + [call, wrong])
        self.send({"type": "undo.requested", **asked}, at)

    async def _deliver(self, event, delay):
        world = self._world
        self._delays.append(world.loop.pause(delay))
        await self._delays[-1]
        is_undo = event.get("type", "").startswith("undo.")
        topic = Topic.UNDOS if is_undo and world.chance(0.5) else Topic.ACTIONS
        self.sent.append(sent := Sent(event))
        while True:
            try:
                await self._log.append(topic, [json.dumps(event).encode()])
                break
            except Unavailable:
                await world.wait(0, 1)
        sent.acknowledged = world.now
        self.unsent -= 1
        world.note("event", " ".join(f"{k}={v}" for k, v in event.items() if k != "ts" and v))
