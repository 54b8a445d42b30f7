"""Errors whose message is written for the user, and helpers for writing such messages."""

import reprlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from amends.domain import bounds
from amends.domain.privacy.secret_names import text_without_secrets

if TYPE_CHECKING:
    from pydantic import ValidationError


class AmendsError(Exception):
    """The request could not be carried out."""


class Misuse(AmendsError):
    """A wrong call, setting or catalog."""


class TooNew(Misuse):
    """A newer version of amends wrote the data, and skipping it could do harm."""

    def __init__(self, what: str, kind: str, found: int, known: int) -> None:
        super().__init__(
            f"{what} has {kind} {found}, and this amends knows only up to {known}. Upgrade amends."
        )


class NotFound(AmendsError):
    """The thing does not exist, or the caller may not see it."""


class Forbidden(AmendsError):
    """The caller's token does not allow the request."""


class TooLarge(AmendsError):
    """The input exceeds a documented maximum, and none of it was stored."""


class BadQuery(AmendsError):
    """A query is invalid or not allowed, or ran out of time or memory."""


class OutcomeUnknown(AmendsError):
    """A change was made, or may have been, and its outcome is not known."""


class Unavailable(AmendsError):
    """The log or the database did not answer. Trying again may work."""


class NotStored(Unavailable):
    """The destination has certainly stored none of the events."""


class Refused(NotStored):
    """The server or the broker refused the token or the login. That is not an outage."""


class Blocked(AmendsError):
    """The gate stopped a write before it ran. `action_id` names the action that needs approval."""

    def __init__(self, reason: str, detail: str, action_id: str | None = None) -> None:
        super().__init__(reason, detail, action_id)
        self.reason, self.detail, self.action_id = reason, detail, action_id

    def __str__(self) -> str:
        return self.detail


class Replayed(Blocked):
    """The write was committed earlier and was not run again. `result` is its earlier result."""

    result: object = None


class Unreadable(ValueError):
    """An event cannot be read. The message becomes the reason of its reject."""


_short_repr = reprlib.Repr()
_short_repr.maxstring = _short_repr.maxother = 60


def quoted(value: object) -> str:
    """Show a user's value in a message, short and on one line."""
    return _short_repr.repr(value)


def storable_text(text: str, max_chars: int = bounds.DETAIL_CHARS) -> str:
    """Truncate text of unknown origin, and escape what UTF-8 cannot encode."""
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= max_chars else text[: max_chars - 1] + "…"


def scrub_secrets(text: str, secrets: Iterable[str]) -> str:
    """Remove secrets from an error's text, longest first, because one may contain another."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return text_without_secrets(text)


def explain_validation(error: "ValidationError") -> str:
    """Name each field that failed validation, and say why."""
    problems = []
    for problem in error.errors(include_url=False, include_input=False):
        field = ".".join(str(part) for part in problem["loc"])
        message = {"missing": "is required", "extra_forbidden": "is not a known key"}.get(
            problem["type"], problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        )
        problems.append(f"{field}: {message}" if field else message)
    return "; ".join(problems[:5])
