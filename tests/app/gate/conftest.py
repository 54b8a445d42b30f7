"""Most of these tests need only the log. The others share a database, with a tenant each."""

import asyncio
import socket
import uuid
from contextlib import AsyncExitStack, ExitStack, closing
from functools import cached_property

import pytest

from amends import Blocked, Ledger
from amends.app.gate import freezes, limits
from amends.app.settings import Settings
from amends.app.wiring import open_gate, open_ledger
from amends.domain.gate.controls import WriteFilter
from amends.domain.gate.write_checks import GateSummary
from amends.domain.offsets import Partition, Span
from amends.domain.roles import Role
from support.drivers import Command, Driver
from support.processes import eventually
from support.provider import Provider
from support.servers import Server

CATALOG = """
[tools.search]
class = 0

[tools.reserve]
class = 2
undo = "{url}/undo"

[tools.book]
class = 2
undo = "{url}/undo"
window = "1h"

[tools.print_ticket]
class = 2

[tools.pay]
class = 3
undo = "{url}/undo"
amount = "{args.amount}"
currency = "{args.currency}"
window = "30d"

[tools.sms]
class = 4

[tools.sign]
class = 5

[tools.wire]
class = 3
undo = "{url}/undo"
approval = true
amount = "{args.amount}"
currency = "USD"
redact = ["args.iban"]

[tools.issue]
class = 2
undo = "{url}/undo"
replay = "recorded"
"""


class Agent:
    """An SDK whose tools only record that they ran."""

    def __init__(self, sdk):
        self.sdk, self.ran = sdk, []

    def do(self, tool, raises=None, **args):
        """Run a tool, and return its action's id."""
        with self.sdk.action(tool, args) as action:
            self.ran.append(action.action_id)
            # Read the key, like a tool that passes it to its provider.
            assert action.idempotency_key
            if raises:
                raise raises
        return action.action_id

    def tries(self, tool, **args):
        """Run a tool, and return the reason why it was blocked, or "ran"."""
        try:
            self.do(tool, **args)
        except Blocked as blocked:
            return blocked.reason
        return "ran"

    def pays(self, amount, currency="USD"):
        return self.tries("pay", amount=amount, currency=currency)

    def blocked(self, tool, **args):
        with pytest.raises(Blocked) as caught:
            self.do(tool, **args)
        return caught.value


class Site:
    """One ledger, as its operator uses it. The database is opened when it is first needed."""

    def __init__(self, folder, url="http://127.0.0.1:9"):
        self.folder, self.catalog, self.tenant = folder, folder / "amends.toml", None
        self.catalog.write_text(CATALOG.replace("{url}", url))
        self.env = {"AMENDS_DATA": str(folder / ".amends"), "AMENDS_CATALOG": str(self.catalog)}
        self.agents, self._stack, self._runner = ExitStack(), AsyncExitStack(), asyncio.Runner()
        self.run = self._runner.run

    @cached_property
    def gate(self):
        settings = Settings.from_environment(self.env)
        return self._open(open_gate(settings, settings.load_catalog()))

    @cached_property
    def driver(self):
        return Driver(self._open(open_ledger(Settings.from_environment(self.env), tuple(Role))))

    def _open(self, opening):
        return self.run(self._stack.enter_async_context(opening))

    def hang_up(self):
        self.agents.close()
        self.run(self._stack.aclose())
        for name in ("gate", "driver"):
            vars(self).pop(name, None)

    def close(self):
        self.hang_up()
        self._runner.close()

    def agent(self, settings=None, **options):
        own = {"agent_id": "desk", "prompt_version": "v2", "tenant_id": self.tenant}
        sdk = Ledger(settings=self.env | (settings or {}), **own | options)
        return Agent(self.agents.enter_context(sdk))

    def freeze(self, by="ana", note=None, frozen=True, executor=False, **fields):
        matches = [self._match(fields)]
        return self.run(freezes.freeze(self.gate, matches, executor, frozen, by, note))["freezes"]

    def unfreeze(self, **fields):
        return self.freeze(frozen=False, **fields)

    def limit(self, name="cap", count=None, amount=None, currency="USD", per=None, **fields):
        money = {} if amount is None else {"amount": amount, "currency": currency}
        asked = limits.LimitRequest(
            self._named(name), "ana", self._match(fields), count=count, per=per, **money
        )
        return self._one(name, self.run(limits.set_limit(self.gate, asked)))

    def remove_limit(self, name="cap"):
        return self.run(limits.remove_limit(self.gate, self._named(name), "ana"))["limits"]

    def used(self, name="cap"):
        """Return how much of a limit is used, from the log alone."""
        rules = self.run(self.gate.controls_log.current()).rules
        [budget] = [each.budget for each in rules.limits if each.name == self._named(name)]
        self.run(self.gate.follow())
        return self.run(self.gate.reservations.used([budget]))[0]

    def listed(self, name="cap"):
        """Return a limit as `amends limit list` shows it, once the ledger has caught up."""
        return self._one(name, self.run(limits.list_limits(self.driver.ledger)))

    def logged(self, topic):
        async def read(log, partition):
            span = Span(partition, 0, (await log.ends())[partition])
            return [record.value async for batch in log.read(span) for record in batch.records]

        return self.run(read(self.gate.log, Partition(topic)))

    def actions(self):
        return {row["action_id"]: row for row in self.run(self.driver.actions(**self._own))}

    def queue(self):
        return self.run(self.driver.queue(**self._own))

    def judge(self, verdict, *ids, **options):
        return self.run(self.driver.judge(verdict, *ids, **options))

    def undo(self, *ids):
        return self.run(self.driver.undo(*ids))

    def ingest(self, *events):
        """Send events for the test's tenant, and wait until the ledger has processed them."""
        self.run(self.driver.settle(*(each | {"tenant_id": self.tenant} for each in events)))

    @property
    def _own(self):
        return {"tenant_id": [self.tenant]} if self.tenant else {}

    def _match(self, fields):
        return WriteFilter(**{"tenant_id": self.tenant} | fields)

    def _named(self, name):
        return f"{name}-{self.tenant}" if self.tenant else name

    def _one(self, name, answer):
        return next(each for each in answer["limits"] if each["name"] == self._named(name))


class ServedSite(Site):
    """A site whose agents go through a server, with a token for the test's tenant."""

    def agent(self, settings=None, **options):
        token = self.server.token(uuid.uuid4().hex, "agent", self.tenant)
        rules = self.run(self.gate.controls_log.current()).rules.within([self.tenant])
        summary = GateSummary.of(rules, Settings.from_environment(self.env).load_catalog())
        expected = summary.model_dump(mode="json", exclude={"ledger_id", "default_tenant"})
        # The server caches the controls for a moment.
        eventually(
            lambda: self.server.ask("/v1/gate", token=token).json().items() >= expected.items()
        )
        through = {"AMENDS_URL": self.server.url, "AMENDS_TOKEN": token}
        own = {"AMENDS_DATA": str(self.folder / "agent")}
        return super().agent(through | own | (settings or {}), **options)


@pytest.fixture
def site(tmp_path):
    """An empty site for this test alone."""
    with closing(Site(tmp_path)) as site:
        yield site


@pytest.fixture(scope="module")
def module_site(tmp_path_factory):
    with (
        closing(Provider()) as provider,
        closing(Site(tmp_path_factory.mktemp("gate"), provider.url)) as site,
    ):
        site.provider = provider
        yield site


@pytest.fixture(scope="session")
def session_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gate-server")
    with (
        closing(Provider()) as provider,
        closing(ServedSite(folder, provider.url)) as site,
        closing(Command(folder)) as command,
    ):
        site.provider, site.server = provider, Server(command)
        yield site
        assert "Traceback" not in site.server.process.output()


def for_a_new_tenant(site):
    site.tenant = uuid.uuid4().hex[:10]
    with site.agents:
        yield site


@pytest.fixture
def shared(module_site):
    """A site that tests share, with its database open. Each test gets a new tenant."""
    yield from for_a_new_tenant(module_site)


@pytest.fixture
def served(session_server):
    yield from for_a_new_tenant(session_server)


@pytest.fixture
def dead_url():
    """The URL of a port that is bound here, so that nothing listens on it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
