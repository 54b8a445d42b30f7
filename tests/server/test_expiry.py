"""Tokens that expire."""

import json
from datetime import datetime, timedelta

import pytest

from amends.domain.access.tokens import Keyring, TokenCreated, TokenHolder, hash_token
from amends.domain.gate.controls import CONTROL_ADAPTER
from amends.server.sessions import COOKIE, Sessions
from support.processes import eventually
from support.samples import NOON, after, event
from support.servers import ADMIN


def create(server, name, role="operator", token=ADMIN, **more):
    return server.ask("/v1/tokens", {"name": name, "role": role} | more, token)


def created(sha256, at, expires_at):
    holder = TokenHolder(name="desk", role="agent", expires_at=expires_at)
    return TokenCreated(
        type="token.created_expiring", holder=holder, sha256=sha256, at=at, by="ana"
    )


def uses(server, made):
    """Return the statuses for the token, for its session and for signing in, and its listing."""
    cookie = f"{COOKIE}={Sessions(ADMIN).begin(hash_token(made['token']))}"
    return [
        server.ask("/v1/gate", token=made["token"]).status,
        server.ask("/v1/gate", token=None, Cookie=cookie).status,
        server.sign_in(made["token"]).status,
        made["expires_at"] in server.ask("/v1/tokens").data.decode(),
    ]


def test_a_token_and_its_sessions_end_and_its_name_is_then_free(server, tenant):
    ended = create(server, tenant, expires="1s").json()
    eventually(lambda: uses(server, ended) == [401, 401, 401, False])
    assert "has expired" in server.ask("/v1/events", event("a"), ended["token"]).json()["error"]

    made = create(server, tenant, expires="1h").json()

    expiry = datetime.fromisoformat(made["expires_at"])
    assert expiry - datetime.fromisoformat(made["created_at"]) == timedelta(hours=1)
    assert uses(server, made) == [200, 200, 303, True]
    assert uses(server, ended) == [401, 401, 401, False]
    assert create(server, tenant).status == 409


def test_the_command_line_takes_a_time_and_lists_it(server, tenant):
    words = ("token", "create", tenant, "--role", "viewer", "--expires", "2099-05-01T12:00+02:00")

    assert "It expires at 2099-05-01T10:00:00Z" in server.command.run(*words).stdout
    assert "2099-05-01" in server.command.run("token", "list").stdout


@pytest.mark.parametrize("text", ["", "30", "0s", "-1d", "3 moons", "2020-01-01", "9999-01-01"])
def test_an_expiry_that_is_unclear_or_past_makes_no_token(server, tenant, text):
    answer = create(server, tenant, expires=text)

    assert (answer.status, answer.json()["error"].partition(":")[0]) == (400, "expires")
    assert tenant not in server.ask("/v1/tokens").data.decode()


def test_a_token_that_expires_makes_none_that_outlives_it(server, tenant):
    admin = create(server, tenant, "admin", expires="1h").json()["token"]

    asked = [create(server, f"{tenant}-2", token=admin, expires=e) for e in (None, "2h", "30m")]

    assert [answer.status for answer in asked] == [403, 403, 200]


def test_an_expiry_is_never_stored_under_the_type_that_an_older_server_accepts():
    stored = json.loads(created("hash", NOON, after(60)).model_dump_json())

    assert CONTROL_ADAPTER.validate_python(stored).holder.expires_at == after(60)
    with pytest.raises(ValueError, match="the type and the expiry disagree"):
        CONTROL_ADAPTER.validate_python(stored | {"type": "token.created"})


def test_the_log_alone_says_which_token_has_a_name():
    keyring, first = Keyring(), created("first", NOON, after(60))
    early, late = created("early", after(59), after(99)), created("late", after(60), after(99))

    for entry in (first, early, late, first):
        keyring.apply(entry)

    assert (keyring.live, keyring.named("desk")) == ({"late": late}, late)
