"""A command never mistakes a new, empty ledger for the one that the user meant."""

import os
import sys

import pytest

from amends.cli import main as cli
from support.samples import event


@pytest.fixture
def run(monkeypatch, capsys):
    """Run a command in this process, in a folder, with only the given settings."""
    monkeypatch.setattr(cli.gc, "freeze", lambda: None)
    monkeypatch.setattr(cli.gc, "set_threshold", lambda *_: None)
    monkeypatch.setattr("amends.app.logs.configure_logs", lambda *_: None)
    monkeypatch.setattr("amends.cli.session.signal.signal", lambda *_: None)
    for name in [name for name in os.environ if name.startswith("AMENDS_")]:
        monkeypatch.delenv(name)

    def run(folder, line, **settings):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stopped:  # noqa: PT012
            patch.chdir(folder)
            patch.setattr(sys, "argv", ["amends", *line.split()])
            for name, value in settings.items():
                patch.setenv(name, value)
            cli.main()
        return stopped.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    "line",
    [
        "actions",
        "status",
        "check",
        "blast-radius --prompt-version v2",
        "undo --prompt-version v2 --expect 0",
        "review approve a",
        "freeze --prompt-version v2",
        "freeze --undo",
        "unfreeze --prompt-version v2",
        "limit list",
        "token create desk --role agent",
        "worker --until-idle",
        "export backup.jsonl",
        "audit",
        "rebuild",
    ],
)
def test_where_there_is_no_ledger_it_is_refused_and_leaves_nothing(run, tmp_path, line):
    status, output = run(tmp_path, line)

    assert (status, "There is no ledger" in output) == (2, True), output
    assert list(tmp_path.iterdir()) == []


def test_a_misspelt_catalog_does_not_say_where(run, tmp_path):
    status, output = run(tmp_path, "token list", AMENDS_CATALOG="shpo/amends.toml")

    assert (status, "Cannot read the catalog" in output) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_a_catalog_above_or_a_setting_says_where(run, tmp_path):
    (jobs := tmp_path / "shop/jobs").mkdir(parents=True)
    (tmp_path / "shop/amends.toml").write_text("[broken")

    assert run(jobs, "token list")[0] == 0
    assert run(tmp_path, "token list", AMENDS_DATA="named")[0] == 0

    logs = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.sqlite")}
    assert logs == {"shop/.amends/amends.sqlite", "named/amends.sqlite"}


def test_an_import_begins_a_ledger_that_subfolders_find(amends, catalog_file):
    catalog_file.unlink()
    amends.load(event("a"))
    amends.folder = amends.folder / "jobs"
    amends.folder.mkdir()

    assert list(amends.states()) == ["a"]
    assert list(amends.folder.iterdir()) == []
