"""Says whether a new version is worse than an old one, or different, and in which actions."""

import asyncio
from datetime import datetime
from math import log
from typing import Annotated, Any, Literal

from pydantic import Field
from typing_extensions import TypedDict

from amends.app.queries import filters
from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.queries.scopes import scope_of
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.actions.selection import EVERYTHING, Selection
from amends.domain.errors import Misuse
from amends.domain.events.models import Id
from amends.domain.versions.evidence import APART_MARGIN, Blocks
from amends.domain.versions.findings import Difference, Outcome, Signal, find_differences
from amends.projections.queries.versions.calls import (
    VersionField,
    calls_that_repeat,
    read_behaviour,
)
from amends.text.phrases import count

_WRITE_CLASSES = [None, 1, 2, 3, 4, 5]


class Version(TypedDict):
    version: str
    calls: int  # Those that have settled.
    first_at: datetime | None
    last_at: datetime | None


class Finding(TypedDict):
    signal: Signal
    verdict: Outcome
    tool: str | None  # None if it shows only over all tools together.
    field: str | None
    new_rate: float  # A share of calls. With a `field`, of the calls that use the tool.
    old_rate: float
    evidence: float  # The logarithm to base 10 of the e-value.
    summary: str
    selection: dict[str, Any]


class Comparison(filters.WithWarnings):
    field: VersionField
    new: Version
    old: Version
    verdict: Literal[Outcome, "undecided"]
    summary: str
    ran_together: bool
    shared_calls: int  # Both versions acted in these. Each counts for the one that began it.
    findings: list[Finding]  # Those that are `worse` first, and then the strongest first.
    as_of: AsOf


async def compare(
    ledger: Ledger,
    new: Annotated[Id, Field(description="The version in question.")],
    old: Annotated[Id, Field(description="The version to compare it with.")],
    selection: Selection = EVERYTHING,
    field: VersionField = "prompt_version",
) -> Comparison:
    """Compare the settled calls of two versions. The answer stays valid however often you ask."""
    if getattr(selection, field) or selection.ids_from:
        raise Misuse(f"A comparison cannot be narrowed by {field}, or by a list of ids.")
    both = await filters.trim_selection(ledger, selection.model_copy(update={field: (new, old)}))
    if len(set(getattr(both, field))) < 2:
        raise Misuse("Give two different versions.")
    (new, old), as_of = getattr(both, field), await try_catch_up(ledger)
    behaviour, periods = await read_behaviour(
        ledger.database, await scope_of(ledger, both), field, new, as_of["at"] - bounds.CALL_SETTLES
    )
    differences = await asyncio.to_thread(find_differences, behaviour)

    def describe(name: str, is_new: bool) -> Version:
        calls = sum(number for cohort, number in behaviour.calls.items() if cohort.is_new == is_new)
        first_at, last_at, _ = periods.get(is_new, (None, None, 0))
        return {"version": name, "calls": calls, "first_at": first_at, "last_at": last_at}

    of_new = both.as_json() | {field: [new]}
    answer: Comparison = {
        "field": field,
        "new": describe(new, True),
        "old": describe(old, False),
        "verdict": differences[0].outcome if differences else "undecided",
        "summary": "",
        "ran_together": Blocks(behaviour.calls).ran_together,
        "shared_calls": sum(period.shared_calls for period in periods.values()),
        "findings": [await _finding(ledger, each, new, old, of_new) for each in differences],
        "warnings": await filters.check_selection(ledger, both, has_matched=len(periods) == 2),
        "as_of": as_of,
    }
    answer["summary"] = _summarise(answer)
    return answer


async def _finding(
    ledger: Ledger, difference: Difference, new: str, old: str, of_new: dict[str, Any]
) -> Finding:
    signal, tool, field, _, narrower, evidence = difference
    where = [*of_new.get("where", ()), *narrower.get("where", ())][: bounds.CONDITIONS]
    selection = narrower | of_new | ({"where": where} if where else {})
    if not tool:
        selection.setdefault("class", _WRITE_CLASSES)
    elif evidence.new_rate:  # A tool that is no longer used has no actions to show.
        selection["tool"] = [tool]
    if signal == "repeated":  # No filter finds repeats, so name their calls if they are few.
        scope = await scope_of(ledger, Selection.model_validate(selection))
        calls = await calls_that_repeat(ledger.database, scope, bounds.NAMED_CALLS + 1)
        selection |= {"call_id": calls} if 0 < len(calls) <= bounds.NAMED_CALLS else {}
    return {
        "signal": signal,
        "verdict": difference.outcome,
        "tool": tool,
        "field": field,
        "new_rate": round(evidence.new_rate, 6),
        "old_rate": round(evidence.old_rate, 6),
        "evidence": round(evidence.log_e / log(10), 1),
        "summary": difference.describe(new, old),
        "selection": selection,
    }


def shares_many_calls(answer: Comparison) -> bool:
    return 4 * answer["shared_calls"] > min(answer["new"]["calls"], answer["old"]["calls"])


def _summarise(answer: Comparison) -> str:
    new, old = answer["new"], answer["old"]
    if empty := [side["version"] for side in (new, old) if not side["calls"]]:
        minutes = bounds.CALL_SETTLES.seconds // 60
        return (
            f"Undecided: {empty[0]} has no settled call. A call counts for the version that began "
            f"it, once it has been quiet for {minutes} to {2 * minutes} minutes. After a switch, "
            "it also waits until the long calls have had time to end."
        )
    seen = f"{count(new['calls'], 'call')} against {old['calls']:,}"
    text = {
        "worse": f"{new['version']} is worse than {old['version']}, on {seen}.",
        "different": f"{new['version']} behaves differently from {old['version']}, on {seen}.",
        "undecided": f"Undecided: {seen} show no difference between {new['version']} and "
        f"{old['version']}. That does not prove them equal.",
    }[answer["verdict"]]
    if shares_many_calls(answer):
        text += (
            f" Both acted in {count(answer['shared_calls'], 'call')}, which hides differences. "
            "Keep each call on one version."
        )
    if answer["ran_together"]:
        return text
    return (
        f"{text} They mostly ran at different times, so something else may have changed too, "
        f"and only a rate that has changed over {APART_MARGIN}-fold counts."
    )
