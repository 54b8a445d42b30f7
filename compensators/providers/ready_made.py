"""The compensators that come with amends. Each needs its provider's SDK, which is an extra."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from urllib3.exceptions import ConnectTimeoutError, MaxRetryError, NewConnectionError

from amends.domain.catalog.model import Catalog
from amends.domain.undo.compensation import Accepted, Busy, Failed, Outcome, Undo

# For each request: to connect, and then between the bytes of its answer.
TIMEOUT_SECONDS = 20


class ReadyMade(Protocol):
    def undo(self, undo: Undo) -> Outcome | Accepted:
        """As any Python compensator. It runs on a thread, beside other calls."""

    def follow(self, undo: Undo, ref: str | None) -> dict[str, Any]:
        """Say how an undo that was accepted or done stands now, as `inspect` would.

        An empty answer means that it is still under way, or is so again. It changes nothing at
        the provider, and raises if it cannot tell.
        """

    def problems(self) -> list[str]:
        """What would keep it from working, such as a missing key. It calls nothing."""


def load(name: str, catalog: Catalog, environment: Mapping[str, str]) -> ReadyMade:
    """One that cannot work fails its own undos, and stops no other tool's."""
    try:
        if name == "stripe":
            from amends.compensators.providers.stripe_refunds import StripeRefunds

            return StripeRefunds(catalog.stripe, environment)
        from amends.compensators.providers.twilio_messages import TwilioMessages

        return TwilioMessages(catalog.twilio, environment)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        return _NotInstalled(name)


class Refused(Failed):
    """The provider answered, and said no."""


class NotKnown(Exception):
    """The request may have taken effect."""


@dataclass(frozen=True)
class ErrorReply:
    status: int
    text: str
    retry_after: str | None = None


def judge_reply(provider: str, reply: ErrorReply, *, writing: bool) -> Exception:
    """What to raise for an answer that is no success."""
    said = f"{provider} answered {reply.status}: {reply.text}"
    # A 503 can come from a gateway that had already passed the write on.
    if reply.status == 429 or (reply.status == 503 and not writing):
        pause = reply.retry_after or ""
        return Busy(float(pause) if pause.isdecimal() else None)
    if 400 <= reply.status < 500 and reply.status != 408:
        return Refused(said)
    return NotKnown(said) if writing else Failed(said)


def judge_silence(provider: str, error: BaseException, *, writing: bool) -> Exception:
    """What to raise when there is no answer to read. The error's text can quote a header."""
    cause = error.args[0] if error.args else None
    if isinstance(cause, MaxRetryError) and isinstance(
        cause.reason, NewConnectionError | ConnectTimeoutError
    ):
        return Failed(f"could not connect to {provider}")
    said = f"no readable answer from {provider} ({type(error).__name__})"
    return NotKnown(said) if writing else Failed(said)


class _NotInstalled:
    def __init__(self, name: str) -> None:
        self._problem = f"the {name} SDK is not installed: pip install 'amends[{name}]'"

    def undo(self, undo: Undo) -> Outcome:
        raise Failed(self._problem)

    def follow(self, undo: Undo, ref: str | None) -> dict[str, Any]:
        raise Failed(self._problem)

    def problems(self) -> list[str]:
        return [self._problem]
