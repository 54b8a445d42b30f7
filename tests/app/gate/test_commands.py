"""`freeze`, `unfreeze` and `limit`. Most run in this process, which saves seconds on each."""

import gc
import json
import shlex
import sys

import pytest

from amends.app.gate import freezes
from amends.app.queries import health
from amends.cli.main import main
from amends.cli.views import gate as gate_views
from amends.cli.views import queries as queries_views
from amends.domain.offsets import Topic

HOSTILE = "[red]x[/red]\x1b[2J\x07\r\n\u202eNothing is frozen."


@pytest.fixture
def command(site, monkeypatch, capsys):
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    # A command would change these for the whole process.
    monkeypatch.setattr("amends.app.logs.configure_logs", lambda *given: None)
    monkeypatch.setattr(gc, "set_threshold", lambda *given: None)

    def run(line, *more, status=0):
        monkeypatch.setattr(sys, "argv", ["amends", *shlex.split(line), *more])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == status, printed
        run.errors = printed.err
        return printed.out

    return run


def is_harmless(printed):
    lines = printed.split("\n")
    is_plain = all(line.isprintable() and not line.startswith("Nothing") for line in lines)
    return is_plain and "[red]x[/red]" in printed


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("freeze", "--agent"),
        ("unfreeze", "--agent"),
        ("freeze --tool ''", "--tool"),
        ("freeze --tool pay --tenant ''", "--tenant"),
        ("freeze --undo --tool pay", "--undo"),
        ("freeze --tool pay --by ''", "--by"),
        ("limit set cap", "--count"),
        ("limit set '' --count 1", "name"),
        ("limit set cap --count -1", "--count"),
        ("limit set cap --count 1.5", "--count"),
        ("limit set cap --count 1 --amount 1 --currency USD", "--count"),
        ("limit set cap --count 1 --currency USD", "--currency"),
        ("limit set cap --amount 5", "--currency"),
        ("limit set cap --amount 5 --currency ''", "--currency"),
        ("limit set cap --amount -5 --currency USD", "--amount"),
        ("limit set cap --amount 1,000 --currency USD", "--amount"),
        ("limit set cap --amount NaN --currency USD", "--amount"),
        ("limit set cap --amount 1e30 --currency USD", "--amount"),
        ("limit set cap --count 1 --per soon", "--per"),
        ("limit set cap --count 1 --per 0s", "--per"),
        ("limit set cap --count 1 --tool pay --tool sms", "once"),
        ("limit set cap --count 1 --agent ''", "--agent"),
    ],
)
def test_a_wrong_call_exits_2_names_what_is_wrong_and_changes_nothing(site, command, line, named):
    assert named in json.loads(command(line, "--json", status=2))["error"]
    assert site.logged(Topic.CONTROLS) == []


def test_removing_a_limit_that_is_not_there_exits_1(command):
    assert "canary" in json.loads(command("limit remove canary --json", status=1))["error"]


def test_a_limit_is_listed_with_its_filters_its_period_and_what_is_used(site, command):
    command("limit set refunds --tool pay --amount 5000 --currency JPY --per 1d --by ana")
    site.agent().pays(1200, "JPY")

    [row] = [line for line in command("limit set other --count 1").split("\n") if "refunds" in line]

    assert " ".join(row.split()) == "refunds tool pay 5000 JPY per 1d 1200 3800 ana"


def test_a_repeated_filter_freezes_each_and_the_last_line_lifts_one(site, command):
    printed = command("freeze --agent desk --tool pay --tool 'a b' --by ana")
    agent = site.agent()
    assert [agent.tries(tool) for tool in ("pay", "a b", "sms")] == ["frozen", "frozen", "ran"]

    assert ("never seen the tool 'a b'" in printed, "the tool 'pay'" in printed) == (True, False)
    left = command(printed.rpartition("To lift it: amends ")[2], "--json")

    assert [each["agent_id"] for each in json.loads(left)["freezes"]] == ["desk"]


def test_the_undos_and_the_executor_are_frozen_and_lifted_in_one_command(command):
    def frozen(line):
        return sorted(each["what"] for each in json.loads(command(line, "--json"))["freezes"])

    assert frozen("freeze --undo --executor") == ["executor", "undo"]
    assert frozen("unfreeze --undo --executor") == []


def test_a_limits_texts_cannot_drive_the_terminal(command):
    printed = command("limit set [b]cap --count 1", "--tool", HOSTILE, "--note", HOSTILE)

    assert is_harmless(printed)
    assert "[b]cap" in printed


def test_status_shows_what_is_frozen_and_no_text_of_a_freeze_drives_the_terminal(site, capsys):
    site.freeze(tool=HOSTILE, by="ben", note=HOSTILE)
    ledger = site.driver.ledger
    status = site.run(health.status(ledger))

    assert [(f["tool"], f["by"], f["note"]) for f in status["freezes"]] == [
        (HOSTILE, "ben", HOSTILE)
    ]
    queries_views.print_status(status)
    assert is_harmless(capsys.readouterr().out)
    gate_views.print_freezes(site.run(freezes.list_freezes(ledger)))
    assert is_harmless(capsys.readouterr().out)


def test_a_freeze_and_a_zero_work_while_the_database_is_down(site, amends, dead_url):
    amends.env |= site.env | (down := {"AMENDS_CLICKHOUSE": dead_url})

    frozen = amends.json("freeze", "--tool", "sms")
    amends.json("limit", "set", "stop", "--tool", "pay", "--count", 0)

    agent = site.agent(down)
    assert [each["tool"] for each in frozen["freezes"]] == ["sms"]
    assert [agent.tries(tool) for tool in ("sms", "pay", "book")] == ["frozen", "over_limit", "ran"]


def test_a_freeze_works_while_the_catalog_has_a_mistake(site, command):
    good = site.catalog.read_text()
    site.catalog.write_text("[tools")

    command("freeze --tool sms")

    site.catalog.write_text(good)
    assert site.agent().tries("sms") == "frozen"


def test_a_freeze_that_was_meant_for_a_server_is_not_put_into_a_new_log(
    command, site, monkeypatch, dead_url
):
    monkeypatch.setenv("AMENDS_URL", dead_url)
    assert "Nothing was changed" in command("freeze --agent desk --json", status=1)
    assert not (site.folder / ".amends").exists()
