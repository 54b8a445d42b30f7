"""Undoes a Twilio message: cancels a scheduled one, and corrects a sent one once approved."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from twilio.base.exceptions import TwilioRestException, TwilioServiceException
from twilio.http.http_client import TwilioHttpClient
from twilio.rest import Client
from twilio.rest.api.v2010.account.message import MessageInstance, MessageList

from amends.compensators.providers import provider_errors
from amends.compensators.providers.provider_errors import ProviderOutcomeUnknown, Refused
from amends.domain.catalog.accounts import TwilioAccounts, login_problems
from amends.domain.errors import quoted
from amends.domain.undo import compensation
from amends.domain.undo.compensation import Accepted, Busy, Failed, Outcome, Superseded, Undo

_ON_ITS_WAY = ("accepted", "queued", "sending")
_SENT = ("sent", "delivered", "read")
_NEVER_ARRIVED = ("failed", "undelivered", "canceled")

_NOT_CANCELLABLE = 30409
_OPTED_OUT = 21610


class TwilioMessages:
    def __init__(self, accounts: TwilioAccounts, environment: Mapping[str, str]) -> None:
        self._accounts, self._environment = accounts, environment

    def problems(self) -> list[str]:
        return login_problems(self._accounts, self._environment)

    def undo(self, undo: Undo) -> Outcome | Accepted:
        with self._messages(undo) as messages:
            original = _fetch(messages, undo.action.get("external_ref"))
            if original.status == "scheduled":
                original = _cancel(messages, original.sid)
            if original.status == "canceled":
                return Outcome("cancelled", original.sid)
            if undo.verb == "cancel":
                raise Superseded(["status"])
            if undo.verb != "compensate":
                raise Failed(
                    f"{original.sid} is {original.status} and cannot be taken back. "
                    "Give its tool class 4, so that a person can approve a correction"
                )
            return _correct(messages, original, undo.params.get("message"))

    def follow(self, undo: Undo, ref: str | None) -> dict[str, Any]:
        with self._messages(undo) as messages:
            message = _fetch(messages, ref)
        if ref == undo.action.get("external_ref"):
            if message.status != "canceled":
                return {"failed": f"{ref} is {message.status}, not cancelled"}
            return {"undone": True, "outcome": "cancelled", "ref": ref, "amount": None}
        if message.status in _SENT:
            return {"undone": True, "outcome": "compensated", "ref": ref, "amount": None}
        if message.status in (*_NEVER_ARRIVED, "partially_delivered"):
            why = _explain(message.error_code, message.error_message or message.status)
            return {"failed": f"the correction {ref} did not arrive: {why}"}
        return {}

    @contextmanager
    def _messages(self, undo: Undo) -> Iterator[MessageList]:
        login = self._accounts.login(undo.action.get("tenant_id", "default"), self._environment)
        # Never share a transport: it keeps the response in an attribute, so threads could mix them.
        transport = TwilioHttpClient(timeout=provider_errors.TIMEOUT_SECONDS)
        client = Client(login.user, login.token, login.account, http_client=transport)
        client.edge = client.region = None  # TWILIO_EDGE and TWILIO_REGION would rewrite any host.
        client.api.base_url = self._accounts.api_base
        with transport.session:
            yield MessageList(client.api.v2010, login.account)


def _fetch(messages: MessageList, sid: str | None) -> MessageInstance:
    if not sid or not re.fullmatch(r"(SM|MM)[0-9a-fA-F]{32}", sid):
        raise Failed(f"{quoted(sid)} is not a message's SID (SM… or MM…)")
    with _request(writing=False):
        return messages(sid).fetch()


def _cancel(messages: MessageList, sid: str) -> MessageInstance:
    """Try to cancel, and return the message's new state, which is sent if that was too late."""
    try:
        with _request(writing=True):
            return messages(sid).update(status="canceled")
    except _TooLate:
        return _fetch(messages, sid)
    except ProviderOutcomeUnknown:
        # An attempt in doubt is never retried here, so this is the only chance to find out.
        with suppress(Failed, Busy):
            if (message := _fetch(messages, sid)).status == "canceled":
                return message
        raise


def _correct(messages: MessageList, original: MessageInstance, text: object) -> Outcome | Accepted:
    if original.direction == "inbound":
        raise Failed(f"{original.sid} was received, not sent, so there is nothing to correct")
    if original.status in _NEVER_ARRIVED:
        raise Failed(f"{original.sid} never arrived ({original.status}), so it needs no correction")
    if not isinstance(text, str) or not text.strip():
        raise Failed("there is no correction to send: give the tool one, or give params.message")
    if original.status in ("scheduled", *_ON_ITS_WAY):
        # The correction could overtake the original, and the original may still fail.
        raise compensation.NotReady(
            f"{original.sid} is still {original.status}, and its correction waits"
        )

    # Prefer the number, since a message that was sent without a service names a default service.
    if original.from_:
        sender = {"from_": original.from_}
    else:
        sender = {"messaging_service_sid": original.messaging_service_sid}
    with _request(writing=True):
        correction = messages.create(to=original.to, body=text, **sender)
    if not correction.sid:
        raise ProviderOutcomeUnknown("Twilio's answer names no message")
    if correction.status in _SENT:
        return Outcome("compensated", correction.sid)
    return Accepted(correction.sid)


class _TooLate(Refused):
    """The message is no longer scheduled."""


@contextmanager
def _request(*, writing: bool) -> Iterator[None]:
    """Translate the SDK's errors into the exceptions that a compensator raises."""
    try:
        yield
    except (TwilioRestException, TwilioServiceException) as error:
        text = error.msg if isinstance(error, TwilioRestException) else error.detail or error.title
        if error.code == _NOT_CANCELLABLE:
            raise _TooLate(text) from None
        if error.status in (401, 403):
            text = "it does not accept the credentials for this account"  # Twilio may quote them.
        text = _explain(error.code, text)
        raise provider_errors.for_status("Twilio", error.status, text, writing=writing) from None
    except Exception as error:
        raise provider_errors.for_no_response("Twilio", error, writing=writing) from None


def _explain(code: int | None, text: str) -> str:
    text = "the recipient has opted out of messages" if code == _OPTED_OUT else text
    return f"{text} (error {code})" if code else text
