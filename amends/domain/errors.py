"""Errors whose message is written for the user, and the means to write them."""

import reprlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from amends.domain import bounds
from amends.domain.privacy.secret_names import text_without_secrets

if TYPE_CHECKING:
    from pydantic import ValidationError


class AmendsError(Exception):
    """What was asked could not be done."""


class Misuse(AmendsError):
    """A wrong call, setting or catalog."""


class TooNew(Misuse):
    """A later amends wrote it, and passing over it could do harm."""

    def __init__(self, what: str, kind: str, found: int, known: int) -> None:
        super().__init__(
            f"{what} has {kind} {found}, and this amends knows only up to {known}. Upgrade amends."
        )


class NotFound(AmendsError):
    """There is no such thing, or none that the asker may see."""


class Forbidden(AmendsError):
    """The asker's token does not allow it."""


class TooLarge(AmendsError):
    """Input is past a stated limit, and none of it was taken."""


class BadQuery(AmendsError):
    """A query is wrong, is not allowed, or was stopped at a limit."""


class Unanswered(AmendsError):
    """A change was asked for and may have been made, or was, and how it stands is not known."""


class Unavailable(AmendsError):
    """The log or the database did not answer. Trying again may work."""


class NotTaken(Unavailable):
    """The destination has certainly stored none of it."""


class Refused(NotTaken):
    """The server or the broker refused the token or the login. That is not an outage."""


class Blocked(AmendsError):
    """A write may not run, and was not run. `action_id` is the action that waits for approval."""

    def __init__(self, reason: str, detail: str, action_id: str | None = None) -> None:
        super().__init__(reason, detail, action_id)
        self.reason, self.detail, self.action_id = reason, detail, action_id

    def __str__(self) -> str:
        return self.detail


class Replayed(Blocked):
    """The write has been committed before, and was not run again. `result` is what it returned."""

    result: object = None


class Unreadable(ValueError):
    """An event that cannot be read. The message is the reason that its reject carries."""


_short_repr = reprlib.Repr()
_short_repr.maxstring = _short_repr.maxother = 60


def quoted(value: object) -> str:
    """Show a user's value in a message, short and on one line."""
    return _short_repr.repr(value)


def storable(text: str, max_chars: int = bounds.DETAIL_CHARS) -> str:
    """Bound a text of unknown origin, and escape what UTF-8 cannot hold."""
    text = text.encode(errors="backslashreplace").decode()
    return text if len(text) <= max_chars else text[: max_chars - 1] + "…"


def scrubbed(text: str, secrets: Iterable[str]) -> str:
    """Take secrets out of an error's text. The longest go first, as one may hold another."""
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return text_without_secrets(text)


def explain(error: "ValidationError") -> str:
    """Name each field that failed validation, and say why."""
    problems = []
    for problem in error.errors(include_url=False, include_input=False):
        field = ".".join(str(part) for part in problem["loc"])
        message = {"missing": "is required", "extra_forbidden": "is not a known key"}.get(
            problem["type"], problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        )
        problems.append(f"{field}: {message}" if field else message)
    return "; ".join(problems[:5])
