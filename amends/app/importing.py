"""Loads files of past actions into the log. It never asks for an undo."""

import io
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import cast

import structlog
from typing_extensions import TypedDict

from amends.app.freshness import AsOf, freshen
from amends.app.loading import Load
from amends.app.wiring import Ledger
from amends.formats.files import DAMAGE, END, read_items, why
from amends.formats.id_lists import listed_in
from amends.formats.items import Item, NotReadable
from amends.formats.text import Source, open_text
from amends.formats.unpacking import Tally
from amends.ledger.catalog import Catalog
from amends.ledger.causes import Causes
from amends.ledger.errors import AmendsError, Misuse, Unreadable
from amends.ledger.events import Event
from amends.ledger.normalise import canonical, normalise
from amends.ledger.selection import IdList

STANDARD_INPUT = "-"
_REJECTS_SHOWN = 5

log = structlog.get_logger()


class Refused(TypedDict):
    place: str
    reason: str


class Imported(TypedDict):
    accepted: int
    rejected: int
    first_rejects: list[Refused]
    as_of: AsOf


async def import_files(
    ledger: Ledger,
    names: Sequence[str],
    defaults: Mapping[str, str],
    progress: Callable[[int], None] = lambda read: None,
) -> Imported:
    """`defaults` fill what the files lack. `progress` is told how many bytes have been read."""
    loader = _Loader(ledger, defaults)
    # A file that is missing or in no known format stops the import before anything is loaded.
    for name in filter(_can_be_read_twice, names):
        with _opened(name):
            pass

    read = 0
    for name in names:
        with _opened(name, tally := Tally(), ledger.catalog, loader.default_tool) as (file, items):
            short_name = Path(name).name
            position = file.tell if file.seekable() else lambda: 0
            for item in items:
                if loader.add(short_name, item, tally):
                    await loader.flush()
                    progress(read + position())
            read += position()
        if not (tally.accepted or tally.rejected):
            log.warning("the file holds no event and no tool call", file=name)
    await loader.flush()
    return {
        "accepted": loader.accepted,
        "rejected": loader.rejected,
        "first_rejects": loader.first_rejects,
        "as_of": await freshen(ledger),
    }


def read_id_list(name: str) -> IdList:
    with _opened(name) as (_, items):
        return IdList(name, listed_in(items))


class _Loader:
    def __init__(self, ledger: Ledger, defaults: Mapping[str, str]) -> None:
        self._ledger, self._defaults = ledger, canonical(dict(defaults))
        self.default_tool: str | None = self._defaults.get("tool")
        self._causes = Causes()
        self._load = self._new_load()
        self.accepted = self.rejected = 0
        self.first_rejects: list[Refused] = []
        try:
            sample = self._read({"action_id": "any", "tool": "any"} | self._defaults)
        except Unreadable as error:
            raise Misuse(f"--set is wrong: {error}") from None
        for name in sample.model_extra or ():
            log.warning("--set names no field of an action, so it is kept as another", field=name)

    def add(self, name: str, item: Item, tally: Tally) -> bool:
        """Returns whether the batch is full."""
        before = self._load.event_bytes
        if reject := self._load.add(name, item):
            tally.rejected += 1
            if len(self.first_rejects) < _REJECTS_SHOWN or item.place == END:
                self.first_rejects.append({"place": reject.place, "reason": reject.reason})
        else:
            tally.accepted += 1
            tally.accepted_bytes += max(self._load.event_bytes - before, len(item.text or ""))
        return self._load.is_full

    async def flush(self) -> None:
        await (loaded := self._load.finish()).store(self._ledger.log)
        self.accepted += len(loaded.events)
        self.rejected += len(loaded.rejects)
        self._load = self._new_load()
        await self._ledger.pipeline.keep_up()

    def _new_load(self) -> Load:
        return Load(self._ledger.catalog, self._read, self._causes, self.default_tool)

    def _read(self, data: object) -> Event:
        if self._defaults and isinstance(data, dict):
            data = self._defaults | canonical(data)
        event = normalise(data, self._ledger.catalog)
        if event.type in ("undo.requested", "action.proposed"):
            raise Unreadable(f"type: {event.type} is not imported: history never moves money")
        return event


def _can_be_read_twice(name: str) -> bool:
    with suppress(OSError):
        return name != STANDARD_INPUT and not Path(name).is_fifo()
    return True


@contextmanager
def _opened(
    name: str,
    tally: Tally | None = None,
    catalog: Catalog | None = None,
    default_tool: str | None = None,
) -> Iterator[tuple[io.BufferedReader, Iterator[Item]]]:
    stdin = nullcontext(cast(io.BufferedReader, sys.stdin.buffer))
    try:
        with stdin if name == STANDARD_INPUT else Path(name).open("rb") as file:
            source = Source(open_text(file, tally))  # Once it is dropped, it closes the file.
            yield file, read_items(source, catalog, default_tool)
    except (NotReadable, *DAMAGE) as error:
        raise AmendsError(f"Cannot read {name}: {why(error)}.") from None
