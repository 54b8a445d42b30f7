"""Trims filter values, and warns about values that no action has, which are probably misspelt.

Only actions of the asker's tenants are searched, so a warning reveals nothing of other tenants.
"""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import wraps
from itertools import chain
from typing import Any, NotRequired, TypeVar, cast
from weakref import WeakKeyDictionary

from typing_extensions import TypedDict

from amends.app.queries.freshness import try_catch_up
from amends.app.wiring import Ledger
from amends.domain.actions import suggestions
from amends.domain.actions.selection import Selection
from amends.domain.actions.suggestions import UnseenValue
from amends.domain.errors import BadQuery, Unavailable
from amends.domain.gate.controls import WriteFilter
from amends.domain.values.times import EPOCH, LATEST
from amends.projections.queries import filter_values, volumes
from amends.streams.pipeline import Pipeline

CHECK_SECONDS = 5  # How long the spelling check of freezes and limits waits for the database.
MAX_SUGGESTIONS = 10  # Per filter. Further values get a warning without a suggestion.
MAX_CACHED_VALUES = 10_000
UNSEEN_CACHE_SECONDS = 60  # How long a large ledger is not searched again for a rule's value.

SPELLING_UNCHECKED = (
    "The database did not answer in time, so the filters' spelling was not checked."
)


class WithWarnings(TypedDict):
    warnings: NotRequired[list[str]]  # One for each filter value that no action has.


Function = TypeVar("Function", bound=Callable[..., Awaitable[WithWarnings]])
_CacheKey = tuple[tuple[str, ...], str, str]  # The asker's tenants, a field and a value.
_Expiry = float  # A reading of time.monotonic.
_Window = tuple[datetime, datetime]


@dataclass
class _Cache:
    """Results of earlier look-ups, because console pages ask about the same values repeatedly."""

    seen: set[_CacheKey] = field(default_factory=set)
    unseen: dict[_CacheKey, tuple[_Expiry, UnseenValue]] = field(default_factory=dict)


_caches: WeakKeyDictionary[Pipeline, _Cache] = WeakKeyDictionary()


def check_spelling(count_key: str | None = None) -> Callable[[Function], Function]:
    """Decorate a use case: trim its `selection` or `arguments.selection`, and add `warnings`.

    `count_key` is the answer's key that is empty or 0 if nothing matched. Omit it if the use case
    raises in that case.
    """

    def decorate(use_case: Function) -> Function:
        signature = inspect.signature(use_case)

        @wraps(use_case)
        async def run(*args: Any, **kwargs: Any) -> WithWarnings:
            call = signature.bind(*args, **kwargs).arguments
            ledger = call["ledger"]
            if arguments := call.get("arguments"):
                selection = await trim_selection(ledger, arguments.selection)
                call["arguments"] = replace(arguments, selection=selection)
            else:
                selection = call["selection"] = await trim_selection(ledger, call["selection"])
            answer = await use_case(**call)
            has_matched = count_key is None or bool(answer.get(count_key))
            answer["warnings"] = await check_selection(ledger, selection, has_matched)
            return answer

        return cast(Function, run)

    return decorate


async def trim_selection(ledger: Ledger, selection: Selection) -> Selection:
    """Strip spaces around each filter value, unless some action has that value with its spaces."""
    changed = {}
    for name in suggestions.FILTER_NOUNS:
        values: tuple[str, ...] = getattr(selection, name)
        if padded := {value for value in values if value != value.strip()}:
            await try_catch_up(ledger)
            seen = await _find_seen(ledger, name, padded)
            changed[name] = tuple(dict.fromkeys(v if v in seen else v.strip() for v in values))
    return selection.model_copy(update=changed) if changed else selection


async def check_selection(ledger: Ledger, selection: Selection, has_matched: bool) -> list[str]:
    """Return warnings. A match proves that a filter's only value exists, which saves a query."""
    window = None
    if has_matched and (selection.from_ or selection.to):
        window = selection.from_ or EPOCH, selection.to or LATEST
    unseen: list[UnseenValue] = []
    try:
        for name, values in selection.text_filters():
            if len(values) > 1 or not has_matched:
                unseen += await _find_unseen(ledger, name, values, window)
    except (Unavailable, BadQuery):
        return [SPELLING_UNCHECKED]
    return list(dict.fromkeys(map(str, unseen)))


async def check_new_rules(ledger: Ledger | None, matches: Collection[WriteFilter]) -> list[str]:
    """Return warnings about freezes or limits that were just set, if a database is open."""
    return _flatten(await _check_rules(ledger, matches)) if ledger else []


async def check_listed_rules(ledger: Ledger, rows: Sequence[WithWarnings]) -> list[str]:
    """Add warnings to the listed freezes or limits that they concern, and return all warnings."""
    matches = [
        WriteFilter.model_validate({n: row.get(n) for n in WriteFilter.model_fields})
        for row in rows
    ]
    warnings = await _check_rules(ledger, matches)
    for row, match in zip(rows, matches, strict=True):
        if warnings and warnings[match]:
            row["warnings"] = warnings[match]
    return _flatten(warnings)


def _flatten(warnings: dict[WriteFilter, list[str]] | None) -> list[str]:
    if warnings is None:
        return [SPELLING_UNCHECKED]
    return list(dict.fromkeys(chain(*warnings.values())))


async def _check_rules(
    ledger: Ledger, matches: Collection[WriteFilter]
) -> dict[WriteFilter, list[str]] | None:
    """Return each match's warnings, or None if the database is down or busy."""
    warnings: dict[tuple[str, str], str] = {}
    try:
        async with asyncio.timeout(CHECK_SECONDS):
            for name in WriteFilter.model_fields:
                values = dict.fromkeys(filter(None, (getattr(match, name) for match in matches)))
                # The shield lets a role's catch-up and a long search finish after the timeout.
                unseen_values = await asyncio.shield(find_unseen_cached(ledger, name, values))
                for unseen in filter(_matches_nothing, unseen_values):
                    warnings[name, unseen.value] = f"{unseen} Only this exact spelling is matched."
    except (Unavailable, BadQuery, TimeoutError):
        return None
    return {match: [warnings[pair] for pair in match if pair in warnings] for match in matches}


def _matches_nothing(unseen: UnseenValue) -> bool:
    """A rule also matches a write that has spaces around the value, except for a tenant."""
    return unseen.field == "tenant_id" or (unseen.nearest or "").strip() != unseen.value


async def find_unseen_cached(
    ledger: Ledger, name: str, values: Collection[str]
) -> list[UnseenValue]:
    """Cache misses too: a version may be frozen days before it ships, and pages list it often."""
    cache, tenants, now = _cache_for(ledger), ledger.requester.tenants, time.monotonic()
    cached, to_search = [], []
    for value in values:
        key = tenants, name, value
        if key in cache.seen or (name == "tool" and value in ledger.catalog.tools):
            continue
        if key in cache.unseen and now < cache.unseen[key][0]:
            cached.append(cache.unseen[key][1])
        else:
            to_search.append(value)
    if not to_search:
        return cached
    await try_catch_up(ledger, only_actions=True)
    searched = await _find_unseen(ledger, name, to_search)
    if searched and await volumes.is_large(ledger.database):
        for unseen in searched:
            cache.unseen[tenants, name, unseen.value] = now + UNSEEN_CACHE_SECONDS, unseen
    return cached + searched


async def _find_unseen(
    ledger: Ledger, name: str, values: Collection[str], likely_window: _Window | None = None
) -> list[UnseenValue]:
    if likely_window:  # This cheaper search caches what it finds, so the full one can skip that.
        await _find_seen(ledger, name, values, likely_window)
    seen = await _find_seen(ledger, name, values)
    if not (missing := [value for value in values if value not in seen]):
        return []
    tenants = ledger.requester.tenants
    similar = await filter_values.find_similar(
        ledger.database, name, missing[:MAX_SUGGESTIONS], tenants
    )
    in_catalog = _catalog_owners(ledger) if name == "owner" else set()
    if name == "tool" and not tenants:  # The catalog may list a tool of another tenant.
        in_catalog = ledger.catalog.tools.keys() - missing
    nearest = {v: suggestions.nearest(v, known | in_catalog) for v, known in similar.items()}
    # A value is its own nearest if its first action arrived between the two queries.
    return [UnseenValue(name, v, nearest.get(v)) for v in missing if nearest.get(v) != v]


async def _find_seen(
    ledger: Ledger, name: str, values: Collection[str], window: _Window | None = None
) -> set[str]:
    cache, tenants = _cache_for(ledger), ledger.requester.tenants
    seen = {value for value in values if (tenants, name, value) in cache.seen}
    if name == "owner":
        seen |= _catalog_owners(ledger).intersection(values)
    if rest := set(values) - seen:
        seen |= await filter_values.find_existing(ledger.database, name, rest, tenants, window)
        cache.seen |= {(tenants, name, value) for value in seen}
    return seen


def _catalog_owners(ledger: Ledger) -> set[str]:
    return {tool.owner for tool in ledger.catalog.tools.values() if tool.owner}


def _cache_for(ledger: Ledger) -> _Cache:
    cache = _caches.get(ledger.pipeline)
    if cache is None or len(cache.seen) + len(cache.unseen) > MAX_CACHED_VALUES:
        cache = _caches[ledger.pipeline] = _Cache()
    return cache
