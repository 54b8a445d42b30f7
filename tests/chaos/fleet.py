"""The ledger at scale: three brokers, a database over HTTP, a server, and two of each worker."""

import clickhouse_connect
from clickhouse_connect.driver.exceptions import ClickHouseError

from chaos.sites import Site
from support.clickhouse_front import Front
from support.cluster import own_cluster
from support.drivers import Command

PREFIX = "chaos"
# The roles of each kind of worker. Two processes run each kind, each with its own state store.
PAIRS = {"decider": ("projector", "decider"), "compensator": ("compensator",)}
# One thread, since on a busy machine switching threads costs more than these queries do.
_SMALL_SERVER = ("max_threads = 1", "local_filesystem_read_method = 'pread'")


def pair(kind):
    return [f"{kind}-1", f"{kind}-2"]


class Fleet(Site):
    def start(self):
        folder = self.command.folder
        self.database = Front(folder / "clickhouse", _SMALL_SERVER)
        self.callback(self.database.stop)
        self.database.start()
        self.cluster = self.enter_context(own_cluster(folder))
        self.command.env |= {
            "AMENDS_KAFKA": self.cluster.address,
            "AMENDS_CLICKHOUSE": self.database.url,
            "AMENDS_PREFIX": PREFIX,
            "AMENDS_PARTITIONS": "2",
        }
        # All at once, so that they race to create the topics and the tables.
        self.serve("--no-workers")
        for kind, roles in PAIRS.items():
            for name in pair(kind):
                options = (f"--role={role}" for role in roles)
                self.supervise(name, "worker", *options, command=self._machine(name))
        self.wait_until_up()
        self._client = clickhouse_connect.get_client(
            dsn=self.database.url, database=PREFIX, autogenerate_session_id=False
        )

    def data_of(self, name):
        return self.command.folder / name / "data"

    def _machine(self, name):
        """Return a command with a folder that no other worker uses."""
        (folder := self.command.folder / name).mkdir()
        command = Command(folder)
        self.callback(command.close)
        command.write("amends.toml", self.bank.catalog)
        command.env = self.command.env | {"AMENDS_DATA": str(self.data_of(name))}
        return command

    def peek(self, query):
        """Query the database directly, because the server would first wait for a fresh answer."""
        try:
            return self._client.query(query).result_rows
        except ClickHouseError:
            return None
