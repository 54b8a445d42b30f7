"""A site is one ledger under test, with its server, its agents and its bank."""

import json
import time
from contextlib import ExitStack

import urllib3

from chaos.agents import Agents
from chaos.bank import Bank
from chaos.judge import UNDONE, Evidence
from chaos.supervisor import Service
from support.drivers import Command
from support.processes import eventually, free_port
from support.servers import ADMIN

TIMEOUT = 600  # In seconds. Only a run that has failed waits this long.
_PROBE_AGAIN_SECONDS = 30
_ROWS_AT_ONCE = 300_000
_ROUTES = {"sql": "/v1/sql", "rejects": "/v1/calls/rejects"}


class Site(ExitStack):
    """A context manager whose exit ends every process that the site has started."""

    def __init__(self, folder, seed):
        super().__init__()
        folder.mkdir(parents=True)
        self.bank, self.command, self.services = Bank(seed), Command(folder), {}
        self.agents = Agents(seed, self.bank)
        self.callback(self.bank.close)
        self.callback(self.command.close)
        self.command.write("amends.toml", self.bank.catalog)
        self.command.env |= {"AMENDS_TOKEN": ADMIN, "OPENBLAS_NUM_THREADS": "1"}
        self.is_closed, self._undone = False, None
        self._port = free_port()
        self._pool = urllib3.PoolManager(maxsize=16, retries=False, timeout=120)

    def __exit__(self, *failure):
        self.is_closed = True
        return super().__exit__(*failure)

    def supervise(self, name, *arguments, command=None):
        self.services[name] = service = Service(command or self.command, *arguments)
        self.callback(service.close)

    def serve(self, *options):
        self.supervise("server", "serve", "--port", self._port, *options)

    def wait_until_up(self):
        eventually(lambda: all(each.is_up() for each in self.services.values()), TIMEOUT)

    def post(self, path, body):
        """Return the server's status and answer. The status is 0 if there was no answer."""
        assert not self.is_closed
        url, headers = f"http://127.0.0.1:{self._port}{path}", {"Authorization": f"Bearer {ADMIN}"}
        try:
            answer = self._pool.request("POST", url, body=body, headers=headers)
        except urllib3.exceptions.HTTPError as error:
            return 0, {"error": str(error)}
        assert answer.status in (200, 503), (answer.status, answer.data)
        return answer.status, answer.json()

    def offer(self, batch):
        """Send a batch once. Return why it was not acknowledged, or None."""
        status, answer = self.post("/v1/events", b"\n".join(batch.lines))
        if status != 200:
            return answer["error"]
        self.agents.acknowledge(batch)
        return None

    def deliver(self, batch):
        eventually(lambda: not self.offer(batch) or time.sleep(0.3), TIMEOUT)

    def time_to_recover(self):
        """Return the seconds until a probe has passed through every role.

        A probe has passed once the bank has refunded a new action, and the ledger has flagged a new
        dependant of an undone action as an orphan.
        """
        began, probes = time.monotonic(), {}

        def one_is_through():
            # Send more probes, as one whose worker is killed twice before the call ends `unknown`.
            if time.monotonic() >= began + len(probes) * _PROBE_AGAIN_SECONDS:
                name, probes[name], batch = self.agents.probe(self._undone)
                self.deliver(batch)
            time.sleep(0.2)
            self.attend()
            for name in probes.keys() & self.bank.refunds.keys():
                orphan = f"action_id = '{probes[name]}' AND state = 'orphaned'"
                if self.peek(f"SELECT 1 FROM decisions WHERE {orphan}"):
                    return name
                time.sleep(0.5)
            return None

        through = eventually(one_is_through, TIMEOUT)
        self._undone = self._undone or through
        return time.monotonic() - began

    def attend(self):
        """Do what the ledger asks of its operator."""

    def peek(self, query):
        """Return a query's rows, however stale they are, or None if there is no answer."""
        return self._call("sql", query=query).get("rows")

    def settle(self):
        """Wait until the roles have seen all of the log, and no undo is under way."""
        pending = (
            "SELECT 1 FROM decisions GROUP BY action_id "
            "HAVING argMax(state, (seq, -offset)) IN ('requested', 'running') LIMIT 1"
        )
        deadline = time.monotonic() + TIMEOUT
        while self._fresh("sql", query=pending)["rows"] and time.monotonic() < deadline:
            time.sleep(1)

    def evidence(self):
        agents, states = self.agents, {}
        pages = len(agents.sent.actions) // _ROWS_AT_ONCE + 1
        for page in range(pages):
            share = f"cityHash64(action_id) % {pages} = {page}"
            states |= self._rows(f"SELECT action_id, undo_state FROM agent_actions WHERE {share}")
        rejects = self._fresh("rejects", limit=100_000)["rejects"]
        return Evidence(
            agents.sent,
            agents.acknowledged,
            agents.causes,
            dict(self.bank.refunds),
            states,
            self._first_decided(["running"]),
            self._first_decided(list(UNDONE)),
            {json.loads(reject["raw"]).get("action_id") for reject in rejects},
        )

    def _first_decided(self, states):
        seconds = "toUnixTimestamp64Milli(min(received)) / 1000"
        query = f"SELECT action_id, {seconds} FROM decisions WHERE state IN {states} GROUP BY 1"
        return dict(self._rows(query))

    def _rows(self, query):
        return self._fresh("sql", query=query)["rows"]

    def _fresh(self, use_case, **arguments):
        def ask():
            self.attend()
            answer = self._call(use_case, **arguments)
            return "as_of" in answer and not answer["as_of"]["behind"] and answer

        return eventually(ask, TIMEOUT)

    def _call(self, use_case, **arguments):
        return self.post(_ROUTES[use_case], json.dumps(arguments).encode())[1]
