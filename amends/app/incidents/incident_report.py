"""Gathers the data for an incident's report. `report_outline` says how people read it."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial

from typing_extensions import TypedDict

from amends.app.arguments import Name
from amends.app.incidents.lifecycle import Incident, closing_in_force, show
from amends.app.wiring import Ledger
from amends.domain.actions.action import Action, Key
from amends.domain.actions.effects import amount_at_stake
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Catalog
from amends.domain.events.models import class_rank
from amends.domain.incidents.steps import TITLES
from amends.domain.undo.compensation import Verb
from amends.domain.undo.decisions import CLOSED, QUEUED, UNDONE, Decision, Undos, review_owner
from amends.domain.undo.entries import UndoControl
from amends.domain.undo.plans import amount_undone, requested_amount, sum_by_currency
from amends.projections.queries import actions, incidents

_RUNBOOK_STEPS: dict[Verb, str] = {
    "cancel": TITLES["cancel"],
    "reverse": TITLES["fix"],
    "compensate": TITLES["correct"],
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


class OrphanGroup(TypedDict):
    tool: str | None
    undo_state: str
    actions: int
    amounts: dict[str, str]


class IncidentReport(Incident):
    unreported: int  # Actions with no report, so no amount. Retention may have removed them.
    classes: list[ByClass]
    amounts: dict[str, str]
    money: list[MoneyByState]
    acts: list[Intervention]
    steps: list[RunbookStep]
    waiting: list[OpenActions]
    orphaned: list[OrphanGroup]  # Including the orphans that are settled.
    orphan_amounts: dict[str, str]  # The money in those that are open.


async def build_report(ledger: Ledger, name: Name) -> IncidentReport:
    """Report an incident's actions by class, its money, who decided what, and each step's time."""
    incident, database = await show(ledger, name), ledger.database
    members = await incidents.members(database, name)
    orphans = await incidents.orphans(database, name)
    loaded, decisions = await actions.load_with_undos(database, [*members, *orphans])
    history = await incidents.history(database, name)
    controls = _relevant_controls(incident, [c for _, c in await incidents.controls(database)])
    # A large incident takes seconds, in which a server must go on answering.
    return await asyncio.to_thread(
        _assemble, incident, members, orphans, loaded, decisions, history, controls, ledger.catalog
    )


def _assemble(
    incident: Incident,
    members: list[Key],
    orphans: list[Key],
    loaded: dict[Key, Action],
    decisions: Undos,
    history: Iterable[Decision],
    controls: Sequence[UndoControl],
    catalog: Catalog,
) -> IncidentReport:
    related = RelatedActions(loaded.values(), catalog=catalog)
    confirmed_at = incident["confirmations"][0]["at"]
    history = [decision for decision in history if decision.at >= confirmed_at]
    began = min((loaded[key].ts for key in members if key in loaded), default=confirmed_at)
    full, member_keys = partial(amount_at_stake, catalog), set(members)
    with_money = [
        key
        for key in members
        if key in loaded and (loaded[key].amount, amount_undone(decisions[key])) != (None, None)
    ]

    waiting: Counter[tuple[str | None, str, str | None]] = Counter()
    for undo in (decisions[key] for key in members if decisions[key].state not in CLOSED):
        action = loaded.get(undo.key)
        person = review_owner(undo, catalog.tool(action.tool if action else None).owner)
        waiting[person, undo.state, undo.reason] += 1
    by_outcome = defaultdict(list)
    for key in orphans:
        by_outcome[loaded[key].tool if key in loaded else None, decisions[key].state].append(key)
    open_orphans = (key for key in orphans if decisions[key].state not in CLOSED)
    own_history = [decision for decision in history if decision.key in member_keys]
    return {
        **incident,
        "unreported": sum(key not in loaded for key in members),
        "classes": _count_by_class(incident),
        "amounts": sum_by_currency(with_money, related, full),
        "money": _sum_by_state(with_money, related, decisions, catalog),
        "acts": _list_interventions(incident, history, controls),
        "steps": _list_runbook_steps(incident, began, own_history, controls),
        "waiting": [
            OpenActions(owner=person, undo_state=state, reason=reason, actions=count)
            for (person, state, reason), count in waiting.most_common()
        ],
        "orphaned": [
            OrphanGroup(
                tool=tool,
                undo_state=state,
                actions=len(keys),
                amounts=sum_by_currency(keys, related, full),
            )
            for (tool, state), keys in sorted(by_outcome.items(), key=lambda item: str(item[0]))
        ],
        "orphan_amounts": sum_by_currency(open_orphans, related, full),
    }


def _relevant_controls(incident: Incident, controls: Sequence[UndoControl]) -> list[UndoControl]:
    """Keep the incident's own controls, and the undo freezes that overlap it."""
    confirmed_at, closed = incident["confirmations"][0]["at"], closing_in_force(incident)
    freezes = [c for c in controls if not c.incident and not (closed and c.at > closed["at"])]
    earlier = [c for c in freezes if c.at < confirmed_at]
    start = earlier[-1].at if earlier and earlier[-1].act == "pause" else confirmed_at
    closed_at = {closing["at"] for closing in incident["closings"]}
    of_incident = [
        c
        for c in controls
        if c.incident == incident["name"] and (c.act != "close" or c.at in closed_at)
    ]
    return sorted([*of_incident, *(c for c in freezes if c.at >= start)], key=lambda c: c.at)


def _count_by_class(incident: Incident) -> list[ByClass]:
    counts: defaultdict[int | None, Counter[str]] = defaultdict(Counter)
    for share in incident["shares"]:
        counts[share["class"]][share["undo_state"]] += share["actions"]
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
    def confirmed(action: Action) -> Decimal | None:
        undo = decisions[action.key]
        if undo.amount is None or not (undo.state in UNDONE or undo.has_wrong_amount):
            return None
        return undo.amount.copy_sign(action.amount) if action.amount else undo.amount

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
            returned=sum_by_currency(keys, related, confirmed),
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

    def add(at: datetime, by: str | None, what: str, note: str | None = None) -> None:
        entries.append(Intervention(at=at, by=by, what=what, count=None, action_ids=[], note=note))

    for c in controls:
        what = c.act if c.incident else "freeze undos" if c.act == "pause" else "unfreeze undos"
        add(c.at, c.by, what, c.note)
    for freeze in incident["write_freezes"]:
        add(freeze["since"], freeze["by"], f"freeze {freeze['of']}", freeze["note"])
        if freeze["lifted_at"]:
            add(freeze["lifted_at"], freeze["lifted_by"], f"unfreeze {freeze['of']}")
    return sorted(entries, key=lambda entry: entry["at"])


def _list_runbook_steps(
    incident: Incident,
    began: datetime,
    history: Sequence[Decision],
    controls: Sequence[UndoControl],
) -> list[RunbookStep]:
    """List the steps that happened, which may overlap. `began` is the first action's time."""
    first, closed = incident["confirmations"][0], closing_in_force(incident)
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
    steps += _step_if_any(
        TITLES["review"], reviews, has_ended=not incident["states"].keys() & QUEUED
    )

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
