"""The demo's incident, from first look to close, in the browser alone."""

import re

from playwright.sync_api import expect

from amends.demo.reconciliation import reconcile
from support.processes import eventually


def test_the_demos_incident_is_handled_from_first_look_to_close(amends, page, inspect):
    demo = amends.start("demo", "--serve", "--port", 0)
    page.goto(eventually(lambda: re.search(r"Next: open (\S+)\n", demo.output()))[1])
    main, item = page.locator("main"), page.locator("#item")

    def press(name):
        page.get_by_role("button", name=name).click()

    def follow(name):
        page.get_by_role("link", name=name).first.click()

    def settle(name, *keys):
        page.locator(".items a", has_text=name).click()
        expect(item.locator("h2")).to_contain_text(name)
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator(".items a", has_text=name)).to_have_count(0)

    inspect()
    press("Sign in")

    # Dragging over all of the bad version's bars selects that version and the time window.
    bars = page.locator(".series", has_text="p-412").locator("svg")
    bars.hover()  # Unlike bounding_box, hover waits until the page is drawn.
    series = bars.bounding_box()
    page.mouse.move(series["x"] + series["width"] * 0.1, series["y"] + 9)
    page.mouse.down()
    page.mouse.move(series["x"] + series["width"] * 0.8, series["y"] + 9)
    page.mouse.up()
    page.wait_for_url(re.compile(r"prompt_version=p-412&from=.*&to="))
    expect(page.locator(".figures")).to_have_text(
        "149 actions 79 open 4750.00 USD at stake 4750.00 USD moved in all 70 calls 3 tenants"
    )
    inspect()
    page.get_by_role("row", name="charge_deposit").get_by_role("link").first.click()
    expect(page.locator("h1")).to_have_text("19 actions")
    inspect()
    page.go_back()
    press("Freeze p-412")
    expect(main).to_contain_text("Frozen: writes of prompt version p-412")

    follow("Plan an undo")
    expect(main).to_contain_text("undo 73 automatically, and send 6 to the review queue")
    inspect()
    page.get_by_label("Name of the incident").fill("nov-5")
    page.get_by_label("Type 79 to confirm").fill("78")
    press("Undo 79 actions")
    expect(main).to_contain_text("plan has 79 actions. Nothing was changed.")
    page.get_by_label("Type 79 to confirm").fill("79")
    press("Undo 79 actions")

    expect(main).to_contain_text("71 of 79 actions closed")
    press("Pause")
    expect(main).to_contain_text("Paused: admin paused it")
    press("Freeze all undos")
    expect(main).to_contain_text("Frozen: all undos")
    inspect()
    page.locator(".notice", has_text="all undos").get_by_role("button", name="Lift").click()
    expect(main).not_to_contain_text("Frozen: all undos")
    press("Resume")
    expect(main).not_to_contain_text("Paused:")

    follow("5 orphans")
    expect(page.locator("tbody tr")).to_have_count(5)
    follow("nov-5")
    follow("Read and approve the texts")
    expect(main).to_contain_text("2 texts will be sent")
    inspect()
    page.get_by_label("Type 4 to confirm").fill("4")
    press("Approve 4 actions")
    expect(main).to_contain_text("Your verdict on 4 actions is on the record")

    follow("Needs you")
    expect(item.get_by_role("link", name="Recording ↗")).to_be_visible()
    inspect()
    for day in ("Friday", "Saturday"):
        proposal = page.locator(".proposals li", has_text=day)
        expect(proposal).to_contain_text(re.compile(r"runs in \d+ min \d+ s"))
        proposal.get_by_role("button", name="Withdraw").click()
        expect(proposal).to_have_count(0)
    settle("call-52:3", "d", "ArrowDown", "ArrowDown", "Tab", "Enter")
    settle("call-54:2", "r", "Enter")
    settle("call-84:2", "r", "Enter")

    # Check the ledger against the shop's own records.
    def disagreements():
        answer = page.request.get(f"{page.url.removesuffix('/queue')}/v1/actions?limit=999")
        checks = reconcile(amends.folder / "amends-demo", answer.json()["actions"])
        return [check["what"] for check in checks if not check["agree"]]

    eventually(lambda: not disagreements())
    follow("kitchen")
    follow("Reject…")
    page.get_by_label("to confirm").fill("5")
    press("Reject 5 actions")
    expect(main).to_contain_text("Your verdict on 5 actions is on the record")

    follow("Incidents")
    inspect()
    follow("nov-5")
    page.get_by_label("What went wrong").fill("p-412 read slots in UTC")
    page.get_by_label("The new test").fill("test_slot_zones")
    press("Close the incident")
    expect(page.locator("h1")).to_have_text("nov-5 closed")
    follow("Report")
    expect(main).to_contain_text("p-412 read slots in UTC")
    inspect()
    follow("Health")
    expect(main).to_contain_text("Nothing has failed, nothing is overdue")
    inspect()
