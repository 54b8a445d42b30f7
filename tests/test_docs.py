"""The README's commands are run, and what the docs and the compose file name must exist."""

import os
import re
import subprocess
import sys
from pathlib import Path

from amends.app.settings import Settings
from amends.cli.main import amends as group
from amends.ledger.catalog import Tool
from amends.ledger.roles import Role

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text()
SETTINGS = {field.alias for field in Settings.model_fields.values()} - {"AMENDS_SECRETS"}


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.DOTALL | re.MULTILINE)


def test_the_readmes_output_is_the_demos(amends):
    shown = [block for block in blocks("text") if block.startswith("$ amends")]

    printed = amends.run("demo").stdout

    assert len(shown) == 2
    assert [block for block in shown if block not in printed] == []


def test_the_readmes_first_tool_works_as_written(amends):
    for block in blocks("toml") + blocks("python"):
        amends.write(block.splitlines()[0].removeprefix("# "), block)
    env = amends.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    [session] = blocks("console")

    for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, _, expected = step.partition("\n")
        done = subprocess.run(
            command, shell=True, cwd=amends.folder, env=env, capture_output=True, text=True
        )
        assert (done.returncode, done.stdout[: len(expected)]) == (0, expected), done.stderr


def test_the_reference_names_every_command_setting_and_catalog_key():
    reference = (ROOT / "docs/reference.md").read_text()
    keys = [field.alias or name for name, field in Tool.model_fields.items()]

    assert [
        name for name in (*group.commands, *SETTINGS, *keys) if f"`{name}" not in reference
    ] == []


def test_the_compose_file_runs_every_role_with_real_settings_on_loopback():
    compose = (ROOT / "docker-compose.yml").read_text()

    assert sorted(re.findall(r"--role, (\w+)", compose)) == sorted(Role)
    assert set(re.findall(r"^ +(AMENDS_\w+):", compose, re.MULTILINE)) <= SETTINGS
    assert set(re.findall(r"^ +- ([\d.:]*?):?\d+:\d+$", compose, re.MULTILINE)) == {"127.0.0.1"}
