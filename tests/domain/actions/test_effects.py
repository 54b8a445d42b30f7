"""Several runs of one action count as one effect only if there is evidence for that."""

import pytest

from amends.domain.actions.action import ToolRun
from amends.domain.actions.effects import count_effects, took_key
from amends.domain.catalog.model import Tool
from amends.domain.undo import attempts
from amends.domain.undo.late_effects import close_again, reopen
from support.samples import BY_A_PERSON, action, after, undo

DAY = 86_400
UNDONE_AT = 100


def tool(**entry):
    return Tool.model_validate({"class": 3, **entry})


def run(status="committed", ref=None, key=None, second=0, **fields):
    times = dict.fromkeys(("ts", "received", "reported"), after(second))
    of_run = {"has_started": True, "external_ref": ref, "took_key": key, "idempotency_key": "k"}
    return ToolRun(attempt="", status=status, **times | of_run | fields)


def ran(*runs, **fields):
    named = tuple(each._replace(attempt=str(n)) for n, each in enumerate(runs))
    return action("a", runs=named, **fields)


KILLED, KEYED, KEYLESS = run("started"), run(key=True), run(key=False)


@pytest.mark.parametrize(
    ("runs", "effects"),
    [
        ([], 1),
        ([KEYLESS], 1),
        ([KEYLESS, KEYLESS, KEYLESS], 3),
        ([run(), run()], 2),
        ([run("failed", key=False), KEYLESS], 1),
        ([KILLED, KILLED], 2),
        ([KILLED, run(ref="p1", key=False)], 2),
        ([run(ref="p1", key=False), run(ref="p1", key=False, second=2 * DAY)], 1),
        ([run(ref="p1"), run(ref="p1"), run(ref="p2")], 2),
        ([KEYED, KEYED], 1),
        ([KILLED, run(ref="p1", key=True), KILLED], 1),
        ([run("started", key=True), KILLED], 1),
        ([run("failed", key=False), KEYED, KEYED], 1),
        ([run("failed", key=True), KILLED, KILLED], 2),
        ([KEYED, run("started", key=False)], 2),
        ([KEYED, run()], 2),
        ([KEYED, run(key=True, idempotency_key="another")], 2),
        ([KEYED, run(key=True, tool_version="2")], 2),
        ([run(ref="p1", key=True), run(ref="p2", key=True)], 2),
        ([KEYED, run(key=True, second=DAY)], 1),
        ([KEYED, run(key=True, ts=after(DAY + 1))], 2),
        ([KEYED, run(key=True, received=after(DAY + 1))], 2),
        ([run("held", has_started=False), KEYLESS], 1),
        ([run("held", "hold", has_started=False), run(ref="capture")], 1),
        ([run("held", "h1", has_started=False), run("held", "h2", has_started=False)], 2),
        ([run("held", key=False), run("held", key=False)], 2),
    ],
)
def test_how_many_effects_runs_may_have_had(runs, effects):
    assert count_effects(ran(*runs), tool()) == effects


def test_what_failed_or_only_read_has_had_no_effect():
    assert count_effects(ran(run("failed"), run("failed"), status="failed"), tool()) == 0
    assert count_effects(ran(KEYLESS, KEYLESS, class_=0), tool()) == 0


def test_the_catalog_can_take_the_evidence_of_a_key_away():
    twice = ran(KEYED, run(key=True, second=61))

    assert count_effects(twice, tool(idempotent=False)) == 2
    assert count_effects(twice, tool(key_lifetime="1m")) == 2


def test_only_a_run_that_took_its_key_vouches_for_the_next():
    vouching = [took_key(ran(*runs), tool()) for runs in ([KEYED], [KILLED], [KEYLESS], [])]

    assert vouching == [True, False, False, False]


def undone(**fields):
    return undo("a", "reversed", at=after(UNDONE_AT), ref="refund", **fields)


def later(status="committed", ref=None, key=None):
    return run(status, ref, key, second=UNDONE_AT + 1)


@pytest.mark.parametrize(
    ("replayed", "entry", "reopens"),
    [
        (ran(KEYED, later(key=True), target="row/1"), {}, False),
        (ran(KEYED, later("started")), {}, False),
        (ran(KEYED, later(key=False)), {}, True),
        (ran(KEYLESS, later("started")), {}, True),
        (ran(KEYLESS, later("failed")), {}, False),
        # The first run may never have reached the provider, and the replay may have.
        (ran(run("started", key=True), later("started"), status="started"), {}, True),
        (ran(run(ref="p1"), later(ref="p1")), {"ref": "{result.id}"}, False),
        (ran(run(ref="p1"), later(ref="p1")), {"ref": "{args.id}"}, True),
        (ran(run(ref="p1"), later(ref="p1"), target="row/1"), {}, True),
        (ran(run(ref="p1"), run(ref="p1", second=1), target="row/1"), {}, False),
    ],
)
def test_a_replay_after_the_undo_reopens_it_unless_it_surely_did_nothing(replayed, entry, reopens):
    assert bool(reopen(undone(), replayed, tool(**entry), after(DAY))) == reopens


def test_a_person_settles_the_effects_that_the_ledger_had_by_then():
    by_hand = undone(request=BY_A_PERSON.replace(verdict="done", at=after(UNDONE_AT)))
    known = (run(ref="p1"), run(ref="p2"))

    assert not reopen(by_hand, ran(*known, later(ref="p2")), tool(), after(DAY))
    assert reopen(by_hand, ran(*known, later()), tool(), after(DAY)).reason == "changed"


def test_a_reopening_is_taken_back_only_if_nothing_else_has_happened_to_the_undo():
    closed = undone()
    running, failed = ran(KEYLESS, later("started")), ran(KEYLESS, later("failed"))
    reopened = reopen(closed, running, tool(), after(DAY))
    bounced = reopened.replace(event="reported")
    with_another_report = reopened.replace(seq=3, event="noted", heard=("a report",))

    again = close_again(reopened, [closed, reopened], failed, tool())

    assert again == closed.replace(seq=3, event="closed")
    assert not close_again(reopened, [closed, reopened], running, tool())
    assert not close_again(bounced, [closed, bounced], failed, tool())
    assert not close_again(with_another_report, [closed, reopened], failed, tool())
    assert not close_again(
        with_another_report, [closed, reopened, with_another_report], failed, tool()
    )


@pytest.mark.parametrize(("second", "reopens"), [(UNDONE_AT - 9, False), (UNDONE_AT - 1, True)])
def test_a_replay_that_writes_while_the_undo_is_out_reopens_it(second, reopens):
    replayed = ran(run(ref="p1"), run(ref="p1", second=second), target="row/1")
    called = attempts.start(undo("a"), replayed, "reverse", tool(), after(UNDONE_AT - 5))

    assert bool(reopen(undone(attempt=called.attempt), replayed, tool(), after(DAY))) == reopens


@pytest.mark.parametrize(
    ("ref", "fields", "effects"),
    [
        ("{result.id}", {"amount": 20}, 1),
        ("{args.account}", {"amount": 20}, 2),
        ("{args.account}", {}, 2),
        ("{args.account}", {"prior_state": {"plan": "free"}}, 1),
        ("{args.account}", {"prior_state": {"plan": "free"}, "amount": 20}, 2),
    ],
)
def test_a_ref_that_only_repeats_the_args_is_no_evidence_of_one_effect(ref, fields, effects):
    credited = ran(*[run(ref="a-1", key=False)] * 2, **fields)

    assert count_effects(credited, tool(ref=ref)) == effects
