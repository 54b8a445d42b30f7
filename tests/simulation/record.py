"""The auditor's own reader of the decisions topic. It shares no code with the product's reader."""

import json
from collections import defaultdict

from amends.domain.offsets import DECISIONS


class Record:
    """Keeps each entry as plain JSON, with the time and the offset at which the log stored it."""

    def __init__(self, world):
        self._world = world
        self.counted = defaultdict(list)  # Each action's decisions that count, oldest first.
        self.controls, self.plans = [], {}
        self._members = defaultdict(dict)
        self._unresumed = {}
        self.decisions = 0

    def add(self, partition, record):
        if partition != DECISIONS:
            return
        entry = json.loads(record.value) | {"stored": self._world.now, "offset": record.offset}
        if entry["type"] == "undo.decided":
            self._add_decision(entry)
        elif entry["type"] == "plan.chunk":
            self._members[entry["plan_id"]] |= {name: seq for _, name, seq, _ in entry["members"]}
        elif entry["type"] == "plan.sealed":
            plan = entry["request"] | {"members": self._members[entry["plan_id"]]}
            self.plans.setdefault(entry["plan_id"], plan | {"stored": entry["stored"]})
            self._world.note("plan", f"{plan.get('verdict', 'undo')} {plan['members']}")
        else:
            self.controls.append(entry)
            if entry["act"] == "pause":
                self._unresumed[entry.get("incident")] = None
            self._world.note(entry["act"], entry.get("incident", "all undos"))

    def current_decision(self, name):
        return self.counted[name][-1] if self.counted[name] else {"state": "none", "seq": 0}

    def plans_for(self, effect):
        return [plan for plan in self.plans.values() if plan["members"].keys() & effect.ids]

    def incidents_to_resume(self):
        """Return the incidents that a pause or a failure may have stopped since the last call."""
        incidents, self._unresumed = list(self._unresumed), {}
        return incidents

    def _add_decision(self, entry):
        name = entry["action_id"]
        self.decisions += 1
        summary = f"{name} #{entry['seq']} {entry['event']}: {entry['state']}"
        if entry["seq"] <= self.current_decision(name)["seq"]:
            self._world.note("decision lost", summary)
            return
        self.counted[name].append(entry)
        more = (f"{k}={entry[k]}" for k in ("reason", "round", "ref", "detail") if k in entry)
        self._world.note("decision", " ".join([summary, *more]))
        incident = entry.get("request", {}).get("incident")
        if incident and entry["state"] in ("failed", "unknown"):
            self._unresumed[incident] = None
