"""What `amends check` finds: gaps in the catalog, and patterns of use that make undos hard."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from amends.domain.catalog.model import Catalog, Tool

Kind = Literal[
    "cannot_start",
    "does_not_import",
    "wrong_signature",
    "not_set_up",
    "wrong_unit",
    "not_in_catalog",
    "no_compensator",
    "no_correction",
    "unclassified",
    "early_pivot",
    "no_prior_state",
    "often_regretted",
]
# An `error` would stop `undo`. A `note` is intended, or cannot be fixed by editing the catalog.
Level = Literal["error", "problem", "note"]

# For these currencies, Stripe's smallest unit differs from the minor unit in ISO 4217.
STRIPE_DIFFERS = frozenset({"CLF", "IQD", "ISK", "LYD", "MGA", "UGX", "UYI", "UYW"})
# One undo request may be an accident, and two may come from one mistake in one call.
MIN_UNDO_REQUESTS = 3


@dataclass(frozen=True)
class Usage:
    """A summary of one tool's actions in the ledger."""

    actions: int = 0
    class_: int | None = None  # The highest class of any of the actions.
    unclassified: int = 0  # The number of open actions with no class.
    currencies: frozenset[str] = frozenset()


class Finding(TypedDict):
    level: Level
    tool: str | None
    kind: Kind
    detail: str
    remedy: str
    evidence: NotRequired[dict[str, str | int]]  # The counts and names in `detail`.


def finding(level: Level, tool: str | None, kind: Kind, detail: str, remedy: str) -> Finding:
    return Finding(level=level, tool=tool, kind=kind, detail=detail, remedy=remedy)


def find_gaps(catalog: Catalog, seen: Mapping[str, Usage]) -> Iterator[Finding]:
    for name, usage in seen.items():
        if name not in catalog.tools:
            yield _unlisted(name, usage)
    for name, tool in catalog.tools.items():
        usage = seen.get(name, Usage())
        for rule in (_check_compensator, _check_correction, _check_unit, _check_unclassified):
            if result := rule(name, tool, usage):
                yield result


def _unlisted(name: str, usage: Usage) -> Finding:
    detail = f"the ledger has {usage.actions:,} of its actions, and the catalog has no entry"
    if usage.unclassified:
        detail += f"; {usage.unclassified:,} open and unclassified"
    remedy = "Confirm its entry in the catalog. `amends init` drafts one."
    return finding("problem", name, "not_in_catalog", detail, remedy)


def _check_compensator(name: str, tool: Tool, usage: Usage) -> Finding | None:
    class_ = max(tool.class_, usage.class_ or 0)
    if tool.has_compensator or class_ == 0:
        return None
    if why := _why_undone_by_hand(tool, class_):
        detail = f"{why}, so its undos go to a person"
        return finding("note", name, "no_compensator", detail, "Nothing, if that is intended.")
    where = "" if class_ == tool.class_ else " in the ledger"
    detail = f"it is class {class_}{where}, and nothing can undo it"
    remedy = 'Give it `undo`, or say that nothing can: reversibility = "irreversible".'
    return finding("problem", name, "no_compensator", detail, remedy)


def _why_undone_by_hand(tool: Tool, class_: int) -> str | None:
    reasons = {
        "it is a legal act": class_ == 5,
        "it is itself an undo": tool.undoes,
        "it records an opt-out": tool.opts_out,
        "it can be withdrawn only during its delay": class_ == 4 and tool.delay,
        "it is irreversible": tool.reversibility == "irreversible",
    }
    return next((reason for reason, applies in reasons.items() if applies), None)


def _check_correction(name: str, tool: Tool, usage: Usage) -> Finding | None:
    if max(tool.class_, usage.class_ or 0) != 4 or not tool.has_compensator or tool.correction:
        return None
    detail = "it is a message, and its compensator has no text to send"
    return finding("problem", name, "no_correction", detail, "Give it a `correction`.")


def _check_unit(name: str, tool: Tool, usage: Usage) -> Finding | None:
    if (tool.undo, tool.amount_unit) != ("stripe", "minor"):
        return None
    fixed = (tool.currency.fill({}) or "") if tool.currency else ""
    if not (codes := STRIPE_DIFFERS & {*usage.currencies, fixed.strip().upper()}):
        return None
    detail = (
        f"Stripe's unit for {', '.join(sorted(codes))} is not ISO 4217's, so amounts are misread"
    )
    remedy = 'Record its amounts in major units, and remove amount_unit = "minor".'
    return finding("problem", name, "wrong_unit", detail, remedy)


def _check_unclassified(name: str, tool: Tool, usage: Usage) -> Finding | None:
    if not usage.unclassified:
        return None
    detail = (
        f"{usage.unclassified:,} of its open actions had no class when they were recorded, "
        "so their undos go to a person"
    )
    listing = shlex.join(["amends", "actions", "--tool", name, "--class", "null"])
    remedy = f"Import them again, and give the workers this catalog. See `{listing}`."
    return finding("note", name, "unclassified", detail, remedy)


@dataclass(frozen=True)
class EarlyPivot:
    """The calls in which a step that can be undone came after `tool` had committed as a pivot."""

    tool: str
    later_tool: str
    calls: int
    tenant_id: str  # The tenant and id of the latest such call.
    call_id: str

    def advice(self) -> Finding:
        calls = f"{self.calls:,} call{'' if self.calls == 1 else 's'}"
        detail = (
            f"in {calls} this point of no return came before {self.later_tool}, "
            f"which can fail and can be undone; the latest is {self.call_id}"
        )
        listing = ["amends", "actions", "--tenant", self.tenant_id, "--call", self.call_id]
        remedy = f"Move {self.later_tool} before {self.tool}. See `{shlex.join(listing)}`."
        return _note(self, "early_pivot", detail, remedy)


@dataclass(frozen=True)
class NoPriorState:
    tool: str
    lacking: int
    writes: int  # The writes that should have a `prior_state`.

    def advice(self) -> Finding:
        detail = (
            f"prior_state is missing from {self.lacking:,} of its {self.writes:,} "
            f"write{'' if self.writes == 1 else 's'}, so an undo is not told what to put back"
        )
        remedy = (
            "Record the fields that it changes as `prior_state`, with null for each that it "
            "creates. In the SDK: amends.current().set(prior_state=...)."
        )
        return _note(self, "no_prior_state", detail, remedy)


@dataclass(frozen=True)
class OftenRegretted:
    """An irreversible tool whose undo was requested at least MIN_UNDO_REQUESTS times."""

    tool: str
    asked: int
    actions: int  # The committed, irreversible actions.

    def advice(self) -> Finding:
        detail = (
            f"it is irreversible, and an undo was asked for {self.asked:,} "
            f"of its {self.actions:,} committed actions"
        )
        remedy = (
            "Give it `run` and `delay` and propose it, so that it can be withdrawn in time. "
            "Or have a person agree first: approval = true."
        )
        return _note(self, "often_regretted", detail, remedy)


UsageCheck = EarlyPivot | NoPriorState | OftenRegretted


def _note(check: UsageCheck, kind: Kind, detail: str, remedy: str) -> Finding:
    """A pattern of use is only a note, because no edit of the catalog changes past actions."""
    note = finding("note", check.tool, kind, detail, remedy)
    note["evidence"] = {name: value for name, value in asdict(check).items() if name != "tool"}
    return note
