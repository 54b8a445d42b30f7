"""Makes a snapshot fit to leave the agent: redacted, filled and shortened."""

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
    except Unreadable:  # It may only be too large or too deep.
        return normalise(parse(without_deep_members(raw.decode())), catalog)


def prepare(raw: bytes, catalog: Catalog) -> bytes:
    """One that cannot be read is sent all the same, so that it ends in the rejects."""
    try:
        return prepare_or_raise(raw, catalog)
    except Unreadable as error:
        log.warning("amends: an event cannot be read, and goes to the rejects: %s", error)
        return without_secrets(raw, catalog)[: bounds.EVENT_BYTES]


def prepare_or_raise(raw: bytes, catalog: Catalog) -> bytes:
    return encode_to_fit(read_snapshot(raw, catalog))
