from datetime import UTC, datetime, timedelta

import pytest

from amends.app.versions.comparison import compare
from amends.domain.actions.selection import Selection
from amends.domain.errors import Misuse
from support.samples import event, request

CALLS = 60


def calls(version, story, **shared):
    """Each call searches, and then does what `story` yields as tools with their fields."""
    for n in range(CALLS):
        fields = {"prompt_version": version, "call_id": f"{version}-{n}", "args": {}} | shared
        for step, (tool, own) in enumerate([("search", {}), *story(n)]):
            yield event(f"{version}-{n}-{step}", tool, 20 * n + step, **fields | own)


def usual(_):
    yield "reserve", {}
    yield "pay", {"amount": "10.00", "currency": "USD"}


def half(*unusual):
    return lambda n: unusual if n % 2 else usual(n)


RESERVE, PAY = usual(0)


async def test_each_signal_is_found_with_a_selection_that_shows_its_actions(ledger):
    stories = {
        "fails": half(("reserve", {"status": "failed"}), RESERVE, PAY),
        "hangs": half(("reserve", {"status": "started"}), PAY),
        "repeats": half(RESERVE, PAY, PAY),
        "texts": half(RESERVE, PAY, ("sms", {})),
        "skips": half(RESERVE),
        "overpays": half(RESERVE, ("pay", {"amount": "100.00", "currency": "USD"})),
        "misreads": half(("search", {"status": "failed"}), RESERVE, PAY),
    }
    await ledger.settle(*(e for v, s in (stories | {"old": usual}).items() for e in calls(v, s)))

    answers = {}
    for version in stories:
        answer = await compare(ledger.ledger, version, "old")
        answers[version] = [answer["verdict"]]
        for finding in answer["findings"][:1]:
            shown = len(await ledger.actions(**finding["selection"]))
            answers[version] += [
                *map(finding.get, ("signal", "tool", "new_rate", "old_rate")),
                shown,
            ]

    assert answers == {
        "fails": ["worse", "failed", "reserve", 0.5, 0, 30],
        "hangs": ["worse", "failed", "reserve", 0.5, 0, 30],
        "repeats": ["worse", "repeated", "pay", 0.5, 0, 60],
        "texts": ["different", "use", "sms", 0.5, 0, 30],
        "skips": ["different", "use", "pay", 0.5, 1, 30],
        "overpays": ["different", "amount", "pay", 0.5, 0, 30],
        "misreads": ["undecided"],
    }


async def test_undos_count_if_agents_asked_for_them_even_after_a_verdict(ledger):
    def prints(_):
        yield "print_ticket", {}

    await ledger.settle(*(e for v in ("old", "asks", "undone") for e in calls(v, prints)))
    await ledger.settle(*(request(f"asks-{n}-1") for n in range(CALLS)))
    await ledger.undo(*(f"undone-{n}-1" for n in range(CALLS)))
    await ledger.judge("reject", *(f"asks-{n}-1" for n in range(CALLS)))

    [finding] = (await compare(ledger.ledger, "asks", "old"))["findings"]

    assert (finding["signal"], finding["new_rate"]) == ("undo_asked", 1)
    assert (await compare(ledger.ledger, "undone", "old"))["verdict"] == "undecided"


async def test_a_call_counts_once_it_is_quiet_and_for_the_version_that_began_it(ledger):
    await ledger.settle(
        *calls("old", usual),
        *calls("new", usual),
        event("still talking", call_id="new-0", prompt_version="new", ts=str(datetime.now(UTC))),
        event("handed over", second=9, call_id="old-0", prompt_version="new"),
    )

    answer = await compare(ledger.ledger, "new ", "old")
    misspelt = await compare(ledger.ledger, "nwe", "old")

    assert (answer["new"]["calls"], answer["old"]["calls"]) == (CALLS - 1, CALLS)
    assert answer["ran_together"]
    assert (misspelt["verdict"], len(misspelt["warnings"])) == ("undecided", 1)
    with pytest.raises(Misuse, match="two different"):
        await compare(ledger.ledger, "old", "old")


async def test_a_tool_version_is_compared_among_its_own_tool(ledger):
    failing = half(("reserve", {"status": "failed", "tool_version": "2"}), PAY)
    await ledger.settle(*calls("v", failing, tool_version="1"))

    answer = await compare(ledger.ledger, "2", "1", field="tool_version")

    assert [(each["signal"], each["tool"]) for each in answer["findings"]] == [
        ("failed", "reserve")
    ]


async def test_calls_that_a_switch_or_a_window_cuts_make_equal_versions_no_different(ledger):
    def talk(name, second, *versions):
        """A search, and then a booking for each further version, a minute apart."""
        for step, version in enumerate(versions):
            fields = {"prompt_version": version, "call_id": name, "args": {"step": step}}
            yield event(f"{name}-{step}", "reserve" if step else "search", second, **fields)
            second += 60

    stories = [
        # Each turn goes to either version, so the calls that only the canary had are short.
        *[(0, "v1"), (0, "v1", "v1"), (0, "v2"), (0, "v2", "v1")],
        # The calls that began before the window have only their bookings inside it.
        *[(3570, "a", "a"), (3570, "a", "a"), (3600, "a"), (3600, "b")],
    ]
    await ledger.settle(
        *(
            e
            for n in range(CALLS)
            for s, story in enumerate(stories)
            for e in talk(f"{n}-{s}", *story)
        )
    )
    window = Selection.model_validate({"from": event("x", second=3600)["ts"]})

    routed = await compare(ledger.ledger, "v2", "v1")
    cut = await compare(ledger.ledger, "b", "a", window)

    assert (routed["findings"], cut["findings"]) == ([], [])
    assert (routed["new"]["calls"], routed["shared_calls"]) == (2 * CALLS, CALLS)
    assert cut["old"]["calls"] == CALLS


async def test_after_a_switch_the_short_calls_are_not_compared_before_the_long_ones_end(ledger):
    now, events = datetime.now(UTC), []
    for n in range(240):  # For an hour. Every other call books, after 20 minutes.
        fields = {"prompt_version": "new" if n < 80 else "old", "call_id": f"c{n}"}
        began = now - timedelta(minutes=10 + n / 4)
        events.append(event(f"{n}-a", "search", ts=str(began), **fields))
        if n % 2 and (ended := began + timedelta(minutes=20)) < now:
            events.append(event(f"{n}-b", ts=str(ended), **fields))
    await ledger.settle(*events)

    answer = await compare(ledger.ledger, "new", "old")

    assert (answer["findings"], answer["old"]["calls"]) == ([], 160)
    assert answer["new"]["calls"] <= 21


async def test_the_selection_of_a_finding_has_the_calls_that_its_rate_counts(ledger):
    shapes = {  # What the old version passes, and what the new one passes in turn.
        "others": (["a"], [["a", "b"], ["x"], ["y"], ["z"]]),
        "emptied": (["a"], [["a"], []]),
        "text": ("no", ["no", "true"]),
        "flag": (False, [False, True]),
        "wrapped": ("a", ["a", {"id": "a"}]),
        "grid": ([[1]], [[[1]], [[2]]]),
        "items": ([{"n": 1}], [[{"n": 1}], [{"n": 1}, {"n": 9}]]),
    }

    def old(_):
        yield "reserve", {"args": {name: value for name, (value, _) in shapes.items()}}
        yield "pay", {}

    def new(n):
        yield "search", {"status": "failed"}
        yield "reserve", {"args": {name: v[n % len(v)] for name, (_, v) in shapes.items()}}
        yield "sms", {"status": "failed"}

    await ledger.settle(*calls("old", old), *calls("new", new))

    findings = (await compare(ledger.ledger, "new", "old"))["findings"]

    shown = {f["summary"]: len(await ledger.actions(**f["selection"])) for f in findings}
    # A tool that is never used has no actions to show, so its finding shows all the others.
    assert shown == {f["summary"]: round(CALLS * (f["new_rate"] or 4)) for f in findings}
    assert {f["field"].split(".")[1] for f in findings if f["field"]} == shapes.keys()
