import json
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import ExitStack, closing

import pytest

from amends import Ledger
from support.processes import free_port

PRELUDE = """
import asyncio, multiprocessing, os, signal, sys, threading
import amends

ledger = amends.Ledger(agent_id="desk", prompt_version="v2")

@ledger.tool
def reserve(slot):
    return {"id": f"r-{slot}"}
"""


@pytest.fixture
def settings(tmp_path, catalog_file, prefix):
    """Return SDK settings for the same ledger as the `ledger` fixture."""
    data = str(tmp_path / "data")
    return {"AMENDS_DATA": data, "AMENDS_CATALOG": str(catalog_file), "AMENDS_PREFIX": prefix}


@pytest.fixture
def open_sdk(settings):
    with ExitStack() as stack:

        def open_(more=None, **options):
            options = {"agent_id": "desk", "prompt_version": "v2"} | options
            return stack.enter_context(Ledger(settings=settings | (more or {}), **options))

        yield open_


@pytest.fixture
def sdk(open_sdk):
    return open_sdk()


@pytest.fixture
def nowhere():
    return {"AMENDS_URL": f"http://127.0.0.1:{free_port()}", "AMENDS_TOKEN": "any"}


@pytest.fixture
def logged(tmp_path, prefix):
    """Return a function that reads the events in the embedded log, without flushing the SDK."""

    def read():
        if not (path := tmp_path / "data" / f"{prefix}.sqlite").exists():
            return []
        with closing(sqlite3.connect(path)) as db:
            return [json.loads(raw) for (raw,) in db.execute("SELECT value FROM actions")]

    return read


@pytest.fixture
def latest(logged):
    """Return a function that lists each action's last report, in order of first appearance."""
    return lambda: list({e["action_id"]: e for e in logged() if "tool" in e}.values())


@pytest.fixture
def agent(amends, settings):
    """Run a program in a process of its own."""

    def run(code, status=0, **more):
        path = amends.folder / "agent.py"
        path.write_text(PRELUDE + textwrap.dedent(code))
        done = subprocess.run(
            [sys.executable, path],
            env=amends.env | settings | more,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stderr
        return done

    return run
