"""What a recorded tool leaves in the log. Recording must not change what its caller sees."""

import asyncio
import dataclasses
import functools
import inspect
import logging
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr

from amends import AmendsError, Failed, current
from amends.domain import bounds

CARD = "4242424242424242"


def test_a_write_is_in_the_log_before_it_runs_and_its_outcome_before_it_returns(sdk, logged):
    @sdk.tool
    def reserve(slot, seats=2):
        return [(event["status"], event["args"]) for event in logged()]

    assert reserve("15:00") == [("started", {"slot": "15:00", "seats": 2})]
    started, ended = logged()
    assert (ended["status"], ended["class"], ended["agent_id"]) == ("committed", 2, "desk")
    assert [ended[n] for n in ("action_id", "ts")] == [started[n] for n in ("action_id", "ts")]


async def test_an_async_write_is_in_the_log_before_it_runs(sdk, logged):
    @sdk.tool
    async def reserve(slot):
        return [event["status"] for event in logged()]

    assert await reserve("15:00") == ["started"]
    assert logged()[-1]["result"] == ["started"]


def test_a_read_is_one_buffered_event_and_an_unlisted_tool_is_a_write(sdk, logged):
    assert sdk.tool(lambda: logged(), name="search")() == []
    assert sdk.tool(lambda: logged(), name="listed_nowhere")()[-1]["status"] == "started"
    assert [e["status"] for e in logged() if e["tool"] == "search"] == ["committed"]


def test_a_tool_cannot_call_itself_a_read_against_the_catalog(sdk, logged):
    assert sdk.tool(lambda: len(logged()), name="reserve", class_=0)() == 1


@pytest.mark.parametrize(
    ("error", "status", "recorded_error"),
    [
        (Failed("full"), "failed", "Failed: full"),
        (TimeoutError("after 5 s"), "started", "TimeoutError"),
        (KeyboardInterrupt(), "started", "KeyboardInterrupt"),
    ],
)
def test_only_failed_says_that_nothing_happened(sdk, latest, error, status, recorded_error):
    @sdk.tool
    def reserve():
        raise error

    with pytest.raises(type(error)) as raised:
        reserve()

    assert raised.value is error
    assert [(e["status"], e["attempt_error"]) for e in latest()] == [(status, recorded_error)]


async def test_a_cancelled_tool_is_uncertain_unless_it_never_began(sdk, latest):
    began = asyncio.Event()

    @sdk.tool
    async def reserve(when):
        began.set()
        await asyncio.Event().wait()

    before = asyncio.create_task(reserve("before"))
    await asyncio.sleep(0)
    before.cancel()
    during = asyncio.create_task(reserve("during"))
    await began.wait()
    during.cancel()
    await asyncio.wait([before, during])
    sdk.flush()

    assert [(e["args"]["when"], e["status"]) for e in latest()] == [
        ("before", "failed"),
        ("during", "started"),
    ]


def test_arguments_are_recorded_by_name_as_they_were_before_the_tool_changed_them(sdk, logged):
    class Desk:
        @sdk.tool
        def reserve(self, guests, *extras, note=None, **options):
            guests.clear()

    Desk().reserve(["ana"], "cake", window=True)

    expected = {"guests": ["ana"], "extras": ["cake"], "note": None, "window": True}
    assert [event["args"] for event in logged()] == [expected, expected]


def test_a_call_with_the_wrong_arguments_raises_as_ever_and_is_no_action(sdk, logged):
    @sdk.tool
    def reserve(slot: str) -> dict:
        """Reserve a table."""

    with pytest.raises(TypeError, match=r"reserve\(\) missing 1 required"):
        reserve()

    assert logged() == []
    assert (reserve.__doc__, str(inspect.signature(reserve))) == (
        "Reserve a table.",
        "(slot: str) -> dict",
    )


async def test_an_async_tool_beneath_a_plain_decorator_is_committed_only_once_it_has_run(
    sdk, latest
):
    async def reserve(slot):
        return current().action_id

    tool = sdk.tool(functools.wraps(reserve)(lambda slot: reserve(slot)))
    pending = tool("15:00")
    assert [event["status"] for event in latest()] == ["started"]

    action_id = await pending

    assert [(e["status"], e["result"]) for e in latest()] == [("committed", action_id)]


def test_a_generator_is_refused_where_it_is_decorated(sdk):
    with pytest.raises(AmendsError, match=r"ledger\.action"):
        sdk.tool(lambda: (yield), name="reserve")


def test_what_a_tool_sets_is_durable_at_once_and_stays_in_its_outcome(sdk, logged):
    @sdk.tool
    def reserve():
        current().set(prior_state={"slot": None}, status="held")
        return logged()[-1]

    assert (reserve()["prior_state"], logged()[-1]["status"]) == ({"slot": None}, "held")
    assert logged()[-1]["prior_state"] == {"slot": None}


def test_a_field_that_is_wrong_costs_the_tool_and_its_action_nothing(sdk, latest, caplog):
    @sdk.tool
    def reserve():
        current().set(amount="a lot", action_id="other", target="table/4")
        return "done"

    assert reserve() == "done"
    [event] = latest()
    assert (event["status"], event["target"], "amount" in event) == ("committed", "table/4", False)
    assert "amount: should be a decimal" in caplog.text


def test_a_tool_inside_a_tool_has_its_own_action_and_gives_the_outer_one_back(sdk):
    inner = sdk.tool(lambda: current().action_id, name="search")

    @sdk.tool
    def reserve():
        return current().action_id, inner(), current().action_id

    before, inside, after = reserve()

    assert before == after != inside
    with pytest.raises(AmendsError, match="only inside a tool"):
        current()


def test_a_failure_of_a_tool_inside_it_does_not_say_that_a_tool_changed_nothing(sdk, latest):
    @sdk.tool
    def reserve():
        raise Failed

    with pytest.raises(Failed):
        sdk.tool(lambda: reserve(), name="checkout")()

    assert [(e["tool"], e["status"]) for e in latest()] == [
        ("checkout", "started"),
        ("reserve", "failed"),
    ]


async def test_a_tool_that_returns_a_future_has_only_started(sdk, latest):
    later = asyncio.Future()

    async def reserve():
        return later

    assert sdk.tool(lambda: later, name="pay")() is await sdk.tool(reserve)() is later
    assert [event["status"] for event in latest()] == ["started", "started"]


def test_a_tool_with_secrets_is_refused_where_a_decorator_could_shift_its_arguments(sdk):
    def pay(client, cents, card=None): ...

    with pytest.raises(AmendsError, match="beneath its other decorators"):
        sdk.tool(functools.wraps(pay)(lambda *rest: pay("a client", *rest)))


def test_so_is_one_whose_argument_has_a_secret_name(sdk):
    def sign_in(client, password, remember=False): ...

    with pytest.raises(AmendsError, match="beneath its other decorators"):
        sdk.tool(functools.wraps(sign_in)(lambda *rest: sign_in("a client", *rest)))


def test_objects_that_all_link_to_each_other_are_each_written_once(sdk, latest):
    guests = [{"name": n} for n in range(30)]
    for guest in guests:
        guest["knows"] = list(guests)

    sdk.tool(lambda: guests, name="reserve")()

    assert repr(latest()[0]["result"]).count("name") == 30


def test_a_tools_own_idempotency_key_is_the_one_that_is_recorded(sdk, latest):
    tool = sdk.tool(lambda idempotency_key: current().idempotency_key, name="pay")

    assert tool("order-7") == latest()[0]["idempotency_key"] == "order-7"


def test_any_value_is_recorded_and_reaches_the_caller_as_it_is(sdk, latest):
    class Login(BaseModel):
        user: str
        password: SecretStr

    @dataclasses.dataclass
    class Table:
        number: int

    class Hostile:
        def model_dump(self):
            raise RuntimeError

        def __repr__(self):
            return "password=hunter2"

    cycle = []
    cycle.append(cycle)
    cases = [
        (Decimal("84.10"), "84.10"),
        (datetime(2026, 3, 2, tzinfo=UTC), "2026-03-02T00:00:00Z"),
        (Login(user="ana", password="hunter2"), {"user": "ana", "password": "[redacted]"}),
        (Table(4), {"number": 4}),
        ({"b", "a"}, ["a", "b"]),
        ({1: 2**70, (1, 2): "\ud800"}, {"1": 2**70, "[1,2]": "\ud800"}),
        (b"\xff", "/w=="),
        (Hostile(), "<Hostile>"),
        (cycle, ["<list>"]),
        (10**5000, "<int>"),
    ]
    echo = sdk.tool(lambda value: value, name="reserve")

    assert all(echo(value) is value for value, _ in cases)
    assert [(e["args"]["value"], e["result"]) for e in latest()] == [(j, j) for _, j in cases]


def test_an_oversized_or_too_deep_result_is_shortened_and_still_gives_its_ref(
    open_sdk, add_tool, latest
):
    add_tool("export", 2, 'ref = "{result.id}"')
    deep = functools.reduce(lambda inner, _: [inner], range(5000), [])
    results = [{"id": "e1", "rows": "x" * 3 * bounds.MB}, deep]
    export = open_sdk().tool(lambda n: results[n], name="export")

    assert export(0) is results[0]
    assert export(1) is deep
    assert [(e["status"], e["result"]["shortened"], e.get("external_ref")) for e in latest()] == [
        ("committed", True, "e1"),
        ("committed", True, None),
    ]


@pytest.mark.parametrize(
    ("result", "stated", "status"),
    [
        ('{"id": "r-1"}', None, "committed"),
        ("Error: not pending", None, "failed"),
        ('{"error": "declined"}', "held", "failed"),
        ({"error": TimeoutError()}, None, "started"),
        ({"id": "r-1"}, "held", "held"),
        ("Error: a poem", "committed", "committed"),
    ],
)
def test_a_result_that_is_an_error_decides_the_status(sdk, latest, result, stated, status):
    with sdk.call("c1") as call:
        assert sdk.tool(lambda: result, name="reserve", status=stated)() is result

    assert [event["status"] for event in latest()] == [status]
    assert len(call.undo(last=1)) == (status != "failed")


def test_no_error_hides_an_effect_that_has_a_ref_or_that_a_later_run_had(sdk, latest):
    with sdk.action("reserve") as made:
        made.set(external_ref="r-1")
        made.result = "Error: no receipt"
    with sdk.action("reserve") as retried:
        retried.result = "Error: full"
    with retried:
        pass

    assert [event["status"] for event in latest()] == ["started", "committed"]


def test_nor_does_it_hide_a_ref_that_is_given_as_a_field(sdk, latest):
    sdk.record(tool="reserve", external_ref="r-1", result="Error: no receipt")
    with sdk.action("reserve", external_ref="r-2") as made:
        made.result = "Error: no receipt"

    assert [event["status"] for event in latest()] == ["started", "started"]


def test_a_fault_in_recording_does_not_reach_the_tools_caller(sdk, monkeypatch, caplog):
    monkeypatch.setattr("amends.sdk.delivery.outbox.prepare", lambda raw, catalog: 1 / 0)

    assert sdk.tool(lambda: "done", name="reserve")() == "done"
    assert "lost to a ZeroDivisionError" in caplog.text


def test_a_secret_reaches_neither_the_log_the_spool_nor_a_log_line(
    open_sdk, nowhere, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG)
    key = {"SHOP_API_KEY": "sk_live_not_for_logs"}

    def fail(error, card=None):
        raise error

    for sdk in (open_sdk(key), open_sdk(key | nowhere, on_unavailable="spool")):
        sdk.tool(lambda card, cents: "paid", name="pay")(CARD, 8400)
        sdk.record(tool="pay", args={"card": CARD}, ts="soon")
        for name, error, card in [
            ("pay", Failed(f"{CARD} was declined"), CARD),
            ("reserve", Failed("sk_live_not_for_logs is wrong"), None),
            ("reserve", OSError("GET /?key=from-a-vault"), None),
        ]:
            with pytest.raises(type(error)):
                sdk.tool(fail, name=name)(error, card)
        sdk.flush()

    files = [path for path in (tmp_path / "data").rglob("*") if path.is_file()]
    stored = b"".join(path.read_bytes() for path in files).decode(errors="replace") + caplog.text
    assert {".sqlite", ".jsonl"} <= {path.suffix for path in files}
    assert '"cents":8400' in stored
    assert [each for each in (CARD, "sk_live", "from-a-vault") if each in stored] == []


async def test_a_record_takes_the_references_names_and_a_bad_one_ends_in_the_rejects(sdk, ledger):
    args = {"to": "+15550100"}
    first = sdk.record(action="sms", inputs=args, policy_version="v3", timestamp=1772452800)
    args["to"] = "changed afterwards"
    sdk.record(action_id=7, tool="fax", class_=4)
    sdk.record(type="action.updated", action_id=7, observed_by="ana")
    sdk.record(action_id="no tool")
    sdk.flush()

    sms, fax = await ledger.actions()
    assert (sms["action_id"], sms["args"], sms["prompt_version"]) == (
        first,
        {"to": "+15550100"},
        "v3",
    )
    assert (sms["ts"].year, fax["action_id"], fax["class"], fax["observed_by"]) == (
        2026,
        "7",
        4,
        ["ana"],
    )
    assert await ledger.ledger.database.rows("SELECT reason FROM rejects") == [
        ("tool: is required",)
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"on_unavailable": "drop"}, "on_unavailable"),
        ({"agent_id": "x" * 600}, "agent_id"),
        ({"more": {"AMENDS_URL": "localhost:8470"}}, "AMENDS_URL"),
        ({"more": {"AMENDS_CATALOG": "missing.toml"}}, "missing.toml"),
    ],
)
def test_a_wrong_set_up_raises_before_any_tool_runs(open_sdk, options, cause):
    with pytest.raises(AmendsError, match=cause):
        open_sdk(**options)


@pytest.mark.parametrize("fields", [{"status": "failed"}, {"external_ref": "r-1"}, {}])
def test_a_block_that_is_entered_again_has_nothing_of_its_earlier_run(sdk, logged, fields):
    with sdk.action("reserve") as action:
        action.set(**fields)
        action.result, action.error = {"id": "r-1"}, None if fields else Failed()
    earlier = len(logged())
    with action:
        pass

    reports = [(event["status"], event.get("external_ref")) for event in logged()[earlier:]]
    assert reports == [("started", None), ("committed", None)]


async def test_an_error_in_which_the_catalog_finds_a_ref_is_not_failed(
    ledger, open_sdk, catalog_file
):
    catalog_file.write_text('[tools.book]\nclass = 2\nref = "{result.id}"')
    sdk = open_sdk()

    for result in ({"ok": False, "id": "b-1"}, {"ok": False}):
        with sdk.action("book") as action:
            action.result = result
    sdk.flush()

    assert [row["status"] for row in await ledger.actions()] == ["started", "failed"]
