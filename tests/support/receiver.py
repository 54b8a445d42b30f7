"""A local receiver of webhooks, which records every request."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

HANG = "answer only once the receiver is closed"


class Post(NamedTuple):
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


class Receiver:
    """`script` lists the next answers, each a status or `HANG`. After those, the answer is 200."""

    def __init__(self):
        self.posts, self.script, self.closed = [], [], threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.receiver = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/hooks/the-secret-part"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server.receiver
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        answer = receiver.script.pop(0) if receiver.script else 200
        receiver.posts.append(Post(self.path, dict(self.headers), raw))
        if answer == HANG:
            receiver.closed.wait(120)
            return
        body = f"about {receiver.url}".encode()
        self.send_response(answer)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass
