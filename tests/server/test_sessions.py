"""The console's cookie."""

import re
from datetime import timedelta

import pytest

from amends.ledger import limits
from amends.server.sessions import Sessions
from support.samples import event
from support.servers import ADMIN


def session(server, token):
    """The cookie, and what its pages send with a change."""
    cookie = server.sign_in(token).headers["Set-Cookie"].partition(";")[0]
    page = server.ask("/sql", token=None, Cookie=cookie).data.decode()
    return cookie, re.search(r'name="csrf" content="(\w+)"', page)[1]


def test_the_cookie_is_hidden_from_scripts_holds_no_token_and_dies_with_it(server, tenant):
    token = server.token(tenant, "viewer")
    given = server.sign_in(token).headers["Set-Cookie"]
    cookie = given.partition(";")[0]
    assert {"HttpOnly", "SameSite=lax"} <= set(given.split("; "))
    assert token not in given
    assert server.ask("/v1/status", token=None, Cookie=cookie).status == 200

    server.ask(f"/v1/tokens/{tenant}", method="DELETE")

    assert server.ask("/v1/status", token=None, Cookie=cookie).status == 401


def test_a_change_needs_what_only_this_sessions_pages_know(server, tenant):
    server.ask("/v1/events", event("a", "print_ticket", tenant_id=tenant))
    token = server.token(tenant, "operator", tenant)
    (cookie, own), (_, anothers) = session(server, token), session(server, token)

    def undo(**headers):
        body = {"action_ids": ["a"], "expect": 1}
        return server.ask("/v1/undo", body, None, Cookie=cookie, **headers).status

    assert [undo(), undo(X_CSRF_Token=anothers), undo(X_CSRF_Token="é")] == [403] * 3
    assert server.states(token=token) == {"a": "none"}
    assert undo(X_CSRF_Token=own) == 200


def test_a_cookie_that_was_altered_or_has_run_out_names_nobody(monkeypatch):
    sessions = Sessions(ADMIN)
    cookie = sessions.begin("viewers-hash")
    monkeypatch.setattr(limits, "SESSION", timedelta(seconds=-1))
    others = [cookie.replace("viewers-hash", "admin"), sessions.begin("viewers-hash"), "", "é.é"]

    assert Sessions(ADMIN).token_name(cookie) == "viewers-hash"
    assert [sessions.token_name(each) for each in others] == [None] * 4
    assert Sessions(ADMIN + "x").token_name(cookie) is None


@pytest.mark.parametrize(
    "headers", [{"Sec_Fetch_Site": "cross-site"}, {"Origin": "http://elsewhere.example"}]
)
def test_another_site_cannot_sign_a_visitor_in(server, headers):
    answer = server.sign_in(**headers)

    assert (answer.status, "Set-Cookie" in answer.headers) == (403, False)


def test_only_a_token_that_may_read_signs_in(server, tenant):
    tokens = [ADMIN + "x", "admin", server.token(tenant, "agent"), ADMIN]

    assert [server.sign_in(token).status for token in tokens] == [401, 401, 403, 303]


def test_signing_in_leads_back_to_the_page_that_was_asked_for_and_to_no_other_site(server):
    page = server.ask("/queue?owner=desk", token=None, Accept="text/html")
    assert (page.status, b'name="then" value="/queue?owner=desk"' in page.data) == (401, True)

    def led_to(then):
        return server.sign_in(then=then).headers["Location"]

    assert led_to("/queue?owner=desk") == "/queue?owner=desk"
    elsewhere = ["//a.example", "/\\a.example", "https://a.example", "/\t/a.example", "/?\r\nA: b"]
    assert set(map(led_to, elsewhere)) == {"/"}
