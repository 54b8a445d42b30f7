"""Replaces all that ties the product to a real machine: clocks, nonces, SQL, Faust and logging."""

import secrets
import sys
import time
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import cache
from types import SimpleNamespace

import tenacity.wait

from amends.app.runtime import faust_jobs
from amends.domain import bounds
from amends.projections.clickhouse import generations
from amends.projections.queries import refill
from amends.projections.sinks import action_rows
from amends.streams import processor
from amends.streams.state import folders
from simulation import tables
from simulation.fleet import FragileStore
from simulation.groups import Agent

_LAYERS = (
    "amends.app.",
    "amends.compensators.",
    "amends.streams.",
    "amends.projections.clickhouse.embedded_lock",
)
_STAND_INS = [
    (action_rows, "blocks", tables.blocks),
    (generations, "names_to_keep", tables.names_to_keep),
    (refill, "database_uuid", tables.database_uuid),
    (refill, "pages", tables.pages),
    (faust_jobs, "FaustRole", Agent),
    (folders, "Store", FragileStore),
    # Small bounds give a plan of a few actions several chunks, and make a few events a backlog.
    (bounds, "CHUNK_CHARS", 100),
    (bounds, "BATCH_EVENTS", 3),
    (processor, "_FEW_EVENTS", 3),
    (bounds, "STATE_BUFFER_BYTES", bounds.MB),
]


class _Silent:
    def __getattr__(self, level):
        return lambda *message, **fields: None


@contextmanager
def replaced(owner, name, value):
    before = vars(owner)[name]
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def inside(world):
    """Make the product use this world's clock, dice and stand-ins until the block ends."""
    fakes = {
        "datetime": SimpleNamespace(now=lambda zone: world.clock()),
        "time": SimpleNamespace(monotonic=world.loop.time),
        "secrets": SimpleNamespace(token_hex=lambda size: world.dice.randbytes(size).hex()),
        "log": _Silent(),
        "logger": _Silent(),
    }
    slice_events = world.plot("slices").choice([2, 5, 100])
    with ExitStack() as stack:
        for module, name in _ways_out():
            stack.enter_context(replaced(module, name, fakes[name]))
        for stand_in in (*_STAND_INS, (bounds, "SLICE_EVENTS", slice_events)):
            stack.enter_context(replaced(*stand_in))
        stack.enter_context(replaced(tenacity.wait, "random", world.dice))  # The retries' jitter.
        yield


@cache
def _ways_out():
    """Return each (module, name) by which the product reaches a clock, randomness or a logger."""
    real = {"datetime": datetime, "time": time, "secrets": secrets}
    return [
        (module, name)
        for path, module in list(sys.modules.items())
        if path.startswith(_LAYERS)
        for name, value in vars(module).items()
        if (name in real and value is real[name]) or name in ("log", "logger")
    ]
