"""Redacts, fills and shortens an event before it leaves the agent's process."""

import logging

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable
from amends.domain.events.models import Event
from amends.domain.events.parser import normalise, parse, read_event
from amends.domain.events.rejects import without_secrets
from amends.domain.events.truncation import encode_to_fit, without_deep_members

log = logging.getLogger(__name__)


def read_snapshot(raw: bytes, catalog: Catalog) -> Event:
    try:
        return read_event(raw, catalog)
    except Unreadable:  # The event may be valid except for its size or depth.
        return normalise(parse(without_deep_members(raw.decode())), catalog)


def prepare(raw: bytes, catalog: Catalog) -> bytes:
    """An unreadable event is returned too, without its secrets, for the ledger's rejects."""
    try:
        return prepare_or_raise(raw, catalog)
    except Unreadable as error:
        log.warning("amends: an event cannot be read, and goes to the rejects: %s", error)
        return without_secrets(raw, catalog)[: bounds.EVENT_BYTES]


def prepare_or_raise(raw: bytes, catalog: Catalog) -> bytes:
    return encode_to_fit(read_snapshot(raw, catalog))
