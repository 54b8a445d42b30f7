"""The README's commands are run, and what the docs name must exist."""

import os
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import click
import pytest

from amends.app.settings import Settings
from amends.cli.main import amends as group
from amends.domain.catalog.model import Tool
from support.fork_server import launch_afresh

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()
SETTINGS = {field.alias for field in Settings.model_fields.values()} - {"AMENDS_SECRETS"}


def blocks(language, page=README):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def test_the_readmes_output_is_the_demos(amends):
    shown = [block for block in blocks("text") if block.startswith("$ amends")]

    printed = amends.run("demo").stdout

    assert len(shown) == 3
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


def test_the_sdks_first_example_works_as_written(amends):
    [example] = blocks("python", (ROOT / "docs/guides/sdk.md").read_text())
    program = [sys.executable, amends.write("agent.py", example)]

    output = subprocess.check_output(program, cwd=amends.folder, env=amends.env, text=True)

    assert output.startswith("Booked as booking-")
    assert list(amends.states().values()) == ["requested"]


def test_the_runbook_alone_takes_the_demos_incident_to_its_end(amends):
    runbook = (ROOT / "docs/runbook.md").read_text()
    amends.launch = launch_afresh  # As a user's: with no import done, and a hash seed of its own.
    amends.run("demo")
    amends.folder /= "amends-demo"

    for line in "".join(blocks("sh", runbook)).splitlines():
        printed = amends.run(*shlex.split(line)[1:], status=(0, 3)).stdout

    incident = amends.json("incident", "show", "nov-5")
    assert [incident[name] for name in ("status", "actions", "open", "new")] == ["closed", 79, 0, 0]
    assert amends.json("review", "list")["items"] == []
    assert "- New test: test_slot_and_deposit" in printed
    with closing(sqlite3.connect(amends.folder / "shop.sqlite")) as shop:
        corrected = shop.execute("SELECT phone FROM texts WHERE body LIKE 'Sorry%' ORDER BY 1")
        assert [phone[-4:] for (phone,) in corrected] == ["0162", "0198"]
        assert shop.execute(
            "SELECT count(*), count(DISTINCT payment_id) FROM refunds"
        ).fetchone() == (13, 13)


def test_every_link_in_the_docs_leads_somewhere():
    broken = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")):
        for name, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / name if name else page).read_text(errors="replace").lower()
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings}
            broken += [f"{page.relative_to(ROOT)}: {name}#{anchor}"] * (
                anchor not in {"", *anchors}
            )

    assert not broken, "\n".join(broken)


def commands_of(group):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from (f"{name} {each}" for each in commands_of(command))
        else:
            yield name


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("commands.md", list(commands_of(group))),
        ("settings.md", SETTINGS),
        ("catalog.md", [field.alias or name for name, field in Tool.model_fields.items()]),
    ],
)
def test_the_reference_names_every_command_setting_and_catalog_key(page, names):
    spans = re.findall(r"`([^`\n]+)`", (ROOT / "docs/reference" / page).read_text())
    # A command may be followed by its arguments.
    named = {re.split(r" [^a-z]", span)[0] for span in spans}

    assert sorted(set(names) - named) == []


def test_every_source_file_that_the_docs_name_exists():
    layers = [ROOT, *(ROOT / folder for folder in ("amends", "amends/domain", "amends/formats"))]
    pages = [ROOT / "CONTRIBUTING.md", ROOT / "docs/internals/architecture.md"]
    named = {path for page in pages for path in re.findall(r"`([\w/]+/[\w.]*)`", page.read_text())}

    named.remove("dist/")  # `make dist` creates it.

    assert len(named) > 20
    assert [path for path in named if not any((top / path).exists() for top in layers)] == []


def test_each_promise_lists_tests_that_exist():
    page = (ROOT / "docs/internals/promises.md").read_text().partition("\n## ")[0]
    promises = re.split(r"^\*\*\d\. ", page, flags=re.MULTILINE)[1:]
    named = [
        [(file, name) for name in re.findall(r"`(\w+)`", names)]
        for file, names in re.findall(r"^- `([\w/]+\.py)`:(.*(?:\n  .*)*)", page, re.MULTILINE)
    ]

    assert [bool(re.search(r"^- `", each, re.MULTILINE)) for each in promises] == [True] * 6
    assert [
        (file, name)
        for tests in named
        for file, name in tests
        if f"def test_{name}" not in (ROOT / "tests" / file).read_text()
    ] == []
