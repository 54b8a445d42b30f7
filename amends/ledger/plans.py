"""What a person's request would do. Working that out writes nothing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from amends.ledger import corrections
from amends.ledger.actions import Action, Key
from amends.ledger.decisions import Request, Undos, is_open
from amends.ledger.entries import Member, Terms
from amends.ledger.errors import AmendsError
from amends.ledger.money import NO_CURRENCY, format_totals, parse_amount
from amends.ledger.orphans import can_be_orphaned, causes
from amends.ledger.rulings import Policy, Ruling
from amends.ledger.scene import Scene
from amends.ledger.triage import ask, rule_on


@dataclass(frozen=True)
class Plan:
    open: list[Key]  # What the person's count is checked against.
    members: list[Member]  # Those, and any other that the request takes up.
    taken_up: set[Key]
    rulings: dict[Key, Ruling]  # For each open action.
    orphans: int
    amounts: dict[str, str]
    partial_amounts: dict[str, str]  # The sum of the amounts that the person's params name.
    unused_params: int  # Actions that have params, and that the request does not take up.

    def steps(self) -> dict[str, int]:
        return dict(Counter(ruling.step for ruling in self.rulings.values()).most_common())


def plan(
    edits: Mapping[Key, dict[str, Any]],
    named: bool,
    request: Request,
    scene: Scene,
    undos: Undos,
    policy: Policy,
) -> Plan:
    """Plan for the actions in `edits`, each with the params that the person gave.

    `named` says that the person gave the actions by id, and not by a selection.
    """
    check_twins_agree(edits, scene)
    params = {key: corrections.as_edits(given) for key, given in edits.items() if given}
    asked, open_, members = Undos(beneath=undos), [], []
    for key in edits:
        undo = undos[key]
        if taken_up := ask(undo, request, undo.seq if named else None, params.get(key)):
            asked[key] = taken_up
        reopened = taken_up and (request.review or undo.state == "kept")
        if counts := reopened or is_open(scene.actions.get(key), undo):
            open_.append(key)
        if counts or taken_up:
            members.append(Member.of(undo, Terms(params=params[key]) if key in params else None))

    ruled = rule_on(asked, scene, asked, policy, request.at)
    undone = [key for key, ruling in ruled.items() if ruling.runs]
    twins = {twin.key for key in undone for twin in scene.twins(scene.actions[key])}
    orphans = sum(
        key not in twins and can_be_orphaned(scene.actions.get(key), asked[key])
        for key in causes({*undone, *twins}, scene)
    )
    return Plan(
        open=open_,
        members=members,
        taken_up=set(asked),
        rulings={key: ruled.get(key) or Ruling("none", undos[key].state) for key in open_},
        orphans=orphans,
        amounts=at_stake(open_, scene),
        partial_amounts=at_stake(
            filter(asked.get, params), scene, lambda action: amount_in(edits[action.key])
        ),
        unused_params=sum(key not in asked or asked[key].params != params[key] for key in params),
    )


def at_stake(
    keys: Iterable[Key],
    scene: Scene,
    amount_of: Callable[[Action], Decimal | None] = lambda action: action.amount,
) -> dict[str, str]:
    """Sum the actions' amounts by currency. One effect counts once."""
    totals: defaultdict[str, Decimal] = defaultdict(Decimal)
    counted: set[Key] = set()
    for action in filter(None, map(scene.actions.get, keys)):
        if action.key not in counted and (amount := amount_of(action)) is not None:
            totals[action.currency or NO_CURRENCY] += amount
            counted.update(twin.key for twin in scene.twins(action))
    return format_totals(totals.items())


def amount_in(params: Mapping[str, Any]) -> Decimal | None:
    try:
        return parse_amount(params["amount"])
    except (KeyError, ValueError):
        return None


def check_twins_agree(edits: Mapping[Key, dict[str, Any]], scene: Scene) -> None:
    """Only one call is made for an effect, so its ids cannot have different params."""
    for action in filter(None, (scene.actions.get(key) for key in edits if edits[key])):
        for twin in scene.twins(action):
            if edits.get(twin.key, edits[action.key]) != edits[action.key]:
                raise AmendsError(
                    f"{action.action_id} and {twin.action_id} are one effect, and have different "
                    "params. Nothing was changed."
                )
