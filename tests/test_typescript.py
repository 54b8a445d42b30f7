"""The npm package: its own tests, and its example as a user installs it from the tarball."""

import os
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest

from amends import __version__
from support.processes import eventually, free_port
from support.servers import Server

PACKAGE = Path(__file__).parents[1] / "typescript"
GUIDE = (PACKAGE.parent / "docs/guides/typescript.md").read_text()
SECRET = {"AMENDS_WEBHOOK_SECRET": "whsec_dGhlIHNlY3JldCBvZiB0aGVzZSB0ZXN0cw=="}


def run(*command, cwd, **settings):
    env = os.environ | settings
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_packages_own_tests_pass():
    assert re.search(r" pass [1-9]", run("npm", "test", cwd=PACKAGE))


@pytest.fixture
def project(tmp_path):
    """Pack a copy of the source, install the tarball in a new project, and compile against it."""
    source, project = tmp_path / "source", tmp_path / "project"
    shutil.copytree(PACKAGE, source, ignore=shutil.ignore_patterns("node_modules", "build", "dist"))
    (source / "node_modules").symlink_to(PACKAGE / "node_modules")
    shutil.copytree(PACKAGE / "example", project)
    run("npm", "pack", cwd=source)
    (project / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--offline", source / f"amends-{__version__}.tgz", cwd=project)
    (project / "guide.ts").write_text(re.search(r"```ts\n(.*?)```", GUIDE, re.DOTALL)[1])
    types = ("--types", "node", "--typeRoots", PACKAGE / "node_modules/@types")
    compiler = (PACKAGE / "node_modules/.bin/tsc", "--strict", "--module", "nodenext", *types)
    run(*compiler, "desk.ts", "guide.ts", cwd=project)
    return project


@pytest.fixture
def compensator_port(project):
    settings = os.environ | SECRET | {"PORT": str(port := free_port())}
    command = ["node", "desk.js", "serve"]
    with subprocess.Popen(command, cwd=project, env=settings, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"Ready to undo.\n"
            yield port
        finally:
            process.kill()


def test_the_examples_are_recorded_frozen_and_undone(project, compensator_port, amends):
    catalog = (project / "amends.toml").read_text()
    amends.write("amends.toml", catalog.replace("8471", str(compensator_port)))
    amends.env |= SECRET
    server = Server(amends)
    token = server.token("desk", "agent")
    node = partial(run, "node", cwd=project, AMENDS_URL=server.url, AMENDS_TOKEN=token)
    assert [path.name for path in project.glob("node_modules/[!.]*")] == ["amends"]

    assert node("guide.js") == "The booking was reversed.\n"
    assert node("desk.js", "19:00").startswith("Booked as bk-")
    assert [booking.read_text() for booking in project.glob("bookings/*")] == ["19:00"]

    amends.run("freeze", "--prompt-version", "p-412")
    eventually(lambda: server.ask("/v1/freezes").json()["freezes"])
    assert node("desk.js", "20:00") == "Not booked: frozen.\n"

    amends.run("undo", "--call", "call-8f21", "--expect", 1)
    assert list(server.states().values()) == ["reversed", "reversed"]
    assert list(project.glob("bookings/*")) == []
