"""Validates the fields of an action that an agent's code passes as keyword arguments."""

import logging
from contextlib import suppress
from typing import Any

from amends.domain.catalog.model import Catalog
from amends.domain.errors import Misuse, Unreadable
from amends.domain.events.parser import check_spellings, resolve_aliases
from amends.sdk.delivery.preparation import read_snapshot
from amends.sdk.recording.snapshots import snapshot

Fields = dict[str, Any]

_NO_CATALOG = Catalog()

log = logging.getLogger(__name__)


def normalise_fields(fields: Fields) -> Fields:
    """Resolve aliases, and drop empty values so that they do not override defaults."""
    given = {n: v for n, v in fields.items() if v is not None and (type(v) is not str or v)}
    if "class_" in given and "class" not in given:
        given["class"] = given.pop("class_")
    resolve_aliases(given)
    return given


def validate(fields: Fields, forbidden: tuple[str, ...] = ()) -> Fields:
    """Normalise the fields. Raises Misuse for one that is `forbidden` or would be rejected."""
    fields = normalise_fields(fields)
    for name in ("type", "action_id", "tool", "args", "ts", *forbidden):
        if name in fields:
            raise Misuse(f"{name} cannot be set here.")
    try:
        if fields:
            check_spellings(fields)
            read_snapshot(snapshot({"action_id": "-", "tool": "-"} | fields), _NO_CATALOG)
    except Unreadable as error:
        raise Misuse(str(error)) from None
    return fields


def keep_valid(fields: Fields, forbidden: tuple[str, ...] = ()) -> Fields:
    """Log and drop what `validate` refuses, because raising would break a running tool."""
    with suppress(Misuse):
        return validate(fields, forbidden)
    valid: Fields = {}
    for name, value in fields.items():
        try:
            valid |= validate({name: value}, forbidden)
        except Misuse as error:
            log.warning("amends: a field is left out of an action. %s", error)
    return valid
