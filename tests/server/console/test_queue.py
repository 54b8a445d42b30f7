"""The review queue, as a person works through it."""

import html
import re

import pytest
from playwright.sync_api import expect

from support.provider import Hang
from support.samples import CATALOG, event
from support.servers import ADMIN, Server

TEXTS = '[tools.text]\nclass = 4\nundo = "{url}/undo"\ncorrection = "Sorry."\n'


def text_of(answer):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", answer.data.decode())).split())


def test_an_item_says_whose_it_is_and_what_the_actions_that_it_names_did(server, tenant):
    def ask(path):
        return server.ask(f"{path}{'&' if '?' in path else '?'}tenant_id={tenant}")

    about = {"subject": "ana", "external_ref": "bk-1", "target": ["table/1", "day/5"]}
    moved = event(
        "call-9:1", second=1, target="table/1", args={"slot": "18:30"}, prompt_version="v1"
    )
    events = [event("booking", **about), moved]
    server.ask("/v1/events", [each | {"tenant_id": tenant} for each in events])
    chosen = {"action_ids": ["booking"], "selection": {"tenant_id": tenant}}
    server.ask("/v1/undo", chosen | {"expect": 1, "wait": True})

    # Its page is past the queue's end, as when the items that were there have been settled.
    assert f"{tenant} · customer ana · ref bk-1" in text_of(ask("/queue?offset=50"))
    page = ask("/action?action_id=booking")
    assert re.search(r'call-9:1 is reserve at .{19} \{"slot": ?"18:30"\}', text_of(page))
    for link in ("subject=ana", "external_ref=bk-1", "target=table%2F1", "target=day%2F5"):
        assert f'href="/actions?{link}&amp;tenant_id={tenant}"' in page.data.decode()


def test_a_failure_is_settled_in_bulk_and_the_health_page_still_leads_to_it(server, tenant):
    token = server.token(tenant, "operator", tenant)
    server.provider.script[tenant] = [400, 400]
    names = enumerate(("earlier", tenant))
    server.ask(
        "/v1/events", [event(each, second=n, tenant_id=tenant, call_id="c") for n, each in names]
    )
    server.ask("/v1/undo", {"selection": {"tool": "reserve"}, "expect": 2, "wait": True}, token)
    chosen = "verdict=reject&undo_state=failed"
    assert "holds 1 back" in text_of(server.ask(f"/verdicts/plan?{chosen}", token=token))
    judged = server.ask(f"/verdicts?{chosen}", b"expect=1&waiting=release", token)
    assert "Let 1 waiting undo go ahead" in text_of(judged)

    health = server.ask("/health", token=token).data.decode()
    [link] = re.findall(r'href="(/health/failures\?week=[^"]+)">(?:<b>)?1\b', health)

    listed = text_of(server.ask(link, token=token))
    assert "1 action whose undo failed" in listed
    assert f"{tenant} 1 kept" in listed
    assert server.ask("/v1/failures?week=2020-01-01", token=token).json()["total"] == 0


@pytest.fixture
def shop(amends, provider):
    """A server whose queue has a failed refund that a booking waits for, and two texts to Ana."""
    amends.write("amends.toml", (CATALOG + TEXTS).format(url=provider.url))
    provider.script["deposit"] = [400, 400]
    server = Server(amends)
    events = [
        event("booking", call_id="c"),
        event("deposit", "pay", 1, call_id="c", amount="25.00", caused_by="booking"),
        *(event(f"text{n}", "text", n, args={"to": "ana", "n": n}) for n in (2, 3)),
    ]
    server.ask("/v1/events", events)
    server.ask("/v1/undo", {"selection": {"prompt_version": "v2"}, "expect": 4, "wait": True})
    server.ask("/v1/reviews/text2", {"verdict": "approve", "wait": True})
    return server


def test_drafts_errors_and_doubts_stay_until_they_are_settled(
    shop, provider, page, sign_in, inspect
):
    sign_in(f"{shop.url}/queue", ADMIN)
    rows, item, alert = page.locator(".items a"), page.locator("#item"), page.locator("#alert")

    def choose(name):
        rows.filter(has_text=name).click()
        expect(item.locator("h2")).to_contain_text(name)

    def press(name):
        item.get_by_role("button", name=name).click()

    choose("text3")
    page.keyboard.press("e")
    item.get_by_label("Text to send").fill("It is on Monday.")
    choose("deposit")
    expect(item).to_contain_text("1 other undo waits for this action")
    page.keyboard.press("e")
    item.get_by_label("Only this much").fill("30")
    press("Approve")
    expect(item.get_by_role("alert")).to_contain_text("at most its 25.00")
    expect(item.get_by_label("Only this much")).to_be_focused()
    expect(alert).to_be_empty()
    inspect()

    # A retry that fails comes back.
    provider.script["deposit"] = [slow := Hang(400), 400]
    item.get_by_label("Only this much").fill("")
    press("Retry")
    expect(item.get_by_label("Text to send")).to_have_value("It is on Monday.")
    expect(page.locator("#queue h1")).to_contain_text("1 item")
    slow.release.set()
    expect(rows).to_have_count(2)
    page.locator("#outcome").get_by_role("button", name="Dismiss").click()
    expect(page.locator("#outcome")).to_be_empty()

    # The verdict arrives, but the network drops before its answer does.
    choose("deposit")
    page.route("**/queue", lambda route: route.abort())
    page.route("**/verdict/outcome?*", lambda route: route.abort())
    page.route("**/verdict?*", lambda route: (route.fetch(), route.abort()))
    with page.expect_event("requestfailed", lambda request: "/outcome" in request.url):
        press("Reject")
    expect(alert).to_contain_text("It may have been done")
    page.unroute_all()
    expect(page.locator("#outcome")).to_contain_text("deposit is now kept")
    expect(alert).not_to_contain_text("It may have been done")
    assert shop.states()["booking"] == "review: held_back"

    # Every part of an action's page follows its undo.
    provider.script["booking"] = [slow := Hang()]
    page.goto(f"{shop.url}/action?action_id=booking")
    page.get_by_role("button", name="Approve").click()
    parts = [page.locator(".graph"), page.get_by_role("region", name="Actions of the same call")]
    for part in parts:
        expect(part).to_contain_text("running")
    slow.release.set()
    for part in parts:
        expect(part).to_contain_text("reversed")
