"""The console's cookie."""

import re
import string
import time
from datetime import UTC, datetime, timedelta

import pytest
from itsdangerous import TimestampSigner

from amends.domain import bounds
from amends.domain.access.tokens import SIGN_OUTS_KEPT, Keyring, SignOuts, TokenRevoked
from amends.server.sessions import Sessions
from support.processes import kill
from support.samples import event
from support.servers import ADMIN, Server


def session(server, token):
    """Sign in, and return the cookie and the CSRF token of its pages."""
    cookie = server.sign_in(token).headers["Set-Cookie"].partition(";")[0]
    page = server.ask("/sql", token=None, Cookie=cookie).data.decode()
    return cookie, re.search(r'name="csrf" content="([\w-]+)"', page)[1]


def test_the_cookie_is_hidden_from_scripts_holds_no_token_and_dies_with_it(server, tenant):
    token = server.token(tenant, "viewer")
    given = server.sign_in(token).headers["Set-Cookie"]
    cookie = given.partition(";")[0]
    assert {"HttpOnly", "SameSite=lax"} <= set(given.split("; "))
    assert token not in given
    assert server.ask("/v1/status", token=None, Cookie=cookie).status == 200

    server.ask(f"/v1/tokens/{tenant}", method="DELETE")

    assert server.ask("/v1/status", token=None, Cookie=cookie).status == 401


def sign_out(server, cookie, **headers):
    return server.ask("/sign-out", b"", None, Cookie=cookie, **headers).status


def status_with(server, cookie):
    return server.ask("/v1/status", token=None, Cookie=cookie).status


def test_signing_out_ends_that_session_alone_on_every_server_and_after_a_restart(amends):
    first, second = Server(amends), Server(amends, "--no-workers")
    tokens = [ADMIN, first.token("vi", "viewer")]
    ended, kept = ([session(first, token)[0] for token in tokens] for _ in range(2))

    def statuses(server):
        by_cookie = [server.ask("/v1/gate", token=None, Cookie=each) for each in ended + kept]
        return [a.status for a in by_cookie + [server.ask("/v1/gate", token=t) for t in tokens]]

    assert statuses(second) == [200] * 6
    assert [sign_out(first, cookie) for cookie in ended] == [204] * 2

    assert statuses(second) == statuses(first) == [401] * 2 + [200] * 4
    for server in (first, second):
        kill(server.process)
    assert statuses(Server(amends)) == [401] * 2 + [200] * 4


def test_signing_in_again_ends_the_session_whose_cookie_it_replaces(server):
    old, _ = session(server, ADMIN)

    new = server.sign_in(Cookie=old).headers["Set-Cookie"].partition(";")[0]

    assert (status_with(server, old), status_with(server, new)) == (401, 200)


def test_an_old_tab_can_sign_out_and_another_site_cannot(server):
    cookie, _ = session(server, ADMIN)

    assert sign_out(server, cookie, Sec_Fetch_Site="same-site") == 403
    assert sign_out(server, cookie, Origin="http://elsewhere.example") == 403
    assert status_with(server, cookie) == 200
    assert sign_out(server, cookie, X_CSRF_Token="of-an-earlier-session") == 204
    assert status_with(server, cookie) == 401
    assert [sign_out(server, dead) for dead in (cookie, "amends_session=é.1", "")] == [204] * 3


def test_sign_outs_are_forgotten_once_they_have_run_out_and_not_by_one_wrong_clock():
    keyring, start = Keyring(), datetime(2026, 3, 2, tzinfo=UTC)

    def sign_out_at(hour):
        at = start + timedelta(hours=hour)
        keyring.apply(
            TokenRevoked(sha256=str(hour), session_runs_out=at + bounds.SESSION, at=at, by="vi")
        )

    for hour in [*range(3000), 100_000]:
        sign_out_at(hour)

    assert sum(str(n) in keyring.signed_out for n in [*range(3000), 100_000]) == SIGN_OUTS_KEPT
    assert ("0" in keyring.signed_out, "2999" in keyring.signed_out) == (False, True)


def test_no_sign_out_is_forgotten_while_its_cookie_could_still_be_used():
    ended, now = SignOuts(), datetime(2026, 3, 2, tzinfo=UTC)

    for n in range(many := 2 * SIGN_OUTS_KEPT):
        ended.add(str(n), now + timedelta(seconds=n), now + bounds.SESSION)

    assert all(str(n) in ended for n in range(many))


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


def cookie_from(sessions, ago):
    """A cookie that was signed that long ago."""
    with pytest.MonkeyPatch.context() as patch:
        signed_at = int(time.time() - ago.total_seconds())
        patch.setattr(TimestampSigner, "get_timestamp", lambda _: signed_at)
        return sessions.begin("viewers-hash")


def test_a_cookie_that_was_altered_or_has_run_out_names_nobody():
    sessions = Sessions(ADMIN)
    cookie = cookie_from(sessions, bounds.SESSION - timedelta(minutes=5))
    expired = cookie_from(sessions, bounds.SESSION + timedelta(seconds=1))
    others = [cookie.replace("viewers-hash", "admin"), expired, "", "é.é"]

    assert Sessions(ADMIN).read(cookie).who == "viewers-hash"
    assert [sessions.read(each) for each in others] == [None] * 4
    assert Sessions(ADMIN + "x").read(cookie) is None


def test_a_cookie_has_one_spelling_so_that_its_sign_out_cannot_be_dodged():
    sessions = Sessions(ADMIN)
    cookie = sessions.begin("viewers-hash")
    spellings = {cookie[:-1] + last for last in string.ascii_letters + string.digits + "-_"}
    spellings |= {cookie + extra for extra in ("=", "!", "é")}

    assert [each for each in spellings if sessions.read(each)] == [cookie]


def test_a_cookie_from_a_server_whose_clock_is_ahead_works():
    sessions = Sessions(ADMIN)

    assert sessions.read(cookie_from(sessions, timedelta(seconds=-30))).who == "viewers-hash"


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
