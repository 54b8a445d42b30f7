"""An agent's request to undo a failed run does not undo a later replay that succeeded."""

from datetime import timedelta

import pytest

from amends.domain.actions.action import ToolRun
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Catalog
from amends.domain.undo.agent_requests import request_by_id, request_for_call
from amends.domain.undo.decisions import Undos
from amends.domain.undo.rulings import Policy
from amends.domain.undo.triage import record_ruling, triage
from amends.domain.undo.undo_messages import UndoMessage
from support.samples import CATALOG, action, after, key, undo

POLICY = Policy(Catalog.parse(CATALOG.format(url="http://127.0.0.1")), timedelta(minutes=1))
UNASKED = undo("a", "none", request=None)


def run(stated, received, status="committed"):
    return ToolRun(str(stated), after(stated), after(received), after(received), status)


def asked(stated, received, name="ask"):
    times = {"ts": after(stated), "received": after(received)}
    return UndoMessage(kind="request", id=name, tenant_id="default", **times)


def ruled(current, *runs):
    return triage(
        key("a"), RelatedActions([action("a", runs=runs)]), Undos([current]), POLICY, after(900)
    )


@pytest.mark.parametrize(
    ("message", "runs", "reason"),
    [
        # Each has the time that it states, and then the time that the log received it.
        (asked(1, 1), [run(0, 0, "failed"), run(5, 5)], "after_request"),
        (asked(1, 60), [run(0, 60, "failed"), run(5, 60)], "after_request"),
        (asked(1, 1), [run(0, 0, "failed"), run(-600, 5)], "after_request"),
        (asked(1, 1), [run(5, 5)], "after_request"),
        (asked(9, 9), [run(0, 0, "failed"), run(5, 5)], None),
        (asked(1, 1), [run(0, 0), run(5, 5, "failed")], None),
        (asked(1, 1), [run(0, 60)], None),
        (asked(1, 1), [run(600, 0)], None),
    ],
)
def test_what_acted_only_after_the_request_goes_to_a_person(message, runs, reason):
    assert ruled(request_by_id(UNASKED, message), *runs).reason == reason


def test_a_new_request_has_it_undone_and_a_repeat_does_not():
    runs, first = (run(0, 0, "failed"), run(5, 5)), request_by_id(UNASKED, asked(1, 1))
    queued = record_ruling(first, ruled(first, *runs), None, after(6))

    assert request_by_id(queued, asked(1, 9)) is None
    assert ruled(request_by_id(queued, asked(9, 9, "again")), *runs).step == "reverse"


def test_a_calls_request_that_also_names_the_action_leaves_no_doubt():
    spooled, message = action("a", place=1, runs=(run(0, 60),)), asked(1, 1)
    in_doubt = request_for_call(UNASKED, message, spooled)

    assert (in_doubt.state, request_by_id(in_doubt, message).state) == ("review", "requested")
