"""Lists for support what an incident did to each customer, what was undone, and what is left."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from typing_extensions import TypedDict

from amends.app.arguments import Name
from amends.app.incidents.lifecycle import find_new
from amends.app.queries import scopes
from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.action import Action, Key
from amends.domain.actions.effects import amount_at_stake
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Catalog
from amends.domain.incidents.steps import MESSAGE
from amends.domain.undo.decisions import CLOSED, QUEUED, UNDONE, Decision, State, review_owner
from amends.domain.undo.plans import amount_key, amount_undone, part_undone, requested_amount
from amends.domain.values.money import EXACT, NO_CURRENCY, format_totals
from amends.projections.queries import actions, incidents
from amends.streams.log.protocol import batched
from amends.text import spreadsheets
from amends.text.phrases import money

_Cell = Literal["done", "undone", "left"]
_SUMS = ("moved", "returned", "open")

_FATES: dict[State, str] = {
    "none": "still in effect, and nobody has asked to undo it",
    "requested": "still in effect, and its undo is waiting to start",
    "running": "being undone",
    "review": "still in effect, and waiting for a decision",
    "refused": "still in effect, because its undo was refused, and waiting for a decision",
    "orphaned": "still in effect, although what it was for was undone, and waiting for a decision",
    "failed": "still in effect, because its undo failed, and waiting for a decision",
    "unknown": "may have been undone already, so check with the provider before you fix it",
    "cancelled": "stopped before it went through",
    "reversed": "reversed",
    "compensated": "not reversed, but made up for",
    "recorded": "closed with nothing taken back",
    "kept": "left in effect on purpose",
}
_UNSENT_CORRECTIONS: dict[str | None, str] = {
    "opted_out": "no correction was sent, because the customer has opted out",
    "same_recipient": "covered by the correction of another message",
}


class Customer(TypedDict):
    """Without a `subject`, a row is one call, or else one action."""

    tenant_id: str
    subject: str | None
    calls: str
    follow_up: bool  # Something is open, in doubt or short, or a write was turned away.
    done: str  # This and the next two have a line for each action.
    undone: str
    left: str
    actions: int
    undone_actions: int
    open_actions: int
    waiting_for_a_person: int  # This and `orphans` are among the open actions.
    orphans: int
    turned_away: int
    moved: dict[str, str]  # This and the next two are money by currency.
    returned: dict[str, str]
    open: dict[str, str]


class Customers(TypedDict):
    customers: list[Customer]
    as_of: AsOf


async def list_customers(ledger: Ledger, name: Name) -> Customers:
    """List every customer of an incident's actions, orphans, new and turned-away actions.

    Ask for `text/csv` to get a spreadsheet.
    """
    as_of, seals = await try_catch_up(ledger), await scopes.load_plan_seals(ledger, name)
    database, catalog = ledger.database, ledger.catalog
    keys = {
        *await incidents.members(database, name),
        *await incidents.orphans(database, name),
        *await find_new(ledger, name, seals),
    }
    refused, _ = await incidents.turned_away(database, name, seals, bounds.SQL_ROWS)
    targets = {Key(row["tenant_id"], row["action_id"]): row["target"] for row in refused}

    accounts: defaultdict[tuple[str, ...], _Account] = defaultdict(_Account)
    duplicates: dict[tuple[Key, bool], tuple[Action, Decision]] = {}
    for batch in batched(sorted(keys | targets.keys())):
        loaded, undos = await actions.load_with_undos(database, batch)
        with_duplicates = await actions.add_duplicates(database, loaded.values())
        related = RelatedActions(with_duplicates.values(), None, catalog)
        for key in batch:
            action, undo = loaded.get(key), undos[key]
            if action is None:
                accounts[key.tenant_id, "action", key.action_id].add_unreported(undo)
            elif key in targets:
                accounts[_customer_of(action)].add_turned_away(action, targets[key])
            elif related.duplicates(action):
                # One id stands for an effect: the one whose own undo closed it, if there is one.
                effect = amount_key(action, related), undo.state in CLOSED
                rivals = [(action, undo), *([duplicates[effect]] if effect in duplicates else [])]
                duplicates[effect] = min(rivals, key=_precedence)
            elif action.class_ != 0 and (action.status != "failed" or undo.state in QUEUED):
                accounts[_customer_of(action)].add(action, undo, catalog)
    # While an undo is in doubt, another id's word that it is closed would count the money twice.
    doubted = {shared for (shared, _), (_, undo) in duplicates.items() if undo.in_doubt}
    for (shared, _), (action, undo) in duplicates.items():
        if undo.in_doubt or shared not in doubted:
            accounts[_customer_of(action)].add(action, undo, catalog)

    rows = (accounts[customer].row(*customer) for customer in sorted(accounts))
    listed = await asyncio.to_thread(lambda: sorted(rows, key=lambda row: not row["follow_up"]))
    return {"customers": listed, "as_of": as_of}


def as_csv(answer: Customers) -> bytes:
    sums = {name: name for name in _SUMS}
    columns = [name for name in Customer.__annotations__ if name not in sums]
    rows = [
        {**row, "follow_up": "yes" if row["follow_up"] else "no"} for row in answer["customers"]
    ]
    return spreadsheets.with_money_as_csv(columns, sums, rows)


def _customer_of(action: Action) -> tuple[str, str, str]:
    if action.subject:
        return action.tenant_id, "subject", action.subject
    if action.call_id:
        return action.tenant_id, "call", action.call_id
    return action.tenant_id, "action", action.action_id


def _precedence(pair: tuple[Action, Decision]) -> tuple[Any, ...]:
    action, undo = pair
    return not undo.in_doubt, undo.reason == "same_effect", not action.subject, action.order


@dataclass
class _Account:
    """What has been gathered about one customer."""

    calls: set[str] = field(default_factory=set)
    lines: defaultdict[_Cell, list[tuple[datetime, str]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    states: list[State] = field(default_factory=list)  # One for each action.
    turned_away: int = 0
    has_surprise: bool = False  # A closed action may not have ended as the person meant it to.
    sums: defaultdict[str, dict[str, Decimal]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, action: Action, undo: Decision, catalog: Catalog) -> None:
        has_acted = action.has_effect and not undo.was_withdrawn
        amount = amount_at_stake(catalog, action) if has_acted else None
        label, returned = self._note(action, amount), _returned(amount, undo)
        self.lines["done"].append((action.ts, f"{_minute(action.ts)}: {label}"))
        self._count(undo, action.ts, f"{label}: {_fate(action, undo, returned, catalog)}")
        if (part := part_undone(action, undo)) is not None and amount:
            rest = f"{label}: {_money(action, EXACT.subtract(amount, part))} was not returned"
            self.lines["left"].append((action.ts, rest))
            self.has_surprise |= requested_amount(undo) is None
        self.has_surprise |= undo.in_doubt
        still_open = None if undo.state in CLOSED else amount
        currency = action.currency or NO_CURRENCY
        for name, value in zip(_SUMS, (amount, returned, still_open), strict=True):
            if value is not None:
                self.sums[name][currency] = EXACT.add(self.sums[name].get(currency, 0), value)

    def add_unreported(self, undo: Decision) -> None:
        why = "was never reported, or has been removed by retention"
        self._count(undo, undo.at, f"{undo.action_id}, which {why}: {undo.state}")

    def add_turned_away(self, action: Action, target: str) -> None:
        self.turned_away += 1
        failed = f"failed at {_minute(action.ts)}, while {target} was wrong"
        line = f"{self._note(action, action.amount)}: {failed}, so ask whether it is still wanted"
        self.lines["left"].append((action.ts, line))

    def row(self, tenant_id: str, kind: str, name: str) -> Customer:
        n_open = sum(state not in CLOSED for state in self.states)
        moved, returned, still_open = (format_totals(self.sums[each].items()) for each in _SUMS)
        return Customer(
            tenant_id=tenant_id,
            subject=name if kind == "subject" else None,
            calls=_first_lines(sorted(self.calls)),
            follow_up=bool(n_open or self.turned_away or self.has_surprise),
            done=self._cell("done"),
            undone=self._cell("undone"),
            left=self._cell("left"),
            actions=len(self.states),
            undone_actions=sum(state in UNDONE for state in self.states),
            open_actions=n_open,
            waiting_for_a_person=sum(state in QUEUED for state in self.states),
            orphans=self.states.count("orphaned"),
            turned_away=self.turned_away,
            moved=moved,
            returned=returned,
            open=still_open,
        )

    def _note(self, action: Action, amount: Decimal | None) -> str:
        """Note the action's call, and return the words that name the action."""
        self.calls.update(filter(None, [action.call_id]))
        known_as = action.external_ref or action.target or action.action_id
        price = "" if amount is None else f", {_money(action, amount)}"
        return f"{action.tool.replace('_', ' ')} ({known_as}{price})"

    def _count(self, undo: Decision, at: datetime, line: str) -> None:
        is_undone = undo.state in UNDONE or undo.reason in ("same_recipient", "nothing_to_undo")
        self.lines["undone" if is_undone and undo.state in CLOSED else "left"].append((at, line))
        self.states.append(undo.state)

    def _cell(self, name: _Cell) -> str:
        return _first_lines([text for _, text in sorted(self.lines[name])])


def _returned(amount: Decimal | None, undo: Decision) -> Decimal | None:
    """An action that was made up for in another way returned no money, unless a sum was named."""
    if amount is None or undo.state not in UNDONE:
        return None
    if (named := amount_undone(undo)) is not None and undo.state != "cancelled":
        return named.copy_sign(amount)
    return None if undo.state == "compensated" else amount


def _fate(action: Action, undo: Decision, returned: Decimal | None, catalog: Catalog) -> str:
    fate = _FATES[undo.state]
    if action.class_ == MESSAGE and undo.state == "compensated" and undo.reason is None:
        fate = "a correction was sent"
    elif undo.state == "recorded":
        fate = _UNSENT_CORRECTIONS.get(undo.reason, fate)
    elif undo.state == "reversed" and part_undone(action, undo) is not None:
        fate = "reversed in part"
    elif undo.state == "kept" and undo.in_doubt:
        fate = f"meant to stay in effect, but {_FATES['unknown']}"
    if undo.reason == "by_hand":
        fate += f", by hand ({undo.by})"
    if returned is not None and (returned != action.amount or undo.state == "compensated"):
        fate += f", with {_money(action, returned)} returned"
    if undo.has_wrong_amount and undo.amount is not None:
        fate += f" (the provider reported {_money(action, undo.amount)} returned)"
    if undo.state in QUEUED and (owner := review_owner(undo, catalog.tool(action.tool).owner)):
        fate += f" (ask {owner})"
    return fate


def _minute(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


def _money(action: Action, amount: Decimal) -> str:
    return money(format_totals([(action.currency or NO_CURRENCY, amount)]))


def _first_lines(lines: list[str]) -> str:
    """A spreadsheet's cell holds only so much."""
    more = len(lines) - bounds.CUSTOMER_LINES
    return "\n".join([*lines[: bounds.CUSTOMER_LINES], *[f"and {more:,} more"] * (more > 0)])
