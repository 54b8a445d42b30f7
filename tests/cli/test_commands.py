import csv
import io
import json
import os
import pty
import shlex
import subprocess
import sys

import pytest

from amends.cli.main import amends as group
from support.processes import eventually, free_port, kill
from support.provider import Hang
from support.samples import event, request


def test_help_has_an_example_for_each_command_and_loads_nothing_heavy():
    probe = "import sys, amends.cli.main; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", probe], capture_output=True, text=True, check=True
    )

    assert not {"pydantic", "rich", "clickhouse_connect", "faust", "asyncio"} & set(
        loaded.stdout.split()
    )
    commands = [
        *group.commands.values(),
        *(c for g in ("review", "incident", "token") for c in group.commands[g].commands.values()),
    ]
    assert [each.name for each in commands if "Example:" not in each.help] == []


def test_a_dry_runs_last_line_is_the_command_that_does_it(amends, provider):
    amends.load(event("a", prompt_version="it's v2"), event("b", "sms", prompt_version="it's v2"))

    dry = amends.run("undo", "--prompt-version", "it's v2", "--from", "9000d").stdout
    assert provider.calls == []
    done = amends.run(*shlex.split(dry.rpartition(": amends ")[2]), status=3).stdout

    assert "1 of 2 actions closed, 1 still open" in done
    assert "Next: amends incident show undo-" in done


def test_the_count_check_and_other_mistakes_change_nothing(amends, provider):
    amends.load(event("a", tenant_id="one"), event("a", tenant_id="two"))

    for arguments, status, cause in [
        ("undo --prompt-version v2 --expect 1", 1, "2 actions are open, not 1"),
        ("undo --prompt-version v3", 1, "No action matches"),
        ("undo a --expect 1", 1, "--tenant"),
        ("undo a nobody --tenant one --expect 1", 1, "'nobody'"),
        ("undo --expect 2", 2, "Say what to undo"),
        ("undo a --tool pay", 2, "not both"),
        ("undo --from 05/11/2026", 2, "ambiguous"),
        ("undo --undo-state gone", 2, "--undo-state: should be"),
        ("undo --from 2026", 2, "ambiguous"),
        ("actions --csv", 2, "not both"),
        (f"import {'x' * 300}", 1, "too long"),
        ("undo --where args.amount", 2, "--where: 'args.amount' should be a field"),
        ("undo --where amout>5", 2, "no action has a field 'amout'"),
        ("undo --incident nov-6", 1, "no incident 'nov-6'"),
        ("undo --ids-from absent.csv", 1, "absent.csv"),
        ("undo --tool reserve --expect 2 --name=", 2, "--name"),
        ("review approve", 2, "Say what to settle"),
        ("review approve a --tenant one", 1, "not in the review queue"),
        ("review approve a --params [1]", 2, "should be an object"),
        ("keep --tool reserve --expect 3", 1, "2 actions are open, not 3"),
        ("incident resume nov-6", 1, "no incident"),
        ("freeze", 2, "--undo"),
        ("undo --frm 2h", 2, "--frm"),
        ("import absent.jsonl", 1, "absent.jsonl"),
    ]:
        assert cause in amends.json(*arguments.split(), status=status)["error"]

    assert (provider.calls, amends.json("status")["events"]["decisions"]) == ([], 0)


def test_next_lines_lead_from_an_odd_id_through_its_verdict(amends):
    amends.load(event("-x", "sms"))
    amends.run("undo", "--ids-from", "-", stdin="action_id\n-x\n")
    amends.run("undo", "--tool", "sms", "--expect", 1, status=3)

    words = ["review", "list"]
    for _ in range(3):
        words = shlex.split(amends.run(*words).stdout.rpartition(": amends ")[2])

    assert amends.states() == {"-x": "compensated"}


def test_undoing_what_is_already_closed_succeeds(amends):
    amends.load(event("a", status="undone"))

    assert amends.json("undo", "--prompt-version", "v2", "--expect", 0)["states"] == {}


def test_review_sends_even_a_read_to_a_person_with_an_owner_and_a_deadline(amends):
    amends.load(event("read", "search"), event("write"))

    done = amends.json("undo", "read", "write", "--review", "--by", "ana", "--expect", 2, status=3)

    items = amends.json("review", "list")["items"]
    assert (done["states"], [item["owner"] for item in items]) == ({"review": 2}, ["ana", "desk"])
    assert items[0]["deadline"].endswith("Z")


@pytest.mark.parametrize(
    ("setting", "value", "status"),
    [
        ("AMENDS_KAFKA", "127.0.0.1:{port}", 1),
        ("AMENDS_CLICKHOUSE", "http://user:hunter2@127.0.0.1:{port}", 1),
        ("AMENDS_KAFKA", "http://user:hunter2@host", 2),
        ("AMENDS_CLICKHOUSE", "user:hunter2@host", 2),
        ("AMENDS_PATIENCE", "a while", 2),
        ("AMENDS_PREFIX", "a`b", 2),
        ("AMENDS_DATA", "amends.toml", 2),
    ],
)
def test_a_wrong_setting_or_a_part_that_is_down_is_one_line_that_names_it(
    amends, setting, value, status
):
    amends.env[setting] = value.format(port=free_port())

    [line] = amends.run("status", status=status).stderr.splitlines()

    assert (setting in line, "hunter2" in line) == (True, False)


def test_only_a_command_that_may_run_a_function_imports_it(amends, add_tool):
    add_tool("mine", 2, undo="not_installed:undo")
    amends.load(event("a", "mine"))
    assert amends.json("undo", "a")["steps"] == {"reverse": 1}

    assert "tools.mine.undo" in amends.json("undo", "a", "--expect", 1, status=2)["error"]
    assert amends.states() == {"a": "none"}


def test_a_compensator_beside_the_catalog_runs_and_what_it_prints_is_not_the_answer(
    amends, add_tool
):
    amends.write("compensators.py", "def undo(undo):\n    print('undoing', undo.verb)\n")
    add_tool("mine", 2, undo="compensators:undo")
    amends.load(event("a", "mine"))

    done = amends.run("undo", "a", "--expect", 1, "--json")

    assert (json.loads(done.stdout)["states"], done.stderr) == (
        {"reversed": 1},
        "undoing reverse\n",
    )


def test_an_agents_text_stays_text_in_a_terminal_and_a_spreadsheet(amends):
    hostile = "[red]\x1b]0;x\x07\u202e"
    amends.load(event(hostile, "=cmd()", call_id=hostile, amount="-5", **{hostile: hostile}))
    amends.run("undo", hostile, "--expect", 1, status=3)

    for command in (
        ["actions"],
        ["show", hostile],
        ["review", "list"],
        ["blast-radius", "--by", "call_id"],
    ):
        shown = amends.run(*command).stdout
        assert r"[red]\x1b]0;x\x07\u202e" in shown
        assert "\x1b" not in shown
    [row] = csv.DictReader(io.StringIO(amends.run("actions", "--csv").stdout))
    assert (row["tool"], row["amount"]) == ("'=cmd()", "-5")


def test_an_export_of_actions_loads_into_another_ledger_without_reopening_any(amends):
    amends.load(
        event("a", args={"note": "two\nlines"}, note="two\nlines"), event("b", prompt_version="v1")
    )
    amends.run("undo", "a", "--expect", 1)
    before = amends.json("actions")["actions"]
    amends.write("export.csv", amends.run("actions", "--csv").stdout)

    amends.env["AMENDS_DATA"] = "another"
    amends.run("import", "export.csv")

    same = ("action_id", "ts", "args", "note", "undo_state", "undone_by")
    after = amends.json("actions")["actions"]
    assert [[row.get(n) for n in same] for row in after] == [
        [row.get(n) for n in same] for row in before
    ]


def test_every_answer_ends_with_what_to_run_next(amends):
    done = amends.run("import", "-", stdin=json.dumps(event("a")) + "\nnoise", status=3)
    assert done.stdout.endswith("Next: amends rejects\n")

    for command in (
        "rejects",
        "orphans",
        "status",
        "worker --until-idle",
        "sql 'SELECT 1'",
        "actions --tool x",
    ):
        assert ": amends " in amends.run(*shlex.split(command)).stdout.splitlines()[-1]


@pytest.mark.parametrize(("typed", "called"), [(b"y\n", ["a"]), (b"\n", [])])
def test_at_a_terminal_undo_shows_the_plan_and_asks(amends, provider, typed, called):
    amends.load(event("a"))
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "amends", "undo", "a"]
    with subprocess.Popen(
        command, cwd=amends.folder, env=amends.env, stdin=theirs, stdout=theirs
    ) as process:
        shown = b""
        while b"Go ahead" not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, typed)

    assert (b"1 open action" in shown, process.returncode, provider.called) == (True, 0, called)
    os.close(ours)
    os.close(theirs)


def test_a_command_killed_inside_a_call_is_finished_with_the_same_key(amends, add_tool, provider):
    add_tool("keyed", 3, 'timeout = "2s"')
    add_tool("keyless", 3, 'timeout = "2s"', "idempotent = false")
    hangs = {"keyed": Hang(), "keyless": Hang()}
    provider.script.update({name: [hang] for name, hang in hangs.items()})
    amends.load(*(event(name, name) for name in hangs))
    command = amends.start("undo", *hangs, "--expect", 2)
    assert all(hang.reached.wait(60) for hang in hangs.values())

    kill(command)
    amends.run("worker", "--until-idle")

    assert amends.states() == {"keyed": "reversed", "keyless": "unknown: in_doubt"}
    assert (len(provider.calls), provider.undone) == (3, {"keyed": 1, "keyless": 1})


def test_a_worker_on_the_embedded_parts_shares_them_with_commands(amends, provider):
    worker = amends.start("worker")
    amends.load(event("a"), event("b"))

    provider.script["a"] = [hang := Hang()]
    amends.run("undo", "a", "--expect", 1, "--no-wait", status=3)
    hang.release.set()
    eventually(lambda: provider.called == ["a"])
    worker.terminate()

    assert (worker.wait(60), amends.states()) == (0, {"a": "reversed", "b": "none"})


def test_a_question_never_runs_a_compensator(on_kafka, provider):
    on_kafka.produce("undos", [event("a"), request("a")])

    assert (on_kafka.states(), provider.calls) == ({"a": "requested"}, [])
