"""Freezing a misspelt version, and signing out."""

from datetime import UTC, datetime

from playwright.sync_api import expect

from support.samples import event
from support.servers import ADMIN, Server

NEAREST = "The nearest is 'p-412'."


def test_a_freeze_of_a_misspelt_version_does_not_look_real(amends, page, sign_in, inspect):
    server, now = Server(amends), datetime.now(UTC).isoformat()
    server.ask("/v1/events", [event("a", "pay", prompt_version="p-412", ts=now)])
    sign_in(server.url, ADMIN)

    def count(version):
        page.get_by_label("Version", exact=True).fill(version)
        with page.expect_navigation():
            page.get_by_role("button", name="Count").click()

    def frozen():
        return [each["prompt_version"] for each in server.ask("/v1/freezes/all").json()["freezes"]]

    for typed in ("P-412", "p-411, p-412", "p412"):
        count(typed)
        expect(page.get_by_role("status").filter(has_text=NEAREST)).to_contain_text(typed)
    page.get_by_role("button", name="Freeze p412").click()
    banner = page.locator(".notice", has=page.get_by_role("button", name="Lift"))
    expect(banner).to_contain_text("This freeze matches no known action")
    expect(banner).to_contain_text(NEAREST)
    inspect()

    count("p-412 ")
    page.get_by_role("button", name="Freeze p-412").click()
    expect(page.get_by_text("Frozen:")).to_have_count(1)
    assert frozen() == ["p412", "p-412"]

    for path in ("/actions?", "/queue?", "/undo?prompt_version=p-412&"):
        page.goto(f"{server.url}{path}prompt_version=p412")
        expect(page.get_by_role("status").filter(has_text=NEAREST)).to_have_count(1)


def test_a_tab_from_an_earlier_session_signs_the_browser_out(amends, page, sign_in):
    server = Server(amends)
    sign_in(f"{server.url}/sql", ADMIN)
    page.request.post(f"{server.url}/sign-in", form={"token": ADMIN})  # As another tab would.
    [copied] = [f"{each['name']}={each['value']}" for each in page.context.cookies()]
    assert server.ask("/v1/gate", token=None, Cookie=copied).status == 200

    page.get_by_role("button", name="Sign out").click()

    expect(page.get_by_label("Token")).to_be_visible()
    assert server.ask("/v1/gate", token=None, Cookie=copied).status == 401
