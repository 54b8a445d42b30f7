"""What `amends check` reports about how the tools have been used."""

from amends.app.catalog import catalog_check
from amends.cli.views import setup as setup_views
from support.samples import event, reported, request, update


async def evidence(ledger, kind):
    notes = (await catalog_check.check(ledger.ledger))["notes"]
    return [(each["tool"], each["evidence"]) for each in notes if each["kind"] == kind]


def pivot(call, second=1, **fields):
    return event(f"{call}-pivot", "pay", second, call_id=call, pivot=True, **fields)


def step(call, tool="reserve", second=2, **fields):
    return event(f"{call}-{tool}-{second}", tool, second, call_id=call, **fields)


def texts(*names, **fields):
    return [event(name, "sms", **fields) for name in names]


async def test_an_early_pivot_is_counted_once_a_call_for_each_later_tool(ledger):
    await ledger.settle(
        *[step("twice", second=0), pivot("twice"), step("twice"), step("twice", second=3)] * 2,
        *[step("failed", second=9, status="failed", tenant_id="b"), pivot("failed", tenant_id="b")],
        *[pivot("tied"), step("tied", "print_ticket", 1)],
        *[pivot("split") | {"call_id": None}, pivot("split") | {"pivot": None}, step("split")],
    )

    assert await evidence(ledger, "early_pivot") == [
        ("pay", {"later_tool": "reserve", "calls": 3, "tenant_id": "b", "call_id": "failed"}),
        (
            "pay",
            {"later_tool": "print_ticket", "calls": 1, "tenant_id": "default", "call_id": "tied"},
        ),
    ]


async def test_a_pivot_is_not_early_unless_it_committed_before_a_step_that_could_move(ledger):
    await ledger.settle(
        *[pivot("in order"), step("in order", second=0)],
        *[step("tied", second=1), pivot("tied")],
        *[pivot("redated"), step("redated"), step("redated") | {"ts": step("", second=0)["ts"]}],
        *[pivot("declined", status="failed"), step("declined")],
        *[pivot("apart", tenant_id="b"), step("apart"), pivot("apart", 3)],
        *[pivot(None), step(None)],
        *[pivot("rest"), step("rest", "search"), step("rest", "sms"), step("rest", "mystery")],
        step("rest", reversibility="irreversible"),
        step("rest", "pay", pivot=True),
        step("rest", "pay", 3, undoes="rest-pivot"),
    )

    assert await evidence(ledger, "early_pivot") == []


async def test_prior_state_is_missed_only_where_there_was_something_to_put_back(ledger):
    await ledger.settle(
        *[event("bare"), event("bare"), event("aimed", target="slot/1")],
        *[event("told", status="started", prior_state={"slot": None}), event("told")],
        *[event("failed", status="started"), update("failed", status="failed")],
        event("lapsed", status="lapsed"),
        event("soft", "tag", **{"class": 1}),
        event("complete", "print_ticket", prior_state={}),
        *[event("charge", "pay"), event("balance", "pay", target="account/1")],
        event("wire", "pay", target="account/2", reversibility="irreversible"),
        *[event("read", "search", target="slot/1"), event("text", "sms", target="phone/1")],
        event("unknown", "mystery"),
    )

    assert await evidence(ledger, "no_prior_state") == [
        ("reserve", {"lacking": 2, "writes": 3}),
        ("pay", {"lacking": 1, "writes": 1}),
        ("tag", {"lacking": 1, "writes": 1}),
    ]


async def test_an_irreversible_tool_is_named_from_the_third_action_asked_for(ledger):
    final = [event(name, "print_ticket", reversibility="irreversible") for name in "pqr"]
    await ledger.settle(*texts(*"aabcd"), *final, *map(event, "xyz"), *map(request, "aabpqrxyz"))
    tickets = ("print_ticket", {"asked": 3, "actions": 3})
    assert await evidence(ledger, "often_regretted") == [tickets]

    await ledger.undo("c")
    await ledger.judge("reject", "a")

    assert await evidence(ledger, "often_regretted") == [
        tickets,
        ("sms", {"asked": 3, "actions": 4}),
    ]


async def test_only_a_request_to_undo_what_was_committed_counts_as_regret(ledger):
    await ledger.settle(
        *[*texts(*"abc"), *map(request, "abc")],
        *[*texts("held", status="held"), request("held")],
        *[*texts("failed", status="failed"), request("failed")],
        *[event("cause"), *texts("orphan", "kept", caused_by="cause")],
        *[*texts("elsewhere", "reviewed"), reported("elsewhere", "compensated")],
        *[reported("cause", "reversed"), request("stopped")],
    )
    await ledger.settle(reported("stopped", "cancelled"))
    await ledger.judge("keep", "kept")
    await ledger.undo("reviewed", review=True)
    await ledger.settle(*texts("stopped"))

    assert await evidence(ledger, "often_regretted") == [("sms", {"asked": 3, "actions": 8})]


async def test_usage_checks_are_printed_with_their_remedies_and_do_not_fail_the_check(
    catalog_file, open_driver, capsys
):
    entries = {"pay": 3, "reserve": 2, "sms": 4}.items()
    lines = "[tools.{}]\nclass = {}\nreversibility = 'irreversible'\n"
    catalog_file.write_text("".join(lines.format(*entry) for entry in entries))
    ledger = await open_driver()
    late = step("it's {a:b}", reversibility="compensable")
    await ledger.settle(pivot("it's {a:b}"), late, *texts(*"abcd"), *map(request, "abc"))

    answer = await catalog_check.check(ledger.ledger)
    setup_views.print_findings(answer)

    printed = capsys.readouterr().out
    assert answer["ok"]
    for expected in (
        "note: pay: early_pivot\n  in 1 call this point of no return came before reserve",
        "the latest is it's {a:b}\n  Move reserve before pay.",
        "note: reserve: no_prior_state\n  prior_state is missing from 1 of its 1 write,",
        "note: sms: often_regretted\n  it is irreversible, and an undo was asked for 3 of its 4",
        "Give it `run` and `delay`",
    ):
        assert expected in printed
