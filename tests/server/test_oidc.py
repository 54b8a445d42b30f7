"""Single sign-on, against a real provider."""

import base64
import hashlib
import html
import json
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from amends.domain.access.people import person_key
from amends.server.sessions import COOKIE, Sessions
from support.oidc import GROUPS, Visitor
from support.processes import free_port
from support.samples import event, reported
from support.servers import ADMIN, Server

ANA = {"name": "Ana Lima", "email": "ana@example.com"}


@pytest.fixture
def visitor(sso_server):
    return Visitor(sso_server)


@pytest.fixture
def sub(oidc, tenant):
    return oidc.add(tenant, groups=["admins"], **ANA)


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def text_of(answer):
    return html.unescape(answer.data.decode())


def test_the_record_names_the_person_whatever_a_request_says(visitor, oidc, sub, tenant):
    server, name = visitor.server, f"Ana Lima <ana@example.com> (sso {person_key(oidc.url, sub)})"
    server.ask("/v1/events", event(tenant, "print_ticket"))
    visitor.sign_in(sub)

    undo = {"action_ids": [tenant], "expect": 1, "name": tenant, "wait": True, "by": "ben"}
    assert visitor.post("/v1/undo", undo).status == 200
    [item] = server.ask(f"/v1/reviews?incident={tenant}").json()["items"]
    verdict = {"verdict": "reject", "wait": True, "by": "ben"}
    assert visitor.post(f"/v1/reviews/{tenant}", verdict).status == 200
    form = urlencode({"name": tenant, "role": "viewer", "by": "ben"}).encode()
    assert visitor.post("/tokens", form).status == 200
    assert visitor.post("/v1/freezes", {"matches": [{"tool": tenant}], "by": "ben"}).status == 200

    timeline = server.ask(f"/v1/actions/{tenant}").json()["timeline"]
    assert {step["by"] for step in timeline if step.get("by")} == {name}
    assert item["owner"] == name
    assert server.ask("/v1/tokens").json()["tokens"][-1]["created_by"] == name
    assert server.ask("/v1/freezes/all").json()["freezes"][-1]["by"] == name
    assert name in text_of(server.ask(f"/incident/report?name={tenant}"))


def test_no_token_event_or_file_passes_for_a_person(sso_server, tenant):
    name, ids = "Ana Lima <ana@example.com> (sso 0123456789ab)", [f"{tenant}-sent", tenant]
    sent, imported = (
        [event(each, tenant_id=tenant), reported(each, "reversed", tenant_id=tenant, by=name)]
        for each in ids
    )

    sso_server.ask("/v1/events", sent)
    sso_server.command.load(*imported)

    rows = sso_server.actions(f"tenant_id={tenant}")
    assert [rows[each]["undone_by"] for each in ids] == [
        f"{name} (token admin)",
        f"{name} (imported)",
    ]
    for spelling in (name, name.upper(), name.replace("(", "\N{FULLWIDTH LEFT PARENTHESIS}")):
        assert sso_server.ask("/v1/tokens", {"name": spelling, "role": "viewer"}).status == 400


def test_a_viewer_of_all_who_operates_one_tenant_cannot_act_on_another(visitor, oidc, tenant):
    visitor.sign_in(oidc.add(tenant, groups=["staff", "acme-desk", "other"]))

    def freeze(tenant_id):
        return visitor.post("/v1/freezes", {"matches": [{"tenant_id": tenant_id, "tool": tenant}]})

    assert [freeze("acme").status, freeze("zeta").status] == [200, 403]
    assert visitor.ask("/tokens").status == 403


@pytest.mark.parametrize("claims", [{}, {"groups": ["Admins", "other"]}, {"groups": {"admins": 1}}])
def test_a_person_in_no_mapped_group_is_told_so(visitor, oidc, tenant, claims):
    answer = visitor.sign_in(oidc.add(tenant, **ANA, **claims))

    assert (answer.status, visitor.is_signed_in) == (403, False)
    assert "You are Ana Lima" in text_of(answer)
    assert "none of your groups has access" in text_of(answer)


def test_the_code_is_exchanged_with_the_verifier_of_its_challenge(visitor, oidc, sub):
    asked = query_of(url := visitor.begin())

    visitor.ask(visitor.authorise(url, sub=sub))

    digest = hashlib.sha256(oidc.token_requests[-1]["code_verifier"].encode()).digest()
    assert asked["code_challenge"] == base64.urlsafe_b64encode(digest).decode().rstrip("=")
    assert (asked["code_challenge_method"], visitor.is_signed_in) == ("S256", True)


def test_no_code_token_or_name_from_a_sign_in_is_logged(visitor, oidc, sub, monkeypatch):
    given = {}
    monkeypatch.setitem(oidc.edits, "/oauth2/token", lambda answer: given.update(answer) or answer)

    assert visitor.sign_in(sub).status == 303

    asked, logged = oidc.token_requests[-1], visitor.server.process.output()
    secrets = asked["code"], asked["code_verifier"], given["access_token"], given["id_token"]
    assert [text for text in (*secrets, *ANA.values()) if text in logged] == []


def test_the_providers_answer_works_once_and_only_in_the_browser_that_asked(visitor, sub):
    back, other = visitor.authorise(visitor.begin(), sub=sub), Visitor(visitor.server)
    other.begin()
    copied = dict(visitor.cookies)

    assert [other.ask(back).status, visitor.ask(back).status] == [400, 303]
    assert visitor.ask(back).status == 400
    other.cookies = copied
    assert (other.ask(back).status, other.is_signed_in) == (503, False)


@pytest.mark.parametrize(
    ("claim", "value"),
    [("nonce", "other"), ("aud", "other"), ("iss", "https://other.example"), ("exp", 1000)],
)
def test_an_id_token_that_is_not_for_this_sign_in_is_refused(visitor, oidc, tenant, claim, value):
    client = visitor.server.command.env["AMENDS_OIDC_CLIENT_ID"]
    logged = len(visitor.server.process.output())

    answer = visitor.sign_in(oidc.add(tenant, groups=["admins"], azp=client, **{claim: value}))

    assert (answer.status, visitor.is_signed_in) == (503, False)
    assert claim in visitor.server.process.output()[logged:].partition("ID token is refused")[2]


@pytest.mark.parametrize(("about", "status"), [({}, 303), ({"sub": "someone-else"}, 503)])
def test_groups_that_the_id_token_lacks_come_from_the_persons_own_user_info(
    visitor, oidc, tenant, monkeypatch, about, status
):
    monkeypatch.setitem(oidc.edits, "/userinfo", lambda info: info | {"groups": ["staff"]} | about)

    assert visitor.sign_in(oidc.add(tenant)).status == status


@pytest.mark.parametrize("fault", ["no ID token", "wrong signature", "the secret is echoed"])
def test_a_faulty_answer_signs_nobody_in(visitor, oidc, sub, monkeypatch, fault):
    secret = visitor.server.command.env["AMENDS_OIDC_CLIENT_SECRET"]

    def edit(answer):
        signed = answer.pop("id_token").rpartition(".")[0]
        return {
            "no ID token": answer | {"userinfo": {"sub": sub, "groups": ["admins"]}},
            "wrong signature": answer | {"id_token": f"{signed}.{'A' * 342}"},
            "the secret is echoed": {"error": "invalid_client", "error_description": secret},
        }[fault]

    monkeypatch.setitem(oidc.edits, "/oauth2/token", edit)
    answer = visitor.sign_in(sub)

    assert (answer.status, visitor.is_signed_in) == (503, False)
    assert secret not in text_of(answer) + visitor.server.process.output()


def test_a_refusal_by_the_provider_is_shown_as_its_code_alone(visitor):
    denied = visitor.ask(visitor.authorise(visitor.begin(), action="deny"))
    worded = visitor.ask("/sign-in/oidc/callback?error=Call+555&error_description=Call+555")

    assert (denied.status, "(access_denied)" in text_of(denied)) == (403, True)
    assert (worded.status, "Call" in text_of(worded)) == (403, False)


def test_signing_in_leads_back_to_the_page_and_to_no_other_site(visitor, sub):
    pages = ["/queue?owner=desk", "//a.example", "https://a.example", "/?" + "x" * 2000]

    led_to = [Visitor(visitor.server).sign_in(sub, then).headers["Location"] for then in pages]

    assert led_to == [pages[0], "/", "/", "/"]


def test_another_site_cannot_begin_a_sign_in(visitor):
    answer = visitor.ask("/sign-in/oidc", Sec_Fetch_Site="cross-site")

    assert (answer.status, visitor.cookies) == (200, {})


def test_signing_out_ends_every_copy_of_the_cookie(visitor, sub):
    visitor.sign_in(sub)
    copy = Visitor(visitor.server)
    copy.cookies = dict(visitor.cookies)
    assert copy.is_signed_in

    visitor.ask("/sign-out", b"")

    assert not copy.is_signed_in


def test_behind_a_proxy_any_server_finishes_a_sign_in_and_judges_it_by_its_own_settings(
    amends, oidc, server, tenant
):
    amends.env |= oidc.register("https://amends.example.com")
    amends.env |= {"AMENDS_OIDC_GROUPS_CLAIM": "roles", "AMENDS_OIDC_SESSION": "1h"}
    first = Server(amends, "--no-workers")
    amends.env["AMENDS_OIDC_GROUPS"] = json.dumps(GROUPS | {"admins": {"role": "viewer"}})
    second, visitor = Server(amends, "--no-workers"), Visitor(first)

    url = visitor.begin()
    visitor.server = second
    answer = visitor.ask(visitor.authorise(url, sub=oidc.add(tenant, roles="admins")))
    sessions, now = Sessions(ADMIN), datetime.now(UTC)
    person = sessions.read(visitor.cookies[COOKIE]).who

    def statuses(cookie):
        servers = first, second, server
        return [s.ask("/tokens", None, None, Cookie=f"{COOKIE}={cookie}").status for s in servers]

    assert query_of(url)["redirect_uri"] == "https://amends.example.com/sign-in/oidc/callback"
    assert ["secure" in each.lower() for each in answer.headers.getlist("Set-Cookie")] == [True] * 2
    assert statuses(visitor.cookies[COOKIE]) == [200, 403, 401]
    assert now < person.until <= now + timedelta(hours=1)
    assert statuses(sessions.begin(person.replace(until=now))) == [401] * 3


def test_while_the_provider_is_down_the_page_says_so_and_tokens_still_sign_in(amends, oidc):
    amends.env |= oidc.register("http://127.0.0.1:8470")
    amends.env["AMENDS_OIDC_ISSUER"] = f"http://127.0.0.1:{free_port()}"
    server = Server(amends, "--no-workers")

    answer = server.ask("/sign-in/oidc", token=None)

    assert (answer.status, "Single sign-on did not work" in text_of(answer)) == (503, True)
    assert "ConnectError" in server.process.output()
    assert server.sign_in().status == 303
