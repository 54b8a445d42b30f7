"""The final audit: once all has settled, it compares the ledger with what really happened."""

from amends.domain.offsets import AGENT_TOPICS, source_number
from amends.streams.state import index
from simulation.story import CATALOG
from simulation.world import Broken

_VERDICTS = ("approve", "reject", "done", "retry", "keep")
_UNDONE = ("cancelled", "reversed", "compensated")


def as_rows(records):
    """Return, by action id, the parts of each record from which its row is built."""
    return {each.action_id: (each.reports, each.inferred_causes, each.undo) for each in records}


class Closing:
    def __init__(self, story, provider, auditor, log, tables):
        self._story, self._provider, self._auditor = story, provider, auditor
        self._record, self._log, self._tables = auditor.record, log, tables
        related, undos = tables.related()
        self._actions = {key.action_id: action for key, action in related.actions.items()}
        self._undos = {key.action_id: undo for key, undo in undos.items()}

    def audit(self):
        self._nothing_is_lost()
        self._verdicts_count_as_seen()
        self._incidents_have_all_members()
        for name, effect in self._story.effect_of.items():
            self._facts_are_as_sent(name, effect)
            self._outcome_is_true(name, effect)
            self._all_ids_are_closed(name, effect)
            self._dependants_are_flagged(name, effect)
            self._it_has_settled(name, effect)

    def audit_store(self, owner, state):
        """Check that a store has the same records as the rows, and has indexed them."""
        records = state.records([record.key for record in self._tables.actions.values()])
        stored, published = as_rows(records), as_rows(self._tables.actions.values())
        for record in records:
            if stored[name := record.action_id] != published[name]:
                raise Broken("store differs", f"{owner} has another {name} than its row")
            entries = index.entries(record, record.fold(), CATALOG)
            if state.store.get_many(entries) != list(entries.values()):
                raise Broken("store differs", f"{owner} has {name} missing from its index")

    def _state(self, name):
        return self._undos[name].state if name in self._undos else "none"

    def _nothing_is_lost(self):
        tables = self._tables
        reports = {(report.source, report.offset) for report in tables.reports.values()}
        kept = reports | {(number, offset) for number, offset, _ in tables.undo_messages}
        for partition, records in self._log.records.items():
            for offset, _, value in (
                filter(None, records) if partition.topic in AGENT_TOPICS else ()
            ):
                place = f"{partition}@{offset}"
                is_bad = b'"unreadable"' in value
                if not (
                    place in tables.rejects
                    if is_bad
                    else (source_number(partition), offset) in kept
                ):
                    raise Broken("event lost", f"{place} is not where it belongs")
        folded = {report.place for record in tables.actions.values() for report in record.reports}
        for place in tables.reports.keys() - folded:
            raise Broken(
                "row behind", f"the row of {tables.reports[place].action_id} lacks a report"
            )

    def _facts_are_as_sent(self, name, effect):
        action, sent = self._actions.get(name), self._auditor.status(name)
        statuses = {sent, effect.status} if effect.tool == "payout" else {sent}
        is_observed = any("observed_by" in event for event in self._auditor.events_about([name]))
        if not action or action.status not in statuses or bool(action.observed_by) != is_observed:
            raise Broken("wrong facts", f"{name} was reported as {sent}, and is {action}")
        if {self._story.effect_of[cause].ids[0] for cause in action.caused_by} != {
            self._story.effect_of[cause].ids[0] for cause in effect.causes
        }:
            raise Broken("wrong facts", f"{name} has the causes {action.caused_by}")
        current = self._record.current_decision(name)
        if (self._undos[name].nonce if name in self._undos else None) != current.get("nonce"):
            raise Broken("wrong facts", f"the log has {name} {current['state']}")

    def _verdicts_count_as_seen(self):
        for name, decisions in self._record.counted.items():
            applied = set()
            for decision in decisions:
                if decision["event"] not in ("requested", *_VERDICTS):
                    continue
                on_run = decision["state"] == "none"
                request = decision["run"]["verdict"] if on_run else decision["request"]
                if request["id"] in applied:
                    raise Broken("counted twice", f"a request of {name} was applied again")
                applied.add(request["id"])
                if not request["person"]:
                    continue
                if not (plan := self._record.plans.get(request["id"])):
                    raise Broken("unsealed", f"{name} was decided by a plan that has no seal")
                if "verdict" in plan and plan["members"][name] != decision["seq"] - 1:
                    raise Broken("blind verdict", f"{name} had moved on since {plan['by']} saw it")

    def _incidents_have_all_members(self):
        """A closed member counts too, because it may reopen and a pause must then stop it."""
        for plan in self._record.plans.values():
            for name in plan["members"] if "verdict" not in plan else ():
                if name not in self._undos or plan["incident"] not in self._undos[name].incidents:
                    raise Broken("member lost", f"{name} is not in the incident {plan['incident']}")

    def _outcome_is_true(self, name, effect):
        state, provider = self._state(name), self._provider
        if effect.tool == "payout":
            has_run, is_known = effect in provider.runs, self._actions[name].status == "committed"
            has_failed = name in self._undos and self._undos[name].reason == "run_failed"
            if has_run and not is_known and (has_failed or state in ("none", "cancelled")):
                raise Broken("wrong outcome", f"{name} has run, and is {state} and not committed")
            if not has_run:
                return
        has_effect = effect.status in ("held", "committed")
        if state in _UNDONE and has_effect and not provider.is_undone(effect):
            raise Broken("wrong undone", f"{name} is {state}, and no undo of it is in effect")
        if state == "recorded" and has_effect:
            raise Broken("wrong undone", f"{name} had nothing to undo, and is {effect.status}")

        ours = [each for each in provider.refunds_in_effect(effect) if each.by == "amends"]
        ours = [each for each in ours if not self._auditor.is_mistaken_for_another(each)]
        ours = [each for each in ours if not self._was_warned_in_effect(each)]
        ours = [each for each in ours if not (each.of_hold and effect.status != "held")]
        states = {self._state(each) for each in effect.ids}
        is_retried = any(
            self._state(n) == "requested" and self._undos[n].in_doubt for n in effect.ids
        )
        if ours and not is_retried and states.isdisjoint((*_UNDONE, "unknown", "review", "kept")):
            raise Broken(
                "wrong outcome", f"{ours[0].ref} remains, and {effect} is {sorted(states)}"
            )

    def _was_warned_in_effect(self, refund):
        undos = (self._undos[name] for name in refund.effect.ids if name in self._undos)
        is_remembered = any(refund.ref in undo.said_refs for undo in undos)
        return is_remembered and self._auditor.warned_in_effect_at(refund) is not None

    def _all_ids_are_closed(self, name, effect):
        """Once an effect is undone, each of its ids must be closed or must wait for a person."""
        if self._state(name) in ("none", "orphaned") and self._is_undone(effect, name):
            raise Broken("id left open", f"{effect} is undone, and {name} is {self._state(name)}")

    def _is_undone(self, effect, name):
        """Return whether the ledger rightly calls the effect undone, by `name` or a duplicate."""
        undone = [self._undos[each] for each in effect.ids if self._state(each) in _UNDONE]
        if "target" in effect.fields:  # A write to a target after an undo is a new effect.
            undone = [undo for undo in undone if self._actions[name].ts <= undo.at]
        return bool(undone) and self._provider.is_undone(effect)

    def _dependants_are_flagged(self, name, effect):
        ancestors = self._ancestors(effect)
        gone = [a for a in ancestors if self._state(a) in _UNDONE or self._has_lapsed(a)]
        gone += [a for a in ancestors if self._is_undone(self._story.effect_of[a], a)]
        if gone and self._state(name) == "none" and effect.status in ("held", "committed"):
            raise Broken("orphan missed", f"{name} descends from {gone[0]}, and is not flagged")
        ancestors = [each for a in ancestors for each in self._story.effect_of[a].ids]
        ever = {each["state"] for a in ancestors for each in self._record.counted[a]}
        has_reason = ever.intersection(_UNDONE) or any(map(self._has_lapsed, ancestors))
        if self._state(name) == "orphaned" and not has_reason:
            raise Broken("false orphan", f"nothing that {name} descends from was ever undone")

    def _has_lapsed(self, name):
        return self._auditor.status(name) == "lapsed"

    def _ancestors(self, effect):
        found = list(effect.causes)
        for name in found:
            found += self._story.effect_of[name].causes
        return found

    def _it_has_settled(self, name, effect):
        state = self._state(name)
        stuck = [n for n in self._story.effect_of if self._state(n) in ("failed", "unknown")]
        if state == "running" or (state == "requested" and not stuck):
            raise Broken("unsettled", f"{name} is still {state}")
        if state != "none":
            return
        by_agent = any(
            e.get("type") == "undo.requested" for e in self._auditor.events_about([name])
        )
        plans = self._record.plans.values()
        by_person = any(name in p["members"] and "verdict" not in p for p in plans)
        was_let_run = any(each["event"] in _VERDICTS for each in self._record.counted[name])
        if (by_agent or by_person) and not was_let_run:
            raise Broken("request lost", f"the undo of {name} was asked for, and never applied")
        if effect.tool == "payout" and effect not in self._provider.runs and not stuck:
            waits = any(self._state(cause) != "none" for cause in self._ancestors(effect))
            if not waits:
                raise Broken("unsettled", f"{name} has neither run nor been withdrawn")
