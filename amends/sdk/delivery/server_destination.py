"""Sends events to `amends serve`."""

import logging
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import urllib3

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.errors import NotStored, Refused, Unavailable, quoted
from amends.domain.events.models import CallAsked
from amends.domain.gate.holds import Grant
from amends.domain.gate.write_checks import GateSummary
from amends.domain.undo.promises import Standing
from amends.domain.values import exact_json
from amends.sdk.delivery.destinations import Describe

_IDS_AT_ONCE = 10  # The longest ids must still fit into a URL.
_REJECTS_LOGGED = 5
_NEVER_CONNECTED = (urllib3.exceptions.NewConnectionError, urllib3.exceptions.ConnectTimeoutError)

log = logging.getLogger(__name__)


class _TooLarge(NotStored):
    """The answer was 413. A proxy may accept smaller bodies than the server does."""


class ServerDestination:
    def __init__(self, url: str, token: str | None) -> None:
        self._url = url.rstrip("/")
        self._headers = {"Content-Type": "application/x-ndjson"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        timeout = urllib3.Timeout(total=bounds.SDK_SECONDS)
        self._pool = urllib3.PoolManager(timeout=timeout, retries=False)

    def send(self, events: Sequence[bytes]) -> dict[int, str]:
        try:
            rejected = self._call("POST", "/v1/events", "rejected", b"\n".join(events))["rejected"]
        except _TooLarge as error:
            if len(events) == 1:
                return {0: str(error).removesuffix(".")}
            half = len(events) // 2
            first, second = self.send(events[:half]), self.send(events[half:])
            return first | {half + index: reason for index, reason in second.items()}
        for reject in rejected[:_REJECTS_LOGGED]:
            log.warning("amends: the server rejected an event: %r", reject["reason"])
        return {reject["index"]: reject["reason"] for reject in rejected}

    def identify(self) -> GateSummary:
        return self.fetch_summary()

    def fetch_summary(self) -> GateSummary:
        return GateSummary.model_validate(self._call("GET", "/v1/gate", "freezes"))

    def request_holds(self, actions: Sequence[bytes]) -> list[Grant | Exception]:
        answers: list[Grant | Exception] = []
        for action in actions:
            try:
                answers.append(self._hold(action))
            except NotStored as error:
                answers.append(error)
            except Unavailable as error:  # Each remaining request would wait just as long.
                left = len(actions) - len(answers) - 1
                return [*answers, error, *[NotStored(str(error))] * left]
        return answers

    def report_outcomes(self, outcomes: Sequence[bytes]) -> None:
        """Do nothing, because a server reads the outcomes from the ledger when they matter."""

    def undo_statuses(self, keys: Sequence[Key], describe: Describe) -> list[Standing]:
        statuses = []
        for start in range(0, len(keys), _IDS_AT_ONCE):
            ids = [key.action_id for key in keys[start : start + _IDS_AT_ONCE]]
            query = urlencode({"tenant_id": keys[0].tenant_id, "action_id": ids}, doseq=True)
            statuses += self._call("GET", f"/v1/undo-requests?{query}", "undos")["undos"]
        return statuses

    def call_writes(self, question: CallAsked) -> list[Standing]:
        query = urlencode(question.model_dump(exclude={"type"}, exclude_defaults=True))
        return list(self._call("GET", f"/v1/call-writes?{query}", "writes")["writes"])

    def close(self) -> None:
        self._pool.clear()

    def _hold(self, action: bytes) -> Grant:
        answer = self._call("POST", "/v1/holds", "outcome", action, (201, 409))
        result = exact_json.as_text(answer["result"]) if "result" in answer else None
        return Grant.model_validate(answer | {"detail": answer.get("error"), "result": result})

    def _call(
        self,
        method: str,
        path: str,
        member: str,
        body: bytes | None = None,
        statuses: tuple[int, ...] = (200,),
    ) -> dict[str, Any]:
        """Return the JSON answer. It must have `member`, or it may have come from a proxy."""
        try:
            reply = self._request(method, self._url + path, body)
        except urllib3.exceptions.HTTPError as error:
            cause = error.__cause__ or error
            kind = NotStored if isinstance(error, _NEVER_CONNECTED) else Unavailable
            raise kind(f"{self._url} does not answer ({cause}). Check AMENDS_URL.") from None
        try:
            answer = dict(exact_json.loads(reply.data.decode()))
        except (ValueError, TypeError, RecursionError):
            answer = {}
        if reply.status in statuses and answer.get(member) is not None:
            return answer
        text = answer.get("error")
        why = repr(text[: bounds.DETAIL_CHARS]) if isinstance(text, str) else quoted(reply.data)
        if reply.status in (401, 403):
            raise Refused(f"{self._url} answered {reply.status}, {why}. Check AMENDS_TOKEN.")
        hint = "" if reply.status in (400, 429, 503) else " Check AMENDS_URL."
        kind = (
            _TooLarge if reply.status == 413 else NotStored if reply.status < 500 else Unavailable
        )
        raise kind(f"{self._url} answered {reply.status}, {why}.{hint}")

    def _request(self, method: str, url: str, body: bytes | None) -> urllib3.BaseHTTPResponse:
        try:
            return self._pool.request(method, url, body=body, headers=self._headers)
        except urllib3.exceptions.ProtocolError:
            # The server closed an idle connection just as it was used. Repeating is harmless.
            return self._pool.request(method, url, body=body, headers=self._headers)
