import base64
import json
import os
import shlex
from collections import Counter

import pytest
from standardwebhooks import Webhook

from amends.app.drill import execution, preparation
from amends.app.drill.deploys import BAD_VERSION
from amends.app.wiring import open_ledger
from amends.domain.errors import AmendsError, Misuse
from support.samples import event, request
from support.stripe_stand_in import StripeStandIn


@pytest.fixture
def drill(tmp_path, catalog_file):
    async def run(*events, tools=()):
        file = tmp_path / "staging.jsonl"
        file.write_text("\n".join(map(json.dumps, events)))
        asked = preparation.DrillRequest(str(file) if events else None, 1, 4, tools)
        with preparation.throwaway_settings(
            os.environ | {"AMENDS_CATALOG": str(catalog_file)}
        ) as settings:
            async with open_ledger(settings) as ledger:
                return await execution.drill(ledger, await preparation.stage(ledger, asked))

    return run


def endings(answer):
    return [(e["tool"], e["undo_state"], e["reason"], e["actions"]) for e in answer["endings"]]


def test_it_calls_what_it_announced_and_nothing_before_it_is_told_to(amends, provider, add_tool):
    add_tool("hold", 2, undo=provider.url.replace("//", "//ana:pw1234@") + "/undo?sig=qs1234")
    secret = "whsec_" + base64.b64encode(b"0123456789abcdef").decode()
    amends.env |= {
        "AMENDS_DATA": "real",
        "AMENDS_KAFKA": "not even an address",
        "AMENDS_CLICKHOUSE": "nor this",
        "AMENDS_WEBHOOK_SECRET": secret,
    }

    announced = amends.run("drill", "--actions", 10, stdin="y\n").stdout
    assert provider.calls == []
    assert announced.count(f"{provider.url}/undo\n") == 3
    assert "pw1234" not in announced

    done = amends.run(*shlex.split(announced.rpartition("Next: amends ")[2]), "--json")
    answer, called = json.loads(done.stdout), [call["action"] for call in provider.calls]

    assert announced.startswith(done.stderr)
    assert Counter(a["tool"] for a in called) == {c["tool"]: c["undos"] for c in answer["calls"]}
    assert {action["prompt_version"] for action in called} == {BAD_VERSION}
    assert answer["states"] == {"reversed": 6, "review": 4}
    assert [each["step"] for each in answer["steps"]] == (
        ["load", "freeze", "count", "plan", "confirm", "unfreeze", "undo", "review", "verify"]
    )
    Webhook(secret).verify(provider.calls[0]["raw"], provider.calls[0]["headers"])
    assert not (amends.folder / "real").exists()


def test_a_broken_compensator_fails_the_drill_and_hides_no_other(amends, add_tool):
    amends.write("mine.py", "def undo(undo): raise OSError('no route')")
    add_tool("hold", 2, undo="mine:undo")
    add_tool("unasked", 2, undo="missing:undo")

    printed = amends.run(
        "drill", "--yes", "--actions", 14, "--tool", "hold", "--tool", "pay", status=3
    ).stdout

    assert "OSError: no route" in printed
    assert "7 of 14 undone, and 7 left for review." in printed
    assert "7 undos failed or ended in doubt." in printed


async def test_a_file_is_the_bad_deploy_and_replaying_it_refunds_nothing_twice(drill, provider):
    events = [
        event("a", "pay", prompt_version=None, external_ref="p1", args={}),
        event("a-again", "pay", external_ref="p1", args={}),
        event("b", "sms"),
        event("c", "search"),
    ]

    first, _ = await drill(*events), await drill(*events)

    assert [(each["tool"], each["undos"]) for each in first["calls"]] == [("pay", 1)]
    assert (first["ok"], first["states"]) == (True, {"reversed": 2, "review": 1})
    assert (len(provider.calls), provider.undone.total()) == (2, 1)


async def test_no_compensator_is_given_a_correction(drill, provider, add_tool):
    add_tool("text", 4, 'correction = "Sorry."')

    await drill(event("sent", "text"), event("scheduled", "text", status="held"))

    assert [(call["verb"], call["params"]) for call in provider.calls] == [("cancel", {})]


async def test_a_staging_payment_is_refunded_at_stripe(drill, catalog_file, add_tool, monkeypatch):
    stripe = StripeStandIn()
    catalog_file.write_text(stripe.table)
    add_tool("charge", 3, undo="stripe")
    for name, value in stripe.environment.items():
        monkeypatch.setenv(name, value)
    try:
        answer = await drill(event("a", "charge", external_ref=stripe.pay()))
    finally:
        stripe.close()

    assert answer["calls"][0]["undo"] == f"stripe at {stripe.url}"
    assert (endings(answer), len(stripe.refunds)) == ([("charge", "reversed", None, 1)], 1)


@pytest.mark.parametrize("key", ["sk_live_madeup", "rk_live_madeup"])
async def test_a_live_stripe_key_in_any_variable_stops_it(drill, provider, monkeypatch, key):
    monkeypatch.setenv("BILLING", key)

    with pytest.raises(Misuse, match="live Stripe key in BILLING") as refusal:
        await drill()

    assert (key in str(refusal.value), provider.calls) == (False, [])


def test_a_live_key_that_a_module_loads_stops_it_too(amends, add_tool):
    amends.write("mine.py", "import os\nos.environ['K'] = 'sk_live_madeup'\nundo = print")
    add_tool("hold", 2, undo="mine:undo")

    refused = amends.run("drill", "--yes", "--tool", "hold", status=2)

    assert "live Stripe key in K" in refused.stderr
    assert "Undo(" not in refused.stderr


@pytest.mark.parametrize(
    ("events", "tools", "cause"),
    [
        ([], ["search"], "only reads"),
        ([event("a", "search")], [], "no open action"),
        ([event("a"), request("a")], [], "history never moves money"),
    ],
)
async def test_what_cannot_be_drilled_calls_nothing(drill, provider, events, tools, cause):
    with pytest.raises(AmendsError, match=cause):
        await drill(*events, tools=tools)

    assert provider.calls == []
