"""Looks up the undo status of a call's actions, and waits for undos that were requested."""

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
from amends.domain.undo.call_writes import as_requested, shows_no_request, status_so_far
from amends.domain.undo.decisions import PENDING, Undos
from amends.domain.undo.promises import Standing
from amends.domain.undo.rulings import Policy
from amends.sdk.delivery.destinations import Connection
from amends.sdk.delivery.preparation import read_snapshot
from amends.sdk.recording.recorder import Recorder

_POLL_SECONDS = 0.1

log = logging.getLogger(__name__)


def look_up(recorder: Recorder, question: CallAsked) -> list[Standing]:
    """Ask the ledger about a call's writes. Raises Unavailable if the answer could miss one."""
    try:
        if not recorder.outbox.flush():
            raise Unavailable("Events still wait in the spool, since the destination is down.")
        with closing(Connection(recorder.outbox.connect)) as connection, connection.use() as ledger:
            return ledger.call_writes(question)
    except AmendsError as error:
        call = quoted(question.call_id)
        raise Unavailable(f"The writes of the call {call} cannot be looked up. {error}") from None


def wait_for_undos(
    recorder: Recorder,
    keys: Sequence[Key],
    reports: Sequence[bytes],
    wait: float,
    known: Sequence[Standing] = (),
) -> list[Standing]:
    """Poll for up to `wait` seconds, until no undo is pending. A failure to poll is only logged.

    `reports` are those of this turn's writes. `known` are the statuses from an earlier look-up.
    """
    deadline, actions = time.monotonic() + wait, list(_read_actions(recorder, reports))
    related = RelatedActions(actions)

    def describe(key: Key, undos: Undos) -> Standing:
        current, action, run = related, related.actions.get(key), undos[key].run
        if action and action.status == "held" and run and run.phase == "done":
            # The executor has run this proposal, and its report is not among the turn's.
            committed = replace(action, status="committed")
            current = RelatedActions(committed if other is action else other for other in actions)
        policy = Policy(recorder.catalog, recorder.settings.patience)
        return status_so_far(key, undos, current, policy, datetime.now(UTC))

    known_by_id = {status["action_id"]: status for status in known}
    statuses = [known_by_id.get(key.action_id) or describe(key, Undos()) for key in keys]
    with closing(Connection(recorder.outbox.connect)) as connection:
        while True:
            try:
                with connection.use() as destination:
                    latest = destination.undo_statuses(keys, describe) if keys else []
            except Exception as error:
                failure: Exception | None = error
            else:
                statuses, failure = _merge(statuses, latest), None
            if not any(map(_is_pending, statuses)) or (left := deadline - time.monotonic()) <= 0:
                break
            time.sleep(min(left, _POLL_SECONDS))
    if failure:
        log.warning("amends: cannot read the status of an undo. %s", failure)
    return list(map(as_requested, statuses))


def _merge(earlier: list[Standing], latest: list[Standing]) -> list[Standing]:
    """Keep the earlier status of an action that the destination knows nothing about."""
    pairs = zip(earlier, latest, strict=True)
    return [old if shows_no_request(new) and not new["tool"] else new for old, new in pairs]


def _is_pending(status: Standing) -> bool:
    return shows_no_request(status) or status["undo_state"] in PENDING


def _read_actions(recorder: Recorder, reports: Sequence[bytes]) -> Iterator[Action]:
    for report in reports:
        with suppress(Unreadable):
            event = read_snapshot(report, recorder.catalog)
            if isinstance(event, ActionRecorded):
                yield Action.from_event(event, datetime.now(UTC))
