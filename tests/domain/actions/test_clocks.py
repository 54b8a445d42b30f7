"""A wrong clock lets no undo overwrite a later write, and no call's undo take a later action."""

from datetime import timedelta

import pytest

from amends.domain.actions.action import ToolRun
from amends.domain.actions.related import RelatedActions
from amends.domain.catalog.model import Catalog
from amends.domain.review.verdicts import preview_verdict
from amends.domain.undo.agent_requests import request_for_call
from amends.domain.undo.decisions import Undos
from amends.domain.undo.rulings import Policy
from amends.domain.undo.triage import rule_on
from amends.domain.undo.undo_messages import UndoMessage
from support.samples import BY_A_PERSON, CATALOG, action, after, key, undo

DAY = 86_400
POLICY = Policy(Catalog.parse(CATALOG.format(url="http://127.0.0.1")), timedelta(minutes=1))


def place(second):
    return round(after(second).timestamp() * 1000) << 64


def sdk_run(stated, received):
    at = after(received)
    of_run = {"has_started": True, "place": place(received), "external_ref": "menu-1"}
    return ToolRun(str(received), after(stated), at, at, **of_run)


def write(name, stated, received, before=None, then=None, by_sdk=False, **fields):
    states = {"prior_state": before and {"price": before}, "new_state": then and {"price": then}}
    runs = {"runs": (sdk_run(stated, received),) * by_sdk}
    return action(name, stated, place=place(received), target="menu/1", **states | runs | fields)


def steps(writes, *asked, others=()):
    undos = Undos([*(undo(name) for name in asked), *others])
    rulings = rule_on(map(key, asked), RelatedActions(writes), undos, POLICY, after(3600))
    return [rulings[key(name)].reason or rulings[key(name)].step for name in asked]


@pytest.mark.parametrize(
    "writes",
    [
        [write("a", 0, 0), write("slow", -600, 5)],
        [write("a", 0, 0), write("slow", -1, 5)],
        [write("a", 600, 0), write("right", 5, 5)],
        [write("a", 0, 0), write("days slow", -2 * DAY, 5)],
        [write("a", -120, 0), write("both slow", -600, 5)],
        [write("a", -90, 0, by_sdk=True), write("slower still", -600, 5, by_sdk=True)],
        [write("a", 0, 0), write("years slow", -999 * DAY, 5, by_sdk=True)],
        [write("a", 0, 0), write("between", -300, -300), write("slow", -600, 5)],
        [write("a", 0, 0, "1", "2"), write("slow, and back again", -600, 5, "2", "1")],
        [write("a", 0, 9 * DAY, "1", "2"), write("slow", -600, 9 * DAY + 1, "2", "3")],
        [write("a", 0, 0), write("replayed", -9, -9, runs=(sdk_run(-9, -9), sdk_run(5, 5)))],
    ],
    ids=lambda writes: writes[-1].action_id,
)
def test_a_write_that_may_have_come_later_is_not_run_over(writes):
    rival = writes[-1].action_id

    assert steps(writes, "a") == ["superseded"]
    assert steps(writes, "a", rival) == ["superseded", "superseded"]
    assert steps(writes, "a", others=[undo(rival, "reversed")]) == ["reverse"]


@pytest.mark.parametrize(
    "writes",
    [
        [write("a", 0, 0), write("in order", -5, -5)],
        [write("a", 0, 2 * DAY), write("history in any order", -600, 2 * DAY + 1)],
        [write("a", 0, 905, by_sdk=True), write("both spooled", -5, 900, by_sdk=True)],
        [write("a", 0, 0), write("history that was loaded first", -2 * DAY, -5)],
        [write("a", 0, 0, "3", "4"), write("b", -5, 9, "2", "3"), write("spool", -9, 8, "1", "2")],
        [write("a", 0, 0, "1", "2"), write("another field", -600, 5, new_state={"name": "x"})],
        [write("a", 0, 0), write("failed", -600, 5, status="failed")],
    ],
    ids=lambda writes: writes[-1].action_id,
)
def test_a_write_that_only_arrived_late_is_no_obstacle(writes):
    assert steps(writes, "a") == ["reverse"]


def call_undo(stated, received, name="ask"):
    times = {"ts": after(stated), "received": after(received), "place": place(received)}
    return UndoMessage(kind="request", id=name, tenant_id="default", call_id="c", **times)


UNASKED = undo("a", "none", request=None)


@pytest.mark.parametrize(
    ("asked", "made", "state"),
    [
        # Each pair is the time that the event states, and the time that the log received it.
        ((0, 0), write("before", -5, -5), "requested"),
        ((0, 0), write("after", 5, 5), None),
        ((0, 0), write("on its way, or a little slow", -25, 5), "review"),
        ((-5, 0), write("before a request that is a little slow", -1, -1), "review"),
        ((-3600, 0), write("before a slow request", -1, -1), "review"),
        ((-90, 0), write("after a slow request, and slower", -600, 5, by_sdk=True), "review"),
        ((0, 0), write("before, by a fast clock", 600, -5), "requested"),
        ((0, 0), write("days slow", -2 * DAY, 5), "review"),
        ((0, 0), write("slow or spooled", -600, 5), "review"),
        ((0, 0), write("begun after it arrived", -1, 5, by_sdk=True), "review"),
        ((0, 0), write("a slow read", -600, 5, class_=0), None),
        ((600, 0), write("before a fast request", -5, -5), "requested"),
        ((600, 0), write("before, by the same fast clock", 595, -5), "requested"),
        ((600, 0), write("after a fast request", 5, 5), None),
        ((600, 0), write("after, by the same fast clock", 605, 5), None),
        ((600, 0), write("held up, with the same fast clock", 595, 5), "review"),
        ((600, 0), write("ahead of a fast request that was held up", 605, -5), "review"),
        ((20, 0), write("after a request that is a little fast", 5, 5), "review"),
        ((0, 2 * DAY), write("history after its request", -5, 2 * DAY + 1), "requested"),
        ((0, 900), write("made while the request was spooled", 300, 300), "review"),
    ],
    ids=lambda value: getattr(value, "action_id", ""),
)
def test_a_calls_undo_takes_only_what_was_made_before_it(asked, made, state):
    decided = request_for_call(UNASKED, call_undo(*asked), made)

    assert (decided and decided.state) == state


def test_a_later_request_settles_the_doubt_and_a_repeat_of_the_first_does_not():
    slow = write("a", -600, 5)
    in_doubt = request_for_call(UNASKED, call_undo(0, 0), slow)

    assert request_for_call(in_doubt, call_undo(0, 0), slow) is None
    assert request_for_call(in_doubt, call_undo(0, 9), slow) is None
    assert request_for_call(in_doubt, call_undo(9, 9, "again"), slow).state == "requested"


def test_two_writes_whose_order_is_in_doubt_are_approved_one_at_a_time():
    related = RelatedActions([write("a", 0, 0, "1", "2"), write("slow", -30, 5, "2", "3")])
    undos = Undos(undo(name, "review", reason="superseded") for name in ("a", "slow"))
    request = BY_A_PERSON.replace(id="verdict", verdict="approve", at=after(60))

    def obstacles(*names):
        proposed = preview_verdict(
            {key(name): {} for name in names}, request, related, undos, POLICY
        )
        return [bool(proposed[key(name)].obstacle) for name in names]

    assert obstacles("a", "slow")[0]
    assert obstacles("slow") == [False]
