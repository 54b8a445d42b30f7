"""Each way in docs/guides/reversibility.md is run as it is written there."""

import json
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples/reversibility"
GUIDE = (ROOT / "docs/guides/reversibility.md").read_text()
PYTHON = shlex.quote(sys.executable)
COMMANDS = f'python() {{ {PYTHON} "$@"; }}; amends() {{ {PYTHON} -m amends "$@"; }}; '


def blocks(languages, text):
    return re.findall(rf"^```(?:{languages})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture
def follow(amends):
    """Type a section's commands in a copy of its folder, and return the system's state."""

    def follow(way):
        folder = amends.folder / way
        shutil.copytree(EXAMPLES / way, folder, ignore=shutil.ignore_patterns("state", ".amends"))
        [session] = blocks("console", GUIDE.split(f"\n## {way.title()}\n")[1].split("\n## ")[0])
        for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
            command, _, shown = step.partition("\n")
            done = subprocess.run(
                COMMANDS + command,
                shell=True,
                cwd=folder,
                env=amends.env,
                capture_output=True,
                text=True,
            )
            leaves_some_open = re.search(r", [1-9]\d* still open", shown)
            assert done.returncode == (3 if leaves_some_open else 0), done.stdout + done.stderr
            pattern = r"(?:.*\n)+".join(map(re.escape, shown.split("...\n")))
            assert re.fullmatch(pattern, done.stdout), f"$ {command}\n{done.stdout}"
        return folder / "state"

    return follow


def rows(file, query):
    with closing(sqlite3.connect(file)) as db:
        return db.execute(query).fetchall()


def test_the_guides_code_is_that_of_the_examples():
    excerpts = [block.removeprefix("# ").split("\n", 1) for block in blocks("python|toml", GUIDE)]

    assert [name for name, code in excerpts if code not in (EXAMPLES / name).read_text()] == []
    assert {name for name, _ in excerpts if name.endswith(".toml")} == {
        str(path.relative_to(EXAMPLES)) for path in EXAMPLES.glob("*/amends.toml")
    }


def test_a_text_that_is_withdrawn_in_its_delay_is_never_sent(follow):
    sent = [path.read_text() for path in follow("delay").iterdir()]

    assert sent == ["To +12025550107: See you at 19:00.\n"]


def test_a_snapshot_is_restored_unless_someone_has_edited_since(follow):
    menu = {path.name: json.loads(path.read_text()) for path in follow("snapshot").iterdir()}

    assert {dish: fields["cents"] for dish, fields in menu.items()} == {"pie": 1800, "soup": 750}


def test_a_hold_is_committed_or_released_or_left_to_run_out(follow):
    query = "SELECT what, until IS NULL FROM holds ORDER BY what"

    assert rows(follow("stage") / "holds.sqlite", query) == [("table 4", True), ("taxi 2", False)]


def test_a_deleted_file_comes_back_from_the_trash(follow):
    state = follow("trash")

    assert list(state.rglob("*.txt")) == [state / "files/lease.txt"]


def test_a_charge_and_its_receipt_stay_beside_the_refund_and_the_correction(follow):
    query = "SELECT place, count(*) FROM seen GROUP BY place ORDER BY place"

    assert rows(follow("compensate") / "guest.sqlite", query) == [("card", 2), ("inbox", 2)]
