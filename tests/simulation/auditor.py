"""Checks each provider call and each answer against what agents sent and the provider did."""

from datetime import datetime
from itertools import pairwise

from simulation.record import Record
from simulation.story import CATALOG, TIMEOUT
from simulation.world import Broken

_STATUSES = ["started", "held", "lapsed", "failed", "committed"]
_GRACE = 2


class Auditor:
    def __init__(self, world, story, provider):
        self._world, self._story, self._provider = world, story, provider
        self.record = Record(world)
        self.calls = 0
        self._leases_used = set()
        self._leases = {}  # The lease of each provider call.
        self._keyless_calls = set()

    def events_about(self, names, before=float("inf")):
        """Return the events about these ids that the log had acknowledged before that time."""
        return [
            sent.event
            for sent in self._story.sent
            if sent.event.get("action_id") in names and sent.acknowledged < before
        ]

    def status(self, name, before=float("inf")):
        """Return the action's most advanced reported status, or None if it had not arrived."""
        events = self.events_about([name], before)
        if not any("tool" in event for event in events):
            return None
        return max((e.get("status", "held") for e in events if _has_status(e)), key=_STATUSES.index)

    def was_asked(self, effect):
        by_agent = any(
            event["action_id"] in effect.ids and event.get("call_id") != "another"
            if "action_id" in event
            else event["call_id"] == effect.fields["call_id"]
            for event in (sent.event for sent in self._story.sent)
            if event.get("type") == "undo.requested"
        )
        return by_agent or any(
            plan.get("verdict") in (None, "approve", "retry") and not plan["review"]
            for plan in self.record.plans_for(effect)
        )

    def call_begins(self, call, step_began):
        """Check a call just after amends' last check. amends cannot see later events."""
        name = call.action["action_id"]
        effect = self._story.effect_of[name]
        self.calls += 1
        self._world.note("attempt", f"{call.verb} {name} key={call.key[:6]}")
        lease = self._leases[_name_of(call)] = self._lease_of(effect, call)
        allowed = TIMEOUT * (3 if CATALOG.tool(effect.tool).inspect else 1) + _GRACE
        if (self._world.clock() - datetime.fromisoformat(lease["at"])).total_seconds() > allowed:
            raise Broken("late call", f"{name} is called after another worker may have given it up")
        if call.verb == "execute":
            self._check_not_withdrawn(effect, step_began)
            return
        if not self.was_asked(effect):
            raise Broken("unasked", f"nobody has asked to undo {effect}")
        self._check_pauses(lease)
        self._check_plan(lease)
        self._check_key(lease)
        self._check_fresh(effect, call, step_began)

    def call_arrives(self, effect, call, is_refused):
        """Check that a tool that takes no key gets no second call after one that may have acted."""
        if CATALOG.tool(effect.tool).idempotent:
            return
        if str(effect) in self._keyless_calls:
            raise Broken("keyless call repeated", f"an earlier call may have undone {effect}")
        if not is_refused:
            self._keyless_calls.add(str(effect))

    def amends_refunds(self, effect, call, step_began):
        """Check a refund that is about to be made: no other undo of its effect may be in effect."""
        for earlier in self._provider.refunds_in_effect(effect):
            if earlier.of_hold != (call.verb == "cancel"):
                continue
            if not (excuse := self._excuse(earlier, self._leases[_name_of(call)], step_began)):
                raise Broken("undone twice", f"{earlier.ref} of {effect} by {earlier.by} remains")
            self._world.note(f"twice, {excuse}", f"{earlier.ref} by {earlier.by} remains too")

    def amends_runs(self, effect):
        if effect in self._provider.runs:
            raise Broken("run twice", f"{effect} has run already")

    def check_breakers(self, pauses):
        for incident, breakers in pauses._breakers.items():
            for key, offset in (each for b in breakers.values() for each in b.failures.items()):
                if not any(each["offset"] == offset for each in self.record.counted[key.action_id]):
                    raise Broken("false alarm", f"{incident} counts a failure that lost its seq")

    def answer_given(self, asked, as_of, found):
        """Check that an answer that calls itself fresh has all that was acknowledged beforehand."""
        found = {key.action_id: action.status for key, action in found.items()}
        for name in self._story.effect_of if not as_of["behind"] else ():
            sent, seen = self.status(name, before=asked), found.get(name)
            if sent and (not seen or _STATUSES.index(seen) < _STATUSES.index(sent)):
                raise Broken("stale answer", f"{name} was {sent}, and a fresh answer says {seen}")

    def is_mistaken_for_another(self, refund):
        """Return whether amends took the failure of an agent's undo for the failure of this refund.

        That happens if the failure is reported after amends has made its call and before amends has
        a ref for the call. Nothing then says which undo is meant, so the mistake is allowed.
        """
        theirs = {each.ref for each in self._provider.refunds if each.by == "an agent"}
        for name in refund.effect.ids:
            for before, after in pairwise(self.record.counted[name]):
                is_ours = before.get("attempt", {}).get("key") == refund.key
                is_failed = (after["event"], after["state"]) == ("reported", "failed")
                known = {*before["dead_refs"], *before["said_refs"]}
                meant = theirs & {*after["dead_refs"]} - known
                if is_ours and is_failed and meant and before.get("ref") != refund.ref:
                    return True
        return False

    def warned_in_effect_at(self, refund):
        """Return when the ledger first warned that amends' refund may still be in effect, or None.

        The ledger has to call the undo failed if an agent reports the failure of another undo of
        the same effect. The warning counts only if there was such a report.
        """
        leases = (c for c in self._leases.values() if c.get("attempt", {}).get("key") == refund.key)
        others = {each.ref for each in self._provider.refunds if each is not refund}
        others -= {*min(leases, key=lambda lease: lease["offset"])["dead_refs"]}
        events = (sent.event for sent in self._story.sent)
        failures = (e for e in events if e.get("outcome") == "failed" and e["ref"] in others)
        if not any(failure["action_id"] in refund.effect.ids for failure in failures):
            return None
        decisions = (each for name in refund.effect.ids for each in self.record.counted[name])
        warning = f"ref {refund.ref}, and may still be in effect"
        return min((d["stored"] for d in decisions if warning in d.get("detail", "")), default=None)

    def _lease_of(self, effect, call):
        """Use up the lease that allows this call. A repeat after a busy answer needs another."""
        leases = [
            decision
            for name in effect.ids
            for decision in self.record.counted[name]
            if decision["event"] == "started" and decision["offset"] not in self._leases_used
            if (made := decision.get("run" if call.verb == "execute" else "attempt"))
            if (made.get("key"), made["number"]) == (call.key, call.attempt)
        ]
        if not leases:
            raise Broken("call without a lease", f"no lease of {effect} that counts is left for it")
        own = [lease for lease in leases if lease["action_id"] == call.action["action_id"]]
        lease = max(own or leases, key=lambda lease: lease["offset"])
        self._leases_used.add(lease["offset"])
        return lease

    def _check_pauses(self, lease):
        for incident in (None, *lease["incidents"]):
            switches = [each for each in self.record.controls if each.get("incident") == incident]
            before = [each for each in switches if each["offset"] < lease["offset"]]
            if before and all(each["act"] == "pause" for each in switches[len(before) - 1 :]):
                raise Broken("pause ignored", f"{lease['action_id']} was leased under a pause")

    def _check_plan(self, lease):
        """Check that the whole plan was applied first, since its members' rulings interact."""
        plan = self.record.plans.get(lease["request"]["id"], {})
        for name, seen in plan.get("members", {}).items():
            so_far = (
                each for each in self.record.counted[name] if each["offset"] < lease["offset"]
            )
            if not any(
                each["seq"] > seen if "verdict" in plan else plan["incident"] in each["incidents"]
                for each in so_far
            ):
                raise Broken("half a plan", f"it has begun, and is not applied to {name}")

    def _check_key(self, lease):
        attempt = lease["attempt"]
        for refund in self._provider.refunds if not attempt["doubt"] else ():
            if refund.key == attempt["key"] and refund.ref in lease["dead_refs"]:
                raise Broken("used-up key", f"the provider can only answer it with {refund.ref}")

    def _check_fresh(self, effect, call, step_began):
        known = [name for name in effect.ids if self.status(name, step_began)]
        if (
            call.verb == "cancel"
            and self.status(call.action["action_id"], step_began) == "committed"
        ):
            raise Broken("stale undo", f"{effect} is cancelled, and had been reported as committed")
        is_approved = any(p.get("verdict") == "approve" for p in self.record.plans_for(effect))
        is_live = any(self.status(name, step_began) == "committed" for name in known)
        if (
            is_live
            and not is_approved
            and any("observed_by" in e for e in self.events_about(known, step_began))
        ):
            raise Broken("stale undo", f"{effect} had been observed, and nobody has approved")

    def _check_not_withdrawn(self, effect, step_began):
        is_approved = any(p.get("verdict") for p in self.record.plans_for(effect))
        for event in self.events_about(effect.ids, step_began) if not is_approved else ():
            if event.get("type") == "undo.requested" and "call_id" not in event:
                raise Broken("stale run", f"{effect} runs, and had been withdrawn")

    def _excuse(self, earlier, lease, step_began):
        """Return why a second undo is allowed while `earlier` is in effect, or None."""
        if earlier.by == "amends":
            if (warned := self.warned_in_effect_at(earlier)) is not None:
                return "overruled" if self._is_approved(lease, since=warned) else None
            return "mistaken" if self.is_mistaken_for_another(earlier) else None
        if not self._was_reported(earlier, step_began):
            return "not told"
        return "overruled" if self._is_approved(lease, since=earlier.at) else None

    def _was_reported(self, refund, step_began):
        known = [name for name in refund.effect.ids if self.status(name, step_began)]
        return any(event.get("ref") == refund.ref for event in self.events_about(known, step_began))

    def _is_approved(self, lease, since):
        """Return whether a person approved after `since`, which overrules an earlier undo."""
        return "approval" in lease and any(
            plan.get("verdict") == "approve" and since < plan["stored"] <= lease["stored"]
            for plan in self.record.plans_for(self._story.effect_of[lease["action_id"]])
        )


def _name_of(call):
    return call.action["action_id"], call.key, call.attempt


def _has_status(event):
    return "status" in event or event.get("type") == "action.proposed"
