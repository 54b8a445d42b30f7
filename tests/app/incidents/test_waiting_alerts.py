"""What newly waits for a person is posted once, with its owner and a link."""

import json
from contextlib import closing

import pytest

from amends import Blocked, Ledger
from amends.app.incidents.alerter import FAILURES, WAITING, Alerter
from amends.app.runtime import workers
from amends.domain import bounds
from amends.domain.roles import Role
from support.processes import eventually
from support.samples import event, proposed, request
from support.servers import Server

CONSOLE = "https://amends.example.com"


@pytest.fixture
async def ledger(add_tool, open_driver, receiver):
    add_tool("wire", 3, 'run = "{url}/run"', "approval = true", 'owner = "treasury & co"')
    add_tool("mail", 4, 'run = "{url}/run"', 'delay = "1h"', 'owner = "post"')
    return await open_driver(alert_url=receiver.url, console_url=CONSOLE)


async def post(driver, feed=WAITING):
    return await Alerter(driver.ledger, driver.ledger.settings.alert_url).post_pending(feed)


def named(posted):
    return [item["action_id"] for item in posted.body["items"]]


async def test_an_approval_a_review_and_an_orphan_are_posted_without_personal_text(
    ledger, receiver
):
    personal = {"args": {"to": "12 Elm Street"}, "subject": "Elmer", "prompt_version": "v3"}
    await ledger.send(
        event("booking"),
        event("text", "sms", 1, args=personal["args"], result="sent to Elmer"),
        event("deposit", "reserve", 2, caused_by=["booking"], **personal),
        proposed("transfer", "wire", **personal),
        proposed("only delayed", "mail", **personal),
    )
    await ledger.undo("booking", "text", name="nov 5", note="Elmer complained")

    await workers.work(ledger.ledger, tuple(Role), once=True)

    [posted] = receiver.posts
    body = posted.body
    items = {item["action_id"]: item for item in body.pop("items")}
    assert body == {
        "amends_version": 1,
        "type": "alert.waiting",
        "waiting": {"review": 2, "refused": 0, "orphaned": 1},
        "url": f"{CONSOLE}/queue",
        "owners": [
            {"owner": "ana", "total": 1, "url": f"{CONSOLE}/queue?owner=ana"},
            {"owner": "desk", "total": 1, "url": f"{CONSOLE}/queue?owner=desk"},
            {"owner": "treasury & co", "total": 1, "url": f"{CONSOLE}/queue?owner=treasury+%26+co"},
        ],
        "total": 0,
        "states": {"failed": 0, "unknown": 0},
        "failures": [],
    }
    assert {name: (item["of"], item["reason"], item["owner"]) for name, item in items.items()} == {
        "transfer": ("run", "approve_to_run", "treasury & co"),
        "text": ("undo", "needs_approval", "ana"),
        "deposit": ("undo", "cause_undone", "desk"),
    }
    assert items["transfer"]["url"] == f"{CONSOLE}/action?action_id=transfer&tenant_id=default"
    assert b"Elm" not in posted.raw


async def test_an_item_is_posted_once_and_not_at_all_if_it_was_decided_first(ledger, receiver):
    await ledger.settle(proposed("waits", "wire"), proposed("decided", "wire"))
    await ledger.judge("reject", "decided")
    assert await post(ledger) == 1

    await ledger.settle(proposed("waits", "wire"), event("undone"), request("undone"))
    await ledger.work()
    assert await post(ledger) == 0

    await ledger.settle(event("nobody's", "sms"), request("nobody's"))
    await ledger.work()
    assert await post(ledger) == 1
    assert list(map(named, receiver.posts)) == [["waits"], ["nobody's"]]
    assert receiver.posts[1].body["owners"] == [
        {"owner": None, "total": 1, "url": f"{CONSOLE}/queue"}
    ]


@pytest.mark.parametrize("shape", ["json", "slack"])
async def test_a_bulk_undo_is_one_post_that_names_even_the_last_owner(
    add_tool, open_driver, receiver, shape
):
    add_tool("letter", 4, 'owner = "post"')
    ledger = await open_driver(alert_url=receiver.url, console_url=CONSOLE, alert_format=shape)
    await ledger.send(*(event(f"text {n}", "sms", n) for n in range(300)), event("last", "letter"))
    await ledger.undo(*(f"text {n}" for n in range(300)))
    await ledger.undo("last")

    assert await post(ledger) == 1

    [posted] = receiver.posts
    assert f"{CONSOLE}/queue?owner=post".encode() in posted.raw
    if shape == "json":
        assert [(each["owner"], each["total"]) for each in posted.body["owners"]] == [
            ("ana", 300),
            ("post", 1),
        ]
        assert (len(named(posted)), "last" in named(posted)) == (bounds.ALERT_LISTED, False)
    else:
        assert posted.body["text"] == "amends: 301 actions need a person (301 review)."
        assert "post: 1 in all" in json.dumps(posted.body["blocks"])


async def test_a_receiver_that_refuses_what_waits_still_gets_failures(ledger, provider, receiver):
    provider.script["fails"] = [400, 400]
    receiver.script.append(400)
    await ledger.settle(proposed("waits", "wire"), event("fails"), request("fails"))
    await ledger.work()

    assert [await post(ledger, feed) for feed in (WAITING, FAILURES, WAITING)] == [None, 1, 1]

    refused, failure, repeat = receiver.posts
    assert failure.body["owners"] == [
        {"owner": "desk", "total": 1, "url": f"{CONSOLE}/queue?owner=desk"}
    ]
    assert (repeat.raw, named(repeat)) == (refused.raw, ["waits"])
    ids = [each.headers["Idempotency-Key"] for each in receiver.posts]
    assert ids[0] == ids[2] != ids[1]


def test_a_blocked_write_reaches_its_owner_once_and_is_a_problem_when_overdue(
    amends, add_tool, receiver
):
    add_tool("sign", 3, "approval = true", 'owner = "Lima, Ana"', 'deadline = "1ms"')
    add_tool("lease", 3, "approval = true", 'deadline = "1d"')
    amends.env |= {"AMENDS_ALERT_URL": receiver.url, "AMENDS_CONSOLE_URL": CONSOLE}
    server = Server(amends)

    def ask(tool):
        with closing(Ledger(settings=server.settings)) as agent, pytest.raises(Blocked) as blocked:
            agent.tool(name=tool)(lambda: None)()
        return blocked.value.action_id

    deed = ask("sign")
    [posted] = eventually(lambda: list(receiver.posts))
    [item], [owner] = posted.body["items"], posted.body["owners"]
    assert (item["action_id"], item["owner"]) == (deed, "Lima, Ana")
    assert "Approve" in server.ask(item["url"].removeprefix(CONSOLE)).data.decode()
    assert "1 overdue" in server.ask(owner["url"].removeprefix(CONSOLE)).data.decode()
    in_time = ask("lease")
    assert amends.json("status", "--check", status=3)["problems"] == ["1 review overdue"]

    server.process.terminate()
    server.process.wait()
    amends.run("worker", "--until-idle")
    assert list(map(named, receiver.posts)) == [[deed], [in_time]]
    amends.run("review", "reject", deed)
    assert amends.json("status", "--check")["problems"] == []
