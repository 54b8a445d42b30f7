"""Where the command line puts a warning about a filter."""

import socket
from functools import partial

import pytest

from amends.app.gate import freezes
from amends.cli import optional_queries, session
from amends.domain.errors import Unavailable
from support.samples import event
from support.servers import Server

NEAREST = "never seen the version 'p412'. The nearest is 'p-412'."
TYPO = ("--prompt-version", "p412")


@pytest.mark.parametrize("way", ["here", "through a server"])
def test_a_warning_is_on_stderr_or_in_json_or_beside_its_freeze_and_never_in_csv(amends, way):
    amends.load(event("a", prompt_version="p-412"))
    if way == "through a server":
        amends.env |= Server(amends).settings

    table = amends.run("actions", "--prompt-version", " p-412", *TYPO, "--csv")
    planned = amends.run("undo", "--prompt-version", "p-412 ", *TYPO)
    frozen = amends.run("freeze", *TYPO)
    limited = amends.json("limit", "set", "canary", *TYPO, "--count", 1)

    assert table.stderr == planned.stderr == f"Warning: The ledger has {NEAREST}\n"
    assert [line.partition(",")[0] for line in table.stdout.splitlines()] == ["action_id", "a"]
    assert (NEAREST in frozen.stdout.splitlines()[0], frozen.stderr) == (True, "")
    assert [NEAREST in warning for warning in limited["warnings"]] == [True]


def test_a_command_stops_waiting_for_a_database_that_never_answers(amends, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.chdir(amends.folder)
        monkeypatch.setenv("AMENDS_CLICKHOUSE", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setattr(optional_queries, "TIMEOUT_SECONDS", 2)

        with pytest.raises(Unavailable, match="did not answer within 2 seconds"):
            optional_queries.call_with_timeout(partial(session.call, freezes.list_freezes))


def test_the_freeze_of_every_write_can_be_named_and_a_second_lift_warns(amends):
    assert amends.run("freeze", "--all").stdout.endswith("To lift it: amends unfreeze --all\n")
    assert "--all" in amends.json("unfreeze", "--all", "--tool", "pay", status=2)["error"]

    lifted, again = (amends.json("unfreeze", "--all") for _ in range(2))

    assert (lifted["freezes"], lifted["warnings"]) == ([], [])
    assert again["warnings"] == ["There was no such freeze to lift: everything."]


def test_a_freeze_that_was_set_without_the_database_is_then_corrected(amends):
    amends.load(event("a", prompt_version="p-412"))

    answer = amends.json("freeze", "--prompt-version", "P-412")

    assert [each["prompt_version"] for each in answer["freezes"]] == ["P-412", "p-412"]
    unseen, meant, typed = answer["warnings"]
    assert meant == "The version 'P-412' was taken to mean 'p-412'."
    assert ("Only this exact spelling" in unseen, "frozen too" in typed) == (True, True)
