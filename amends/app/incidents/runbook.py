"""An incident's record in the runbook's terms: its freezes, and each action in one step."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from typing_extensions import TypedDict

from amends.app.gate import freezes
from amends.app.wiring import Ledger
from amends.domain.gate.controls import Freeze
from amends.domain.incidents.steps import TITLES, Step, step_of
from amends.domain.undo.decisions import CLOSED
from amends.projections.queries import incidents


class WriteFreeze(freezes.Freeze):
    """A freeze that stopped writes like the incident's."""

    of: str  # Its filters in words.
    lifted_at: datetime | None
    lifted_by: str | None


class Outcome(TypedDict):
    step: Step
    actions: int
    what: str  # Follows the count, as in "3 reversed by hand".
    people: list[str]  # Who kept them, or settled them by hand.
    open: bool
    selection: dict[str, Any]  # Lists these actions.


async def find_freezes(ledger: Ledger, name: str, closed_at: datetime | None) -> list[WriteFreeze]:
    """List the freezes that were in force between an action of the incident and its closing."""
    controls = await ledger.gate.controls_log.current()
    periods: list[tuple[Freeze, Freeze | None]] = [*controls.lifted]
    periods += [(rule, None) for rule in controls.rules.freezes]
    origins = await incidents.origins(ledger.database, name) if periods else {}
    return [
        {
            "what": rule.what,
            **freezes.rule_fields(rule.match, rule),
            "of": str(rule.match),
            "lifted_at": lifted.at if lifted else None,
            "lifted_by": lifted.by if lifted else None,
        }
        for rule, lifted in sorted(periods, key=lambda period: period[0].at)
        if rule.what == "writes" and not (closed_at and rule.at > closed_at)
        if any(
            rule.match.covers(origin) and not (lifted and lifted.at < first)
            for origin, first in origins.items()
        )
    ]


def list_outcomes(name: str, shares: Iterable[incidents.StateCount]) -> list[Outcome]:
    """Group an incident's actions by step, in the runbook's order."""
    groups = defaultdict(list)
    for share in shares:
        groups[step_of(share.class_, share.undo_state, share.reason)].append(share)
    outcomes = [
        Outcome(
            step=step,
            actions=sum(share.actions for share in group),
            what=what,
            people=sorted({person for share in group for person in share.people}),
            open=group[0].undo_state not in CLOSED,
            selection={"incident": [name], **_filters(group)},
        )
        for (step, what), group in groups.items()
    ]
    return sorted(outcomes, key=lambda o: (list(TITLES).index(o["step"]), o["open"], o["what"]))


def _filters(group: list[incidents.StateCount]) -> dict[str, Any]:
    states, reason = {share.undo_state for share in group}, group[0].reason
    filters: dict[str, Any] = {"undo_state": sorted(states)}
    filters["class"] = sorted({share.class_ for share in group}, key=str)
    if states <= {*CLOSED} - {"kept"}:  # In these states, each reason has a group of its own.
        filters |= {"reason": [reason]} if reason else {"where": ["reason=null"]}
    return filters
