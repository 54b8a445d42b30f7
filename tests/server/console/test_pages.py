"""The console's pages, each test with a ledger of its own."""

import csv
import re
from urllib.parse import urlencode

from playwright.sync_api import expect

from support.samples import event, proposed
from support.servers import ADMIN, Server

HOSTILE = """<img src=x onerror=alert(1)>"'{{7*7}}</textarea><script>alert(1)</script>\u202e"""
AS_SHOWN = HOSTILE.replace("\u202e", "\\u202e")


def test_a_reviewer_edits_approves_and_rejects_by_keyboard(
    amends, add_tool, provider, page, sign_in
):
    add_tool("mail", 4, 'correction = "Ignore {args.of}."')
    server = Server(amends)
    events = [event("edited", "mail", args={"of": "it", "to": "a"}), event("plain", "mail", 1)]
    events += [event("part", "pay", 2, amount="84.10", observed_by="x"), event("stands", "mail", 3)]
    server.ask("/v1/events", [*events, event("taken", "mail", 4)])
    server.ask("/v1/undo", {"selection": {"prompt_version": "v2"}, "expect": 5, "wait": True})
    sign_in(f"{server.url}/queue", server.token("ben", "operator"))

    def on(name, *keys):
        expect(page.locator("#item h2")).to_contain_text(name)
        for key in keys:
            page.keyboard.insert_text(key[0]) if isinstance(key, list) else page.keyboard.press(key)

    on("edited", "j")
    on("plain", "k")
    expect(page.get_by_text("has left the list")).to_be_hidden()
    on("edited", "a", "Escape", "e", "Control+a", ["Come at seven."], "Escape", "a", "Enter")
    expect(page.locator("#outcome")).to_contain_text("edited is now compensated")
    on("plain", "r", " ", "Escape", "a", "Enter")  # A space may be stray typing, so is no press.
    # Enter in a field gives no verdict, or the note would be cut short.
    on(
        "part",
        "e",
        ["7.50"],
        "Enter",
        "Tab",
        "Tab",
        ["half"],
        "Enter",
        ["way"],
        "Escape",
        "a",
        "Enter",
    )
    on("stands", "r", "Enter")
    on("taken")
    server.ask("/v1/reviews/taken", {"verdict": "reject"})
    on("taken", "a", "Enter", "k")  # Moving on at once must not hide the refusal.
    expect(page.get_by_role("alert")).to_contain_text("admin said reject")
    page.locator("#alarm").get_by_role("button", name="Dismiss").press("Enter")
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.get_by_text("has left the list")).to_be_visible()

    assert {call["action"]["action_id"]: call["params"] for call in provider.calls} == {
        "edited": {"message": "Come at seven."},
        "plain": {"message": "Ignore plain."},
        "part": {"amount": "7.50"},
    }
    assert server.states()["stands"] == "kept"
    timeline = server.ask("/v1/actions/part").json()["timeline"]
    assert ("ben", "halfway") in [(moment["by"], moment["detail"]) for moment in timeline]


def test_no_verdict_does_other_than_the_page_says(amends, add_tool, provider, page, sign_in):
    add_tool("wire", 5, 'run = "{url}/run"')
    server, provider.script["failed"], provider.script["doubted"] = (
        Server(amends),
        [402] * 2,
        [500] * 2,
    )
    wires = [proposed(name, "wire", amount="5000", currency="USD") for name in ("new", "doubted")]
    server.ask("/v1/events", [event("failed", "pay", amount="84.10", currency="USD"), *wires])
    server.ask("/v1/undo", {"action_ids": ["failed"], "expect": 1, "wait": True})
    server.ask("/v1/reviews/doubted", {"verdict": "approve", "params": {"to": "b"}, "wait": True})
    sign_in(f"{server.url}/queue", ADMIN)
    item, alert = page.locator("#item"), page.locator("#alert")
    beside_field = item.get_by_role("alert")

    def show(name, says):
        page.locator(f".items a[href*='id={name}&']").click()
        expect(item).to_contain_text(says)
        return [
            text.split("\n")[0][:-2] for text in item.locator("button:visible").all_inner_texts()
        ]

    assert show("new", "run this action, for 5000 USD") == ["Approve", "Reject: do not run it"]
    warned = re.compile(
        "This action may have run.*for 5000 USD.*earlier approval.*to: b", re.DOTALL
    )
    assert show("doubted", warned) == [
        "Approve",
        "Keep it, whether or not it ran",
        "It did not run: cancel it",
    ]
    show("failed", "Approve to undo this action, for the full 84.10 USD")
    item.get_by_role("button", name="Done by hand").click()
    expect(beside_field).to_contain_text("Say what was done by hand")
    expect(item.get_by_label("What was done by hand")).to_be_focused()
    page.keyboard.press("Escape")
    page.keyboard.press("e")
    page.keyboard.insert_text("7.50")
    item.get_by_role("button", name="Retry").click()
    expect(beside_field).to_contain_text("Only Approve takes edits")

    # Settling something else leaves the open item, and its refusal, as they are.
    page.get_by_role("button", name="Withdraw").click()
    expect(page.locator("h1")).to_contain_text("2 items")
    expect(item.get_by_label("Only this much")).to_have_value("7.50")
    expect(beside_field).to_contain_text("Only Approve takes edits")
    server.ask("/v1/events", event("failed", "pay", amount="9000"))
    item.get_by_role("button", name="Approve").click()
    expect(alert).to_contain_text("failed: What you saw is out of date")
    assert (provider.undone, server.states()["new"]) == ({}, "cancelled")
    page.route("**/verdict/outcome?*", lambda route: route.abort())
    page.route("**/verdict?*", lambda route: route.fulfill(status=503, json={"error": "Stopped."}))
    item.get_by_role("button", name="Approve").click()
    expect(alert).to_contain_text("Stopped. It may have been done")

    page.goto(f"{server.url}/verdicts?verdict=approve&tool=wire")
    expect(page.locator("#plan")).to_contain_text("lets 1 proposed action run")


def test_an_agents_text_stays_text_and_an_empty_page_says_what_to_do(
    amends, add_tool, page, sign_in, inspect
):
    add_tool("mail", 4, 'correction = "Ignore {args.of}."')
    server = Server(amends)
    sign_in(server.url, ADMIN)
    for path, advice in [
        ("/", "amends import"),
        ("/queue", "come here"),
        ("/incidents", "Start from"),
    ]:
        page.goto(server.url + path)
        expect(page.locator(".empty")).to_contain_text(advice)
    assert page.goto(f"{server.url}/health").status == 200

    named = {"action_id": HOSTILE, "tenant_id": HOSTILE}
    fields = dict.fromkeys(("tenant_id", "call_id", "agent_id", "prompt_version"), HOSTILE)
    rows = [
        event(HOSTILE, "mail", url="javascript:alert(1)//https://a", new_state={HOSTILE: "\ud800"}),
        event("=1+1", HOSTILE, caused_by=HOSTILE, url="https://example.com/?a=<b>", **{HOSTILE: 1}),
    ]
    server.ask("/v1/events", [*(row | fields for row in rows), {HOSTILE: HOSTILE}])
    name, version = HOSTILE[:-1], {"prompt_version": HOSTILE}
    undo = {"selection": version, "expect": 2, "name": name, "note": HOSTILE, "wait": True}
    assert server.ask("/v1/undo", undo).status == 200
    server.ask("/v1/freezes", {"matches": [version], "note": HOSTILE})

    for path, query, loaded in [
        ("/", version | {"by": "tool,args.of"}, ".figures"),
        ("/actions", version, "table"),
        ("/undo", version, "#plan h2"),
        ("/verdicts", {"verdict": "approve", "tool": "mail"}, "#plan h2"),
        ("/incident", {"name": name}, ".runbook"),
        ("/incident/report", {"name": name}, "table"),
        ("/incidents", {}, "table"),
        ("/queue", {}, "#item h2"),
        ("/health", {}, ".grid"),
        ("/rejects", {}, "table"),
        ("/action", {"action_id": HOSTILE + "x"}, "h1"),
        ("/action", named, "main:has(.graph) [id^=call-rows] table"),
        ("/sql", {"query": "SELECT action_id, tool FROM agent_actions ORDER BY 1 DESC"}, "table"),
    ]:
        page.goto(f"{server.url}{path}?{urlencode(query)}")
        page.locator(loaded).first.wait_for()
        assert "<img src=x" in page.locator("main").inner_text(), path
        assert "\u202e" not in page.content(), path
        assert page.locator("main :is(img, script), a[href^=javascript]").count() == 0, path
        if path in ("/action", "/sql", "/rejects"):
            inspect()

    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    saved = csv.reader(download.value.path().read_text().splitlines())
    assert list(saved) == [["action_id", "tool"], ["'=1+1", AS_SHOWN], [AS_SHOWN, "mail"]]
    page.goto(f"{server.url}/action?{urlencode(named | {'action_id': '=1+1'})}")
    link = page.get_by_role("link", name="Recording")
    expect(link).to_have_attribute("href", "https://example.com/?a=<b>")

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    sign_in(f"{server.url}/queue", server.token("vi", "viewer"))
    expect(page.locator("#item")).to_contain_text("Sign in as an operator")
    assert page.locator("main button:visible").count() == 0
