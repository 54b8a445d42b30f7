"""People who sign in through an OIDC provider: their name in the record, and their rights."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, ConfigDict, Field

from amends.domain import bounds
from amends.domain.access.tokens import TokenHolder
from amends.domain.events.models import Id
from amends.domain.values.frozen import Frozen

_MARK = "(sso "
_KEY_DIGITS = 12
_BY_RANK = ("viewer", "operator", "admin")


class GroupRights(Frozen):
    model_config = ConfigDict(extra="forbid")  # Ignoring a misspelt `tenants` would grant them all.

    role: Literal["viewer", "operator", "admin"]
    tenants: Annotated[tuple[Id, ...], Field(min_length=1)] | None = None  # None means all.


class Person(Frozen):
    """What the provider said about a person, and until when that is believed."""

    issuer: str
    name: str
    groups: tuple[str, ...]
    until: AwareDatetime

    def holder(self, rights: Mapping[str, GroupRights]) -> TokenHolder | None:
        """Give the highest role of the person's groups, in the tenants of the groups with it.

        A lower role's tenants are left out, or the person would get the higher role there too.
        """
        if not (granted := [rights[group] for group in self.groups if group in rights]):
            return None
        role = max((each.role for each in granted), key=_BY_RANK.index)
        lists = [each.tenants or () for each in granted if each.role == role]
        tenants = sorted({tenant for each in lists for tenant in each}) if all(lists) else ()
        return TokenHolder(name=self.name, role=role, tenants=tuple(tenants))

    def with_only(self, rights: Mapping[str, GroupRights]) -> Self:
        """Drop the groups that give no rights."""
        return self.replace(groups=tuple(group for group in rights if group in self.groups))


def person_key(issuer: str, sub: str) -> str:
    """Identify a person. A name or an e-mail address can change, or pass to someone else."""
    text = f"{issuer} {sub}".encode(errors="backslashreplace")
    return hashlib.sha256(text).hexdigest()[:_KEY_DIGITS]


def recorded_name(issuer: str, claims: Mapping[str, Any]) -> str:
    """Return `Ana Lima <ana@example.com> (sso KEY)`, shortened to fit, but always with the key."""
    mark = f" {_MARK}{person_key(issuer, str(claims['sub']))})"
    name = _plain(claims.get("name")) or _plain(claims.get("preferred_username"))
    email = "" if claims.get("email_verified") in (False, "false") else _plain(claims.get("email"))
    room = bounds.NAME_CHARS - len(mark)
    address = email and f"<{_shortened(email, room - 2)}>"
    name = _shortened(
        name or ("" if email else _plain(str(claims["sub"]))), room - len(address) - 1
    )
    return f"{name} {address}".strip() + mark if name or address else mark.strip()


def looks_like_person(name: str) -> bool:
    """Whether a name has the mark that only signing in may give."""
    return _MARK in unicodedata.normalize("NFKC", name).casefold()


def short_name(name: str) -> str:
    """Return a person's name without the address and the key, or a token's name as it is."""
    return name.partition(f" {_MARK}")[0].partition(" <")[0] if looks_like_person(name) else name


def groups_in(claim: object) -> tuple[str, ...]:
    """Some providers send a single group as text, and not in a list."""
    listed = claim if isinstance(claim, list) else [claim]
    return tuple(str(group) for group in listed if type(group) in (str, int))


def _plain(claim: object) -> str:
    """People can often edit their own name, so drop the brackets that could imitate another."""
    text = unicodedata.normalize("NFKC", claim) if isinstance(claim, str) else ""
    printable = "".join(char if char.isprintable() else " " for char in text)
    return re.sub(r"[<>()\s]+", " ", printable).strip().lstrip("- ")


def _shortened(text: str, chars: int) -> str:
    return text if len(text) <= max(chars, 0) else text[: chars - 1] + "…" if chars > 1 else ""
