from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from amends.app.ingest.file_import import read_id_list
from amends.app.queries import many_actions
from amends.domain.actions.selection import IdList, IdListRow, Selection
from amends.domain.errors import AmendsError
from support.samples import event, reported, update

MATCHES = {
    "args.amount>500": "large text odd",
    "args.amount >= 840.1": "text odd",
    "args.amount=840.10": "text",
    "args.amount!=90": "large text odd",
    "args.amount=null": "bare",
    "args.amount<=90": "small",
    "args.code=007": "small",
    "args.code='7'": "large",
    "args.note=it's; {x:String} \\": "small",
    "args.items.1.sku=b": "large",
    "args.gift=true": "large",
    "result.fee<0.5": "text",
    "amount>9.99": "small",
    "class>=3": "large",
    "tool!=reserve": "large",
    "ts>=2026-03-02 12:01": "large",
    "observed_by=guest": "text",
    "undo_state=reversed": "bare",
    "region=north": "small",
    "args.items.sku=b": "large text",
    "args.items.*.sku=a": "large",
    "args.items.sku!=a": "text",
    "args.items.sku=null": "small odd bare",
    "args.items.0.sku=b": "text",
    "args.items.sizes>40": "text",
    "args.items.sizes!=38": "",
    "args.tags=new": "small",
    "args.tags!=new": "odd",
    'args.tags=["new","vip"]': "small",
    "args.tags<'a'": "",
    "target=card/G": "small text",
    "target!=card/G": "large",
    "target=null": "odd bare",
}


async def test_each_kind_of_condition_finds_its_actions(either_database):
    ledger = either_database
    items = [{"sku": "a"}, {"sku": "b"}]
    small = {"amount": 90, "code": "007", "note": "it's; {x:String} \\"}
    small["tags"], sized = ["new", "vip"], [{"sku": "b", "sizes": [38, 42]}, {}]
    large = {"amount": 840, "code": 7, "items": items, "gift": True}
    await ledger.send(
        event("small", args=small, amount="10", region="north", target=["order/A", "card/G"]),
        event("large", "pay", 60, args=large, target="order/A"),
        event("text", args={"amount": "840.10", "items": sized}, target="card/G"),
        update("text", result={"fee": 0.31}, observed_by="guest"),
        event("odd", args={"amount": 2**70, "note": "\ud800", "tags": []}),
        event("bare"),
        reported("bare", "reversed"),
    )

    found = {text: await ledger.actions(where=[text]) for text in MATCHES}

    assert {text: {a["action_id"] for a in rows} for text, rows in found.items()} == {
        text: set(names.split()) for text, names in MATCHES.items()
    }
    assert (await ledger.radius(where=["args.amount>500", "class=2"]))["actions"] == 2


async def test_people_and_records_are_selected_exactly_and_grouped_by_each_target(either_database):
    ledger, both = either_database, ["order/A", "card/G"]
    money = {"amount": "5", "currency": "USD"}
    await ledger.send(
        event("a", "pay", call_id="c", subject="Ana", target=both, external_ref="R1", **money),
        event("lent", second=90, call_id="c", args={"items": [{"sku": "x"}, {"sku": "y"}]}),
        event("b", second=600, subject="ana", target="card/G", external_ref="r1"),
    )

    async def selected(**filters):
        return [row["action_id"] for row in await ledger.actions(**filters)]

    async def grouped(by):
        radius = await ledger.radius([by])
        assert (radius["actions"], radius["amounts"]) == (3, {"USD": "5.00"})
        return {str(group[by]): group["actions"] for group in radius["groups"]}

    assert await selected(subject=[" Ana"]) == ["a", "lent"]
    assert await selected(target=["card/G"]) == ["a", "b"]
    assert await selected(target=["order/A", "card/H"], external_ref=["R1", "r1"]) == ["a"]
    assert await grouped("target") == {"card/G": 2, "order/A": 1, "None": 1}
    assert await grouped("subject") == {"Ana": 2, "ana": 1}
    assert await grouped("args.items.sku") == {"['x', 'y']": 1, "None": 2}
    assert (await ledger.radius(target=["CARD/g", "card/H"]))["warnings"] == [
        "The ledger has never seen the target 'CARD/g'. The nearest is 'card/G'.",
        "The ledger has never seen the target 'card/H'.",
    ]
    assert (await ledger.undo(selection=Selection(external_ref=["r1"])))["states"] == {
        "reversed": 1
    }


@pytest.mark.parametrize(
    "text",
    ["", "amount", ">5", "amount>", "amount=>5", "amount>five", "args.x>1,000", "args.x>$5",
     "args..x=1", "tool.x=1", "ts>yesterday", "pivot=maybe", "args.x<null", "observed_by>a",
     "args.x>500 USD", "args.x=5 and args.y=6", "status!=comitted"],
)  # fmt: skip
def test_a_condition_that_could_be_misread_is_refused(text):
    with pytest.raises(ValidationError):
        Selection(where=[text])


@pytest.mark.parametrize(
    "content",
    [
        b'{"action_id": 17, "params": {"amount": 7.50}}\n{"action_id": "b", "tenant_id": "north"}',
        b'action_id,tenant_id,params\n17,,"{""amount"": 7.50}"\nb,north,\n',
        '\ufeffAction ID;Tenant;params\r\n17;;"{""amount"": 7.50}"\r\n;;\r\nb;north;'.encode(
            "utf-16-le"
        ),
    ],
)
def test_a_list_of_ids_reads_the_same_however_it_was_saved(tmp_path, content):
    (path := tmp_path / "ids").write_bytes(content)

    rows = read_id_list(str(path)).rows

    assert rows == [IdListRow("17", None, {"amount": 7.5}), IdListRow("b", "north")]
    assert str(rows[0].params["amount"]) == "7.50"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("action_id,param.amount\na,5", "line 2: 'param.amount' should be params"),
        ("action_id,params\na,5", "line 2: params"),
        ('{"action_id": "a"}\n{"action_id": "b"\n{"action_id": "c"}', "line 2"),
        ('{"id": "a"}', "unknown format. amends reads rows with an action_id"),
        ('{"tool": "pay"}', "action_id: is required"),
    ],
)
def test_a_list_with_one_bad_row_is_refused_whole(tmp_path, content, cause):
    (path := tmp_path / "ids").write_text(content)

    with pytest.raises(AmendsError, match=cause):
        read_id_list(str(path))


async def test_listed_ids_narrow_other_filters_and_carry_their_params(either_database, provider):
    ledger = either_database
    await ledger.send(event("a"), event("b", "pay"), event("c", "pay", observed_by="x"), event("d"))

    def listing(*rows, **filters):
        return Selection(ids_from=IdList("ids", rows), **filters)

    for rows, cause in (
        ([IdListRow("z")], "No action"),
        ([IdListRow("a"), IdListRow("a", None, {"n": 1})], "twice"),
    ):
        with pytest.raises(AmendsError, match=cause):
            await ledger.plan(selection=listing(*rows))
    chosen = listing(*(IdListRow(name, None, {"n": name}) for name in "abc"), tool=["pay"])
    assert (await ledger.undo(selection=chosen))["states"] == {"reversed": 1, "review": 1}
    assert (await ledger.plan(selection=chosen))["unused_params"] == 0
    await ledger.judge("approve", "c")

    assert [call["params"] for call in provider.calls] == [{"n": "b"}, {"n": "c"}]


async def test_the_six_counters(either_database, provider):
    ledger, now = either_database, datetime.now(UTC)
    provider.script["stuck"] = [402, 402]

    def ago(**span):
        return (now - timedelta(**span)).isoformat()

    await ledger.send(
        *(event(f"done{n}", ts=ago(hours=n)) for n in (1, 2, 9)),
        event("stuck", "pay", tenant_id="north"),
        event("orphan", "pay", caused_by="done1", prompt_version="v1"),
        event("expired", "sms", window_until=ago(hours=1)),
        event("waiting", "sms", window_until=ago(days=-1)),
        event("new", "unlisted", prompt_version="v1"),
    )
    await ledger.undo()
    await ledger.judge("done", "stuck")
    scope = await many_actions.scope_of(ledger.ledger, Selection())

    stats = await many_actions.stats(ledger.ledger, Selection(tenant_id=["default"]))
    by_tenant = (await many_actions.stats(ledger.ledger, Selection(), ["tenant_id"]))["groups"]
    [(_, later)] = await many_actions.counters.count(
        ledger.ledger.database, scope, (), now + timedelta(2)
    )

    assert stats["actions_per_class_per_day"]["2026-03-02"] == {"null": 1, "4": 2, "3": 1}
    assert {name: rate["rate"] for name, rate in stats["undo_rate_per_class"].items()} == {
        "null": 0, "4": 0, "3": 0, "2": 1,
    }  # fmt: skip
    assert (stats["windows_ran_out"], later["windows_ran_out"]) == (0, 1)
    assert stats["orphans_awaiting_review"] == 1
    assert [s / 3600 for s in stats["seconds_to_undo"].values()] == pytest.approx([2, 8.3], abs=0.1)
    assert [
        (g["tenant_id"], sum(g["compensation_failures_per_week"].values())) for g in by_tenant
    ] == [
        ("default", 0),
        ("north", 1),
    ]
