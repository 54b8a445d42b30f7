"""The simulated provider. It records what was really done, honours keys, and fails in many ways."""

import asyncio
from dataclasses import dataclass

from amends.domain.undo.compensation import Accepted, Busy, Failed, Outcome
from simulation.story import CATALOG, TIMEOUT, Effect

_TROUBLES = ["declined", "declined", "busy", "dropped", "reply lost", "reply lost"]
_TROUBLES += ["arrives late", "reply late", "accepted"]


@dataclass(eq=False)
class Refund:
    """An undo of any kind that the provider really made."""

    effect: Effect
    ref: str
    of_hold: bool  # The undo only released a held action, so it does not reverse a commit.
    by: str  # amends, an agent or a person.
    at: float
    key: str | None
    is_in_effect: bool = True


class Provider:
    """Passes each call to `auditor` when it arrives, and each refund before it is made."""

    def __init__(self, world, story):
        self._world, self._story = world, story
        self._troubles, self._bounces = world.plot("troubles"), world.plot("bounces")
        self.auditor = None
        self.refunds, self.runs = [], []
        self.unfinished = 0
        self._answered = {}  # By idempotency key.

    def refunds_in_effect(self, effect):
        return [each for each in self.refunds if each.effect is effect and each.is_in_effect]

    def is_undone(self, effect, status=None):
        is_held = (status or effect.status) != "committed"
        return any(is_held or not each.of_hold for each in self.refunds_in_effect(effect))

    async def undo(self, call, departure):
        return await self._send(self._undo, call, departure)

    async def run(self, call, departure):
        return await self._send(self._run, call, departure)

    async def look(self, action, departure):
        await self._world.travel()
        self._world.maybe_fail("inspect")
        effect = self._story.effect_of[action["action_id"]]
        found = {"undone": self.is_undone(effect, action["status"])}
        if found["undone"]:
            refund = min(self.refunds_in_effect(effect), key=lambda each: each.of_hold)
            found |= {"ref": refund.ref, "outcome": "cancelled" if refund.of_hold else "reversed"}
        await self._world.travel()
        return found

    def undo_elsewhere(self, effect):
        """Have an agent undo the effect without amends, and report that undo."""
        if effect.status == "committed" and not self.is_undone(effect):
            self._story.report(effect, "reversed", self._refund(effect, False, "an agent").ref)

    def undo_by_hand(self, effect):
        if not self.is_undone(effect, "committed"):
            self._refund(effect, False, "a person")

    async def _send(self, act, call, departure):
        """Send a call. Once sent, the call arrives even if its caller is killed or times out."""
        world = self._world
        world.expose()
        await asyncio.sleep(0)
        self.unfinished += 1
        answer = await asyncio.shield(world.loop.start(self._serve(act, call, departure)))
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def _serve(self, act, call, departure):
        world, effect = self._world, self._story.effect_of[call.action["action_id"]]
        trouble = self._troubles.choice(_TROUBLES)
        how = trouble if self._troubles.random() < world.weather.trouble else "fine"
        await (world.wait(TIMEOUT, 4 * TIMEOUT) if how == "arrives late" else world.travel())
        world.note(f"call {how}", f"{call.verb} {call.action['action_id']} key={call.key[:6]}")
        self.auditor.call_arrives(effect, call, is_refused=how in ("declined", "busy"))
        if self._comes_too_late(effect, call):
            how, answer = "declined", Failed()
        elif how in ("declined", "busy", "dropped"):
            answer = {"declined": Failed(), "busy": Busy(), "dropped": ConnectionError()}[how]
        else:
            answer = act(effect, call, departure)
        if how == "accepted" and call.verb == "reverse":
            self._story.report(effect, "reversed", answer.ref)
            answer = Accepted(answer.ref)
        await (world.wait(TIMEOUT, 4 * TIMEOUT) if how == "reply late" else world.travel())
        self.unfinished -= 1
        return ConnectionError() if how == "reply lost" else answer

    def _comes_too_late(self, effect, call):
        """Return whether to decline the call, because a payout cannot both run and be cancelled.

        Any other held action may be both cancelled and committed. Its agent then reports the
        commit.
        """
        if call.verb == "execute":
            return effect not in self.runs and bool(self.refunds_in_effect(effect))
        return call.verb == "cancel" and effect in self.runs

    def _undo(self, effect, call, departure):
        if not (CATALOG.tool(effect.tool).idempotent and call.key in self._answered):
            self.auditor.amends_refunds(effect, call, departure)
            refund = self._refund(effect, call.verb == "cancel", "amends", call.key)
            self._answered[call.key] = Outcome(ref=refund.ref)
        return self._answered[call.key]

    def _run(self, effect, call, departure):
        if call.key not in self._answered:
            self.auditor.amends_runs(effect)
            self.runs.append(effect)
            effect.status = "committed"
            self._answered[call.key] = Outcome(ref=f"run{len(self.runs)}")
        return self._answered[call.key]

    def _refund(self, effect, of_hold, by, key=None):
        world = self._world
        refund = Refund(effect, f"re{len(self.refunds) + 1}", of_hold, by, world.now, key)
        self.refunds.append(refund)
        world.note(f"refund by {by}", f"{refund.ref} of {effect}{' (its hold)' * of_hold}")
        if by != "a person" and not of_hold and self._bounces.random() < world.weather.bounce:
            self.unfinished += 1
            world.loop.after(self._bounces.uniform(0, 4), self._bounce, refund)
        return refund

    def _bounce(self, refund):
        refund.is_in_effect = False
        self.unfinished -= 1
        self._world.note("bounce", refund.ref)
        for _ in range(self._bounces.choice([1, 1, 2])):
            self._story.report(refund.effect, "failed", refund.ref)
