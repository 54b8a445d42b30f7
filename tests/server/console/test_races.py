"""A person who acts faster than the page updates, or whose connection is slow."""

import pytest
from playwright.sync_api import Error, expect

from support.samples import event
from support.servers import ADMIN, Server

REJECT_AS_SOON_AS_SHOWN = """new MutationObserver((_, watcher) => {
    const button = document.querySelector("#item button[value=reject]");
    if (button) watcher.disconnect();
    button?.click();
}).observe(document, {childList: true, subtree: true})"""
REFRESH = """new Promise((done) => {
    document.addEventListener("htmx:afterOnLoad", () => done());
    htmx.trigger(document.body, "stale");
})"""


@pytest.fixture
def server(amends):
    """A server with the actions n0 to n5 in its review queue."""
    server = Server(amends)
    server.ask("/v1/events", [event(f"n{n}", "pay", n) for n in range(6)])
    undo = {"selection": {"tool": "pay"}, "expect": 6, "review": True, "wait": True}
    server.ask("/v1/undo", undo)
    return server


def held_back(page, address):
    """Delay the next request for an address, and return a function that releases it."""
    held = []
    page.route(address, lambda route: held.append(route), times=1)

    def release():
        while not held:
            page.wait_for_timeout(20)
        held.pop().continue_()

    return release


def test_a_form_works_as_soon_as_it_is_shown_and_never_puts_a_note_in_the_address(
    server, page, sign_in
):
    page.add_init_script(REJECT_AS_SOON_AS_SHOWN)
    sign_in(f"{server.url}/queue", ADMIN)
    expect(page.locator("#outcome")).to_contain_text("n0 is now kept")
    assert page.url == f"{server.url}/queue"

    reject, send_script = page.get_by_role("button", name="Reject"), held_back(page, "**/queue.js")
    page.goto(f"{server.url}/action?action_id=n1", wait_until="commit")
    reject.wait_for(state="attached")
    with pytest.raises(Error, match="Timeout"):
        reject.click(timeout=1000)
    send_script()
    reject.click()
    expect(reject).to_have_count(0)

    page.route("**/*.js", lambda route: route.abort())
    page.goto(address := f"{server.url}/action?action_id=n2")
    page.get_by_label("Note for the record").fill("private")
    reject.click()
    states = server.states()
    assert (page.url, states["n1"], states["n2"]) == (address, "kept", "review: asked")


def test_the_item_that_was_clicked_opens_though_the_queue_changes_meanwhile(server, page, sign_in):
    sign_in(f"{server.url}/queue", ADMIN)
    rows, opened = page.locator(".items a"), page.locator("#item h2")
    expect(opened).to_contain_text("n0")

    # A refresh arrives between the press and the release.
    server.ask("/v1/reviews/n5", {"verdict": "reject"})
    rows.filter(has_text="n1").hover()
    page.mouse.down()
    page.evaluate(REFRESH)
    page.mouse.up()
    expect(opened).to_contain_text("n1")
    expect(rows).to_have_count(5)

    # So does the answer to a verdict.
    send_verdict = held_back(page, "**/verdict?*")
    page.get_by_role("button", name="Reject").click()
    rows.filter(has_text="n4").hover()
    page.mouse.down()
    send_verdict()
    expect(rows).to_have_count(4)
    page.mouse.up()
    expect(opened).to_contain_text("n4")
