"""Both distributions, built as `make dist` builds them and installed outside the checkout.

Each wheel is built from its sdist, so a file that an sdist lacks fails these tests too.
"""

import json
import os
import subprocess
import sys
import sysconfig
import tomllib
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from types import SimpleNamespace

import pytest

from amends import __version__
from support.drivers import Command
from support.fork_server import launch_afresh
from support.processes import eventually, free_port
from support.provider import Provider
from support.samples import CATALOG
from support.servers import Server

ROOT = Path(__file__).parents[1]
SDK = ROOT / "distributions/sdk"
WITHOUT_POSIX = ROOT / "tests/support/without_posix.py"
DEV_PACKAGES = Path(sysconfig.get_path("purelib"))
# Nothing may be imported from the checkout.
CLEAN = {k: v for k, v in os.environ.items() if not k.startswith(("AMENDS_", "PYTHONPATH"))}

# The owner is not ASCII, because reading such a catalog takes one more library.
TOOLS = """
[tools.sign]
class = 5
redact = ["args.pin"]

[tools.hold_table]
class = 2
replay = "recorded"
owner = "café"

[tools.text]
class = 4
run = "{url}/undo"
delay = "1h"
"""
PRELUDE = """
import asyncio, json, os, sys, threading
from pathlib import Path
import amends

def outcome(function, *args):
    try:
        return function(*args)
    except amends.Blocked as blocked:
        return blocked.reason
"""
AGENT = """
ledger, runs, seen = amends.Ledger(agent_id="desk", prompt_version="v2"), [], {}

@ledger.tool
async def reserve(slot):
    return {"id": amends.current().idempotency_key}

@ledger.tool
def hold_table(slot):
    runs.append(slot)
    return slot

@ledger.tool
def sign(pin):
    runs.append("sign")

with ledger.call() as call:
    asyncio.run(reserve("19:00"))
    seen["undoable"] = [write["tool"] for write in call.summary()["undoable"]]
    seen["undo"] = [write["undo_state"] for write in call.undo(last=1, wait=60)]
    seen["approval"] = outcome(sign, "1234")
    seen["proposal"] = [write["tool"] for write in call.undo([ledger.propose("text", {})])]
for _ in range(2):
    with ledger.call(call.call_id, step=1):
        seen["replay"] = hold_table("20:00")
bad = amends.Ledger(prompt_version="bad")
seen["freeze"] = outcome(bad.tool(lambda: runs.append("pay"), name="pay"))
print(json.dumps(seen | {"runs": runs}))
"""
SEEN = {
    "undoable": ["reserve"],
    "undo": ["reversed"],
    "approval": "needs_approval",
    "proposal": ["text"],
    "replay": "20:00",
    "freeze": "frozen",
    "runs": ["20:00"],
}


def run(*command, cwd=None, env=CLEAN):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def install(project, name, folder, *options):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder / "dist", project)
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    python = folder / "venv/bin/python"
    wheel = folder / f"dist/{name}-{__version__}-py3-none-any.whl"
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--constraint", ROOT / "constraints.txt", *options, wheel)
    [packages] = folder.glob("venv/lib/*/site-packages")
    return SimpleNamespace(python=python, packages=packages)


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    return install(SDK, "amends_sdk", tmp_path_factory.mktemp("sdk"))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Install amends, with this environment's dependencies because they are slow to install."""
    whole = install(ROOT, "amends", tmp_path_factory.mktemp("whole"), "--no-deps", "--no-compile")
    # This adds the folder without its own .pth files, one of which leads to the checkout.
    (whole.packages / "borrowed.pth").write_text(str(DEV_PACKAGES))
    return whole


@pytest.fixture(scope="module")
def site(whole, tmp_path_factory):
    """A project in which the installed `amends serve` runs, with the version `bad` frozen."""
    installed = partial(launch_afresh, program=[whole.python.with_name("amends")])
    command, provider = Command(tmp_path_factory.mktemp("site"), installed), Provider()
    command.env = CLEAN
    try:
        command.write("amends.toml", (CATALOG + TOOLS).format(url=provider.url))
        server = Server(command)
        assert server.ask("/v1/freezes", {"matches": [{"prompt_version": "bad"}]}).status == 200
        yield SimpleNamespace(folder=command.folder, server=server)
    finally:
        command.close()
        provider.close()


@pytest.fixture
def agent(sdk, tmp_path):
    """Run a program with only amends-sdk, and return what it prints as JSON."""

    def run_agent(code, settings, *launcher, cwd=tmp_path):
        (script := tmp_path / "agent.py").write_text(PRELUDE + code)
        return json.loads(run(sdk.python, *launcher, script, cwd=cwd, env=CLEAN | settings).stdout)

    return run_agent


def test_the_sdk_installs_as_at_most_10_packages_and_30_megabytes(sdk):
    names = [package.name for package in distributions(path=[str(sdk.packages)])]
    size = sum(path.stat().st_size for path in sdk.packages.rglob("*") if path.is_file())

    assert "amends-sdk" in names
    assert len(names) <= 10, names
    assert size <= 30_000_000


def test_the_sdk_requires_only_what_the_whole_product_is_tested_with():
    sdk, whole = (tomllib.loads((p / "pyproject.toml").read_text())["project"] for p in (SDK, ROOT))
    extras = sdk["optional-dependencies"]

    assert {*sdk["dependencies"], *extras.pop("kafka")} <= set(whole["dependencies"])
    assert sdk["requires-python"] == whole["requires-python"]
    assert extras == {
        name: whole["optional-dependencies"][name] for name in ("langchain", "mcp", "openai-agents")
    }


def test_the_sdk_has_every_adapter_and_no_server(sdk):
    def modules(folder):
        return {path.name for path in (folder / "amends/adapters").glob("*.py")}

    assert modules(sdk.packages) == modules(ROOT)
    assert not (sdk.packages / "amends/server").exists()
    assert not sdk.python.with_name("amends").exists()


def test_the_whole_product_has_its_schema_and_its_console(whole, site):
    location = run(
        whole.python, "-c", "import amends; print(amends.__file__)", cwd=whole.packages.parent
    )
    cookie = site.server.sign_in().headers["Set-Cookie"].partition(";")[0]

    assert Path(location.stdout.strip()).is_relative_to(whole.packages)
    assert site.server.actions("call_id=none") == {}
    assert b"<html" in site.server.ask("/actions", token=None, Cookie=cookie).data
    assert site.server.ask("/static/base.css", token=None).status == 200


def test_without_posix_the_sdk_records_is_blocked_and_undoes_through_a_server(agent, site):
    assert agent(AGENT, site.server.settings, WITHOUT_POSIX) == SEEN


def test_the_sdk_alone_does_the_same_on_the_embedded_log(agent, site):
    assert agent(AGENT, {}, cwd=site.folder) == SEEN


def test_without_posix_an_outage_is_spooled_and_sent_later(agent, site):
    code = """
down = amends.Ledger(on_unavailable="spool", settings={"AMENDS_URL": os.environ["NOWHERE"]})
with down.call("outage"):
    down.tool(lambda: None, name="reserve")()
was_sent = down.close()
[spooled, *_] = sorted(Path(".amends/spool").glob("*.jsonl"))
threading.Timer(0.5, spooled.open().close).start()  # As if another process were reading it.
print(json.dumps([was_sent, amends.Ledger().close(), spooled.exists()]))
"""
    nowhere = {"NOWHERE": f"http://127.0.0.1:{free_port()}"}

    assert agent(code, site.server.settings | nowhere, WITHOUT_POSIX) == [False, True, False]
    [action] = eventually(lambda: site.server.actions("call_id=outage")).values()
    assert action["status"] == "committed"


def test_without_posix_a_catalog_in_a_parent_folder_is_trusted_only_at_home(agent, tmp_path):
    (tmp_path / "amends.toml").write_text("[tools.search]\nclass = 0\n")
    (jobs := tmp_path / "jobs").mkdir()
    code = """
amends.Ledger()
os.environ["HOME"] = os.getcwd()
try:
    amends.Ledger()
except amends.AmendsError as error:
    print(json.dumps(str(error)))
"""
    settings = {"HOME": str(tmp_path), "AMENDS_URL": f"http://127.0.0.1:{free_port()}"}

    assert "is not trusted" in agent(code, settings, WITHOUT_POSIX, cwd=jobs)


def test_kafka_needs_its_extra_and_the_error_says_so(agent, tmp_path):
    code = """
try:
    amends.Ledger()
    import amends.streams.log.kafka.kafka_log
    print(json.dumps("ready"))
except amends.AmendsError as error:
    print(json.dumps(str(error)))
"""
    kafka = {"AMENDS_KAFKA": f"127.0.0.1:{free_port()}"}
    (extra := tmp_path / "extra").mkdir()
    for name in ("aiokafka", "async_timeout", "cramjam", "packaging", "cryptography", "_cffi_*"):
        for installed in DEV_PACKAGES.glob(name):  # What the extra installs.
            (extra / installed.name).symlink_to(installed)

    assert "amends-sdk[kafka]" in agent(code, kafka)
    assert agent(code, kafka | {"PYTHONPATH": str(extra)}) == "ready"
