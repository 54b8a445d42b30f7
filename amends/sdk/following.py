"""Waits for the undos that an agent has asked for."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from amends.ledger.actions import Action, Key
from amends.ledger.decisions import PENDING, Undos
from amends.ledger.errors import Unreadable
from amends.ledger.events import ActionRecorded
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
    """An undo of which nothing has been heard is `requested`. `reports` are the call's own."""
    deadline = time.monotonic() + wait
    scene = Scene(_actions(recorder, reports))

    def in_words(key: Key, undos: Undos) -> Standing:
        return standing(key, undos, scene, recorder.policy, datetime.now(UTC))

    found = [in_words(key, Undos()) for key in keys]
    line, failure = Line(recorder.outbox.connect), None
    try:
        while any(each["undo_state"] in ("none", *PENDING) for each in found):
            try:
                with line.open() as destination:
                    heard, failure = destination.follow(keys, in_words), None
                found = [
                    old if new["undo_state"] == "none" else new
                    for old, new in zip(found, heard, strict=True)
                ]
            except Exception as error:
                failure = error
            if (left := deadline - time.monotonic()) <= 0:
                break
            if any(each["undo_state"] in ("none", *PENDING) for each in found):
                time.sleep(min(left, _POLL_SECONDS))
    finally:
        line.hang_up()
    if failure:
        log.warning("amends: cannot hear how an undo stands. %s", failure)
    for each in found:
        if each["undo_state"] == "none":
            each["undo_state"] = "requested"
    return found


def _actions(recorder: Recorder, reports: Sequence[bytes]) -> Iterator[Action]:
    for report in reports:
        with suppress(Unreadable):
            event = read_snapshot(report, recorder.policy.catalog)
            if isinstance(event, ActionRecorded):
                yield Action.reported(event, datetime.now(UTC))
