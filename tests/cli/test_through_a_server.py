"""Every command gives the same answer through a server as it does by itself."""

import gzip
import json
import os
import re
import shlex
import socket
import sys
import threading
from unittest.mock import Mock

import click
import pytest

from amends.app import local_socket
from amends.app.settings import Settings
from amends.cli import main as cli
from amends.domain import bounds
from support.processes import free_port, kill
from support.samples import event, proposed
from support.servers import Server

OWN_PROCESSES = {
    "audit",
    "demo",
    "drill",
    "erase",
    "erasures",
    "export",
    "rebuild",
    "restore",
    "serve",
    "verify",
    "worker",
}
ROWS = [
    event("paid", "pay", amount="84.10", currency="USD", args={"fee": 0.10, "card": "4242"}, tip=1),
    event("told", "sms", 1),
    event("a/../b?", "print_ticket", 2, caused_by="paid", prompt_version="v1"),
    event("odd", "unlisted", 3, prompt_version="v1"),
    event("fails", "pay", 4),
    {"tool": "pay"},
]
SCRIPT = """
import rows.jsonl.gz rows.csv --set agent_id=desk
import missing.csv
init
check
blast-radius --by tool,hour,args.fee --from 2026-01-01
actions --csv
actions --open --limit 2
find PAID
compare v2 v1
versions
undo --prompt-version v2
undo --prompt-version v2 --expect 9
freeze --prompt-version v2 --tool pay --tool sms --note why
freeze --undo
unfreeze --undo
unfreeze --prompt-version v2 --tool pay
limit set cap --tool pay --amount 10.50 --currency USD --per 1d
limit list
limit remove cap
undo --ids-from ids.csv --expect 1 --name part
undo --prompt-version v2 --expect 2 --name nov/5 --json
show paid --json
show a/../b?
show nothing
orphans
review list
incident pause nov/5
incident resume nov/5
incident close nov/5 --cause c --test t
review approve told --params '{"message": "Sorry."}'
review retry fails
review reject a/../b?
undo odd --expect 1
review done odd
keep sheet
incident close nov/5 --cause c --test t
incident list
incident show nov/5
incident report part
incident customers nov/5
proposals
stats --by tool
rejects
sql "SELECT amount, ts, args FROM agent_actions ORDER BY ts"
sql nonsense
token create desk --role agent --tenant one
token create guest --role viewer --expires 30d
token create late --role viewer --expires 2026-01-01
token list
token revoke desk
checkpoint
"""
VARYING = re.compile(r"amends_\S{43}|20(?!26-03-02)\d\d-\d\d-\d\d[T :\d.Z]*|-?[\d.]+ (s|d)\b|─+")


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    """Run a command in this process, because a new process for each would take minutes."""
    for name in [name for name in os.environ if name.startswith("AMENDS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LOGNAME", "admin")
    monkeypatch.setattr("amends.app.logs.configure_logs", lambda *settings: None)
    monkeypatch.setattr(cli, "gc", Mock())
    monkeypatch.chdir(tmp_path)

    def run(*words, **settings):
        with monkeypatch.context() as patch:
            for name, value in settings.items():
                patch.setenv(name, value)
            patch.setattr(sys, "argv", ["amends", *words])
            with pytest.raises(SystemExit) as stopped:
                cli.main()
        printed, stderr = capfd.readouterr()
        return stopped.value.code, printed + "".join(
            re.findall(r"^Error: .*", stderr, re.MULTILINE)
        )

    return run


def test_every_command_answers_the_same_through_amends_url(amends, provider, catalog_file, run):
    amends.write("rows.jsonl.gz", gzip.compress("\n".join(map(json.dumps, ROWS)).encode()))
    sheet = "action_id,tool,ts,prompt_version\nsheet,reserve,2026-03-02 13:00,v1\n"
    amends.write("rows.csv", sheet.encode("utf-16"))
    amends.write("ids.csv", "action_id,params.amount\npaid,7.50\n")
    catalog, server = catalog_file.read_text(), Server(amends)

    def play(**settings):
        catalog_file.write_text(catalog)
        provider.script["fails"] = [402, 402]
        for line in SCRIPT.strip().splitlines():
            status, output = run(*shlex.split(line), **settings)
            output = json.dumps(json.loads(output), sort_keys=True) if "--json" in line else output
            output = (
                " ".join(re.findall(r"^actions/0 \d+", output, re.M))
                if line == "checkpoint"
                else output
            )
            yield line, status, " ".join(VARYING.sub("", output).split())

    through = list(play(**server.settings, AMENDS_DATA="unused"))
    assert b'"params":{"amount":7.50}' in provider.calls[0]["raw"]
    calls, provider.calls[:] = [(c["key"], c["params"]) for c in provider.calls], []

    for remote, local in zip(through, play(AMENDS_DATA="own"), strict=True):
        assert remote == local
    assert calls == [(call["key"], call["params"]) for call in provider.calls]
    assert not (amends.folder / "unused").exists()
    assert [line for line, status, _ in through if status in (1, 2)] == [
        "import missing.csv",
        "undo --prompt-version v2 --expect 9",
        "show nothing",
        "incident close nov/5 --cause c --test t",
        "sql nonsense",
        "token create late --role viewer --expires 2026-01-01",
    ]
    status, output = run("status", "--check", **server.settings)
    assert (status, "1 event rejected in the last hour" in output) == (3, True)
    for name in set(commands(cli.amends)) - OWN_PROCESSES - {"status"}:
        assert f"\n{name}" in SCRIPT


def commands(group):
    for name, command in group.commands.items():
        inner = commands(command) if isinstance(command, click.Group) else [""]
        yield from (f"{name} {each}".strip() for each in inner)


def test_a_server_on_the_same_data_is_found_and_keeps_the_persons_name(amends, provider, run):
    server = Server(amends)
    server.ask("/v1/events", [event(name) for name in "abc"])
    other = amends.write("other.toml", "[tools.reserve]\nclass = 2")
    status, output = run("undo", "a", "--expect", "1", AMENDS_CATALOG=other)
    assert (status, "has another catalog" in output, provider.calls) == (2, True, [])
    (amends.folder / "amends.toml").unlink()  # So only the server can do it.

    assert run("undo", "a", "--expect", "1", "--by", "ana")[0] == 0
    assert run("undo", "b", "--expect", "1", "--by", "ana", **server.settings)[0] == 0

    assert [row["undone_by"] for row in server.actions().values()] == ["ana", "admin", None]
    [way_in] = (amends.folder / ".amends").glob("server-*")
    assert way_in.stat().st_mode & 0o777 == 0o600
    kill(server.process)
    assert json.loads(run("actions", "--open", "--json")[1])["total"] == 1
    Server(amends)
    assert local_socket.is_server_running(Settings())


def test_through_a_server_causes_span_files_and_an_approved_run_is_waited_for(
    amends, add_tool, provider, run
):
    add_tool("wire", 5, 'run = "{url}/run"')
    server, provider.script["w"] = Server(amends), [402, 402]
    made = event("made", call_id="c", external_ref="r-1")
    used = event("used", second=1, call_id="c", args={"ref": "r-1"})
    names = [amends.write(f"{n}.jsonl", json.dumps(row)) for n, row in enumerate([made, used])]
    server.ask("/v1/events", proposed("w", "wire"))

    assert run("import", *names, **server.settings)[0] == 0
    assert run("review", "done", "w", **server.settings)[0] == 1
    status, output = run("review", "approve", "w", "--json", **server.settings)

    assert (status, json.loads(output)["states"]) == (3, {"failed": 1})
    assert server.actions()["used"]["caused_by"] == ["made"]


def test_a_list_longer_than_a_page_is_fetched_whole(amends, run, monkeypatch):
    server = Server(amends)
    server.ask("/v1/events", [event(f"a{n}", second=n) for n in range(6)])
    monkeypatch.setattr(bounds, "LISTED_ACTIONS", 2)

    answer = json.loads(run("actions", "--limit", "5", "--json", **server.settings)[1])

    assert ([a["action_id"] for a in answer["actions"]], answer["next"]) == (
        [f"a{n}" for n in range(5)],
        5,
    )
    assert run("actions", AMENDS_URL=server.url, AMENDS_TOKEN="wrong")[0] == 2


def test_an_undo_whose_answer_is_lost_is_not_said_to_have_changed_nothing(run):
    def hang_up(listener):
        for _ in range(2):
            with listener.accept()[0] as connection:
                connection.recv(65536)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=hang_up, args=[listener], daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        status, output = run("undo", "a", "--expect", "1", AMENDS_URL=url)
        assert (status, "It may have been done" in output) == (4, True)
        assert run("actions", AMENDS_URL=url)[0] == 1

    status, output = run("undo", "a", "--expect", "1", AMENDS_URL=f"http://127.0.0.1:{free_port()}")
    assert (status, "Nothing was changed" in output) == (1, True)
