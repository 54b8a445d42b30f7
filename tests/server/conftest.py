import uuid
from contextlib import closing

import pytest

from amends.server import console
from support.drivers import Command
from support.oidc import OidcProvider
from support.processes import free_port
from support.provider import Provider
from support.samples import CATALOG
from support.servers import Server

BOOK = '[tools.book]\nclass = 2\nref = "{result.id}"\n'


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server shared by the tests that do not change its setup. Each uses a tenant of its own."""
    command, provider = Command(tmp_path_factory.mktemp("server")), Provider()
    command.write("amends.toml", CATALOG.format(url=provider.url) + BOOK)
    try:
        running = Server(command)
        running.command, running.provider = command, provider
        yield running
        assert "Traceback" not in running.process.output()
    finally:
        command.close()
        provider.close()


@pytest.fixture(scope="session")
def oidc():
    with closing(OidcProvider()) as provider:
        yield provider


@pytest.fixture(scope="session")
def sso_server(tmp_path_factory, oidc):
    """A shared server with single sign-on, whose log is checked for the client's secret."""
    with closing(Command(tmp_path_factory.mktemp("sso"))) as command:
        port = free_port()
        command.write("amends.toml", "[tools.print_ticket]\nclass = 2\n")
        command.env |= oidc.register(f"http://127.0.0.1:{port}") | {"AMENDS_LOG_LEVEL": "debug"}
        running = Server(command, port=port)
        running.command = command
        yield running
        assert "Traceback" not in running.process.output()
        assert command.env["AMENDS_OIDC_CLIENT_SECRET"] not in running.process.output()


@pytest.fixture
def tenant():
    return uuid.uuid4().hex[:10]


@pytest.fixture
def every_route(server):
    """Return the method and path of every route, in the API's schema and in the console."""
    schema = server.ask("/openapi.json").json()["paths"]
    pages = [route for route in console.routes(*[None] * 4) if hasattr(route, "methods")]
    return {(method.upper(), path) for path in schema for method in schema[path]} | {
        (method, route.path) for route in pages for method in route.methods - {"HEAD"}
    }
