"""What the pages about an incident say, read without a browser."""

import html
import re
from urllib.parse import urlencode

from support.samples import event


def words(answer):
    assert answer.status == 200, answer.data
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", answer.data.decode())).split())


def test_a_closed_incident_shows_what_it_left_behind_and_reopens_everywhere(server, tenant):
    token, by_name = server.token(tenant, "operator", tenant), f"?name={tenant}"

    def ask(path, body=None, **headers):
        return server.ask(path, body, token, **headers)

    def send(*events):
        server.ask("/v1/events", [each | {"tenant_id": tenant} for each in events])

    good, version = {"prompt_version": "v1"}, {"matches": [{"prompt_version": "v2"}]}
    send(
        event("table", target="t/1"),
        event("deposit", "pay", caused_by="table", amount="250", currency="USD", **good),
        event("refused", second=1, target="t/1", status="failed", subject="<zoë>", **good),
    )
    ask("/v1/freezes", version)
    ask("/v1/undo", {"selection": {"prompt_version": "v2"}, "expect": 1, "name": tenant, "wait": 1})
    ask(f"/v1/incidents/{tenant}/close", {"cause": "the wrong hour", "test": "test_hours"})
    ask("/v1/freezes", version | {"frozen": False})

    report = words(ask(f"/incident/report{by_name}"))
    assert "but 1 orphan open and 1 write turned away. The open orphans have 250.00 USD" in report
    assert all(text in report for text in ("prompt version v2", "freeze version v2", "<zoë>"))
    sheet = ask(f"/v1/incidents/{tenant}/customers", Accept="text/csv").data
    assert sheet.startswith(b"tenant_id,subject,")
    assert sheet == ask(f"/incident/customers.csv{by_name}").data

    send(event("late"))
    page = ask(f"/incident{by_name}")
    assert f"{tenant} open" in words(ask("/incidents"))
    for text in (f"{tenant} open", "1 of 2 actions closed", "Freeze done", "the wrong hour"):
        assert text in words(page)
    assert b"/action?action_id=late" in page.data


def test_a_stale_plan_is_replaced_by_the_current_one_which_can_be_confirmed(server, tenant):
    def form_of(answer):
        return html.unescape(re.search(r'hx-post="(/undo[^"]*)"', answer.data.decode())[1])

    def confirm(url, number):
        return server.ask(url, urlencode({"expect": number, "name": tenant}).encode())

    server.ask("/v1/events", event("a", "sms", tenant_id=tenant))
    stale = form_of(server.ask(f"/undo/plan?tenant_id={tenant}"))
    server.ask("/v1/events", event("b", "sms", tenant_id=tenant))

    refreshed = confirm(stale, 1)

    assert "The plan changed" in words(refreshed)
    assert confirm(form_of(refreshed), 1).json()["error"].startswith("expect: the plan has 2")
    assert confirm(form_of(refreshed), 2).headers["HX-Redirect"] == f"/incident?name={tenant}"
    assert f"These are in incident {tenant} already" in words(confirm(form_of(refreshed), 2))
