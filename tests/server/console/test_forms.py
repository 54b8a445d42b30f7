"""The forms for filters, freezes, limits and tokens, and signing in and out."""

import re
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


def test_an_admin_signs_in_by_link_and_manages_limits_freezes_and_tokens(
    server, tenant, page, inspect
):
    fields = {"tenant_id": tenant, "call_id": "c", "prompt_version": "p-412"}
    server.ask("/v1/events", event("a", "pay", **fields))
    page.goto(f"{server.url}/sign-in")
    page.goto(f"{server.url}/sign-in#token={server.token(tenant, 'admin', tenant)}")
    page.wait_for_url(f"{server.url}/sign-in")
    page.get_by_role("button", name="Sign in").click()
    main = page.locator("main")

    def submit(button, **fields):
        pressed = page.get_by_role("button", name=button, exact=True)
        for name, value in fields.items():
            page.locator("form", has=pressed).locator(f"[name={name}]").fill(value)
        pressed.click()

    def expect_mistake(value, says):
        field = page.locator("[aria-invalid]")
        expect(field).to_have_value(value)
        expect(field).to_have_accessible_description(re.compile(says))

    submit("Count", tool="pay", **{"from": "14:00"})
    expect_mistake("14:00", "is not a time")
    submit("Count", where="slot", **{"from": ""})
    expect_mistake("slot", "should be a field")
    submit("Count", where="")
    expect(page.locator(".figures")).to_contain_text(re.compile(r"1 call\s+1 tenant\s*$"))

    page.get_by_role("link", name="Limits").click()
    page.get_by_text("Set a limit").click()
    submit("Set the limit", name=f"{tenant}-cap", prompt_version="P-412", count="1", per="4H")
    expect_mistake("4H", "is not a duration")
    inspect()
    submit("Set the limit", per="4h")
    expect(main).to_contain_text("allows 1 write per 4h for prompt version p-412")
    expect(main).to_contain_text("0 used, 1 left")
    page.get_by_role("button", name="Remove").click()
    expect(main).to_contain_text("There are no limits")
    page.get_by_text("Set a freeze").click()
    submit("Freeze")
    expect_mistake("writes", "Fill in a filter")
    submit("Freeze", tool="pay")
    expect(main).to_contain_text("Frozen: writes of tool pay")
    page.get_by_role("button", name="Lift").click()
    expect(main).to_contain_text("Nothing is frozen")

    page.get_by_role("link", name="Tokens").click()
    submit("Create the token", name=tenant)
    expect_mistake(tenant, "exists")
    submit("Create the token", name=f"{tenant}-vi", expires="soon")
    expect_mistake("soon", "is not a time")
    with page.expect_response("**/tokens") as created:
        submit("Create the token", name=f"{tenant}-vi", expires="2099-05-01")
    expect(main).to_contain_text("Expires at 2099-05-01")
    secret = page.get_by_label("Copy it now").input_value()
    assert created.value.headers["cache-control"] == "no-store"
    viewed = server.ask("/limits", token=secret).data.decode()
    assert ("Freezes" in viewed, "/tokens" in viewed, "Set a" in viewed) == (True, False, False)
    page.get_by_role("link", name="Health").click()
    page.go_back()
    assert secret not in page.url + page.content() + server.process.output()
    page.get_by_role("button", name=f"Revoke {tenant}-vi").click()
    expect(main).to_contain_text("1 valid token")
    assert server.ask("/limits", token=secret).status == 401


def test_the_limits_page_names_an_incident_whose_breaker_has_tripped(server, tenant):
    server.provider.script[tenant] = [402, 402]
    server.ask("/v1/events", event(tenant, "pay", tenant_id=tenant))
    token = server.token(tenant, "operator", tenant)
    undo = {"action_ids": [tenant], "expect": 1, "name": tenant, "max_failures": 1, "wait": True}
    server.ask("/v1/undo", undo, token)

    shown = server.ask("/limits", token=token).data.decode()

    assert f">{tenant}</a>, because 1 of its undos ended failed" in shown
