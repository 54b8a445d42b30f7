"""The HTTP server and the scripted faults that the stand-ins for Stripe and Twilio share."""

import json
import threading
from collections import defaultdict, deque
from copy import deepcopy
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlsplit

from support.provider import LOSE_REPLY, Hang

DROP = "drop the connection, with no effect"


@dataclass(frozen=True)
class Crash:
    """A fault: the operation itself answers 500. Stripe stores that answer under the key."""

    took_effect: bool


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    form: dict
    headers: Message


class Rejection(Exception):
    """Ends an operation with `(status, body)`."""


class StandIn:
    """`script[operation]` lists the faults of that operation's next requests, one for each.

    A fault is one of:
    - a status, or `(status, headers)`: a gateway's answer, with no effect and nothing stored;
    - `DROP`, `LOSE_REPLY`, a `Hang` or a `Crash`;
    - a function, which runs just before the request does; or None, for no fault.
    """

    def __init__(self):
        self.script = defaultdict(deque)
        self.requests = defaultdict(list)
        self._lock = threading.RLock()
        self._numbers = count(1)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def serve(self, request):
        """Return `(status, body, headers)`, or None to hang up."""
        operation = self._operation(request)
        with self._lock:
            self.requests[operation].append(request)
            fault = self.script[operation].popleft() if self.script[operation] else None
        if fault == DROP:
            return None
        if isinstance(fault, int | tuple):
            status, headers = fault if isinstance(fault, tuple) else (fault, {})
            return status, self._error(status, "The request was not served."), headers
        if callable(fault):
            fault()
        status, body = self._answer(operation, request, fault)
        return None if fault == LOSE_REPLY else (status, body, {})

    def _answer(self, operation, request, fault):
        crashed = 500, self._error(500, "Something went wrong.")
        if fault == Crash(took_effect=False):
            return crashed
        try:
            with self._lock:
                answer = deepcopy(getattr(self, f"_{operation}")(request))
        except Rejection as rejection:
            answer = rejection.args
        if isinstance(fault, Hang):
            fault.reached.set()
            fault.release.wait(120)
        return crashed if isinstance(fault, Crash) else answer

    def _reject(self, status, message, code=None):
        raise Rejection(status, self._error(status, message, code))


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        form = dict(parse_qsl(sent or url.query, keep_blank_values=True))
        answer = self.server.stand_in.serve(Request(self.command, url.path, form, self.headers))
        if answer is None:
            return
        status, body, headers = answer
        data = json.dumps(body).encode()
        try:
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)
        except ConnectionError:
            pass  # The caller gave up, or was killed.

    do_POST = do_GET

    def log_message(self, *args):
        pass
