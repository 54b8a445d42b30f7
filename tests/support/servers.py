"""`amends serve` as a real process, and a plain client for it."""

import json
import re
from urllib.parse import urlencode

import urllib3

from support.drivers import labels
from support.processes import eventually

ADMIN = "the-admins-token-for-these-tests"


class Server:
    def __init__(self, command, *options, port=0, token=ADMIN, **pool):
        before = command.env
        command.env = before | ({"AMENDS_TOKEN": token} if token else {})
        self.process = command.start("serve", "--port", port, *options)
        command.env = before
        self.url = eventually(self._announced)[1]
        self.port = int(self.url.rpartition(":")[2])
        self._pool = urllib3.PoolManager(maxsize=16, retries=False, timeout=90, **pool)
        assert self.ask("/readyz", token=None).status == 200

    def _announced(self):
        assert self.process.poll() is None, self.process.output()
        return re.search(r"Listening on (\S+)\n", self.process.output())

    def ask(self, path, body=None, token=ADMIN, method=None, **headers):
        """Send a GET, or a POST if there is a body. Write header names with underscores."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        method = method or ("GET" if body is None else "POST")
        return self._pool.request(method, self.url + path, body=data, headers=headers)

    def token(self, name, role, *tenants):
        wanted = {"name": name, "role": role, "tenants": tenants}
        return self.ask("/v1/tokens", wanted).json()["token"]

    def sign_in(self, token=ADMIN, then="/", **headers):
        form = urlencode({"token": token, "then": then}).encode()
        return self.ask("/sign-in", form, None, **headers)

    def states(self, query="", token=ADMIN):
        return labels(self.actions(query, token).values())

    def actions(self, query="", token=ADMIN):
        answer = self.ask(f"/v1/actions?limit=100000&{query}", token=token)
        assert answer.status == 200, answer.data
        return {row["action_id"]: row for row in answer.json()["actions"]}

    def hang_up(self):
        """Drop the client's connections. No request can be sent afterwards."""
        self._pool = None

    @property
    def settings(self):
        return {"AMENDS_URL": self.url, "AMENDS_TOKEN": ADMIN}
