"""A token with tenants is confined on every route, page, metric and query."""

import json
from urllib.parse import urlencode

import pytest

from amends.app.use_cases import USE_CASES
from support.processes import eventually
from support.samples import event


@pytest.fixture
def theirs(server, tenant):
    """Fill another tenant with data of every kind. Return the word that all its names contain."""
    word = f"hidden{tenant[::-1]}"
    fields = {"tenant_id": word, "prompt_version": word, "call_id": word, word: 1}
    fields["subject"] = "guest-of-both"
    server.provider.script[f"{word}-pay"] = [402, 402]
    events = [event(f"{word}-{tool}", tool, **fields) for tool in ("pay", "sms", "reserve", word)]
    events += [event(f"{word}-cake", caused_by=f"{word}-reserve", tenant_id=word), {word: word}]
    server.ask("/v1/events", events)
    undo = {"selection": {"prompt_version": word}, "expect": 4, "name": word, "wait": True}
    assert server.ask("/v1/undo", undo).json()["states"]["failed"] == 1
    server.ask(f"/v1/incidents/{word}/pause", {})
    server.ask("/v1/freezes", {"matches": [{"tenant_id": word}], "note": word})
    server.ask("/v1/limits", {"name": word, "match": {"tenant_id": word}, "count": 5})
    server.token(word, "viewer", word)
    return word


@pytest.fixture
def token(server, tenant):
    server.ask("/v1/events", event("mine", "print_ticket", tenant_id=tenant, call_id="c"))
    return server.token(tenant, "admin", tenant)


def test_no_route_tells_of_another_tenant(server, tenant, theirs, token, every_route):
    server.ask("/v1/undo", {"action_ids": ["mine"], "expect": 1, "name": tenant}, token)
    arguments = {"action_id": "mine", "name": tenant, "query": "SELECT * FROM agent_actions"}
    arguments["text"] = "guest-of-both"

    answered, admins = set(), b""
    for path in (path for method, path in every_route if method == "GET"):
        filled = path.format(**arguments)
        following = f"action_id=mine&tenant_id={tenant}"
        for query in (
            "",
            "prompt_version=v2",
            following,
            f"call_id=c&tenant_id={tenant}",
            f"call_id={theirs}&tenant_id={tenant}" if path == "/v1/call-writes" else "",
            "query=new=v2+old=v1" if path.startswith("/v1/rollouts") else "new=v2&old=v1",
            *(urlencode([each]) for each in arguments.items()),
        ):
            answer = server.ask(f"{filled}?{query}", token=token)
            assert theirs.encode() not in answer.data, (path, query)
            if answer.status == 200 and path not in answered:
                answered.add(path)
                admins += server.ask(f"{filled}?{query}").data

    unanswered = {path for method, path in every_route if method == "GET"} - answered
    without_oidc = {"/sign-in/oidc", "/sign-in/oidc/callback"}
    refused = {"/v1/rejects", "/rejects", "/v1/catalog/drafts", "/verdicts/plan", "/v1/checkpoint"}
    assert unanswered == refused | without_oidc
    assert theirs.encode() in admins
    metrics = server.ask("/metrics", token=token).data.decode()
    for line in ('undos{state="review"} 1.0', 'undos{state="failed"} 0.0', "incidents_paused 0.0"):
        assert f"amends_{line}\n" in metrics
    assert 'amends_undo_failures_total{tool="pay"} 0.0' in metrics
    assert "amends_rejects" not in metrics


def test_naming_what_is_anothers_is_like_naming_what_does_not_exist(server, theirs, token):
    def ask_about(word):
        listed = {"rows": [{"action_id": f"{word}-sms", "tenant_id": word}]}
        selections = [{"tenant_id": word}, {"incident": word}, {"where": f"{word}=1"}]
        values = {
            "selection": [*selections, {"prompt_version": word}, {"ids_from": listed}],
            "action_id": [f"{word}-sms"],
            "action_ids": [[f"{word}-sms"]],
            "name": [word],
            "text": [word],
        }
        rest = {"verdict": "reject", "cause": "c", "test": "t", "expect": 1}
        for use_case in USE_CASES.values():
            fields = use_case.request_model.model_fields
            for name in values.keys() & fields.keys() if "role" not in fields else ():
                for value in values[name]:
                    body = {name: value} | {k: v for k, v in rest.items() if k in fields}
                    answer = server.ask(use_case.call_path, body, token)
                    content = {k: v for k, v in answer.json().items() if k != "as_of"}
                    yield use_case.name, answer.status, json.dumps(content).replace(word, "WORD")

    def their_state():
        lists = ("freezes/all", "limits", "tokens")
        content = [str(server.ask(f"/v1/{each}").data).count(theirs) for each in lists]
        paused = server.ask(f"/v1/incidents/{theirs}").json()["paused"]
        return server.states(f"tenant_id={theirs}"), content, paused

    before = their_state()

    assert sorted(ask_about(theirs)) == sorted(ask_about(theirs.replace("hidden", "absent")))
    assert their_state() == before


def test_what_it_undoes_freezes_and_limits_stays_within_its_tenants(server, tenant, theirs, token):
    def ask(path, body):
        return server.ask(f"/v1/{path}", body, token)

    everything = {"selection": {"prompt_version": ["v2", theirs]}, "expect": 1}
    assert [ask("undo", {}).status, ask("undo", everything | {"name": theirs}).status] == [400, 409]
    name = ask("undo", everything).json()["incident"]
    assert server.ask(f"/v1/incidents/{name}").json()["new"] == 0

    frozen = ask("freezes", {"matches": [{"tool": "pay"}]}).json()["freezes"]
    assert [(each["tool"], each["tenant_id"]) for each in frozen] == [("pay", tenant)]
    assert ask("freezes", {"matches": [{"tenant_id": theirs}], "frozen": False}).status == 403
    assert ask("freezes/undos", {}).status == 403

    limits = ask("limits", {"name": tenant, "match": {}, "count": 0}).json()["limits"]
    assert [each["tenant_id"] for each in limits] == [tenant]
    assert ask("limits", {"name": theirs, "match": {}, "count": 99}).status == 409

    rows = b"\n".join(
        json.dumps(event("new", tenant_id=each)).encode() for each in (theirs, tenant)
    )
    assert [ask("imports", rows).json()[count] for count in ("accepted", "rejected")] == [1, 1]


def test_an_incident_that_reaches_further_is_hidden_and_its_own_items_are_not(
    server, tenant, token
):
    server.ask("/v1/events", event(tenant, "print_ticket", tenant_id=f"not-{tenant}"))
    ids = [{"action_id": "mine", "tenant_id": tenant}, {"action_id": tenant}]
    server.ask("/v1/undo", {"selection": {"ids_from": {"rows": ids}}, "expect": 2, "name": tenant})
    eventually(lambda: server.ask("/v1/queue", token=token).json()["total"])

    assert server.ask(f"/v1/incidents/{tenant}", token=token).status == 404
    assert server.ask(f"/v1/incidents/{tenant}/pause", {}, token).status == 404
    item = f"/queue/item?action_id=mine&tenant_id={tenant}"
    assert b'href="/incident?' in server.ask(item).data
    assert b'href="/incident?' not in server.ask(item, token=token).data
    assert server.ask("/v1/reviews/mine", {"verdict": "reject"}, token).json()["states"] == {
        "kept": 1
    }


def test_its_sql_sees_only_its_own_rows_even_in_an_error(server, tenant, theirs, token):
    def ask(query):
        return server.ask("/v1/sql", {"query": query}, token)

    own = [
        "SELECT action_id FROM agent_actions",
        "SELECT a.action_id FROM agent_actions a, (SELECT * FROM `agent_actions`) b",
        "WITH x AS (SELECT * FROM agent_actions) SELECT action_id FROM x",
        "WITH ((x, y) -> 1) AS `in`, (x -> 'x') AS `char` SELECT action_id FROM agent_actions",
        f"WITH '{tenant}' AS tenant_id SELECT action_id FROM agent_actions",
        "SELECT (SELECT min(action_id) FROM agent_actions)",
        "SELECT action_id FROM agent_actions WHERE NOT throwIf(action_id != 'mine')",
        "SELECT action_id FROM agent_actions WHERE 0 UNION ALL SELECT action_id FROM agent_actions",
    ]
    for query in own:
        assert ask(query).json()["rows"] == [["mine"]], query
    counted = ask("SELECT count() AS actions FROM agent_actions ORDER BY actions").json()
    assert (counted["columns"], counted["rows"]) == (["actions"], [[1]])

    for query in [
        "SELECT * FROM reports",
        "SELECT * FROM `\\x72eports`",
        "SELECT * FROM amends.agent_actions",
        'SELECT * FROM "amends"."agent_actions"',
        "SELECT * FROM actions",
        "SELECT * FROM `\\x61ctions` FINAL",
        "SELECT * FROM view(SELECT * FROM actions)",
        "SELECT 1 IN actions",
        "SELECT (0, '') IN controls",
        "SELECT query FROM system.processes",
        "SELECT * FROM merge('.*')",
        "SELECT * FROM view(SELECT * FROM agent_actions)",
        "SELECT * FROM agent_actions SETTINGS enable_global_with_statement = 0",
    ]:
        assert ask(query).status == 422, query
