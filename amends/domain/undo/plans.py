"""Works out what a person's undo request would do, without writing to the ledger.

A request may cover a million actions. They arrive in slices, newest first, and the result does not
depend on where the slices end.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, TypeVar

from amends.domain.actions.action import EVENT_FIELDS, Action, Key
from amends.domain.actions.effects import amount_at_stake
from amends.domain.actions.orphans import can_be_orphaned, undone_ancestors
from amends.domain.actions.related import RelatedActions
from amends.domain.errors import AmendsError, quoted
from amends.domain.events.models import OBJECT_FIELDS
from amends.domain.review import corrections
from amends.domain.undo.decisions import FLOAT_NOISE, Decision, Request, Undos, is_open
from amends.domain.undo.duplicates import merge_duplicates
from amends.domain.undo.entries import Member, Terms
from amends.domain.undo.objections import why_not_allowed
from amends.domain.undo.rulings import Policy, Ruling
from amends.domain.undo.triage import join_plan, request_undo, rule_in_order
from amends.domain.values.digests import digest_of
from amends.domain.values.money import EXACT, NO_CURRENCY, amount_in, format_totals, round_for_sums

V = TypeVar("V")
ParamsByKey = Mapping[Key, dict[str, Any]]  # The params that a person gave for each action.

_ORDER = attrgetter("order")
_PLAIN_FIELDS = attrgetter(
    *(name for name in EVENT_FIELDS.values() if name not in (*OBJECT_FIELDS, "amount"))
)


class BadAmount(AmendsError):
    """The amount in a person's params is not a part of the action's amount."""

    def __init__(self, action: Action, given: object) -> None:
        at_most = f", and at most its {action.amount:f}" if action.amount else ""
        self.advice = f"should be a plain number above zero{at_most}. Nothing was changed."
        super().__init__(
            f"The params of {action.action_id!r} have amount {quoted(given)}. It {self.advice}"
        )


class ScratchMap(Protocol[V]):
    """State that is kept from one slice to the next: a dict, or an equivalent on disk."""

    def get(self, key: tuple[str, str], /) -> V | None: ...
    def __contains__(self, key: object, /) -> bool: ...
    def __setitem__(self, key: tuple[str, str], value: V, /) -> None: ...
    def values(self) -> Iterable[V]: ...


MapFactory = Callable[[], ScratchMap[Any]]


class SimulatedUndos(Undos):
    """The undos as a request would leave them. Each is computed when it is first read."""

    def __init__(self, beneath: Undos, simulate: Callable[[Key], Decision | None]) -> None:
        super().__init__(beneath=beneath)
        self._simulate = simulate

    def __missing__(self, key: Key) -> Decision:
        self[key] = undo = self._simulate(key) or super().__missing__(key)
        return undo


class Totals:
    """Sums amounts by currency, counting duplicates once for each ref."""

    def __init__(self, new_map: MapFactory = dict) -> None:
        self._sums: defaultdict[str, Decimal] = defaultdict(Decimal)
        self._shared_amounts: ScratchMap[tuple[str, Decimal]] = new_map()

    def add(self, action: Action, related: RelatedActions, amount: Decimal | None) -> None:
        """Add actions newest first, so that the amount of the oldest duplicate counts."""
        if amount is None:
            return
        currency = action.currency or NO_CURRENCY
        if len(related.with_duplicates(action)) > 1:
            self._shared_amounts[amount_key(action, related)] = currency, amount
        else:
            self._sums[currency] = EXACT.add(self._sums[currency], amount)

    def formatted(self) -> dict[str, str]:
        sums = self._sums.copy()
        for currency, amount in self._shared_amounts.values():
            sums[currency] = EXACT.add(sums[currency], amount)
        return format_totals(sums.items())


class PlanSummary:
    """The counts that the dry runs of an undo and of a verdict have in common."""

    def __init__(self, new_map: MapFactory) -> None:
        self.open = 0  # The number that `--expect` is checked against.
        self.rulings = Counter[tuple[str, str | None]]()  # By step and reason.
        self.amounts = Totals(new_map)
        self.partial_amounts = Totals(new_map)  # The amounts in the person's params.
        self.digest = digest_of(())

    def steps(self) -> dict[str, int]:
        counts = Counter[str]()
        for (step, _), count in self.rulings.items():
            counts[step] += count
        return dict(counts.most_common())

    def reasons(self) -> dict[str, dict[str, int]]:
        counts: dict[str, dict[str, int]] = {}
        for (step, reason), count in self.rulings.most_common():
            if reason:
                counts.setdefault(step, {})[reason] = count
        return counts


class PlannedSlice(NamedTuple):
    related: RelatedActions
    rulings: dict[Key, Ruling]  # For each action whose undo the request changes.
    open: list[Member]
    others: list[Member]  # Requested although they are not open, such as reads.


class Plan(PlanSummary):
    """A person's undo. `named` is true if they gave the actions by id and not by a selection."""

    def __init__(
        self, edits: ParamsByKey, named: bool, request: Request, policy: Policy, new_map: MapFactory
    ) -> None:
        super().__init__(new_map)
        self._edits, self._named, self._request, self._policy = edits, named, request, policy
        self._settled: ScratchMap[Decision] = new_map()  # Undos that need no compensator.
        self.params = Counter[str]()  # How many actions have each param name.
        self.unused_params = 0  # Counts actions that already have other params, which stay.
        self.unused_example: Key | None = None

    def add(self, edits: ParamsByKey, related: RelatedActions, undos: Undos) -> PlannedSlice:
        """Add the next slice of actions to the plan."""
        check_params(edits, related, self._edits)

        def request_for_related(key: Key) -> Decision | None:
            if (given := self._edits.get(key)) is None:
                return None
            return self._ask(undos[key], _encode_params(given, key, related), related)

        stored = {key: undos[key] for key in edits}
        params = {key: _encode_params(given, key, related) for key, given in edits.items() if given}
        requested, changed = SimulatedUndos(undos, request_for_related), {}
        for key, undo in stored.items():
            requested[key] = after = self._ask(undo, params.get(key), related) or undo
            if after is not undo:
                changed[key] = after
        simulated = SimulatedUndos(requested, self._settled.get)
        simulated.update(changed)
        rulings = rule_in_order(changed, related, simulated, self._policy, self._request.at)

        planned, digested = PlannedSlice(related, rulings, [], []), []
        for key, undo in stored.items():
            action, ruling = related.actions.get(key), rulings.get(key)
            if ruling and ruling.state != "requested":
                self._settled[key] = simulated[key]
            member = Member.of(undo, Terms(params=params[key]) if key in params else None)
            is_new = ruling is not None and requested[key].event == "requested"
            reopened = is_new and (self._request.review or undo.state == "kept")
            if reopened or is_open(action, undo):
                planned.open.append(member)
                ruling = ruling or Ruling("none", undo.state)
                digested.append(self._count(member, ruling, related, requested))
            elif is_new:
                planned.others.append(member)
        self.params.update(name for key in params for name in edits[key])
        self.digest = digest_of(digested, self.digest)
        return planned

    def _ask(self, undo: Decision, params: str | None, related: RelatedActions) -> Decision | None:
        named_at_seq = undo.seq if self._named else None
        if requested := request_undo(undo, self._request, named_at_seq, params):
            return requested
        if _would_be_refused(undo, related, self._policy):
            return join_plan(undo, self._request)
        return None

    def _count(
        self, member: Member, ruling: Ruling, related: RelatedActions, requested: Undos
    ) -> list[Any]:
        """Count an open action. Return its step and its compensator's input, for the digest."""
        action = related.actions.get(key := member.key)
        shared = merge_duplicates(action, requested[key], related, requested)
        self.open += 1
        self.rulings[ruling.step, ruling.reason] += 1
        if member.terms and member.terms.params != shared.params:
            self.unused_params, self.unused_example = self.unused_params + 1, key
        if not action:
            return [*key, ruling.step, shared.params]
        self.amounts.add(action, related, amount_at_stake(self._policy.catalog, action))
        if shared.params:
            self.partial_amounts.add(action, related, requested_amount(shared))
        amount = action.amount if action.amount is None else round_for_sums(action.amount)
        fields = [amount, *_PLAIN_FIELDS(action), *action.json_texts(), action.other]
        return [ruling.step, shared.params, *fields]


class OrphanCounter:
    """Counts the actions that a plan would orphan. The plan's own actions are never orphans."""

    def __init__(self, new_map: MapFactory) -> None:
        self._is_orphan: ScratchMap[bool] = new_map()
        self.walked: ScratchMap[bool] = new_map()  # Their descendants are all counted.

    def roots(self, planned: PlannedSlice) -> set[Key]:
        """Return every id of the effects that a slice undoes."""
        related, roots = planned.related, set()
        for key, ruling in planned.rulings.items():
            if ruling.calls_provider or ruling.step == "cancel":
                roots.add(key)
                for duplicate in related.duplicates(related.actions[key]):
                    roots.add(duplicate.key)
                    self._is_orphan[duplicate.key] = False
        return roots

    def add(
        self, roots: Iterable[Key], descendants: RelatedActions, undos: Undos, in_plan: ParamsByKey
    ) -> None:
        reached = {key for keys in descendants.dependants.values() for key in keys}
        orphaned, is_complete = undone_ancestors(roots, descendants), True
        for key in reached:
            is_eligible = can_be_orphaned(descendants.actions.get(key), undos[key])
            if is_eligible and key not in in_plan and key not in self._is_orphan:
                if key in orphaned:
                    self._is_orphan[key] = True
                else:  # It undid its cause, but an older ancestor may still orphan it.
                    is_complete = False
        for key in descendants.dependants if is_complete else ():
            self.walked[key] = True

    def count(self) -> int:
        return sum(self._is_orphan.values())


def _encode_params(params: dict[str, Any], key: Key, related: RelatedActions) -> str | None:
    return corrections.encode_params(corrections.fill_message(params, related.actions.get(key)))


def _would_be_refused(undo: Decision, related: RelatedActions, policy: Policy) -> bool:
    """Whether an agent's pending request would be refused unless a person asks for the same."""
    action, request = related.actions.get(undo.key), undo.request
    if not (action and request and undo.state == "requested") or request.seconded:
        return False
    return why_not_allowed(request, action, policy.catalog.tool(action.tool)) is not None


def effect_key(action: Action, related: RelatedActions) -> Key:
    """Return a key that is the same for every id of one effect."""
    return min(each.key for each in related.with_duplicates(action))


def sum_by_currency(
    keys: Iterable[Key], related: RelatedActions, amount_of: Callable[[Action], Decimal | None]
) -> dict[str, str]:
    """Sum the actions' amounts by currency, counting each effect once."""
    totals = Totals()
    for action in sorted(filter(None, map(related.actions.get, keys)), key=_ORDER, reverse=True):
        totals.add(action, related, amount_of(action))
    return totals.formatted()


def amount_key(action: Action, related: RelatedActions) -> Key:
    """Return one key for each ref of an effect. An id with no ref counts with the first ref."""
    if len(refs := related.refs(action)) < 2:
        return effect_key(action, related)
    ref = action.external_ref or refs[0]
    return min(each.key for each in related.with_duplicates(action) if each.external_ref == ref)


def requested_amount(undo: Decision) -> Decimal | None:
    """Return the amount that a person asked to undo, if they gave one."""
    return amount_in(corrections.person_params(undo))


def amount_undone(undo: Decision) -> Decimal | None:
    """Return the amount that the compensator reported, or else the one that a person asked for."""
    return requested_amount(undo) if undo.amount is None else undo.amount


def part_undone(action: Action, undo: Decision) -> Decimal | None:
    """Return the amount that an undo gave back, if that is known to be less than the action's.

    It has the action's sign, because providers disagree on the sign of a refund.
    """
    if undo.state not in ("reversed", "compensated") or not action.amount:
        return None
    if (part := amount_undone(undo)) is None:
        return None
    is_less = abs(part) < abs(action.amount) * (1 - FLOAT_NOISE)
    return part.copy_sign(action.amount) if is_less else None


def check_params(edits: ParamsByKey, related: RelatedActions, whole_request: ParamsByKey) -> None:
    """Refuse an amount that is not a part of the action's, and duplicates with different params."""
    for action in filter(None, (related.actions.get(key) for key in edits if edits[key])):
        if "amount" in (given := edits[action.key]):
            part, whole = amount_in(given), action.amount
            if given["amount"] is None or (whole and not (part and 0 < part <= abs(whole))):
                raise BadAmount(action, given["amount"])
        for duplicate in related.with_same_ref(action):
            if whole_request.get(duplicate.key, given) != given:
                raise AmendsError(
                    f"{action.action_id} and {duplicate.action_id} are one effect, but have "
                    "different params. Nothing was changed. Give both the same params."
                )
