import uuid

import pytest

from support.drivers import Command
from support.samples import CATALOG
from support.servers import Server

BOOK = '[tools.book]\nclass = 2\nref = "{result.id}"\n'


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One for all tests that only ask it things. Each keeps to a tenant of its own."""
    command = Command(tmp_path_factory.mktemp("server"))
    command.write("amends.toml", CATALOG.format(url="http://127.0.0.1:9") + BOOK)
    try:
        running = Server(command)
        running.command = command
        yield running
        assert "Traceback" not in running.process.output()
    finally:
        command.close()


@pytest.fixture
def tenant():
    return uuid.uuid4().hex[:10]
