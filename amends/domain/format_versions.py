"""Tells a message that a newer version of amends wrote from a message that is broken."""

from pydantic import ValidationError

from amends.domain.errors import TooNew
from amends.domain.values.frozen import Frozen

_LATEST_KNOWN = 1


class _Header(Frozen):
    amends_version: int


def refuse_if_newer(raw: bytes | str, what: str, known: int = _LATEST_KNOWN) -> None:
    if (version := _version_of(raw)) > known:
        raise TooNew(what, "version", version, known)


def reason_if_newer(raw: bytes | str) -> str | None:
    """Return the reason for rejecting the message if its version is too new, or else None."""
    version = _version_of(raw)
    return too_new_reason(version) if version > _LATEST_KNOWN else None


def too_new_reason(version: int) -> str:
    return (
        f"amends_version: {version} is newer than this amends, which knows {_LATEST_KNOWN}. "
        "Upgrade amends, and run `amends rebuild`"
    )


def _version_of(raw: bytes | str) -> int:
    try:
        return _Header.model_validate_json(raw).amends_version
    except ValidationError:
        return 0
