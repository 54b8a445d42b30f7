"""ClickHouse's HTTP interface in front of chDB, so that several processes can share the engine.

The engine and the client are the real ones. Only the HTTP layer between them is a stand-in.
"""

import base64
import re
import ssl
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from email import policy
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlsplit

from clickhouse_connect.driver.binding import format_str

from support.certificates import Certificates
from support.processes import eventually, free_port, kill, listening

USER, PASSWORD = "amends", "front-door-password:/@#?%41 é"
NOT_FOR_THE_ENGINE = {
    "query", "database", "query_id", "wait_end_of_query", "send_progress_in_http_headers",
    "http_headers_progress_interval_ms", "enable_http_compression", "client_protocol_version",
}  # fmt: skip
FIELD_BYTES = 128 * 1024  # A server's http_max_field_value_size.


class Front:
    """Starts and stops this module as a process, which listens with and without TLS."""

    def __init__(self, folder, profile=()):
        """`profile` lists the server's default settings, each as `name = value`."""
        self._profile = profile
        self.folder, self.port, self.tls_port = folder, free_port(), free_port()
        self.certificates = Certificates(folder / "certificates")
        self.url = f"http://{USER}:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}"

    def start(self):
        arguments = [self.folder / "data", self.port, self.tls_port, self.certificates.server]
        command = [sys.executable, "-m", __name__, *map(str, arguments), *self._profile]
        self._process = subprocess.Popen(command, cwd=Path(__file__).parent.parent)
        eventually(lambda: listening(self.port) and listening(self.tls_port))

    def stop(self):
        kill(self._process)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    session = session_is_for = None

    def do_POST(self):
        try:
            status, answer = (
                200,
                self.run(dict(parse_qsl(urlsplit(self.path).query, True)), self.body()),
            )
        except RuntimeError as error:
            status, answer = 500, str(error).encode()
        self.send_response(status)
        if status != 200:
            code = re.match(rb"Code: (\d+)", answer)
            self.send_header("X-ClickHouse-Exception-Code", int(code[1]) if code else 1)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST

    def body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        else:
            body = b""
            while size := int(self.rfile.readline() or hung_up(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        return decompress(body, self.headers["Content-Encoding"])

    def run(self, fields, body):
        if (
            self.headers["Authorization"]
            != f"Basic {base64.b64encode(f'{USER}:{PASSWORD}'.encode()).decode()}"
        ):
            raise RuntimeError("Code: 516. DB::Exception: Authentication failed.")
        if (kind := self.headers["Content-Type"] or "").startswith("multipart/"):
            form = BytesParser(policy=policy.HTTP).parsebytes(
                f"Content-Type: {kind}\r\n\r\n".encode() + body
            )
            for part in form.iter_parts():
                name = part.get_param("name", header="content-disposition")
                fields[name] = part.get_payload(decode=True).decode()
            body = b""
        if any(len(value.encode()) > FIELD_BYTES for value in fields.values()):
            raise RuntimeError(
                "Code: 1000. DB::Exception: HTML Form Exception: Field value too long."
            )
        statement = b"\n".join(filter(None, [fields.get("query", "").encode(), body]))
        parameters = {k[6:]: v for k, v in fields.items() if k.startswith("param_")}
        settings = sys.argv[5:] + [
            f"{name} = {format_str(value)}"
            for name, value in fields.items()
            if name not in NOT_FOR_THE_ENGINE and not name.startswith("param_")
        ]

        engine = self.engine(fields.get("database"), settings)
        with ExitStack() as stack:
            if insert := re.match(rb"(INSERT INTO .*?) FORMAT Native\n", statement):
                rows = stack.enter_context(tempfile.NamedTemporaryFile())
                rows.write(statement[insert.end() :])
                rows.flush()
                statement = insert[1] + f" FROM INFILE '{rows.name}' FORMAT Native".encode()
            return (
                engine.query(statement.decode(), "TabSeparated", params=parameters).bytes() or b""
            )

    def engine(self, database, settings):
        """Return a session. A new one is slow, so it is reused while its settings stay the same."""
        if self.session_is_for != (database, settings):
            self.end_session()
            self.session = chdb.connect(sys.argv[1])
            if database:
                self.session.query(f"USE `{database}`")
            if settings:
                self.session.query(f"SET {', '.join(settings)}")
            self.session_is_for = database, settings
        return self.session

    def end_session(self):
        if self.session:
            self.session.close()
        self.session = self.session_is_for = None

    def finish(self):
        self.end_session()
        super().finish()

    def log_message(self, *args):
        pass


class PlainServer(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, address):
        # A killed client causes a ConnectionError.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)


class TlsServer(PlainServer):
    def __init__(self, address, handler, certificate):
        super().__init__(address, handler)
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(certificate)

    def finish_request(self, request, client_address):
        # Tests make handshakes fail on purpose.
        with suppress(OSError), self._tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)


def hung_up():
    raise ConnectionResetError


def decompress(body, encoding):
    if encoding != "lz4":
        assert not encoding, encoding
        return body
    plain = b""
    while body:  # The client compresses each block as a frame of its own.
        frame = lz4.frame.LZ4FrameDecompressor()
        plain += frame.decompress(body)
        body = frame.unused_data
    return plain


if __name__ == "__main__":
    import chdb
    import lz4.frame

    keeps_the_engine_open = chdb.connect(sys.argv[1])
    secure = TlsServer(("127.0.0.1", int(sys.argv[3])), Handler, sys.argv[4])
    threading.Thread(target=secure.serve_forever, daemon=True).start()
    PlainServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
