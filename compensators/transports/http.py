"""Compensators that are called over HTTP."""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
from standardwebhooks import Webhook

from amends.compensators.transports import replies
from amends.domain import bounds
from amends.domain.errors import Misuse
from amends.domain.undo.attempts import Answer
from amends.domain.undo.compensation import Undo
from amends.domain.values import exact_json


@dataclass(frozen=True)
class Reply:
    status: int
    text: str
    retry_after: str | None

    def body(self) -> Any:
        """Return the parsed JSON, or the text if it is not JSON."""
        try:
            return exact_json.loads(self.text)
        except (ValueError, RecursionError):
            return self.text

    def fields(self) -> dict[str, Any]:
        return body if isinstance(body := self.body(), dict) else {}

    def is_unreadable(self) -> bool:
        """Plain text is readable. A web page or truncated JSON is not: it may hide an error."""
        text = self.text.strip()
        if len(self.text) >= bounds.REPLY_BYTES or "\ufffd" in text or text.startswith("<"):
            return not self.fields()
        try:
            exact_json.loads(text)
        except (ValueError, RecursionError):
            return text.startswith(("{", "["))
        return False

    def __str__(self) -> str:
        """Keep the whole text, because a secret that is cut in two would escape redaction."""
        text = " ".join(self.text.split()).removeprefix("{}")
        return f"the compensator answered {self.status}" + (text and f": {text}")


@dataclass(frozen=True)
class HttpEndpoint:
    url: str
    signer: Webhook | None

    async def undo(self, undo: Undo) -> Answer:
        try:
            reply = await self.post(vars(undo), undo.key)
        except aiohttp.ClientConnectorError as error:
            return Answer("failed", f"no connection to {error.host}:{error.port}")
        except aiohttp.ClientError as error:
            return Answer("unknown", f"the connection was lost ({type(error).__name__})")

        fields = reply.fields()
        match reply.status:
            case 200 | 201 | 204 if reply.is_unreadable():
                return Answer("unknown", f"the response cannot be read; {reply}")
            # Not `failed`, which allows a retry with a new key. A handler that turns every
            # exception into such a body may have acted first.
            case 200 | 201 | 202 if replies.reports_failure(reply.body()):
                return Answer("unknown", f"the response reports a failure; {reply}")
            case 200 | 201 | 204:
                values = map(fields.get, ("outcome", "ref", "amount", "result"))
                answer = replies.succeeded(undo.verb, *values)
                # `succeeded` has checked `result`, which for a `run` is the tool's own data.
                rest = fields | {"result": None} if fields else reply.body()
                if answer.kind == "done" and replies.reports_pending(rest):
                    return replies.accepted(fields.get("ref"), fields.get("amount"))
                return answer
            case 202:
                return replies.accepted(fields.get("ref"), fields.get("amount"))
            case 409:
                return replies.superseded(fields.get("changed"))
            case 429 | 503:
                return replies.busy(str(reply), _retry_after_seconds(reply.retry_after))
            case status:
                return Answer("failed" if 300 <= status < 500 else "unknown", str(reply))

    async def inspect(self, action: dict[str, Any]) -> replies.Inspection:
        try:
            reply = await self.post({"action": action}, uuid.uuid4().hex)
        except aiohttp.ClientError as error:
            raise OSError(type(error).__name__) from None  # The message may include the URL.
        if reply.status not in (200, 204):
            raise OSError(f"it answered {reply.status}")
        return replies.parse_inspection(reply.body() if reply.text else None)

    async def post(self, payload: dict[str, Any], key: str) -> Reply:
        body = exact_json.dumps(payload)
        headers = {"Content-Type": "application/json", "Idempotency-Key": key}
        if self.signer:
            now = datetime.now(UTC)
            headers["webhook-id"] = key
            headers["webhook-timestamp"] = str(int(now.timestamp()))
            headers["webhook-signature"] = self.signer.sign(key, now, body)
        # Open a new connection for each call. If a server closed a reused one as idle, a call that
        # never arrived would look like a lost answer and be in doubt. The caller sets the timeout.
        async with aiohttp.request(
            "POST",
            self.url,
            data=body,
            headers=headers,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=None),
        ) as response:
            text = b""
            while len(text) < bounds.REPLY_BYTES and (more := await response.content.readany()):
                text += more
            retry_after = response.headers.get("Retry-After")
            return Reply(response.status, text.decode("utf-8-sig", "replace"), retry_after)


def make_signer(secret: str | None, setting: str) -> Webhook | None:
    try:
        return Webhook(secret) if secret else None
    except Exception:
        raise Misuse(f"{setting} should be whsec_ and then base64.") from None


def _retry_after_seconds(retry_after: str | None) -> object:
    """Retry-After is a number of seconds, or a date."""
    try:
        return (parsedate_to_datetime(retry_after or "") - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError):
        return retry_after
