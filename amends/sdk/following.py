"""Finds out how a call's actions stand, and waits for the undos that it has asked for."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime

from amends.ledger.actions import Action, Key
from amends.ledger.decisions import PENDING, RUN_REASONS, Run, Undos
from amends.ledger.errors import Unreadable
from amends.ledger.events import ActionRecorded
from amends.ledger.gate import origin_of
from amends.ledger.promise import Standing, standing
from amends.ledger.scene import Scene
from amends.sdk.destinations import Line
from amends.sdk.preparing import read_snapshot
from amends.sdk.recorder import Recorder

_POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


def follow(
    recorder: Recorder, keys: Sequence[Key], reports: Sequence[bytes], wait: float
) -> list[Standing]:
    """Wait for undos that have been asked for. `reports` are the call's own."""
    deadline = time.monotonic() + wait
    with closing(Follower(recorder, keys, reports)) as follower:
        follower.look()
        while any(map(_is_awaited, follower.found)) and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))
            follower.look()
    return list(map(as_asked, follower.found))


def as_asked(standing: Standing) -> Standing:
    """An undo of which nothing has been heard is `requested`."""
    unheard = _is_unheard(standing)
    return {**standing, "undo_state": "requested", "reason": None} if unheard else standing


class Follower:
    """How some actions stand: by the call's own reports, and by what the destination says."""

    def __init__(self, recorder: Recorder, keys: Sequence[Key], reports: Sequence[bytes]) -> None:
        self._recorder, self._keys = recorder, keys
        self._actions = [Action.reported(e, datetime.now(UTC)) for e in _read(recorder, reports)]
        self._scene, self._line = Scene(self._actions), Line(recorder.outbox.connect)
        self._failure: Exception | None = None
        self.found = [self._in_words(key, Undos()) for key in keys]

    def look(self) -> None:
        try:
            with self._line.open() as destination:
                heard = destination.follow(self._keys, self._in_words) if self._keys else []
        except Exception as error:
            self._failure = error
            return
        pairs = zip(self.found, heard, strict=True)
        self.found = [old if _is_unheard(new) and not new["tool"] else new for old, new in pairs]
        self._failure = None

    def close(self) -> None:
        self._line.hang_up()
        if self._failure:
            log.warning("amends: cannot hear how an undo stands. %s", self._failure)

    def _in_words(self, key: Key, undos: Undos) -> Standing:
        scene, policy, now = self._scene, self._recorder.policy, datetime.now(UTC)
        action, undo = scene.actions.get(key), undos[key]
        if action and action.status == "held" and undo.run and undo.run.phase == "done":
            ran = replace(action, status="committed")  # The executor reported that, not the call.
            scene = Scene(ran if each is action else each for each in self._actions)
        elif action and action.is_held_by_amends and not undo.seq:
            # Nothing has been heard of it. It cannot run before its delay is over.
            due = action.ts + policy.catalog.tool(action.tool).delay
            run = Run(origin=origin_of(action), terms="", due=due)
            undos = Undos([undo.but(run=run)], beneath=undos)
        return standing(key, undos, scene, policy, now)


def _is_unheard(standing: Standing) -> bool:
    """Whether it stands as it did before its undo was asked for."""
    return standing["undo_state"] == "none" or standing["reason"] in RUN_REASONS


def _is_awaited(standing: Standing) -> bool:
    return _is_unheard(standing) or standing["undo_state"] in PENDING


def _read(recorder: Recorder, reports: Sequence[bytes]) -> Iterator[ActionRecorded]:
    for report in reports:
        with suppress(Unreadable):
            event = read_snapshot(report, recorder.policy.catalog)
            if isinstance(event, ActionRecorded):
                yield event
