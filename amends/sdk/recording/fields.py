"""The fields that an agent's code gives as keywords."""

import logging
from contextlib import suppress
from typing import Any

from amends.domain.catalog.model import Catalog
from amends.domain.errors import Misuse, Unreadable
from amends.domain.events.parser import ALIASES
from amends.sdk.delivery.preparation import read_snapshot
from amends.sdk.recording.snapshots import snapshot

Fields = dict[str, Any]

_NAMES = ALIASES | {"class_": "class"}
_NO_CATALOG = Catalog()

log = logging.getLogger(__name__)


def named(fields: Fields) -> Fields:
    """Under their own names, and without those that are empty, so that they lie over defaults."""
    given = {n: v for n, v in fields.items() if v is not None and (type(v) is not str or v)}
    if _NAMES.keys().isdisjoint(given):
        return given
    for alias, name in _NAMES.items():
        if alias in given and name not in given:
            given[name] = given.pop(alias)
    return given


def checked(fields: Fields, fixed: tuple[str, ...] = ()) -> Fields:
    """Raises Misuse for a field that would make an action unreadable, or that is `fixed`."""
    fields = named(fields)
    for name in ("type", "action_id", "tool", "args", "ts", *fixed):
        if name in fields:
            raise Misuse(f"{name} cannot be set here.")
    try:
        if fields:
            read_snapshot(snapshot({"action_id": "-", "tool": "-"} | fields), _NO_CATALOG)
    except Unreadable as error:
        raise Misuse(str(error)) from None
    return fields


def usable(fields: Fields, fixed: tuple[str, ...] = ()) -> Fields:
    """As `checked`, for where a tool is running: what is wrong is logged and left out."""
    with suppress(Misuse):
        return checked(fields, fixed)
    good: Fields = {}
    for name, value in fields.items():
        try:
            good |= checked({name: value}, fixed)
        except Misuse as error:
            log.warning("amends: a field is left out of an action. %s", error)
    return good
