"""What a person's request would do. Working that out writes nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from amends.ledger.actions import Key
from amends.ledger.decisions import Decision, Request, Undos, is_open
from amends.ledger.money import NO_CURRENCY, format_totals
from amends.ledger.orphans import can_be_orphaned, causes
from amends.ledger.scene import Scene
from amends.ledger.triage import Policy, Ruling, ask, rule_on


@dataclass(frozen=True)
class Plan:
    open: list[Key]  # What the person's count is checked against.
    members: list[Decision]  # The undos that the request takes up, as they stand now.
    rulings: dict[Key, Ruling]  # For each open action.
    orphans: int
    amounts: dict[str, str]

    def steps(self) -> dict[str, int]:
        return dict(Counter(ruling.step for ruling in self.rulings.values()).most_common())


def plan(
    keys: Sequence[Key], named: bool, request: Request, scene: Scene, undos: Undos, policy: Policy
) -> Plan:
    """`named` says that the person gave the actions by id, and not by a selection."""
    asked = Undos(beneath=undos)
    for key in keys:
        if taken_up := ask(undos[key], request, undos[key].seq if named else None):
            asked[key] = taken_up

    def counts_as_open(key: Key) -> bool:
        reopened = key in asked and (request.review or undos[key].state == "kept")
        return reopened or is_open(scene.actions.get(key), undos[key])

    ruled = rule_on(asked, scene, asked, policy, request.at)
    open_ = [key for key in keys if counts_as_open(key)]
    undone = [key for key, ruling in ruled.items() if ruling.runs]
    twins = {twin.key for key in undone for twin in scene.twins(scene.actions[key])}
    orphans = sum(
        key not in twins and can_be_orphaned(scene.actions.get(key), asked[key])
        for key in causes({*undone, *twins}, scene)
    )
    return Plan(
        open=open_,
        members=[undos[key] for key in asked],
        rulings={key: ruled.get(key, Ruling("none", undos[key].state)) for key in open_},
        orphans=orphans,
        amounts=_at_stake(open_, scene),
    )


def _at_stake(keys: Iterable[Key], scene: Scene) -> dict[str, str]:
    totals: defaultdict[str, Decimal] = defaultdict(Decimal)
    counted: set[Key] = set()
    for action in filter(None, map(scene.actions.get, keys)):
        if action.amount is not None and action.key not in counted:
            totals[action.currency or NO_CURRENCY] += action.amount
            counted.update(twin.key for twin in scene.twins(action))
    return format_totals(totals.items())
