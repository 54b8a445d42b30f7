"""Proposals with real workers, which get killed."""

import pytest

from amends import Blocked, Ledger
from support.processes import eventually, kill
from support.provider import Hang
from support.servers import Server


def test_an_executor_that_is_killed_in_a_call_is_followed_with_the_same_key(
    on_kafka, add_tool, provider
):
    add_tool("quick", 4, 'run = "{url}/run"', 'timeout = "2s"')
    add_tool("keyless", 4, 'run = "{url}/run"', 'timeout = "2s"', "idempotent = false")
    settings = on_kafka.env | {"AMENDS_DATA": str(on_kafka.folder / "agent")}
    with Ledger(
        settings=settings | {"AMENDS_CATALOG": str(on_kafka.folder / "amends.toml")}
    ) as sdk:
        quick, keyless = sdk.propose("quick", {"to": "a"}), sdk.propose("keyless", {"to": "b"})
    hangs = {quick: Hang(), keyless: Hang()}
    provider.script.update({name: [hang] for name, hang in hangs.items()})

    worker = on_kafka.start("worker")
    assert all(hang.reached.wait(90) for hang in hangs.values())
    kill(worker)
    on_kafka.run("worker", "--until-idle")
    for hang in hangs.values():
        hang.release.set()

    assert on_kafka.states() == {quick: "none", keyless: "unknown: run_in_doubt"}
    assert (len(provider.keys(quick)), len(provider.keys(keyless))) == (2, 1)
    assert provider.undone == {quick: 1, keyless: 1}


def test_an_agent_proposes_withdraws_and_is_told_through_a_server(amends, catalog_file, provider):
    server = Server(amends)
    with (
        Ledger(settings=server.settings | {"AMENDS_CATALOG": str(catalog_file)}) as sdk,
        sdk.call("c") as call,
    ):
        sent, regretted, legal = (sdk.propose(tool, {}) for tool in ("mail", "letter", "sue"))
        eventually(lambda: server.actions("status=committed"))
        before = call.summary()
        statuses = call.undo(wait=60)
        with pytest.raises(Blocked, match="no `run`"):
            sdk.propose("reserve", {})

    assert [each["action_id"] for each in before["final"]] == [sent]
    assert [each["action_id"] for each in before["undoable"]] == [regretted, legal]
    assert before["until"] == before["undoable"][0]["until"] is not None
    assert [each["promise"] for each in statuses] == ["was cancelled"] * 2 + ["cannot be undone"]
    assert provider.called == [sent]
    assert "0 proposals have yet to run" in amends.run("proposals").stdout
