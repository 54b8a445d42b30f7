"""Tokens, their roles and their tenants."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from amends.domain.access.tokens import Keyring, TokenCreated, TokenHolder, TokenRevoked
from support.samples import event, reported, request
from support.servers import ADMIN

ADMINS = {"admin"}
OPERATORS = ADMINS | {"operator"}
READERS, SENDERS = OPERATORS | {"viewer"}, OPERATORS | {"agent"}
EVERYONE = READERS | SENDERS | {None, "wrong"}
ROUTES = [
    (EVERYONE, "GET", "/healthz /readyz /sign-in /sign-in/oidc /sign-in/oidc/callback"),
    (READERS | SENDERS, "GET", "/v1/freezes /v1/gate /v1/undo-requests /v1/call-writes"),
    (EVERYONE, "POST", "/sign-out"),
    (SENDERS, "POST", "/v1/events /v1/traces /v1/holds"),
    (
        READERS,
        "GET",
        """/v1/blast-radius /v1/activity /v1/actions /v1/actions/{action_id} /v1/orphans /v1/queue
        /v1/lineage/{action_id} /v1/proposals /v1/reviews /v1/incidents /v1/incidents/{name}
        /v1/incidents/{name}/report /v1/freezes/all /v1/limits /v1/stats /v1/status /v1/rejects
        /v1/catalog/drafts /metrics / /actions /actions.csv /action /action/call /verdict/outcome
        /action/lineage /incidents /incident /incident/report /queue /queue/item /health /rejects
        /incident/orphans /incident/customers.csv /v1/incidents/{name}/customers /sql /sql.csv
        /limits /v1/failures /health/failures /v1/compare /v1/versions /versions
        /v1/rollouts/api/v1/query /v1/find /find /v1/checkpoint""",
    ),
    (READERS, "POST", "/v1/sql /v1/rollouts/api/v1/query"),
    (
        READERS,
        "CALL",
        """blast-radius activity actions show lineage orphans proposals reviews queue incidents
        incident incident-report incident-customers freezes limits stats status rejects drafts
        failures compare versions find checkpoint""",
    ),
    (OPERATORS, "GET", "/undo /undo/plan /verdicts /verdicts/plan"),
    (
        OPERATORS,
        "POST",
        """/v1/undo /v1/reviews /v1/reviews/{action_id} /v1/incidents/{name}/pause /v1/limits
        /v1/incidents/{name}/resume /v1/incidents/{name}/close /v1/freezes /v1/freezes/undos
        /v1/imports /v1/catalog/check /undo /verdict /verdicts /freeze /incident/pause
        /incident/resume /incident/close /limits /limits/remove""",
    ),
    (OPERATORS, "DELETE", "/v1/limits/{name}"),
    (OPERATORS, "CALL", "verdict incident-pause incident-resume incident-close limit-remove"),
    (ADMINS, "GET", "/v1/tokens /tokens"),
    (ADMINS, "POST", "/v1/tokens /tokens /tokens/revoke"),
    (ADMINS, "DELETE", "/v1/tokens/{name}"),
    (ADMINS, "CALL", "tokens token-revoke"),
]
ALLOWED = {
    ("POST", f"/v1/calls/{path}") if method == "CALL" else (method, path): roles
    for roles, method, paths in ROUTES
    for path in paths.split()
}


def test_every_route_takes_exactly_the_roles_that_it_should(server, tenant, every_route):
    tokens = {None: None, "wrong": ADMIN + "x"}
    tokens |= {role: server.token(f"{tenant}-{role}", role) for role in EVERYONE - tokens.keys()}

    let_in = {}
    for method, path in every_route - {("POST", "/sign-in")}:
        # A request that is let in then fails on its body or parameter, so nothing is changed.
        body = b"[" if method == "POST" else None
        asked = {r: server.ask(f"{path}?wrong=1", body, t, method) for r, t in tokens.items()}
        status = {role: answer.status for role, answer in asked.items()}
        let_in[method, path] = {role for role in tokens if status[role] not in (401, 403)}
        assert {role for role in tokens if status[role] == 401} <= {None, "wrong"}
        assert max(status.values()) < 500
        assert all(
            "script-src 'self';" in a.headers["Content-Security-Policy"] for a in asked.values()
        )

    assert let_in == ALLOWED
    assert {server.ask(path, token=None).status for path in ("/openapi.json", "/other")} == {401}
    assert server.ask("/static/%2e%2e/radius.py", token=None).status == 404


def test_a_token_with_tenants_sees_and_touches_no_other(server, tenant):
    other, token = f"not-{tenant}", server.token(tenant, "operator", tenant)
    server.ask("/v1/events", event("theirs", "print_ticket", tenant_id=other))
    sent = [
        event("mine", tenant_id=tenant),
        event("planted", tenant_id=other),
        event("unnamed"),
        request("theirs", tenant_id=other),
    ]

    answer = server.ask("/v1/events", sent, token).json()

    assert [each["index"] for each in answer["rejected"]] == [1, 3]
    assert set(server.actions(token=token)) == {"mine", "unnamed"}
    assert set(server.actions(f"tenant_id={other}&tenant_id={tenant}", token)) == {
        "mine",
        "unnamed",
    }
    assert server.actions(f"tenant_id={other}", token) == {}
    following = f"/v1/undo-requests?tenant_id={other}&action_id=theirs"
    assert server.ask(following, token=token).status == 404
    writes = f"/v1/call-writes?tenant_id={other}&call_id=c"
    assert server.ask(writes, token=token).status == 404
    [guessed] = server.ask(
        "/v1/call-writes?call_id=c&last=1&latest_write=mine", token=token
    ).json()["writes"]
    assert (guessed["action_id"], guessed["tool"]) == ("mine", None)  # It is not of that call.
    [unasked] = server.ask(following).json()["undos"]
    assert (unasked["undo_state"], unasked["tool"]) == ("none", None)


def test_the_record_names_the_token_whoever_an_agent_says_it_is(server, tenant):
    token = server.token(tenant, "agent")
    for name, by in (("a", None), ("b", "ana")):
        sent = [event(name, tenant_id=tenant), reported(name, "reversed", tenant_id=tenant, by=by)]
        server.ask("/v1/events", sent, token)

    rows = server.actions(f"tenant_id={tenant}").values()
    assert [row["undone_by"] for row in rows] == [tenant, f"ana (token {tenant})"]


def test_an_admin_with_tenants_manages_only_their_tokens(server, tenant):
    admin = server.token(tenant, "admin", tenant)
    server.token(f"{tenant}-wide", "viewer")

    def create(**more):
        return server.ask("/v1/tokens", {"name": f"{tenant}-new", "role": "agent"} | more, admin)

    wider = [create(), create(tenants=[tenant, "other"]), create(tenant=[tenant])]
    assert [each.status for each in (*wider, create(tenants=[tenant]))] == [403, 403, 400, 200]
    listed = server.ask("/v1/tokens", token=admin).json()["tokens"]
    assert [each["name"] for each in listed] == [tenant, f"{tenant}-new"]
    assert server.ask(f"/v1/tokens/{tenant}-wide", None, admin, "DELETE").status == 404


def test_a_token_from_the_command_line_works_at_once_until_it_is_revoked(server, tenant):
    amends = server.command
    token = amends.json("token", "create", tenant, "--role", "viewer", "--by", "ana")["token"]
    assert server.ask("/v1/actions?limit=0", token=token).status == 200

    left = amends.run("token", "revoke", tenant).stdout

    assert (server.ask("/v1/actions", token=token).status, tenant in left) == (401, False)
    files = (path for path in amends.folder.rglob("*.sqlite*") if path.is_file())
    stored = b"".join(path.read_bytes() for path in files)
    assert tenant.encode() in stored
    assert token.encode() not in stored + server.process.output().encode()


def test_of_many_tokens_with_one_name_only_one_is_made(server, tenant):
    with ThreadPoolExecutor(8) as pool:
        wanted = [{"name": tenant, "role": "viewer"}] * 8
        statuses = [each.status for each in pool.map(server.ask, ["/v1/tokens"] * 8, wanted)]

    assert sorted(statuses) == [200] + [409] * 7


def test_a_creation_that_the_log_repeats_does_not_bring_a_revoked_token_back():
    fields = {"sha256": "hash", "at": datetime.now(UTC), "by": "ana"}
    created, keyring = (
        TokenCreated(holder=TokenHolder(name="desk", role="agent"), **fields),
        Keyring(),
    )

    for entry in (created, TokenRevoked(**fields), created):
        keyring.apply(entry)

    assert (keyring.live, keyring.named("desk")) == ({}, None)


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("from=whenever", "from"),
        ("class=9", "class"),
        ("prompt_verison=v2", "prompt_verison"),
        ("limit=-1", "limit"),
        ("limit=1&limit=2", "limit"),
        ("from=1h&from=2h", "from"),
        ("offset=next", "offset"),
        ("selection=all", "selection"),
        ("where=nonsense", "where"),
        pytest.param("where=args" + ".a" * 100 + "=1", "where", id="too deep"),
        pytest.param("where=args.a=1&" * 101, "where", id="too many"),
    ],
)
def test_a_wrong_parameter_is_a_400_that_names_it(server, query, named):
    answer = server.ask(f"/v1/actions?{query}")

    assert (answer.status, answer.json()["error"].partition(":")[0]) == (400, named)


def test_the_largest_selection_that_is_allowed_is_answered(server):
    conditions = ["args" + ".a" * 99 + "=1", *(f"args.a{n}>1" for n in range(99))]

    assert server.actions("&".join(f"where={each}" for each in conditions)) == {}
