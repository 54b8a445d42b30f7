"""Runs a use case on a server."""

import secrets
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlencode, urlsplit

from pydantic import TypeAdapter, ValidationError

from amends.app import local_socket
from amends.app.ingest import file_import
from amends.app.settings import Settings
from amends.app.use_cases import USE_CASES
from amends.domain import bounds
from amends.domain.access.tokens import Right
from amends.domain.catalog.shared_catalog import is_from_file
from amends.domain.errors import AmendsError, Misuse, OutcomeUnknown, Unavailable, quoted
from amends.domain.values import exact_json

_CHECK_FIRST = "It may have been done: check before you try again."


class Remote:
    """A client of the server at AMENDS_URL, or else of the server that uses this data folder."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._name = settings.url or f"The server on {settings.data}"

    def call(self, run: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        use_case = USE_CASES[run]
        request = use_case.encode_request(*arguments, **keywords)

        is_dry_run = not all(getattr(argument, "for_real", True) for argument in arguments)
        is_write = use_case.right is not Right.READ and not is_dry_run
        # The use cases with a `wait` parameter are those that can call a compensator.
        headers = self._headers("application/json", needs_catalog="wait" in request)

        def post_page(**changes: int) -> Any:
            body = exact_json.dumps(request | changes)
            return self._post(use_case.call_path, body, use_case.answer_type, is_write, headers)

        if (wanted := request.get("limit", 0)) <= bounds.LISTED_ACTIONS:
            return post_page()
        answer = post_page(limit=bounds.LISTED_ACTIONS)
        rows = answer[list_key := use_case.rows_key]
        while answer["next"] and len(rows) < wanted:
            size = min(wanted - len(rows), bounds.LISTED_ACTIONS)
            page = post_page(limit=size, offset=answer["next"])
            rows += page[list_key]
            answer["next"] = page["next"]
        return answer

    def import_files(
        self, names: Sequence[str], defaults: Mapping[str, str], progress: Callable[[int], None]
    ) -> file_import.Imported:
        """Upload the files unparsed, because the server's catalog decides how they are read."""
        file_import.check_files(names)
        sent = 0

        def chunks(name: str) -> Iterator[bytes]:
            nonlocal sent
            with file_import.open_input(name) as file:
                while chunk := file.read1(bounds.MB):
                    yield chunk
                    progress(sent := sent + len(chunk))

        answers: list[file_import.Imported] = []
        headers = self._headers("application/octet-stream", needs_catalog=True)
        query = {"batch": secrets.token_hex(8), "set": list(map("=".join, defaults.items()))}
        for name in names:
            encoded = urlencode({"name": name} | query, doseq=True, errors="backslashreplace")
            path = f"/v1/imports?{encoded}"
            try:
                answers.append(self._post(path, chunks(name), file_import.Imported, True, headers))
            except AmendsError as error:
                if answers:
                    raise OutcomeUnknown(f"The files before {name} are loaded. {error}") from None
                raise
        return {
            "accepted": sum(answer["accepted"] for answer in answers),
            "rejected": sum(answer["rejected"] for answer in answers),
            "first_rejects": [reject for answer in answers for reject in answer["first_rejects"]],
            "as_of": answers[-1]["as_of"],
        }

    def _headers(self, media_type: str, needs_catalog: bool) -> dict[str, str]:
        """Send a local server the catalog's digest, so that it refuses if its catalog differs."""
        settings, headers = self._settings, {"Content-Type": media_type}
        if settings.url and settings.token:
            headers["Authorization"] = f"Bearer {settings.token}"
        if needs_catalog and not settings.url and is_from_file(catalog := settings.load_catalog()):
            headers[local_socket.CATALOG_HEADER] = catalog.digest
        return headers

    def _post(
        self,
        path: str,
        body: bytes | Iterable[bytes],
        answer_type: Any,
        is_write: bool,
        headers: Mapping[str, str],
    ) -> Any:
        """Post without retrying, because a repeated undo could match different actions."""
        url = urlsplit(self._settings.url or "")
        with closing(self._connect()) as connection:
            try:
                with suppress(BrokenPipeError, ConnectionResetError):  # The reply may say why.
                    connection.request("POST", url.path.rstrip("/") + path, body, headers)
                reply = connection.getresponse()
                status, data = reply.status, reply.read()
            except (OSError, HTTPException) as error:
                raise self._no_answer_error(f"did not answer ({error})", is_write) from None
        answer = None
        with suppress(ValueError, RecursionError, ValidationError):
            answer = exact_json.loads(data.decode())
            if status == 200:
                return TypeAdapter(answer_type).validate_python(answer)
        message = answer.get("error") if isinstance(answer, dict) else None
        if status == 503 and message:
            raise OutcomeUnknown(f"{message} {_CHECK_FIRST}") if is_write else Unavailable(message)
        if status >= 500 or not isinstance(message, str):
            problem = f"answered {status}, {message or quoted(data)}"
            raise self._no_answer_error(problem, is_write and not 300 <= status < 500)
        if status == 401:
            raise Misuse(f"{self._name} refused AMENDS_TOKEN. {message}")
        raise Misuse(message) if status == 400 else AmendsError(message)

    def _no_answer_error(self, problem: str, may_have_run: bool) -> AmendsError:
        if not may_have_run:
            return Unavailable(f"{self._name} {problem}. Check AMENDS_URL.")
        return OutcomeUnknown(f"{self._name} {problem}. {_CHECK_FIRST}")

    def _connect(self) -> HTTPConnection:
        url = urlsplit(self._settings.url or "http://localhost")
        connection_class = HTTPSConnection if url.scheme == "https" else HTTPConnection
        connection = connection_class(url.netloc, timeout=bounds.CONNECT_SECONDS)
        try:
            if self._settings.url:
                connection.connect()
                connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            elif local := local_socket.connect(self._settings):
                connection.sock = local
            else:
                raise ConnectionRefusedError("it has stopped")
        except OSError as error:
            raise Unavailable(
                f"{self._name} does not answer ({error}). Nothing was changed. Check AMENDS_URL."
            ) from None
        connection.sock.settimeout(None)  # An undo takes as long as its providers do.
        return connection
