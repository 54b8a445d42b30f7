"""Tells a message that a later amends wrote from one that is only broken."""

from pydantic import BaseModel, ConfigDict, ValidationError

from amends.domain.errors import TooNew

_KNOWN = 1


class _Versioned(BaseModel):
    model_config = ConfigDict(defer_build=True)

    amends_version: int


def refuse_if_newer(raw: bytes | str, what: str) -> None:
    if (found := _version(raw)) > _KNOWN:
        raise TooNew(what, "version", found, _KNOWN)


def newer(raw: bytes | str) -> str | None:
    """The reason to give for such a message, where it can be put aside."""
    found = _version(raw)
    return reason(found) if found > _KNOWN else None


def reason(found: int) -> str:
    return (
        f"amends_version: {found} is newer than this amends, which knows {_KNOWN}. "
        "Upgrade amends, and run `amends rebuild`"
    )


def _version(raw: bytes | str) -> int:
    try:
        return _Versioned.model_validate_json(raw).amends_version
    except ValidationError:
        return 0
