"""Signing in through an OIDC provider, in a real browser."""

from playwright.sync_api import expect

from support.samples import event
from support.servers import ADMIN


def test_a_person_follows_a_link_signs_in_decides_and_signs_out(
    sso_server, oidc, tenant, page, inspect, sign_in
):
    sso_server.ask("/v1/events", event(tenant, "print_ticket", tenant_id="acme"))
    undo = {"action_ids": [tenant], "expect": 1, "wait": True, "name": tenant}
    assert sso_server.ask("/v1/undo", undo).status == 200
    link, main = f"{sso_server.url}/queue?incident={tenant}", page.locator("main")

    def continue_as(sub):
        page.get_by_role("link", name="Continue with single sign-on").click()
        page.get_by_placeholder("sub").fill(sub)
        page.get_by_role("button", name="Authorize").click()

    page.goto(link)
    continue_as(oidc.add(f"{tenant}-guest", name="Gus", groups=["guests"]))
    expect(main).to_contain_text("none of your groups has access")
    inspect()
    continue_as(oidc.add(tenant, name="Ana <b>", email="ana@example.com", groups=["acme-desk"]))
    page.wait_for_url(link)
    expect(page.locator(".who")).to_contain_text("Ana b · operator · only acme")

    page.get_by_role("button", name="Reject").click()
    expect(main).to_contain_text("0 items")
    page.goto(f"{sso_server.url}/action?action_id={tenant}&tenant_id=acme")
    expect(main).to_contain_text("Ana b <ana@example.com> (sso ")
    inspect()

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("link", name="Continue with single sign-on")).to_be_visible()
    sign_in(link, ADMIN)
    expect(page.locator(".who")).to_contain_text("admin")
