"""Undos, verdicts and questions over HTTP."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from support.processes import eventually
from support.provider import Hang
from support.samples import event
from support.servers import ADMIN, Server


@pytest.fixture
def ask(server, tenant):
    token = server.token(tenant, "operator", tenant)
    return lambda path, body=None: server.ask(f"/v1/{path}", body, token)


def test_an_undo_is_a_dry_run_until_the_count_is_right_and_is_answered_once_requested(
    server, tenant, ask
):
    server.provider.script[tenant] = [hang := Hang()]
    ask("events", [event(tenant, "pay", tenant_id=tenant), event("t", "sms", tenant_id=tenant)])
    wanted = {"selection": {"prompt_version": "v2", "class": [3, 4], "from": "2026-01-01"}}

    assert ask("undo", wanted).json()["steps"] == {"reverse": 1, "review": 1}
    assert [ask("undo", wanted | {"expect": n}).status for n in (3, True, "2")] == [409, 400, 400]
    assert tenant not in server.provider.called
    assert ask("undo", wanted | {"expect": 2, "by": "someone else"}).json()["still_open"] == 2

    assert hang.reached.wait(60)
    hang.release.set()
    eventually(lambda: ask(f"actions/{tenant}").json()["undo_state"] == "reversed")
    timeline = ask(f"actions/{tenant}").json()["timeline"]
    assert {moment["by"] for moment in timeline if moment["event"] == "requested"} == {tenant}


@pytest.mark.parametrize(
    ("selection", "named"),
    [
        ({"prompt_verison": "v2"}, "prompt_verison"),
        ({"prompt_version": "v2", "tool": []}, "tool"),
        ({"prompt_version": "v2", "from": None}, "from"),
        ({"prompt_version": "\ud800"}, "prompt_version"),
        ({"ids_from": {"rows": [{"id": "a"}]}}, "ids_from"),
    ],
)
def test_a_filter_that_would_be_passed_over_refuses_the_undo(ask, selection, named):
    answer = ask("undo", {"selection": selection, "expect": 1})

    assert (answer.status, answer.json()["error"].partition(":")[0]) == (400, named)


def test_of_many_verdicts_at_once_one_counts_and_the_others_are_told_whose(server, tenant, ask):
    ask("events", event(tenant, "sms", tenant_id=tenant))
    ask("undo", {"action_ids": [tenant], "expect": 1, "wait": True})

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ask, [f"reviews/{tenant}"] * 8, [{"verdict": "approve"}] * 8))

    assert sorted(answer.status for answer in answers) == [200] + [409] * 7
    assert all(f"{tenant} said approve" in a.json()["error"] for a in answers if a.status == 409)
    eventually(lambda: ask(f"actions/{tenant}").json()["undo_state"] == "compensated")
    assert server.provider.called.count(tenant) == 1


def test_a_verdict_on_an_item_that_has_moved_on_since_it_was_seen_is_refused(server, tenant, ask):
    server.provider.script[tenant] = [402, 402]
    ask("events", event(tenant, "sms", tenant_id=tenant))
    ask("undo", {"action_ids": [tenant], "expect": 1, "wait": True})
    [seen] = ask("reviews").json()["items"]
    approval = {"verdict": "approve", "seq": seen["seq"], "wait": True}
    assert ask(f"reviews/{tenant}", approval).json()["states"] == {"failed": 1}

    late = ask(f"reviews/{tenant}", approval)

    assert (late.status, "has moved on" in late.json()["error"]) == (409, True)
    assert server.provider.called.count(tenant) == 2


def test_a_digest_binds_an_undo_or_a_verdict_to_what_was_seen(server, tenant, ask):
    def send(name, **fields):
        ask("events", event(f"{tenant}{name}", "pay", tenant_id=tenant, observed_by="x", **fields))

    def confirm(path, body, seen):
        return ask(path, body | {"digest": seen["digest"], "wait": True}).status

    chosen = {"selection": {"tool": "pay"}}
    send("a", amount="10")
    plan = ask("undo", chosen).json()
    send("a", amount="10", external_ref="another payment")
    assert confirm("undo", chosen | {"expect": 1}, plan) == 409
    assert confirm("undo", chosen | {"expect": 1}, ask("undo", chosen).json()) == 200

    [item], bulk = ask("reviews").json()["items"], chosen | {"verdict": "approve"}
    send("a", amount="9000")
    assert confirm(f"reviews/{tenant}a", {"verdict": "approve"}, item) == 409

    plan = ask("reviews", bulk).json()
    assert (
        confirm(f"reviews/{tenant}a", {"verdict": "reject"}, ask("reviews").json()["items"][0])
        == 200
    )
    send("b", amount="9000")
    ask("undo", chosen | {"expect": 1, "wait": True})
    assert confirm("reviews", bulk | {"expect": 1}, plan) == 409
    assert not [name for name in server.provider.called if name.startswith(tenant)]
    assert confirm("reviews", bulk | {"expect": 1}, ask("reviews", bulk).json()) == 200


@pytest.mark.parametrize(
    ("later", "status"),
    [
        ({"args": {"charge": "another"}}, 409),
        ({"prior_state": {"balance": 9000}}, 409),
        ({"result": {"id": "ch_2"}}, 409),
        ({"idempotency_key": "another"}, 409),
        ({"account": "another"}, 409),
        ({"amount": "10.00"}, 200),
        ({}, 200),
    ],
)
def test_a_digest_covers_all_that_a_compensator_gets(tenant, ask, later, status):
    first = event(tenant, "pay", tenant_id=tenant, args=None, amount="10", account="main")
    ask("events", first)
    seen = ask("undo", {"action_ids": [tenant]}).json()

    ask("events", first | later)

    confirmed = {"action_ids": [tenant], "expect": 1, "digest": seen["digest"], "wait": True}
    assert ask("undo", confirmed).status == status


@pytest.mark.parametrize("path", ["undo", "reviews"])
def test_a_digest_of_a_partial_refund_confirms_no_other_amount(server, tenant, ask, path):
    def body(**params):
        rows = [{"action_id": tenant, "params": params}]
        verdict = {"verdict": "approve"} if path == "reviews" else {}
        return {"selection": {"ids_from": {"name": "refunds.csv", "rows": rows}}, **verdict}

    ask("events", event(tenant, "pay", tenant_id=tenant, amount="9000"))
    if path == "reviews":
        ask("undo", {"action_ids": [tenant], "expect": 1, "review": True, "wait": True})
    confirmed = {"expect": 1, "digest": ask(path, body(amount="5")).json()["digest"], "wait": True}

    tried = [body(), body(amount="50"), body(amount="5")]
    assert [ask(path, each | confirmed).status for each in tried] == [409, 409, 200]
    calls = [call for call in server.provider.calls if call["action"]["action_id"] == tenant]
    assert [call["params"] for call in calls] == [{"amount": "5"}]


@pytest.mark.parametrize("kind", [{"tool": "sms"}, {"tool": "pay", "class": 4}])
def test_an_item_does_not_promise_a_text_once_its_recipient_has_had_one(server, tenant, ask, kind):
    names, text = [f"{tenant}1", f"{tenant}2"], {"params": {"message": "Sorry."}}
    server.provider.script[names[0]] = [hang := Hang()]
    ask(
        "events", [event(n, tenant_id=tenant, args={"to": "a"}, inverse=text) | kind for n in names]
    )
    ask("undo", {"action_ids": names, "expect": 2, "wait": True})
    [_, before] = ask("reviews").json()["items"]

    ask(f"reviews/{names[0]}", {"verdict": "approve"})
    assert hang.reached.wait(60)
    meanwhile = ask(f"actions/{names[1]}").json()["review"]
    bulk = {"verdict": "approve", "selection": {"tool": kind["tool"]}}
    bulk_meanwhile = ask("reviews", bulk).json()["digest"]
    hang.release.set()
    eventually(lambda: ask(f"actions/{names[0]}").json()["undo_state"] == "compensated")

    after = ask(f"actions/{names[1]}").json()["review"]
    assert (before["fix"]["params"], after["fix"]["params"]) == (text["params"], None)
    assert meanwhile["fix"] == after["fix"]
    assert ask("reviews", bulk).json()["digest"] == bulk_meanwhile
    approvals = [{"verdict": "approve", "digest": seen["digest"]} for seen in (before, meanwhile)]
    assert [ask(f"reviews/{names[1]}", each).status for each in approvals] == [409, 200]


def test_a_null_in_a_freeze_is_refused_and_a_page_of_nothing_has_no_next(tenant, ask):
    ask("events", event("a", tenant_id=tenant))

    assert ask("freezes", {"matches": [{"tool": None}]}).status == 400
    assert "no such freeze" in ask("freezes", {"matches": [{}], "frozen": False}).json()["warning"]
    assert ask("actions?limit=0").json()["next"] is None


@pytest.mark.parametrize(("path", "member"), [("actions", "actions"), ("reviews", "items")])
def test_pages_follow_each_other_without_a_gap_or_a_repeat(tenant, ask, path, member):
    names = [f"a/{n}?#" for n in range(5)]
    ask("events", [event(name, "print_ticket", tenant_id=tenant) for name in names])
    ask("undo", {"action_ids": names, "expect": 5, "wait": True})

    listed, offset = [], 0
    while offset is not None:
        page = ask(f"{path}?limit=2&offset={offset}").json()
        listed, offset = listed + [row["action_id"] for row in page[member]], page["next"]

    assert (listed, ask(f"{path}?offset=9").json()["total"]) == (names, 5)
    assert ask("actions/a%2F1%3F%23").json()["action_id"] == "a/1?#"


def test_a_server_with_no_workers_tells_of_their_absence_and_then_of_their_work(
    on_kafka, clickhouse, provider
):
    on_kafka.env["AMENDS_CLICKHOUSE"] = clickhouse
    server = Server(on_kafka, "--no-workers")
    on_kafka.produce("actions", [event(f"a{n}", "pay" if n else "sms", n) for n in range(12)])
    assert b'amends_lag_events{role="projector"} 12.0' in server.ask("/metrics").data

    on_kafka.start("worker")
    eventually(lambda: len(server.actions()) == 12)
    undo = {"selection": {"prompt_version": "v2"}, "expect": 12, "wait": True}

    assert server.ask("/v1/undo", undo).json()["states"] == {"reversed": 11, "review": 1}
    assert set(provider.undone.values()) == {1}
    assert server.ask("/v1/activity").json()["lanes"][0]["actions"] == 12
    assert [item["action_id"] for item in server.ask("/v1/queue").json()["items"]] == ["a0"]
    assert b'amends_undos{state="reversed"} 11.0' in server.ask("/metrics").data


def test_a_heavy_query_is_stopped_at_its_limits_and_ingest_carries_on(amends):
    amends.env |= {"AMENDS_QUERY_SECONDS": "3", "AMENDS_QUERY_MB": "200"}
    server = Server(amends)

    def ask(query):
        return server.ask("/v1/sql", {"query": query})

    endless = "SELECT count() FROM numbers(1e15) WHERE NOT sleep(0.5)"
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(ask, endless)
        eventually(lambda: ask("SELECT count() FROM system.processes").json()["rows"] > [[1]])
        server.ask("/v1/events", event("meanwhile"))
        eventually(lambda: "meanwhile" in server.actions())
        assert not slow.done()

    stopped = [slow.result(), ask("SELECT uniqExact(number) FROM numbers(1e15)")]
    stopped.append(ask("SELECT number FROM numbers(2e6)"))
    assert [each.status for each in stopped] == [422] * 3
    for answer, limit in zip(stopped, ["3 s", "200 MB", "1,000,000 rows"], strict=True):
        assert f"stopped at {limit}" in answer.json()["error"]


def test_a_server_that_is_told_to_stop_does_not_wait_out_a_query(amends):
    amends.env["AMENDS_QUERY_SECONDS"] = "1000"
    server = Server(amends)
    endless = {"query": "SELECT count() FROM numbers(1e15) WHERE NOT sleep(0.5)"}
    running = {"query": "SELECT count() FROM system.processes"}

    with ThreadPoolExecutor(1) as pool:
        cut_off = pool.submit(server.ask, "/v1/sql", endless)
        eventually(lambda: server.ask("/v1/sql", running).json()["rows"] > [[1]])
        server.process.terminate()

        assert server.process.wait(90) == 0
    assert "stopped before" in cut_off.result().json()["error"]
    assert cut_off.result().headers["Retry-After"] == "1"


def test_no_request_that_the_schema_allows_or_forbids_is_a_server_error(amends):
    server = Server(amends)
    server.ask("/v1/events", [event("0", "sms"), event("1", "print_ticket", caused_by="0")])
    server.ask("/v1/undo", {"action_ids": ["0", "1"], "expect": 2, "name": "0"})
    described = server.ask("/openapi.json").json()
    schema = schemathesis.openapi.from_dict(described)
    schema.validate()
    checks = [not_a_server_error, status_code_conformance, response_schema_conformance]

    for operation in (found.ok() for found in schema.get_all_operations()):
        if operation.path.startswith("/v1/calls/"):
            continue  # The same code as the routes that they repeat.
        cases = st.one_of(*map(operation.as_strategy, schemathesis.GenerationMode))

        @settings(max_examples=6, phases=[Phase.generate])
        @given(cases)
        def answer(case):
            headers = {"Authorization": f"Bearer {ADMIN}"}
            case.call_and_validate(server.url, headers=headers, checks=checks)

        answer()

    assert "Traceback" not in server.process.output()
