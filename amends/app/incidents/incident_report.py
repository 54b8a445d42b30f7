"""An incident's report, as facts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from functools import partial

from typing_extensions import TypedDict

from amends.app.arguments import Name
from amends.app.incidents import lifecycle as incidents_
from amends.app.wiring import Ledger
from amends.domain.actions.action import Action, Key
from amends.domain.actions.effects import amount_at_stake
from amends.domain.actions.related import RelatedActions
from amends.domain.events.models import gravity
from amends.domain.undo.compensation import Verb
from amends.domain.undo.decisions import CLOSED, QUEUED, UNDONE, Decision, Undos, owner
from amends.domain.undo.entries import Control
from amends.domain.undo.plans import at_stake, part_asked
from amends.projections.queries import actions, incidents, undos

_RUNBOOK: dict[Verb, str] = {
    "cancel": "Cancel what is pending",
    "reverse": "Fix by script",
    "compensate": "Send corrections",
}
_IDS_NAMED = 5

ByClass = TypedDict(
    "ByClass",
    {"class": int | None, "actions": int, "open": int, "states": dict[str, int]},
)


class Money(TypedDict):
    state: str
    amounts: dict[str, str]  # Of the actions.
    asked: dict[str, str]  # The same, but only a part where a person asked for one.
    returned: dict[str, str]  # As far as compensators named an amount.


class Act(TypedDict):
    at: datetime
    by: str | None
    what: str
    count: int | None
    action_ids: list[str]  # The first few.
    note: str | None


class Step(TypedDict):
    step: str
    actions: int | None
    began: datetime
    ended: datetime | None
    seconds: float | None


class Waiting(TypedDict):
    owner: str | None
    undo_state: str
    reason: str | None
    actions: int


class Report(incidents_.Incident):
    classes: list[ByClass]
    amounts: dict[str, str]
    money: list[Money]
    acts: list[Act]
    steps: list[Step]
    waiting: list[Waiting]


async def report(ledger: Ledger, name: Name) -> Report:
    """An incident's report: its actions by class, its money, who decided what, and the times."""
    incident, database = await incidents_.show(ledger, name), ledger.database
    members = await incidents.members(database, name)
    related = RelatedActions(
        (await actions.load(database, members)).values(), catalog=ledger.catalog
    )
    states = await undos.load(database, members)
    confirmed = incident["confirmations"][0]["at"]
    history = [step for step in await incidents.history(database, name) if step.at >= confirmed]
    began = min((action.ts for action in related.actions.values()), default=confirmed)
    controls = _bearing_on(incident, [control for _, control in await incidents.controls(database)])

    waiting: Counter[tuple[str | None, str, str | None]] = Counter()
    for undo in (states[key] for key in members if states[key].state not in CLOSED):
        action = related.actions.get(undo.key)
        whose = owner(undo, ledger.catalog.tool(action.tool if action else None).owner)
        waiting[whose, undo.state, undo.reason] += 1
    whole = partial(amount_at_stake, ledger.catalog)
    return {
        **incident,
        "classes": _classes(members, related, states),
        "amounts": at_stake(members, related, whole),
        "money": _money(members, related, states, whole),
        "acts": _acts(incident, history, controls),
        "steps": _steps(incident, began, history, controls),
        "waiting": [
            Waiting(owner=whose, undo_state=state, reason=reason, actions=count)
            for (whose, state, reason), count in waiting.most_common()
        ],
    }


def _bearing_on(incident: incidents_.Incident, controls: Sequence[Control]) -> list[Control]:
    """Its own controls, and the freezes from the last one before it until it was closed."""
    confirmed, closed = incident["confirmations"][0]["at"], incident["closed"]
    freezes = [c for c in controls if not c.incident and not (closed and c.at > closed["at"])]
    earlier = [c for c in freezes if c.at < confirmed]
    start = confirmed
    if earlier and earlier[-1].act == "pause":
        start = earlier[-1].at
    own = [c for c in controls if c.incident == incident["name"]]
    return sorted([*own, *(c for c in freezes if c.at >= start)], key=lambda c: c.at)


def _classes(members: Iterable[Key], related: RelatedActions, states: Undos) -> list[ByClass]:
    found: defaultdict[int | None, Counter[str]] = defaultdict(Counter)
    for key in members:
        action = related.actions.get(key)
        found[action.class_ if action else None][states[key].state] += 1
    return [
        {
            "class": class_,
            "actions": found[class_].total(),
            "open": sum(n for state, n in found[class_].items() if state not in CLOSED),
            "states": dict(found[class_].most_common()),
        }
        for class_ in sorted(found, key=gravity, reverse=True)
    ]


def _money(
    members: Iterable[Key],
    related: RelatedActions,
    states: Undos,
    whole: Callable[[Action], Decimal | None],
) -> list[Money]:
    by_state = defaultdict(list)
    for key in members:
        by_state[states[key].state].append(key)
    rows = (
        Money(
            state=state,
            amounts=at_stake(keys, related, whole),
            asked=at_stake(keys, related, lambda a: part_asked(states[a.key]) or whole(a)),
            returned=at_stake(keys * (state in UNDONE), related, lambda a: states[a.key].amount),
        )
        for state, keys in sorted(by_state.items())
    )
    return [row for row in rows if row["amounts"] or row["returned"]]


def _acts(
    incident: incidents_.Incident, history: Iterable[Decision], controls: Iterable[Control]
) -> list[Act]:
    """Who decided what."""
    acts = [
        Act(at=c["at"], by=c["by"], what=c["what"], count=c["count"], action_ids=[], note=c["note"])
        for c in incident["confirmations"]
        if c["what"] in ("undo", "review")
    ]
    verdicts = defaultdict(list)
    for step in history:
        if step.request and step.event == step.request.verdict:
            verdicts[step.request.id].append(step)
    for steps in verdicts.values():
        if request := steps[0].request:
            what = steps[0].event + (f": {request.outcome}" if request.outcome else "")
            ids = [step.action_id for step in steps[:_IDS_NAMED]]
            said = Act(
                at=request.at,
                by=request.by,
                what=what,
                count=len(steps),
                action_ids=ids,
                note=request.note,
            )
            acts.append(said)
    for c in controls:
        what = c.act if c.incident else "freeze undos" if c.act == "pause" else "unfreeze undos"
        acts.append(Act(at=c.at, by=c.by, what=what, count=None, action_ids=[], note=c.note))
    return sorted(acts, key=lambda act: act["at"])


def _steps(
    incident: incidents_.Incident,
    first_action: datetime,
    history: Sequence[Decision],
    controls: Sequence[Control],
) -> list[Step]:
    """The runbook's steps that happened. They can overlap."""
    confirmed, closed = incident["confirmations"][0], incident["closed"]
    start = min(first_action, confirmed["at"])
    steps = [
        _step("From the first action to the count", confirmed["count"], start, confirmed["at"])
    ]
    for n, freeze in enumerate(switches := [c for c in controls if not c.incident]):
        if freeze.act == "pause" and not (n and switches[n - 1].act == "pause"):
            lifted = next((c.at for c in switches[n:] if c.act == "resume"), None)
            steps.append(_step("Undos frozen", None, freeze.at, lifted))

    calls, in_call = defaultdict(list), set[Key]()
    for step in history:
        if step.attempt and (step.state == "running" or step.key in in_call):
            calls[step.attempt.verb].append(step)
        (in_call.add if step.state == "running" else in_call.discard)(step.key)
    for verb, title in _RUNBOOK.items():
        keys = {step.key for step in calls[verb]}
        steps += _span(title, calls[verb], ended=keys.isdisjoint(in_call))
    by_people = [
        s for s in history if s.state in QUEUED or (s.request and s.event == s.request.verdict)
    ]
    steps += _span("Review", by_people, ended=not incident["states"].keys() & QUEUED)

    if not incident["open"]:
        settled = max((step.at for step in history), default=confirmed["at"])
        steps.append(
            _step("Verify and record", None, settled, closed and max(settled, closed["at"]))
        )
    return steps


def _span(title: str, history: Sequence[Decision], ended: bool) -> list[Step]:
    times, count = [step.at for step in history], len({step.key for step in history})
    return [_step(title, count, min(times), max(times) if ended else None)] if times else []


def _step(title: str, count: int | None, began: datetime, ended: datetime | None) -> Step:
    seconds = round((ended - began).total_seconds(), 3) if ended else None
    return Step(step=title, actions=count, began=began, ended=ended, seconds=seconds)
