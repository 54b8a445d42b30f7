"""Gathers the data for an incident's report. The command line and the console format it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import partial

from typing_extensions import TypedDict

from amends.app.arguments import Name
from amends.app.incidents.lifecycle import Incident, show
from amends.app.wiring import Ledger
from amends.domain.actions.action import Key
from amends.domain.actions.effects import amount_at_stake
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Catalog
from amends.domain.events.models import class_rank
from amends.domain.undo.compensation import Verb
from amends.domain.undo.decisions import CLOSED, QUEUED, UNDONE, Decision, Undos, review_owner
from amends.domain.undo.entries import UndoControl
from amends.domain.undo.plans import requested_amount, sum_by_currency
from amends.projections.queries import actions, incidents, undos

_RUNBOOK_STEPS: dict[Verb, str] = {
    "cancel": "Cancel what is pending",
    "reverse": "Fix by script",
    "compensate": "Send corrections",
}
_MAX_IDS_LISTED = 5

ByClass = TypedDict(
    "ByClass", {"class": int | None, "actions": int, "open": int, "states": dict[str, int]}
)


class MoneyByState(TypedDict):
    state: str
    amounts: dict[str, str]  # The actions' full amounts, by currency.
    asked: dict[str, str]  # The same, but with the partial amount where a person gave one.
    returned: dict[str, str]  # The amounts that compensators reported, if they did.


class Intervention(TypedDict):
    at: datetime
    by: str | None
    what: str
    count: int | None
    action_ids: list[str]  # Only the first few.
    note: str | None


class RunbookStep(TypedDict):
    step: str
    actions: int | None
    began: datetime
    ended: datetime | None
    seconds: float | None


class OpenActions(TypedDict):
    owner: str | None
    undo_state: str
    reason: str | None
    actions: int


class IncidentReport(Incident):
    classes: list[ByClass]
    amounts: dict[str, str]
    money: list[MoneyByState]
    acts: list[Intervention]
    steps: list[RunbookStep]
    waiting: list[OpenActions]


async def build_report(ledger: Ledger, name: Name) -> IncidentReport:
    """Report an incident's actions by class, its money, who decided what, and each step's time."""
    incident, database = await show(ledger, name), ledger.database
    members = await incidents.members(database, name)
    loaded = await actions.load(database, members)
    related = RelatedActions(loaded.values(), catalog=ledger.catalog)
    decisions = await undos.load(database, members)
    confirmed_at = incident["confirmations"][0]["at"]
    history = [d for d in await incidents.history(database, name) if d.at >= confirmed_at]
    began = min((action.ts for action in related.actions.values()), default=confirmed_at)
    controls = _relevant_controls(incident, [c for _, c in await incidents.controls(database)])

    waiting: Counter[tuple[str | None, str, str | None]] = Counter()
    for undo in (decisions[key] for key in members if decisions[key].state not in CLOSED):
        action = related.actions.get(undo.key)
        person = review_owner(undo, ledger.catalog.tool(action.tool if action else None).owner)
        waiting[person, undo.state, undo.reason] += 1
    return {
        **incident,
        "classes": _count_by_class(members, related, decisions),
        "amounts": sum_by_currency(members, related, partial(amount_at_stake, ledger.catalog)),
        "money": _sum_by_state(members, related, decisions, ledger.catalog),
        "acts": _list_interventions(incident, history, controls),
        "steps": _list_runbook_steps(incident, began, history, controls),
        "waiting": [
            OpenActions(owner=person, undo_state=state, reason=reason, actions=count)
            for (person, state, reason), count in waiting.most_common()
        ],
    }


def _relevant_controls(incident: Incident, controls: Sequence[UndoControl]) -> list[UndoControl]:
    """Keep the incident's own controls, and the undo freezes that overlap it."""
    confirmed_at, closed = incident["confirmations"][0]["at"], incident["closed"]
    freezes = [c for c in controls if not c.incident and not (closed and c.at > closed["at"])]
    earlier = [c for c in freezes if c.at < confirmed_at]
    start = earlier[-1].at if earlier and earlier[-1].act == "pause" else confirmed_at
    of_incident = [c for c in controls if c.incident == incident["name"]]
    return sorted([*of_incident, *(c for c in freezes if c.at >= start)], key=lambda c: c.at)


def _count_by_class(members: list[Key], related: RelatedActions, decisions: Undos) -> list[ByClass]:
    counts: defaultdict[int | None, Counter[str]] = defaultdict(Counter)
    for key in members:
        action = related.actions.get(key)
        counts[action.class_ if action else None][decisions[key].state] += 1
    return [
        {
            "class": class_,
            "actions": counts[class_].total(),
            "open": sum(n for state, n in counts[class_].items() if state not in CLOSED),
            "states": dict(counts[class_].most_common()),
        }
        for class_ in sorted(counts, key=class_rank, reverse=True)
    ]


def _sum_by_state(
    members: list[Key], related: RelatedActions, decisions: Undos, catalog: Catalog
) -> list[MoneyByState]:
    full, by_state = partial(amount_at_stake, catalog), defaultdict(list)
    for key in members:
        by_state[decisions[key].state].append(key)
    rows = (
        MoneyByState(
            state=state,
            amounts=sum_by_currency(keys, related, full),
            asked=sum_by_currency(
                keys, related, lambda a: requested_amount(decisions[a.key]) or full(a)
            ),
            returned=sum_by_currency(
                keys * (state in UNDONE), related, lambda a: decisions[a.key].amount
            ),
        )
        for state, keys in sorted(by_state.items())
    )
    return [row for row in rows if row["amounts"] or row["returned"]]


def _list_interventions(
    incident: Incident, history: Iterable[Decision], controls: Iterable[UndoControl]
) -> list[Intervention]:
    """List the confirmations, verdicts, pauses and freezes by people, oldest first."""
    entries = [
        Intervention(
            at=c["at"], by=c["by"], what=c["what"], count=c["count"], action_ids=[], note=c["note"]
        )
        for c in incident["confirmations"]
        if c["what"] in ("undo", "review")
    ]
    by_request = defaultdict(list)
    for decision in history:
        if decision.request and _is_verdict(decision):
            by_request[decision.request.id].append(decision)
    for decisions in by_request.values():
        if request := decisions[0].request:
            entry = Intervention(
                at=request.at,
                by=request.by,
                what=decisions[0].event + (f": {request.outcome}" if request.outcome else ""),
                count=len(decisions),
                action_ids=[decision.action_id for decision in decisions[:_MAX_IDS_LISTED]],
                note=request.note,
            )
            entries.append(entry)
    for c in controls:
        what = c.act if c.incident else "freeze undos" if c.act == "pause" else "unfreeze undos"
        entries.append(
            Intervention(at=c.at, by=c.by, what=what, count=None, action_ids=[], note=c.note)
        )
    return sorted(entries, key=lambda entry: entry["at"])


def _list_runbook_steps(
    incident: Incident,
    began: datetime,
    history: Sequence[Decision],
    controls: Sequence[UndoControl],
) -> list[RunbookStep]:
    """List the steps that happened, which may overlap. `began` is the first action's time."""
    first, closed = incident["confirmations"][0], incident["closed"]
    start = min(began, first["at"])
    steps = [_step("From the first action to the count", first["count"], start, first["at"])]
    for n, control in enumerate(freezes := [c for c in controls if not c.incident]):
        if control.act == "pause" and not (n and freezes[n - 1].act == "pause"):
            lifted_at = next((c.at for c in freezes[n:] if c.act == "resume"), None)
            steps.append(_step("Undos frozen", None, control.at, lifted_at))

    by_verb, running = defaultdict(list), set[Key]()
    for decision in history:
        if decision.attempt and (decision.state == "running" or decision.key in running):
            by_verb[decision.attempt.verb].append(decision)
        (running.add if decision.state == "running" else running.discard)(decision.key)
    for verb, title in _RUNBOOK_STEPS.items():
        keys = {decision.key for decision in by_verb[verb]}
        steps += _step_if_any(title, by_verb[verb], has_ended=keys.isdisjoint(running))
    reviews = [d for d in history if d.state in QUEUED or _is_verdict(d)]
    steps += _step_if_any("Review", reviews, has_ended=not incident["states"].keys() & QUEUED)

    if not incident["open"]:
        settled_at = max((decision.at for decision in history), default=first["at"])
        closed_at = max(settled_at, closed["at"]) if closed else None
        steps.append(_step("Verify and record", None, settled_at, closed_at))
    return steps


def _is_verdict(decision: Decision) -> bool:
    return decision.request is not None and decision.event == decision.request.verdict


def _step_if_any(title: str, decisions: Sequence[Decision], has_ended: bool) -> list[RunbookStep]:
    times, count = [d.at for d in decisions], len({d.key for d in decisions})
    return [_step(title, count, min(times), max(times) if has_ended else None)] if times else []


def _step(title: str, count: int | None, began: datetime, ended: datetime | None) -> RunbookStep:
    seconds = round((ended - began).total_seconds(), 3) if ended else None
    return RunbookStep(step=title, actions=count, began=began, ended=ended, seconds=seconds)
