"""Every command that a message recommends must exist."""

import re
from pathlib import Path

import click

from amends.cli.main import amends as group

ROOT = Path(__file__).parents[2]


def exists(words):
    command = group
    for word in words:
        if isinstance(command, click.Group):
            command = command.commands.get(word)
    return command is not None


def test_every_command_that_the_source_names_exists():
    named = {
        (path.name, words)
        for folder in ("amends", "compensators", "projections", "streams")
        for path in (ROOT / folder).rglob("*.py")
        for words in re.findall(r"`amends((?: [a-z][a-z-]*)+)", path.read_text())
    }

    assert named
    assert [(name, words) for name, words in named if not exists(words.split())] == []
