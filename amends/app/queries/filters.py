"""Trims filters, and warns of each value in them that the ledger has never seen.

Only the actions of the asker's tenants count as seen, so no warning tells of another tenant.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import wraps
from typing import Any, NotRequired, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from typing_extensions import TypedDict

from amends.app.queries.freshness import freshen
from amends.app.wiring import Ledger
from amends.domain.actions import suggestions
from amends.domain.actions.selection import Selection
from amends.domain.actions.suggestions import Unseen
from amends.domain.errors import BadQuery, Unavailable
from amends.domain.gate.controls import Match
from amends.domain.values.times import EPOCH, LATEST
from amends.projections.queries import filter_values, volumes
from amends.streams.pipeline import Pipeline

CHECK_SECONDS = 5  # How long the answer to a freeze or a limit waits for the database.
SUGGESTIONS = 10  # For each filter. Its further values get a warning with no suggestion.
VALUES_REMEMBERED = 10_000
UNSEEN_SECONDS = 60  # How long a large ledger is not searched again for a freeze's value.

NOT_CHECKED = "The database did not answer in time, so the filters' spelling was not checked."


class Warned(TypedDict):
    warnings: NotRequired[list[str]]  # One for each value of a filter that was never seen.


P = ParamSpec("P")
Answer = TypeVar("Answer", bound=Warned)
_Key = tuple[tuple[str, ...], str, str]  # The asker's tenants, a field and a value.


@dataclass
class _Memory:
    """What a server has looked up, since its pages ask about the same values again and again."""

    seen: set[_Key] = field(default_factory=set)
    unseen: dict[_Key, tuple[float, Unseen]] = field(default_factory=dict)  # Each until when.


_memories: WeakKeyDictionary[Pipeline, _Memory] = WeakKeyDictionary()


def checked(
    found: str | None = None,
) -> Callable[[Callable[P, Awaitable[Answer]]], Callable[P, Coroutine[Any, Any, Answer]]]:
    """For a use case with a `selection`, or an `asked` that has one: trim it, and add `warnings`.

    `found` names the member of the answer that is empty or 0 if nothing matched. Leave it out
    for a use case that then raises.
    """

    def decorate(
        use_case: Callable[P, Awaitable[Answer]],
    ) -> Callable[P, Coroutine[Any, Any, Answer]]:
        signature = inspect.signature(use_case)

        @wraps(use_case)
        async def run(*arguments: P.args, **named: P.kwargs) -> Answer:
            call = signature.bind(*arguments, **named)
            ledger, asked = call.arguments["ledger"], call.arguments.get("asked")
            chosen = await trimmed(
                ledger, asked.selection if asked else call.arguments["selection"]
            )
            call.arguments |= (
                {"asked": replace(asked, selection=chosen)} if asked else {"selection": chosen}
            )
            answer = await use_case(*call.args, **call.kwargs)
            has_matched = found is None or bool(answer.get(found))
            answer["warnings"] = await warnings(ledger, chosen, has_matched)
            return answer

        return run

    return decorate


async def trimmed(ledger: Ledger, selection: Selection) -> Selection:
    """Without spaces around its values, except where some action has a value with just those."""
    changed = {}
    for name in suggestions.NOUNS:
        values: tuple[str, ...] = getattr(selection, name)
        if padded := {value for value in values if value != value.strip()}:
            await freshen(ledger)
            real = await _seen(ledger, name, padded)
            changed[name] = tuple(dict.fromkeys(v if v in real else v.strip() for v in values))
    return selection.model_copy(update=changed) if changed else selection


async def warnings(ledger: Ledger, selection: Selection, has_matched: bool) -> list[str]:
    """A match proves that a filter's only value exists, so most answers need no query here."""
    window = None
    if has_matched and (selection.from_ or selection.to):
        window = selection.from_ or EPOCH, selection.to or LATEST
    found: list[Unseen] = []
    try:
        for name, values in selection.names():
            if len(values) > 1 or not has_matched:
                found += await _unseen(ledger, name, values, window)
    except (Unavailable, BadQuery):
        return [NOT_CHECKED]
    return list(dict.fromkeys(map(str, found)))


async def warnings_of_new_rules(ledger: Ledger | None, matches: Collection[Match]) -> list[str]:
    """For the answer to a freeze or a limit, where there is a database to ask."""
    return _in_one_list(await _of_rules(ledger, matches)) if ledger else []


async def warn_on_rows(ledger: Ledger, rows: Sequence[Warned]) -> list[str]:
    """Give each listed freeze or limit that has warnings its own, and return them all."""
    matches = [Match.model_validate({n: row.get(n) for n in Match.model_fields}) for row in rows]
    found = await _of_rules(ledger, matches)
    for row, match in zip(rows, matches, strict=True):
        if found and found[match]:
            row["warnings"] = found[match]
    return _in_one_list(found)


def _in_one_list(found: Mapping[Match, list[str]] | None) -> list[str]:
    if found is None:
        return [NOT_CHECKED]
    return list(dict.fromkeys(text for texts in found.values() for text in texts))


async def _of_rules(ledger: Ledger, matches: Collection[Match]) -> Mapping[Match, list[str]] | None:
    """For each match of a freeze or a limit. None if the database is down or busy."""
    unseen: dict[tuple[str, str], Unseen] = {}
    try:
        async with asyncio.timeout(CHECK_SECONDS):
            for name in Match.model_fields:
                values = dict.fromkeys(filter(None, (getattr(match, name) for match in matches)))
                # Shielded, so that the time limit interrupts no role and wastes no long search.
                found = await asyncio.shield(_unseen_in_rules(ledger, name, values))
                unseen |= {(name, each.value): each for each in found if _matches_nothing(each)}
    except (Unavailable, BadQuery, TimeoutError):
        return None
    return {
        match: [
            f"{unseen[pair]} This applies only to that very spelling."
            for pair in match
            if pair in unseen
        ]
        for match in matches
    }


def _matches_nothing(unseen: Unseen) -> bool:
    """A rule also covers the writes that have spaces around its value, unless that is a tenant."""
    return unseen.field == "tenant_id" or (unseen.nearest or "").strip() != unseen.value


async def _unseen_in_rules(ledger: Ledger, name: str, values: Collection[str]) -> list[Unseen]:
    """A version may be frozen days before it ships, and no page should search for it each time."""
    memory, now = _memory(ledger), time.monotonic()
    known, wanted = [], []
    for value in values:
        key = ledger.asker.tenants, name, value
        if key in memory.seen or (name == "tool" and value in ledger.catalog.tools):
            continue
        if key in memory.unseen and now < memory.unseen[key][0]:
            known.append(memory.unseen[key][1])
        else:
            wanted.append(value)
    if not wanted:
        return known
    await freshen(ledger, only_actions=True)
    found = await _unseen(ledger, name, wanted)
    if found and await volumes.is_large(ledger.database):
        for each in found:
            memory.unseen[ledger.asker.tenants, name, each.value] = now + UNSEEN_SECONDS, each
    return known + found


async def _unseen(
    ledger: Ledger,
    name: str,
    values: Collection[str],
    likely_in: tuple[datetime, datetime] | None = None,
) -> list[Unseen]:
    if likely_in:
        await _seen(ledger, name, values, likely_in)
    seen = await _seen(ledger, name, values)
    if not (missing := [value for value in values if value not in seen]):
        return []
    tenants = ledger.asker.tenants
    similar = await filter_values.similar(ledger.database, name, missing[:SUGGESTIONS], tenants)
    listed = _owners(ledger) if name == "owner" else set()
    if name == "tool" and not tenants:  # The catalog may list a tool of another tenant.
        listed = ledger.catalog.tools.keys() - missing
    nearest = {
        value: suggestions.nearest(value, known | listed) for value, known in similar.items()
    }
    # A value is its own nearest if its first action has only just arrived.
    return [Unseen(name, v, nearest.get(v)) for v in missing if nearest.get(v) != v]


async def _seen(
    ledger: Ledger,
    name: str,
    values: Collection[str],
    window: tuple[datetime, datetime] | None = None,
) -> set[str]:
    memory, tenants = _memory(ledger), ledger.asker.tenants
    seen = {value for value in values if (tenants, name, value) in memory.seen}
    if name == "owner":
        seen |= _owners(ledger).intersection(values)
    if rest := set(values) - seen:
        seen |= await filter_values.present(ledger.database, name, rest, tenants, window)
        memory.seen |= {(tenants, name, value) for value in seen}
    return seen


def _owners(ledger: Ledger) -> set[str]:
    return {tool.owner for tool in ledger.catalog.tools.values() if tool.owner}


def _memory(ledger: Ledger) -> _Memory:
    memory = _memories.get(ledger.pipeline)
    if memory is None or len(memory.seen) + len(memory.unseen) > VALUES_REMEMBERED:
        memory = _memories[ledger.pipeline] = _Memory()
    return memory
