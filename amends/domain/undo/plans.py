"""What a person's request would do. Working that out writes nothing to the ledger.

A request may have a million actions. They are given in slices, newest first, and the answer does
not depend on where the slices end.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, TypeVar

from amends.domain.actions.action import EVENT_FIELDS, Action, Key
from amends.domain.actions.effects import amount_at_stake
from amends.domain.actions.orphans import can_be_orphaned, causes
from amends.domain.actions.related import RelatedActions
from amends.domain.errors import AmendsError, quoted
from amends.domain.events.models import OBJECT_FIELDS
from amends.domain.review import corrections
from amends.domain.undo.decisions import Decision, Request, Undos, is_open
from amends.domain.undo.duplicates import as_one_effect
from amends.domain.undo.entries import Member, Terms
from amends.domain.undo.objections import lacks_right
from amends.domain.undo.rulings import Policy, Ruling
from amends.domain.undo.triage import join, request_undo, rule_in_order
from amends.domain.values.digests import digest_of
from amends.domain.values.money import EXACT, NO_CURRENCY, amount_in, countable, format_totals

V = TypeVar("V")
Edits = Mapping[Key, dict[str, Any]]  # Actions, each with the params that a person gave for it.

_ORDER = attrgetter("order")
_PLAIN_FIELDS = attrgetter(
    *(name for name in EVENT_FIELDS.values() if name not in (*OBJECT_FIELDS, "amount"))
)


class Memory(Protocol[V]):
    """What one slice leaves for the next: a dict, or its like on disk."""

    def get(self, key: tuple[str, str], /) -> V | None: ...
    def __contains__(self, key: object, /) -> bool: ...
    def __setitem__(self, key: tuple[str, str], value: V, /) -> None: ...
    def values(self) -> Iterable[V]: ...


NewMemory = Callable[[], Memory[Any]]


class Supposed(Undos):
    """The undos as a request would leave them. Each is worked out when it is first read."""

    def __init__(self, beneath: Undos, suppose: Callable[[Key], Decision | None]) -> None:
        super().__init__(beneath=beneath)
        self._suppose = suppose

    def __missing__(self, key: Key) -> Decision:
        self[key] = undo = self._suppose(key) or super().__missing__(key)
        return undo


class Totals:
    """Sums by currency, of actions that are given newest first.

    One effect counts once for each of its refs, with the amount of its oldest id that has any.
    """

    def __init__(self, new_memory: NewMemory = dict) -> None:
        self._sums: defaultdict[str, Decimal] = defaultdict(Decimal)
        self._of_duplicates: Memory[tuple[str, Decimal]] = new_memory()

    def add(self, action: Action, related: RelatedActions, amount: Decimal | None) -> None:
        if amount is None:
            return
        currency = action.currency or NO_CURRENCY
        if len(related.effect(action)) > 1:
            self._of_duplicates[_counted_under(action, related)] = currency, amount
        else:
            self._sums[currency] = EXACT.add(self._sums[currency], amount)

    def formatted(self) -> dict[str, str]:
        sums = self._sums.copy()
        for currency, amount in self._of_duplicates.values():
            sums[currency] = EXACT.add(sums[currency], amount)
        return format_totals(sums.items())


class Summary:
    """What the dry runs of an undo and of a verdict both count."""

    def __init__(self, new_memory: NewMemory) -> None:
        self.open = 0  # What the person's count is checked against.
        self.rulings = Counter[tuple[str, str | None]]()  # By step and reason.
        self.amounts = Totals(new_memory)
        self.partial_amounts = Totals(new_memory)  # The amounts that the person's params name.
        self.digest = digest_of(())

    def steps(self) -> dict[str, int]:
        found = Counter[str]()
        for (step, _), count in self.rulings.items():
            found[step] += count
        return dict(found.most_common())

    def reasons(self) -> dict[str, dict[str, int]]:
        found: dict[str, dict[str, int]] = {}
        for (step, reason), count in self.rulings.most_common():
            if reason:
                found.setdefault(step, {})[reason] = count
        return found


class Planned(NamedTuple):
    """One slice of a plan."""

    related: RelatedActions
    rulings: dict[Key, Ruling]  # For each action that the request takes up.
    open: list[Member]
    others: list[Member]  # Taken up, though they are not open.


class Plan(Summary):
    """A person's undo. `named` says that they gave the actions by id, and not by a selection."""

    def __init__(
        self, edits: Edits, named: bool, request: Request, policy: Policy, new_memory: NewMemory
    ) -> None:
        super().__init__(new_memory)
        self._edits, self._named, self._request, self._policy = edits, named, request, policy
        self._settled: Memory[Decision] = new_memory()  # Those that would call nothing.
        self.params = Counter[str]()  # How many actions have each.
        self.unused_params = 0  # They are under way or with a person, and have other params.
        self.unused_example: Key | None = None

    def add(self, edits: Edits, related: RelatedActions, undos: Undos) -> Planned:
        """Plan for the next slice."""
        check_params(edits, related, self._edits)

        def ask_for_neighbour(key: Key) -> Decision | None:
            if (given := self._edits.get(key)) is None:
                return None
            return self._ask(undos[key], _as_text(given, key, related), related)

        stored = {key: undos[key] for key in edits}
        params = {key: _as_text(given, key, related) for key, given in edits.items() if given}
        asked, taken_up = Supposed(undos, ask_for_neighbour), {}
        for key, undo in stored.items():
            asked[key] = after = self._ask(undo, params.get(key), related) or undo
            if after is not undo:
                taken_up[key] = after
        supposed = Supposed(asked, self._settled.get)
        supposed.update(taken_up)
        rulings = rule_in_order(taken_up, related, supposed, self._policy, self._request.at)

        planned, seen = Planned(related, rulings, [], []), []
        for key, undo in stored.items():
            action, ruling = related.actions.get(key), rulings.get(key)
            if ruling and ruling.state != "requested":
                self._settled[key] = supposed[key]
            member = Member.of(undo, Terms(params=params[key]) if key in params else None)
            is_new = ruling is not None and asked[key].event == "requested"
            reopened = is_new and (self._request.review or undo.state == "kept")
            if reopened or is_open(action, undo):
                planned.open.append(member)
                ruling = ruling or Ruling("none", undo.state)
                seen.append(self._count(member, ruling, related, asked))
            elif is_new:
                planned.others.append(member)
        self.params.update(name for key in params for name in edits[key])
        self.digest = digest_of(seen, self.digest)
        return planned

    def _ask(self, undo: Decision, params: str | None, related: RelatedActions) -> Decision | None:
        if taken_up := request_undo(undo, self._request, undo.seq if self._named else None, params):
            return taken_up
        return join(undo, self._request) if _would_be_refused(undo, related, self._policy) else None

    def _count(
        self, member: Member, ruling: Ruling, related: RelatedActions, asked: Undos
    ) -> list[Any]:
        """Count an open action. Returns its step, and all that its compensator would get."""
        action = related.actions.get(key := member.key)
        shared = as_one_effect(action, asked[key], related, asked)
        self.open += 1
        self.rulings[ruling.step, ruling.reason] += 1
        if member.terms and member.terms.params != shared.params:
            self.unused_params, self.unused_example = self.unused_params + 1, key
        if not action:
            return [*key, ruling.step, shared.params]
        self.amounts.add(action, related, amount_at_stake(self._policy.catalog, action))
        if shared.params:
            self.partial_amounts.add(action, related, part_asked(shared))
        amount = action.amount if action.amount is None else countable(action.amount)
        fields = [amount, *_PLAIN_FIELDS(action), *action.bulk(), action.other]
        return [ruling.step, shared.params, *fields]


class Orphans:
    """Counts what a plan would leave orphaned. None of its own actions is: it takes those up."""

    def __init__(self, new_memory: NewMemory) -> None:
        self._is_orphan: Memory[bool] = new_memory()
        self.walked: Memory[bool] = new_memory()  # All that descends from these has been counted.

    def roots(self, planned: Planned) -> set[Key]:
        """Every id of the effects that a slice undoes."""
        related, roots = planned.related, set()
        for key, ruling in planned.rulings.items():
            if ruling.runs or ruling.step == "cancel":
                roots.add(key)
                for duplicate in related.duplicates(related.actions[key]):
                    roots.add(duplicate.key)
                    self._is_orphan[duplicate.key] = False
        return roots

    def add(
        self, roots: Iterable[Key], descendants: RelatedActions, undos: Undos, own: Edits
    ) -> None:
        reached = {key for keys in descendants.dependants.values() for key in keys}
        orphaned, is_complete = causes(roots, descendants), True
        for key in reached:
            can_be = can_be_orphaned(descendants.actions.get(key), undos[key])
            if can_be and key not in own and key not in self._is_orphan:
                if key in orphaned:
                    self._is_orphan[key] = True
                else:  # It undid its cause, and may yet be the orphan of an older one.
                    is_complete = False
        for key in descendants.dependants if is_complete else ():
            self.walked[key] = True

    def count(self) -> int:
        return sum(self._is_orphan.values())


def _as_text(params: dict[str, Any], key: Key, related: RelatedActions) -> str | None:
    return corrections.as_edits(corrections.filled(params, related.actions.get(key)))


def _would_be_refused(undo: Decision, related: RelatedActions, policy: Policy) -> bool:
    """An agent's request that waits, and that runs only if a person asks for the same."""
    action, request = related.actions.get(undo.key), undo.request
    if not (action and request and undo.state == "requested") or request.seconded:
        return False
    return lacks_right(request, action, policy.catalog.tool(action.tool)) is not None


def effect_key(action: Action, related: RelatedActions) -> Key:
    """The same for every id of one effect."""
    return min(each.key for each in related.effect(action))


def at_stake(
    keys: Iterable[Key], related: RelatedActions, amount_of: Callable[[Action], Decimal | None]
) -> dict[str, str]:
    """Sum the actions' amounts by currency. One effect counts once."""
    totals = Totals()
    for action in sorted(filter(None, map(related.actions.get, keys)), key=_ORDER, reverse=True):
        totals.add(action, related, amount_of(action))
    return totals.formatted()


def _counted_under(action: Action, related: RelatedActions) -> Key:
    """One key for the ids that share an amount. An id with no ref counts with the first ref."""
    if len(refs := related.refs(action)) < 2:
        return effect_key(action, related)
    ref = action.external_ref or refs[0]
    return min(each.key for each in related.effect(action) if each.external_ref == ref)


def part_asked(undo: Decision) -> Decimal | None:
    """The amount that a person asked to have undone, in place of the whole."""
    return amount_in(corrections.edits(undo))


def check_params(edits: Edits, related: RelatedActions, whole_request: Edits) -> None:
    """Refuse an amount that is no part of its action, and different params for one effect."""
    for action in filter(None, (related.actions.get(key) for key in edits if edits[key])):
        if "amount" in (given := edits[action.key]):
            part, whole = amount_in(given), action.amount
            if given["amount"] is None or (whole and not (part and 0 < part <= abs(whole))):
                limit = f", and at most its {whole:f}" if whole else ""
                raise AmendsError(
                    f"The params of {action.action_id!r} have amount {quoted(given['amount'])}. "
                    f"It should be a plain number above zero{limit}. Nothing was changed."
                )
        for duplicate in related.with_its_ref(action):
            if whole_request.get(duplicate.key, given) != given:
                raise AmendsError(
                    f"{action.action_id} and {duplicate.action_id} are one effect, and have "
                    "different params. Nothing was changed."
                )
