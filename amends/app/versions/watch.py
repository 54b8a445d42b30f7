"""Compares each new prompt version with the one before it, and keeps the answers in memory.

Nothing is stored: after a restart or a rebuild, the first round finds the same answers again.
"""

import asyncio
import time
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple
from weakref import WeakKeyDictionary

import structlog
from pydantic import Field
from typing_extensions import TypedDict

from amends.app.arguments import Offset, PageSize
from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.queries.rows import Paged, page_info
from amends.app.versions.comparison import Comparison, compare
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.access.tokens import ADMIN
from amends.domain.actions.selection import Selection
from amends.domain.errors import AmendsError, Unavailable
from amends.domain.roles import Role
from amends.domain.versions.evidence import SLOT_SECONDS
from amends.domain.versions.releases import Release, by_name, choose_releases
from amends.projections.queries.versions import releases
from amends.streams.pipeline import Pipeline
from amends.text.phrases import count

VERDICTS = ("worse", "different", "undecided")

# Work is followed by a rest that is this many times as long, so a large ledger costs no more.
_ROUND_REST, _UNWATCHED_REST = 10, 1000

_Key = tuple[str | None, str]  # An agent and a version.

log = structlog.get_logger()


class NewVersion(TypedDict):
    agent_id: str | None
    version: str
    selection: dict[str, Any]  # The filters under which it was compared.
    is_watched: bool  # It is new, and was used in the last day.
    is_live: bool  # It is new and still runs, so a finding sends an alert.
    comparison: Comparison


class NewVersions(Paged):
    versions: list[NewVersion]
    waiting: int | None  # How many have calls that are yet to be compared. None at the very start.
    problem: str | None  # Why the last round failed. The versions are then from an earlier one.


class _Check(NamedTuple):
    """The last comparison for one release."""

    pair: tuple[_Key, ...] = ()  # The new version and the old one, if there is an old one.
    stamp: int | None = None
    due_at: float = float("-inf")
    answer: tuple[Selection, Comparison] | None = None


class Watch:
    """The comparisons of the calls that one set of tenants made, or that all tenants made."""

    def __init__(self) -> None:
        self.as_of: AsOf | None = None  # None until a round has listed the versions.
        self.problem: str | None = None
        self.waiting = 0
        self._known: dict[_Key, Release] = {}
        self._listed_for: object = None
        self._checks: dict[_Key, _Check] = {}
        self._round: asyncio.Task[None] | None = None
        self._ended = self._rests_until = float("-inf")

    async def update(self, ledger: Ledger, patience: float | None, seconds_old: float = 0) -> None:
        """Run a round, unless it is too soon. After `patience`, it goes on in the background."""
        if time.monotonic() < max(self._ended + seconds_old, self._rests_until):
            return
        if not self._round or self._round.done():
            self._round = asyncio.create_task(self._run_round(ledger))
        await asyncio.wait([self._round], timeout=patience)

    def stop(self) -> None:
        if self._round:
            self._round.cancel()

    def versions(self) -> list[NewVersion]:
        """Return the watched versions by verdict and then the others, each newest first."""
        now, found = datetime.now(UTC), []
        for check in self._checks.values():
            if check.answer and (new := self._known.get(check.pair[0])):
                selection, comparison = check.answer
                found.append(
                    NewVersion(
                        agent_id=new.agent_id,
                        version=new.version,
                        selection=selection.as_json(),
                        is_watched=new.is_watched(now),
                        is_live=new.is_live(now),
                        comparison=comparison,
                    )
                )
        # Where three versions began together, one may be the new one of two pairs.
        listed: dict[_Key, NewVersion] = {}
        for version in sorted(found, key=_urgency):
            listed.setdefault((version["agent_id"], version["version"]), version)
        return list(listed.values())

    async def _run_round(self, ledger: Ledger) -> None:
        began = time.monotonic()
        try:
            as_of = await try_catch_up(ledger)
            require_current(as_of)
            began = time.monotonic()
            await self._list_releases(ledger, as_of)
            await self._compare_changed(ledger, began + bounds.WATCH_ROUND_SECONDS)
            self.problem = None
        except Exception as error:
            is_known = isinstance(error, AmendsError)
            log.warning("versions not compared", reason=str(error), exc_info=not is_known)
            may_tell = is_known and not ledger.requester.tenants
            self.problem = str(error) if may_tell else "The server's log says why."
        self._ended, self._rests_until = time.monotonic(), _rest_after(began, _ROUND_REST, 1)

    async def _list_releases(self, ledger: Ledger, as_of: AsOf) -> None:
        """This reads the whole ledger, so it waits for new events or for another slot to settle."""
        now, quiet = as_of["at"], (as_of["at"] - bounds.CALL_SETTLES).timestamp()
        settled = datetime.fromtimestamp(quiet - quiet % SLOT_SECONDS, UTC)
        state = settled, dict(ledger.pipeline.positions.known(Role.DECIDER))
        if state != self._listed_for:
            tenants = ledger.requester.tenants
            listed = await releases.list_releases(ledger.database, tenants, now, settled)
            self._known, self._listed_for = {release.key: release for release in listed}, state
            chosen = (release.key for release in choose_releases(listed, now))
            self._checks = {key: self._checks.get(key, _Check()) for key in chosen}
        self.as_of = as_of

    async def _compare_changed(self, ledger: Ledger, deadline: float) -> None:
        began = time.monotonic()
        due = [
            key
            for key, check in sorted(self._checks.items(), key=lambda item: item[1].due_at)
            if check.due_at <= began and check.stamp != self._stamp(check.pair)
        ]
        self.waiting = len(due)
        for key in due:
            # Go to the back first, so that a comparison that fails does not block the others.
            self._checks[key] = self._checks[key]._replace(due_at=time.monotonic())
            self._checks[key] = await self._check(ledger, self._known[key])
            self.waiting -= 1
            if time.monotonic() > deadline:
                return

    def _stamp(self, pair: tuple[_Key, ...]) -> int:
        """With no old version, any further version may turn out to be the missing one."""
        stamps = [self._known[key].stamp for key in pair if key in self._known]
        return sum(stamps) + (0 if len(stamps) == 2 else len(self._known))

    async def _check(self, ledger: Ledger, new: Release) -> _Check:
        began, known = time.monotonic(), self._known
        rest = 0 if new.is_watched(datetime.now(UTC)) else _UNWATCHED_REST
        found = await releases.find_forerunner(ledger.database, ledger.requester.tenants, new)
        if not (found and (old := known.get((new.agent_id, found.version)))):
            return _Check((new.key,), self._stamp((new.key,)), _rest_after(began, rest, 0.25))

        async def answer_for(new: Release, old: Release) -> tuple[Selection, Comparison]:
            selection = new.calls_shared_with(old, min(each.first_at for each in known.values()))
            comparison = await compare(ledger, new.version, old.version, selection)
            require_current(comparison["as_of"])
            return selection, comparison

        # Of two versions that began together, the new one is the worse, or else the later by name.
        is_in_order = found.has_head_start or old.last_at < new.first_at
        if not is_in_order:
            old, new = sorted((old, new), key=by_name)
        answer = await answer_for(new, old)
        if not is_in_order and answer[1]["verdict"] != "worse":
            reverse = await answer_for(old, new)
            if reverse[1]["verdict"] == "worse":
                new, old, answer = old, new, reverse
        pair = new.key, old.key
        return _Check(pair, self._stamp(pair), _rest_after(began, rest, 0.25), answer)


# A rebuild replaces the pipeline, and so drops answers that may have newly redacted values.
_WATCHES = WeakKeyDictionary[Pipeline, dict[tuple[str, ...], Watch]]()


def _watch_of(ledger: Ledger) -> Watch:
    """Return the watch for the requester's tenants. It never reads another tenant's calls."""
    watches, tenants = _WATCHES.setdefault(ledger.pipeline, {}), ledger.requester.tenants
    watches[tenants] = watches.pop(tenants, Watch())  # The last one used goes last.
    if len(watches) > bounds.WATCHES:
        watches.pop(next(filter(None, watches))).stop()
    return watches[tenants]


async def keep_watching(ledger: Ledger) -> None:
    """Keep the answers for all tenants current, so that no page or scrape has to wait."""
    while True:
        await asyncio.sleep(bounds.WATCH_PAUSE_SECONDS)
        await current_watch(ledger)


def stop_watches(ledger: Ledger) -> None:
    """Cancel the rounds that run in the background, before the ledger is closed."""
    for watch in _WATCHES.pop(ledger.pipeline, {}).values():
        watch.stop()


async def current_watch(ledger: Ledger) -> Watch:
    """Wait for a round on all tenants, unless one has just ended. It uses no worker's pool."""
    watch = _watch_of(ledger)
    await watch.update(ledger.for_requester(ADMIN), None, bounds.WATCH_PAUSE_SECONDS / 2)
    return watch


async def list_versions(
    ledger: Ledger,
    limit: PageSize = 100,
    offset: Offset = 0,
    fresh: Annotated[bool, Field(description="If false, answers may be a minute old.")] = True,
) -> NewVersions:
    """List the new prompt versions, each compared with the one before it, the worst first."""
    watch = _watch_of(ledger)
    patience, seconds_old = (None, 0) if fresh else (1, 60)
    await watch.update(ledger, patience, seconds_old)
    if fresh and watch.problem and not watch.as_of:
        raise Unavailable(f"No versions could be compared. {watch.problem}")
    found = watch.versions()
    page, as_of = found[offset : offset + limit], AsOf(at=datetime.now(UTC), behind=0)
    return {
        "versions": page,
        "waiting": watch.waiting if watch.as_of else None,
        "problem": watch.problem,
        **page_info(offset, page, len(found), watch.as_of or as_of),
    }


def _rest_after(began: float, factor: int, free_seconds: float) -> float:
    """Return when to repeat some work. What takes less than `free_seconds` needs no rest."""
    ended = time.monotonic()
    return ended + factor * max(0, ended - began - free_seconds)


def require_current(as_of: AsOf) -> None:
    """A write whose outcome is still in the log would look unfinished."""
    if as_of["behind"]:
        raise Unavailable(f"The workers are {count(as_of['behind'], 'event')} behind.")


def _urgency(version: NewVersion) -> int:
    verdict = version["comparison"]["verdict"]
    return VERDICTS.index(verdict) if version["is_watched"] else len(VERDICTS)
