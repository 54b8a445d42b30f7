"""The tests of one file share a database, because opening one takes longer than a test.

Each test uses a tenant of its own.
"""

from functools import partial

import pytest
import pytest_asyncio

from amends import Ledger
from amends.app.gate.freezes import freeze
from amends.app.gate.limits import LimitRequest, set_limit
from amends.app.settings import Settings
from amends.app.wiring import open_ledger
from amends.domain.gate.controls import WriteFilter
from support.drivers import Driver

CATALOG = """
[tools.pay]
class = 3
ref = "{result.id}"
redact = ["args.card", "result.token"]

[tools.book]
class = 2

[tools.send]
class = 4
replay = "recorded"
ref = "{result.id}"

[tools.sign]
class = 5
"""


@pytest.fixture(autouse=True)
def no_uploads(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    (folder / "amends.toml").write_text(CATALOG)
    return {"AMENDS_DATA": str(folder / "data"), "AMENDS_CATALOG": str(folder / "amends.toml")}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def ledger(settings):
    async with open_ledger(Settings.from_environment(settings)) as ledger:
        yield Driver(ledger)


@pytest.fixture
def open_sdk(settings, prefix):
    return partial(Ledger, tenant_id=prefix, settings=settings)


@pytest.fixture
def sdk(open_sdk):
    with open_sdk() as sdk:
        yield sdk


@pytest.fixture
def blocking_sdk(open_sdk, settings, tmp_path):
    """An SDK whose log cannot be opened, so that it blocks every write."""
    (tmp_path / "a-file").touch()
    broken = settings | {"AMENDS_DATA": str(tmp_path / "a-file" / "data")}
    with open_sdk(on_unavailable="block", settings=broken) as sdk:
        yield sdk


@pytest_asyncio.fixture(loop_scope="module")
async def frozen(ledger, prefix):
    """Freeze the test's tenant. List this before `sdk`, so that the first write sees the freeze."""
    await freeze(ledger.ledger.gate, [WriteFilter(tenant_id=prefix)], False, True, "ana", "private")


@pytest_asyncio.fixture(loop_scope="module")
async def budget_for_one(ledger, prefix):
    limit = LimitRequest(prefix, "ana", WriteFilter(tenant_id=prefix), count=1)
    await set_limit(ledger.ledger.gate, limit)


@pytest.fixture
def approve(ledger, recorded):
    """Return a function that approves the one waiting action and returns its id."""

    async def approve():
        [action] = await recorded()
        assert action["status"] == "held"
        await ledger.judge("approve", action["action_id"])
        return action["action_id"]

    return approve


@pytest.fixture
def recorded(sdk, ledger, prefix):
    """Return a function that lists the actions so far, or one field of each."""

    async def read(field=None, *, flush=True):
        if flush:
            sdk.flush()
        return [row[field] if field else row for row in await ledger.actions(tenant_id=[prefix])]

    return read
