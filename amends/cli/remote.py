"""Runs a use case on a server."""

import http.client
import secrets
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any
from urllib.parse import urlencode, urlsplit

from pydantic import TypeAdapter, ValidationError

from amends.app import local_socket
from amends.app.ingest import file_import
from amends.app.settings import Settings
from amends.app.use_cases import USE_CASES
from amends.domain import bounds
from amends.domain.access.tokens import Right
from amends.domain.catalog.shared_catalog import is_own
from amends.domain.errors import AmendsError, Misuse, Unanswered, Unavailable, quoted
from amends.domain.values import exact_json

_LOOK_FIRST = "It may have been done: look before you ask again."


class Remote:
    """The server at AMENDS_URL, or else the one on this data."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._name = settings.url or f"The server on {settings.data}"

    def call(self, run: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        use_case = USE_CASES[run]
        request = use_case.written(*arguments, **named)

        is_dry_run = not all(getattr(each, "for_real", True) for each in arguments)
        changes_things = use_case.right is not Right.READ and not is_dry_run
        # Those that can wait are those that can lead to a compensator's call.
        headers = self._headers("application/json", needs_catalog="wait" in request)

        def ask(**changes: int) -> Any:
            body = exact_json.dumps(request | changes)
            return self._post(use_case.call_path, body, use_case.read, changes_things, headers)

        if (wanted := request.get("limit", 0)) <= bounds.LISTED_ACTIONS:
            return ask()
        answer = ask(limit=bounds.LISTED_ACTIONS)
        rows = answer[member := use_case.listed]
        while answer["next"] and len(rows) < wanted:
            page = ask(limit=min(wanted - len(rows), bounds.LISTED_ACTIONS), offset=answer["next"])
            rows += page[member]
            answer["next"] = page["next"]
        return answer

    def import_files(
        self, names: Sequence[str], defaults: Mapping[str, str], progress: Callable[[int], None]
    ) -> file_import.Imported:
        """The server reads them, since its catalog says how."""
        file_import.check_files(names)
        sent = 0

        def pieces(name: str) -> Iterator[bytes]:
            nonlocal sent
            with file_import.opened(name) as file:
                while piece := file.read1(bounds.MB):
                    yield piece
                    progress(sent := sent + len(piece))

        answers: list[file_import.Imported] = []
        read = TypeAdapter(file_import.Imported).validate_python
        headers = self._headers("application/octet-stream", needs_catalog=True)
        shared = [
            ("batch", secrets.token_hex(8)),
            *(("set", "=".join(e)) for e in defaults.items()),
        ]
        for name in names:
            path = "/v1/imports?" + urlencode([("name", name), *shared], errors="backslashreplace")
            try:
                answers.append(self._post(path, pieces(name), read, True, headers))
            except AmendsError as error:
                if answers:
                    raise Unanswered(f"The files before {name} are loaded. {error}") from None
                raise
        return {
            "accepted": sum(each["accepted"] for each in answers),
            "rejected": sum(each["rejected"] for each in answers),
            "first_rejects": [reject for each in answers for reject in each["first_rejects"]],
            "as_of": answers[-1]["as_of"],
        }

    def _headers(self, media_type: str, needs_catalog: bool) -> dict[str, str]:
        """A server that was only found must not act on another catalog than the person means."""
        settings, headers = self._settings, {"Content-Type": media_type}
        if settings.url and settings.token:
            headers["Authorization"] = f"Bearer {settings.token}"
        if needs_catalog and not settings.url and is_own(catalog := settings.load_catalog()):
            headers[local_socket.CATALOG_HEADER] = catalog.digest
        return headers

    def _post(
        self,
        path: str,
        body: bytes | Iterable[bytes],
        read: Callable[[object], Any],
        changes_things: bool,
        headers: Mapping[str, str],
    ) -> Any:
        """It is sent once: a second undo could find other actions than the first."""
        url = urlsplit(self._settings.url or "")
        with closing(self._connect()) as connection:
            try:
                with suppress(BrokenPipeError, ConnectionResetError):  # It may have said why.
                    connection.request("POST", url.path.rstrip("/") + path, body, headers)
                reply = connection.getresponse()
                status, data = reply.status, reply.read()
            except (OSError, http.client.HTTPException) as error:
                raise self._lost(f"did not answer ({error})", changes_things) from None
        answer = None
        with suppress(ValueError, RecursionError, ValidationError):
            answer = exact_json.loads(data.decode())
            if status == 200:
                return read(answer)
        said = answer.get("error") if isinstance(answer, dict) else None
        if status >= 500 or not isinstance(said, str):
            what = f"answered {status}, {said or quoted(data)}"
            if status == 503 and said:
                raise Unanswered(f"{said} {_LOOK_FIRST}") if changes_things else Unavailable(said)
            raise self._lost(what, changes_things and not 300 <= status < 500)
        if status == 401:
            raise Misuse(f"{self._name} refused AMENDS_TOKEN. {said}")
        raise Misuse(said) if status == 400 else AmendsError(said)

    def _lost(self, what: str, may_have_run: bool) -> AmendsError:
        if not may_have_run:
            return Unavailable(f"{self._name} {what}. Check AMENDS_URL.")
        return Unanswered(f"{self._name} {what}. {_LOOK_FIRST}")

    def _connect(self) -> http.client.HTTPConnection:
        url = urlsplit(self._settings.url or "http://localhost")
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        connection = kind(url.netloc, timeout=bounds.CONNECT_SECONDS)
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
