"""The watch pairs each new version with the one before, alerts once, and freezes if told to."""

import asyncio
import json

import pytest
from standardwebhooks import Webhook

from amends.app.gate import freezes, limits
from amends.app.incidents.alerter import Alerter
from amends.app.runtime import workers
from amends.app.versions import responses, rollouts, watch
from amends.domain import bounds
from amends.domain.access.tokens import TokenHolder
from amends.domain.actions.selection import Selection
from amends.domain.gate.controls import WriteFilter
from amends.domain.roles import Role
from support.processes import eventually
from support.samples import bookings

SECRET = "whsec_b25seSBmb3IgdGhlc2UgdGVzdHMnIGFsZXJ0cw=="
DAY = 24 * 60


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    for name in ("_ROUND_REST", "_UNWATCHED_REST"):
        monkeypatch.setattr(watch, name, 0)
    monkeypatch.setattr(bounds, "WATCH_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(bounds, "WATCH_ROUND_SECONDS", 600)


@pytest.fixture
def freeze_worse(catalog_file):
    catalog_file.write_text(f"{catalog_file.read_text()}\n[gate]\nfreeze_worse = true\n")


async def pairs(ledger):
    listed = (await watch.list_versions(ledger))["versions"]
    return {(v["agent_id"], v["version"]): v["comparison"]["old"]["version"] for v in listed}


async def respond(driver):
    ledger, url = driver.ledger, driver.ledger.settings.alert_url
    await watch.list_versions(ledger)
    await responses.respond(ledger, Alerter(ledger, url) if url else None)
    return (await freezes.list_freezes(ledger))["freezes"]


async def test_each_version_is_paired_with_the_one_that_its_agent_and_tenants_had(ledger):
    await ledger.send(
        *bookings("v1", 500, 400),
        *bookings("v2", 400, 300),
        *bookings("v1", 300, calls=600),  # A roll-back, and then two canaries.
        *bookings("v3", 200),
        *bookings("v4", 100),
        *bookings("b1", 450, agent_id=None),
        *bookings("v2", 250, agent_id=None),
        *bookings("north-1", 500, 200, agent_id="shop", tenant_id="north"),
        *bookings("south-1", 400, calls=300, agent_id="shop", tenant_id="south"),
        *bookings("north-2", 200, agent_id="shop", tenant_id="north"),
        *bookings("v10", 100, agent_id="new-to-amends"),
        *bookings("v9", 99, agent_id="new-to-amends"),
    )

    assert await pairs(ledger.ledger) == {
        ("desk", "v2"): "v1",
        ("desk", "v3"): "v1",
        ("desk", "v4"): "v1",
        (None, "v2"): "b1",
        ("shop", "north-2"): "north-1",
        ("new-to-amends", "v10"): "v9",
    }


async def test_other_tenants_calls_are_neither_a_baseline_nor_shown(ledger, monkeypatch):
    monkeypatch.setattr(bounds, "RELEASE_TENANTS", 1)
    for tenant, slot in (("early", "17:00"), ("late", "22:00"), ("unlucky", "17:00")):
        await ledger.send(*bookings("v1", 100, tenant_id=tenant, slot=slot))
    await ledger.send(
        *bookings("v2", 60, tenant_id="late", slot="22:00"),
        *bookings("v3", 50, tenant_id="early", slot="17:00"),
        *bookings("v3", 50, tenant_id="unlucky", slot="17:00", fails=True),
    )

    async def verdicts(*tenants):
        viewer = ledger.ledger.for_requester(TokenHolder(name="a", role="viewer", tenants=tenants))
        listed = (await watch.list_versions(viewer))["versions"]
        return [(each["version"], each["comparison"]["verdict"]) for each in listed]

    assert await verdicts() == [("v3", "worse"), ("v2", "undecided")]
    assert await verdicts("early") == [("v3", "undecided")]


async def test_only_pairs_with_new_settled_calls_are_compared_and_one_error_blocks_no_other(
    ledger, monkeypatch
):
    compared, real = [], watch.compare

    async def compare(ledger, new, *rest):
        compared.append(new)
        if compared == ["a2"]:
            raise ZeroDivisionError
        return await real(ledger, new, *rest)

    monkeypatch.setattr(watch, "compare", compare)
    for agent, began in (("a", 50), ("b", 60)):
        await ledger.send(*bookings(f"{agent}1", 100, agent_id=agent))
        await ledger.send(*bookings(f"{agent}2", began, agent_id=agent))

    assert (await watch.list_versions(ledger.ledger))["problem"]
    assert (await watch.list_versions(ledger.ledger))["problem"] is None
    await ledger.send(*bookings("b2", 30, agent_id="b"), *bookings("a2", 0, 0, agent_id="a"))
    await watch.list_versions(ledger.ledger)
    await watch.list_versions(ledger.ledger)

    assert compared == ["a2", "b2", "a2", "b2"]


async def test_each_verdict_is_posted_until_accepted_and_never_again(open_driver, receiver):
    given = {"alert_url": receiver.url, "alert_secret": SECRET, "console_url": "https://a.example"}
    driver = await open_driver(**given)
    await driver.send(*bookings("v1", 100, calls=200), *bookings("v2", 50, slot="12 Elm Street"))
    receiver.script = [500]

    for _ in range(3):
        await respond(driver)
    await driver.send(*bookings("v2", 49, fails=True))
    frozen = await respond(driver)

    assert frozen == []
    refused, different, worse = receiver.posts
    ids = [post.headers["webhook-id"] for post in receiver.posts]
    assert ids[0] == ids[1] != ids[2]
    assert (refused.body["verdict"], b"Elm" in different.raw) == ("different", False)
    body = Webhook(SECRET).verify(worse.raw, worse.headers)
    assert body.pop("findings")[0] == {
        "signal": "failed",
        "verdict": "worse",
        "tool": "reserve",
        "field": None,
        "new_rate": 0.5,
        "old_rate": 0,
    }
    assert body == {
        "amends_version": 1,
        "type": "alert.version",
        "agent_id": "desk",
        "version": "v2",
        "old_version": "v1",
        "verdict": "worse",
        "url": "https://a.example/versions?new=v2&old=v1&agent_id=desk",
        "blast_radius_url": "https://a.example/?prompt_version=v2&agent_id=desk",
        "total": 0,
        "states": {"failed": 0, "unknown": 0},
        "failures": [],
    }


async def test_a_worker_freezes_a_worse_version_that_runs_and_not_again_once_it_is_lifted(
    freeze_worse, open_driver, receiver, provider
):
    driver = await open_driver(alert_url=receiver.url, alert_format="slack")
    ledger = driver.ledger
    await driver.send(
        *bookings("v1", 100, calls=200),
        *bookings("<!here>", 50, fails=True),
        *bookings("withdrawn", 80, 40, fails=True),
        *bookings("h1", 30 * DAY, 28 * DAY, agent_id="history"),
        *bookings("h2", 29 * DAY, 28 * DAY, agent_id="history", fails=True),
    )
    of_one_tenant = [WriteFilter(prompt_version="<!here>", tenant_id="north")]
    for frozen in (True, False):
        await freezes.freeze(ledger.gate, of_one_tenant, frozen=frozen, by="north's operator")
    jobs = [asyncio.create_task(job) for job in workers._jobs(ledger, [*Role], [ledger.worker()])]
    await asyncio.to_thread(eventually, lambda: ledger.gate.controls_log.last_read.alerted)
    for job in jobs:
        job.cancel()
    await asyncio.gather(*jobs, return_exceptions=True)

    [freeze] = await respond(driver)
    match = WriteFilter(agent_id="desk", prompt_version="<!here>")
    await freezes.freeze(ledger.gate, [match], frozen=False, by="ana")
    restarted = await open_driver(alert_url=receiver.url)

    assert await respond(restarted) == []
    assert (freeze["prompt_version"], freeze["by"]) == ("<!here>", "the watch")
    assert freeze["note"].startswith("worse than v1")
    listed = (await watch.list_versions(restarted.ledger))["versions"]
    assert [version["comparison"]["verdict"] for version in listed] == ["worse"] * 3
    [post] = receiver.posts
    assert "&lt;!here&gt; of desk is worse than v1." in json.dumps(post.body)
    assert provider.calls == []


async def test_of_two_versions_that_began_together_the_worse_is_flagged_and_a_canary_frozen(
    freeze_worse, ledger
):
    stories = {  # By agent: the bad version and its calls, and then the good one.
        None: ("a", 60, "b"),
        "by-name": ("v2", 60, "v1"),
        "stable-is-worse": ("v8", 300, "v9"),
    }
    for agent, (bad, calls, good) in stories.items():
        await ledger.send(*bookings(bad, 50, calls=calls, fails=True, agent_id=agent))
        await ledger.send(*bookings(good, 50, agent_id=agent))

    frozen = await respond(ledger)

    assert await pairs(ledger.ledger) == {(a, s[0]): s[2] for a, s in stories.items()}
    assert {freeze["prompt_version"] for freeze in frozen} == {"a", "v2"}


async def test_a_version_with_no_agent_is_listed_once_and_frozen_for_no_other_agent(
    freeze_worse, ledger
):
    await ledger.send(
        *bookings("v1", 50, fails=True, agent_id=None),
        *bookings("v3", 49.9, agent_id=None),
        *bookings("v2", 49.8, agent_id=None),
        *bookings("v1", 50, agent_id="billing"),
    )

    assert await respond(ledger) == []
    [listed] = (await watch.list_versions(ledger.ledger))["versions"]
    assert (listed["version"], listed["comparison"]["verdict"]) == ("v1", "worse")


@pytest.mark.parametrize("first", ["north", "default"])
async def test_one_tenants_calls_freeze_a_version_only_for_that_tenant(freeze_worse, ledger, first):
    for tenant in (first, "south", "west"):
        await ledger.send(*bookings("v1", 100, tenant_id=tenant))
        await ledger.send(*bookings("v2", 50, tenant_id=tenant, fails=tenant == first))

    [freeze] = await respond(ledger)
    match = WriteFilter(agent_id="desk", prompt_version="v2", tenant_id=first)
    await freezes.freeze(ledger.ledger.gate, [match], frozen=False, by="its operator")

    assert (freeze["tenant_id"], await respond(ledger)) == (first, [])
    await ledger.send(*bookings("v2", 49, tenant_id="west", fails=True))
    assert [freeze["tenant_id"] for freeze in await respond(ledger)] == [None]


async def test_a_canary_is_not_promoted_on_calls_that_say_nothing_of_its_writes(ledger):
    async def step(old="v1", **selection):
        given = {"selection": Selection(**selection), "min_calls": 10, "allow_different": True}
        return (await rollouts.advise(ledger.ledger, "v2 ", old, **given)).step

    gate, shared = ledger.ledger.gate, bookings("v0", 51) + bookings("v2", 50)
    await ledger.settle(*bookings("v1", 100), *bookings("v2", 49))
    await freezes.freeze(gate, [WriteFilter(prompt_version="v2", tenant_id="north")], by="ana")
    assert (await step(), await step(tenant_id=["default"])) == ("abort", "promote")

    await ledger.settle(*(each | {"call_id": f"c{n % 60}"} for n, each in enumerate(shared)))
    assert await step("v0", tenant_id=["default"]) == "wait"
    await freezes.freeze(gate, [WriteFilter(agent_id="desk")], by="ana")
    assert await step(tenant_id=["default"]) == "wait"


async def test_a_zero_limit_or_a_frozen_tool_that_the_versions_use_stops_a_promotion(ledger):
    async def step():
        return (await rollouts.advise(ledger.ledger, "v2", "v1", min_calls=10)).step

    gate = ledger.ledger.gate
    await ledger.settle(*bookings("v1", 100), *bookings("v2", 50))
    await freezes.freeze(gate, [WriteFilter(tool="pay")], by="ana")
    assert await step() == "promote"
    await freezes.freeze(gate, [WriteFilter(tool="reserve")], by="ana")
    assert await step() == "wait"
    stop = limits.LimitRequest(name="stop", match=WriteFilter(prompt_version="v2"), count=0, by="a")
    await limits.set_limit(gate, stop)
    assert await step() == "abort"


async def test_a_pilot_tenant_does_not_use_up_the_week_of_the_others(
    freeze_worse, ledger, monkeypatch
):
    monkeypatch.setattr(bounds, "TRIAL_ACTIONS", 60)
    await ledger.send(*bookings("v1", 10 * DAY, 9 * DAY, tenant_id="pilot"))
    await ledger.send(*bookings("v2", 9 * DAY, 8 * DAY, tenant_id="pilot"))
    for tenant in ("north", "south"):
        await ledger.send(*bookings("v1", 100, tenant_id=tenant))
        await ledger.send(*bookings("v2", 50, tenant_id=tenant, fails=True))

    assert [(f["prompt_version"], f["tenant_id"]) for f in await respond(ledger)] == [("v2", None)]


async def test_while_the_workers_are_behind_nothing_is_promoted_or_frozen(
    freeze_worse, ledger, monkeypatch
):
    monkeypatch.setattr(bounds, "ANSWER_STALL_SECONDS", 0)
    await ledger.settle(*bookings("v1", 100), *bookings("v2", 50), *bookings("v3", 50, fails=True))
    assert (await rollouts.advise(ledger.ledger, "v2", "v1", min_calls=60)).step == "promote"

    ledger.ledger.pipeline.own_roles = ()
    await ledger.send(*bookings("v2", 20, calls=1))
    await responses.respond(ledger.ledger, None)

    assert (await rollouts.advise(ledger.ledger, "v2", "v1", min_calls=60)).step == "wait"
    assert (await freezes.list_freezes(ledger.ledger))["freezes"] == []
