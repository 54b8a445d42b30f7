"""A stand-in payment provider. It records what it has undone, and honours idempotency keys."""

import json
import threading
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hang:
    """A scripted answer: the call takes effect and sets `reached`, then waits for `release`."""

    def __init__(self, answer=200):
        self.answer = answer
        self.reached, self.release = threading.Event(), threading.Event()


LOSE_REPLY = "take effect, then drop the connection"


class Provider:
    """An HTTP compensator that succeeds, unless a test has scripted other answers.

    `script[action_id]` lists the answers to that action's next calls. Each is a status, `(status,
    body)`, `(status, body, headers)`, `LOSE_REPLY` or a `Hang`. `inspections[action_id]` does the
    same for `/inspect`.
    """

    def __init__(self):
        self.calls = []
        self.script = defaultdict(list)
        self.inspections = defaultdict(list)
        self._effects = {}
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @property
    def called(self):
        return [call["action"]["action_id"] for call in self.calls]

    @property
    def undone(self):
        """Count how often each action was really undone. Calls with the same key count once."""
        return Counter(self._effects.values())

    def keys(self, name):
        return [call["key"] for call in self.calls if call["action"]["action_id"] == name]

    def answer(self, path, call):
        name = call["action"]["action_id"]
        if path == "/inspect":
            return (
                self.inspections[name].pop(0)
                if self.inspections[name]
                else (200, {"undone": name in self.undone})
            )
        self.calls.append(call)
        answer = self.script[name].pop(0) if self.script[name] else 200
        if answer in (200, LOSE_REPLY) or isinstance(answer, Hang):
            self._effects[call["key"]] = name
        if isinstance(answer, Hang):
            answer.reached.set()
            answer.release.wait(120)
            return answer.answer
        return answer


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, address):
        """Print nothing, because tests kill callers in the middle of a request."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        call = json.loads(raw) | {"raw": raw, "headers": dict(self.headers)}
        answer = self.server.provider.answer(self.path, call)
        if answer == LOSE_REPLY:
            return
        status, body, headers = (*answer, {})[:3] if isinstance(answer, tuple) else (answer, {}, {})
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass
