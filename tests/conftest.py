import compileall
import gc
import os
import shutil
import tempfile
import uuid
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from amends.app.settings import Settings
from amends.app.wiring import open_ledger
from amends.domain.roles import Role
from support import empty_database
from support.broker import broker_folder, shared_broker, stop_broker
from support.clickhouse_front import Front
from support.drivers import Command, Driver
from support.provider import Provider
from support.receiver import Receiver
from support.samples import CATALOG

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Most of a test's time on a disk is fsync, which only a power cut would miss.
if (
    Path("/dev/shm").is_dir()
    and shutil.disk_usage("/dev/shm").free > 4 * 2**30
    and not os.statvfs("/dev/shm").f_flag & os.ST_NOEXEC
):
    os.environ.setdefault("TMPDIR", "/dev/shm")
    tempfile.tempdir = None  # It is cached.

# chDB imports numpy, whose threads spin for a tenth of a second in each process.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_configure(config):
    """The main process makes a folder for what all tests share. Its workers inherit the name."""
    if not hasattr(config, "workerinput"):
        os.environ["TEST_RUN_FOLDER"] = str(folder := broker_folder())
        config.add_cleanup(lambda: stop_broker(folder))
    empty_database.install(Path(os.environ["TEST_RUN_FOLDER"]))


def pytest_sessionstart(session):
    """Under PYTHONDONTWRITEBYTECODE, each process of a test would compile amends anew."""
    for folder in ("amends", "compensators", "projections", "streams"):
        compileall.compile_dir(session.config.rootpath / folder, quiet=2)


def pytest_collection_finish():
    """Each full collection of garbage would scan all that the tests have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def broker():
    return shared_broker(Path(os.environ["TEST_RUN_FOLDER"]))


@pytest.fixture(scope="session")
def kafka(request):
    """The address of a plaintext broker, which may be one from outside."""
    return os.environ.get("AMENDS_TEST_KAFKA") or request.getfixturevalue("broker").address


@pytest.fixture(scope="session")
def front(tmp_path_factory):
    front = Front(tmp_path_factory.mktemp("clickhouse"))
    front.start()
    yield front
    front.stop()


@pytest.fixture(scope="session")
def clickhouse(front):
    return front.url


@pytest.fixture
def prefix():
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture
def provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def receiver():
    receiver = Receiver()
    yield receiver
    receiver.close()


@pytest.fixture
def catalog_file(tmp_path, provider):
    path = tmp_path / "amends.toml"
    path.write_text(CATALOG.format(url=provider.url))
    return path


@pytest.fixture
def add_tool(catalog_file, provider):
    def add(name, class_, *lines, undo="{url}/undo"):
        entry = "\n".join([f"[tools.{name}]", f"class = {class_}", f'undo = "{undo}"', *lines])
        with catalog_file.open("a") as file:
            file.write(f"\n{entry}\n".replace("{url}", provider.url))

    return add


@pytest.fixture
async def open_driver(tmp_path, catalog_file, prefix):
    """Open the test's ledger, on the embedded parts unless settings say otherwise."""
    async with AsyncExitStack() as stack:

        async def open_(**given):
            chosen = Settings(data=tmp_path / "data", catalog=catalog_file, prefix=prefix, **given)
            return Driver(await stack.enter_async_context(open_ledger(chosen, tuple(Role))))

        yield open_


@pytest.fixture
async def ledger(open_driver):
    return await open_driver()


@pytest.fixture(params=["chdb", "server"])
async def either_database(request, open_driver):
    if request.param == "chdb":
        return await open_driver()
    return await open_driver(clickhouse=request.getfixturevalue("clickhouse"))


@pytest.fixture
def amends(tmp_path, catalog_file):
    command = Command(tmp_path)
    yield command
    command.close()


@pytest.fixture
def on_kafka(amends, kafka, prefix):
    amends.env |= {"AMENDS_KAFKA": kafka, "AMENDS_PREFIX": prefix, "AMENDS_PARTITIONS": "3"}
    amends.run("status")
    return amends
