from contextlib import asynccontextmanager

import pytest

from amends.app.settings import Settings
from amends.app.wiring import open_ledger
from amends.domain.roles import Role
from support import lived_in
from support.drivers import Driver


@pytest.fixture(autouse=True)
def tools(catalog_file, provider, monkeypatch):
    catalog_file.write_text(lived_in.catalog(provider.url))
    monkeypatch.setattr("amends.domain.bounds.SWITCH_SECONDS", 0)


@pytest.fixture
def opened(tmp_path, catalog_file, prefix):
    """Open one of the test's ledgers by name. A process can open only one chDB at a time."""

    @asynccontextmanager
    async def open_(name="first", to_restore=False, **given):
        own = {"data": tmp_path / name, "catalog": catalog_file, "prefix": f"{prefix}-{name}"}
        async with open_ledger(Settings(**own | given), tuple(Role), to_restore) as ledger:
            yield Driver(ledger)

    return open_
