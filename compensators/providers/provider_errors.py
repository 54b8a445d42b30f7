"""What a failed request to Stripe or Twilio means for an undo."""

from urllib3.exceptions import ConnectTimeoutError, MaxRetryError, NewConnectionError

from amends.domain.undo.compensation import Busy, Failed

TIMEOUT_SECONDS = 20  # To connect, and then between two bytes of the response.


class Refused(Failed):
    """The provider received the request and rejected it."""


class ProviderOutcomeUnknown(Exception):
    """The request may have taken effect."""


def for_status(
    provider: str, status: int, text: str, retry_after: str = "", *, writing: bool
) -> Exception:
    """Return the exception to raise for an error response."""
    message = f"{provider} answered {status}: {text}"
    # A 503 can come from a gateway that had already passed the write on.
    if status == 429 or (status == 503 and not writing):
        return Busy(float(retry_after) if retry_after.isdecimal() else None)
    if 400 <= status < 500 and status != 408:
        return Refused(message)
    return ProviderOutcomeUnknown(message) if writing else Failed(message)


def for_no_response(provider: str, error: BaseException, *, writing: bool) -> Exception:
    """Return the exception to raise. It omits the text of `error`, which can quote a header."""
    cause = error.args[0] if error.args else None
    if isinstance(cause, MaxRetryError) and isinstance(
        cause.reason, NewConnectionError | ConnectTimeoutError
    ):
        return Failed(f"could not connect to {provider}")
    message = f"no readable answer from {provider} ({type(error).__name__})"
    return ProviderOutcomeUnknown(message) if writing else Failed(message)
