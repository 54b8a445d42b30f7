"""Which prompt versions the watch compares. Each agent has a line of versions of its own."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from amends.domain import bounds
from amends.domain.actions.selection import Selection


class Release(NamedTuple):
    """One version of one agent, and a summary of its actions."""

    agent_id: str | None
    version: str
    first_at: datetime
    last_at: datetime  # Ignores actions that are dated in the future.
    tenants: frozenset[str]  # Empty if there are more than `bounds.RELEASE_TENANTS`.
    old_actions: int  # Those from before `bounds.NEW_FOR` ago. 0 if most of its tenants came since.
    stamp: int  # A hash of those of its actions that are old enough to be compared.

    @property
    def key(self) -> tuple[str | None, str]:
        return self.agent_id, self.version

    def is_watched(self, now: datetime) -> bool:
        """Whether it is new and was used lately. A small trial before its rollout leaves it new."""
        return self.old_actions < bounds.TRIAL_ACTIONS and now - self.last_at < bounds.WATCHED_FOR

    def is_live(self, now: datetime) -> bool:
        """Whether it is new and still runs. Only then may a finding alert anyone or freeze it."""
        return self.is_watched(now) and now - self.last_at < bounds.RUNNING_FOR

    def calls_shared_with(self, old: "Release", ledger_began: datetime) -> Selection:
        """Select the calls to compare. Tenants differ, so those that only `old` serves are out.

        In a ledger with a long history, a start spares the comparison from reading all of it.
        """
        earliest = min(old.last_at, self.first_at) - bounds.NEW_FOR
        start = max(earliest, old.first_at).replace(minute=0, second=0, microsecond=0)
        is_narrower = self.tenants and not (old.tenants and old.tenants <= self.tenants)
        return Selection(
            agent_id=() if self.agent_id is None else (self.agent_id,),
            where=("agent_id=null",) if self.agent_id is None else (),
            tenant_id=tuple(sorted(self.tenants)) if is_narrower else (),
            from_=start if ledger_began < earliest else None,
        )


class Forerunner(NamedTuple):
    version: str
    has_head_start: bool  # When a ledger begins during a canary, either version may act first.


def by_name(release: Release) -> list[str]:
    """A sorting key that puts `v9` before `v10`."""
    return [part.zfill(30) for part in re.split(r"(\d+)", release.version)]


def choose_releases(releases: Iterable[Release], now: datetime) -> list[Release]:
    """Return those to compare, newest first: all that are watched, and the latest few anyway."""
    newest = reversed(list(_successors(releases)))
    return [r for n, r in enumerate(newest) if n < bounds.LATEST_RELEASES or r.is_watched(now)]


def _successors(releases: Iterable[Release]) -> Iterator[Release]:
    """Yield, oldest first, those that may have had a forerunner for the same agent and tenants."""
    served = defaultdict[str | None, set[str | None]](set)  # None stands for unlisted tenants.
    for release in sorted(releases, key=lambda release: (release.first_at, release.version)):
        earlier, tenants = served[release.agent_id], release.tenants
        if earlier and (not tenants or None in earlier or not earlier.isdisjoint(tenants)):
            yield release
        earlier.update(tenants or [None])
