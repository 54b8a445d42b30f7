"""What an agent can promise about undoing a tool or a call, and the catalog keys for that."""

from datetime import UTC, datetime, timedelta

import pytest

from amends import Failed
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Misuse
from amends.domain.undo.promises import promise_of_tool

UNDO, RUN = 'undo = "shop:undo"', 'run = "shop:run"'


def catalog(class_, *lines):
    return Catalog.parse("\n".join(["[tools.act]", f"class = {class_}", *lines]))


def tools(statuses):
    return [each["tool"] for each in statuses]


@pytest.mark.parametrize(
    ("entry", "start", "more"),
    [
        ((0,), "leaves nothing to undo", ""),
        ((2, UNDO), "can be undone", ""),
        ((3, UNDO, 'window = "30d"'), "can be undone for 30d", ""),
        ((3, UNDO, 'survives = "a refund line"'), "can be undone", "a refund line"),
        ((3, UNDO, 'undo_by = "person"'), "can be undone", "only by a person"),
        ((2,), "cannot be undone", ""),
        ((4, UNDO, 'correction = "Sorry."'), "cannot be undone", "a correction"),
        ((5, UNDO), "cannot be undone", ""),
        ((2, UNDO, 'reversibility = "irreversible"'), "cannot be undone", ""),
        ((2, UNDO, 'window = "0s"'), "cannot be undone", ""),
        ((3, UNDO, "pivot = true"), "cannot be undone", "the rest of its call"),
        ((4, RUN, 'delay = "30s"'), "if proposed, can be cancelled for 30s", "cannot be undone"),
    ],
)
def test_the_promise_of_a_tool_is_no_more_than_an_undo_would_keep(entry, start, more):
    promise = promise_of_tool(catalog(*entry), "act")

    assert promise.startswith(start)
    assert more in promise


def test_a_promise_needs_no_destination_and_says_nothing_of_an_unlisted_tool(site, dead_url):
    sdk = site.agent({"AMENDS_URL": dead_url}).sdk

    assert sdk.promise("sms") == "cannot be undone"
    assert sdk.promise("mystery").startswith("nothing can be promised")


@pytest.mark.parametrize("where", ["site", "served"])
def test_a_summary_says_what_is_final_what_is_not_and_until_when(request, where):
    agent, before = request.getfixturevalue(where).agent(), datetime.now(UTC)
    with agent.sdk.call("c1") as call:
        for tool in ("search", "pay", "sms", "book", "reserve", "print_ticket"):
            agent.do(tool)
        for error in (Failed("full"), TimeoutError()):
            with pytest.raises(type(error)):
                agent.do("reserve", raises=error)

    summary = call.summary()

    assert tools(summary["final"]) == ["sms", "print_ticket"]
    assert tools(summary["undoable"]) == ["pay", "book", "reserve"]
    assert [each["action_id"] for each in summary["uncertain"]] == agent.ran[-1:]
    booked = datetime.fromisoformat(summary["until"]) - timedelta(hours=1)
    assert before.replace(microsecond=0) <= booked <= datetime.now(UTC)


def test_the_summary_of_a_call_that_was_blocked_at_every_write_is_empty(site):
    site.freeze(tool="sms")
    site.limit(count=0, tool="reserve")
    agent = site.agent()

    with agent.sdk.call("c1") as call:
        assert [agent.tries("sms"), agent.tries("reserve")] == ["frozen", "over_limit"]

    assert not any(site.run(call.asummary()).values())


def test_a_summary_does_not_call_final_what_only_waits_for_approval(site):
    agent = site.agent()

    with agent.sdk.call("c1") as call:
        agent.blocked("sign")

    summary = call.summary()
    assert (summary["final"], tools(summary["undoable"] + summary["uncertain"])) == ([], ["sign"])


def test_a_summary_knows_what_a_person_has_undone_meanwhile(shared):
    agent = shared.agent()
    with agent.sdk.call("c1") as call:
        booked, _ = agent.do("book"), agent.do("reserve")

    shared.undo(booked)

    summary = call.summary()
    assert (tools(summary["undone"]), tools(summary["undoable"])) == (["book"], ["reserve"])
    assert summary["until"] is None


def test_nothing_is_undoable_in_a_call_that_is_past_its_pivot(site):
    agent = site.agent()

    with agent.sdk.call("c1") as call:
        agent.do("reserve")
        with agent.sdk.action("pay", pivot=True):
            pass

    assert tools(call.summary()["final"]) == ["reserve", "pay"]


@pytest.mark.parametrize(
    ("entry", "key"),
    [
        ((2, 'approval = "yes"'), "approval"),
        ((0, "approval = true"), "approval"),
        ((2, 'hold = "soon"'), "hold"),
        ((2, 'hold = "0s"'), "hold"),
        ((2, RUN, 'hold = "1m"', 'delay = "1m"'), "hold"),
        ((2, 'run = "not a function"'), "run"),
        ((2, 'run = "stripe"'), "run"),
        ((2, RUN, 'redact = ["args.card"]'), "run"),
        ((2, 'delay = "30s"'), "delay"),
        ((2, RUN, 'delay = "-5s"'), "delay"),
        ((2, "replay = true"), "replay"),
        ((0, 'replay = "recorded"'), "replay"),
        ((2, 'replay = "recorded"', 'redact = ["result.code"]'), "replay"),
        ((2, "require_undo = true"), "require_undo"),
    ],
    ids=str,
)
def test_a_mistake_in_a_tools_entry_names_the_tool_and_the_key(entry, key):
    with pytest.raises(Misuse, match=rf"tools\.act.*\b{key}\b"):
        catalog(*entry)


@pytest.mark.parametrize(
    "line", ['require_undo = "no"', "require_undo = 1", "requires_undo = true"]
)
def test_a_mistake_under_gate_names_the_key(line):
    with pytest.raises(Misuse, match=rf"gate\.{line.split()[0]}"):
        Catalog.parse(f"[gate]\n{line}")
