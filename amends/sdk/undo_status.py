"""Finds out how a call's actions stand, and waits for the undos that it has asked for."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime

from msgspec.structs import replace

from amends.domain.actions.action import Action, Key
from amends.domain.actions.related import RelatedActions
from amends.domain.errors import AmendsError, Unavailable, Unreadable, quoted
from amends.domain.events.models import ActionRecorded, CallAsked
from amends.domain.undo.call_writes import as_asked, is_unheard, standing_so_far
from amends.domain.undo.decisions import PENDING, Undos
from amends.domain.undo.promises import Standing
from amends.sdk.delivery.destinations import Line
from amends.sdk.delivery.preparation import read_snapshot
from amends.sdk.recording.recorder import Recorder

_POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


def look_up(recorder: Recorder, question: CallAsked) -> list[Standing]:
    """Ask the ledger about a call's writes. Raises Unavailable sooner than miss one."""
    line = Line(recorder.outbox.connect)
    try:
        if not recorder.outbox.flush():
            raise Unavailable("Events still wait in the spool, since the destination is down.")
        with line.open() as destination:
            return destination.writes(question)
    except AmendsError as error:
        call = quoted(question.call_id)
        raise Unavailable(f"The writes of the call {call} cannot be looked up. {error}") from None
    finally:
        line.hang_up()


def follow(
    recorder: Recorder,
    keys: Sequence[Key],
    reports: Sequence[bytes],
    wait: float,
    known: Sequence[Standing] = (),
) -> list[Standing]:
    """Wait for undos that have been asked for. `reports` are this turn's own, and `known` is how
    the actions stood before, if they were looked up."""
    deadline = time.monotonic() + wait
    with closing(Follower(recorder, keys, reports)) as follower:
        looked_up = {each["action_id"]: each for each in known}
        follower.found = [looked_up.get(each["action_id"], each) for each in follower.found]
        follower.look()
        while any(map(_is_awaited, follower.found)) and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))
            follower.look()
    return list(map(as_asked, follower.found))


class Follower:
    """How some actions stand: by the call's own reports, and by what the destination says."""

    def __init__(self, recorder: Recorder, keys: Sequence[Key], reports: Sequence[bytes]) -> None:
        self._recorder, self._keys = recorder, keys
        self._actions = [Action.reported(e, datetime.now(UTC)) for e in _read(recorder, reports)]
        self._related, self._line = RelatedActions(self._actions), Line(recorder.outbox.connect)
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
        self.found = [old if is_unheard(new) and not new["tool"] else new for old, new in pairs]
        self._failure = None

    def close(self) -> None:
        self._line.hang_up()
        if self._failure:
            log.warning("amends: cannot hear how an undo stands. %s", self._failure)

    def _in_words(self, key: Key, undos: Undos) -> Standing:
        related, policy, now = self._related, self._recorder.policy, datetime.now(UTC)
        action, undo = related.actions.get(key), undos[key]
        if action and action.status == "held" and undo.run and undo.run.phase == "done":
            ran = replace(action, status="committed")  # The executor reported that, not the call.
            related = RelatedActions(ran if each is action else each for each in self._actions)
        return standing_so_far(key, undos, related, policy, now)


def _is_awaited(standing: Standing) -> bool:
    return is_unheard(standing) or standing["undo_state"] in PENDING


def _read(recorder: Recorder, reports: Sequence[bytes]) -> Iterator[ActionRecorded]:
    for report in reports:
        with suppress(Unreadable):
            event = read_snapshot(report, recorder.policy.catalog)
            if isinstance(event, ActionRecorded):
                yield event
