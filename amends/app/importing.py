"""Loads files of past actions into the log. It never asks for an undo."""

import io
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import TypedDict, cast

from amends.app.freshness import AsOf, freshen
from amends.app.wiring import Ledger
from amends.formats.files import read_items
from amends.formats.items import Item, NotReadable
from amends.formats.text import Source, open_text
from amends.ledger import limits
from amends.ledger.causes import Causes
from amends.ledger.errors import AmendsError, Misuse, Unreadable
from amends.ledger.events import ActionRecorded, UndoRequested
from amends.ledger.normalise import canonical, normalise
from amends.ledger.places import Topic
from amends.ledger.rejects import Reject, without_secrets
from amends.ledger.shortening import encode_to_fit

STANDARD_INPUT = "-"
_REJECTS_SHOWN = 5
_DAMAGE = (OSError, EOFError, zlib.error)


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
        with _opened(name) as (file, items):
            position = file.tell if file.seekable() else lambda: 0
            for item in items:
                if loader.add(name, item):
                    await loader.flush()
                    progress(read + position())
            read += position()
    await loader.flush()
    return {
        "accepted": loader.accepted,
        "rejected": loader.rejected,
        "first_rejects": loader.first_rejects,
        "as_of": await freshen(ledger),
    }


class _Loader:
    def __init__(self, ledger: Ledger, defaults: Mapping[str, str]) -> None:
        self._ledger, self._defaults = ledger, canonical(dict(defaults))
        self._causes = Causes()
        self._batch: dict[Topic, list[bytes]] = {Topic.ACTIONS: [], Topic.REJECTS: []}
        self._bytes = 0
        self.accepted = self.rejected = 0
        self.first_rejects: list[Refused] = []
        try:
            self._encode({"action_id": "any", "tool": "any"} | self._defaults)
        except Unreadable as error:
            raise Misuse(f"--set is wrong: {error}") from None

    def add(self, name: str, item: Item) -> bool:
        """Returns whether the batch is full."""
        try:
            if item.problem:
                raise Unreadable(item.problem)
            topic, value = Topic.ACTIONS, self._encode(item.data)
            self.accepted += 1
        except Unreadable as error:
            topic, value = Topic.REJECTS, self._reject(name, item, str(error))
            self.rejected += 1
        self._batch[topic].append(value)
        self._bytes += len(value)
        return self._bytes >= limits.BATCH_BYTES or len(self._batch[topic]) >= limits.BATCH_EVENTS

    async def flush(self) -> None:
        for topic, values in self._batch.items():
            await self._ledger.log.append(topic, values)
            values.clear()
        self._bytes = 0
        await self._ledger.pipeline.keep_up()

    def _encode(self, data: object) -> bytes:
        if self._defaults and isinstance(data, dict):
            data = self._defaults | canonical(data)
        event = normalise(data, self._ledger.catalog)
        if isinstance(event, UndoRequested) or event.type == "action.proposed":
            raise Unreadable(f"type: {event.type} is not imported: history never moves money")
        if isinstance(event, ActionRecorded):
            self._causes.infer(event)
        return encode_to_fit(event)

    def _reject(self, name: str, item: Item, reason: str) -> bytes:
        place, catalog = f"{Path(name).name}, {item.place}", self._ledger.catalog
        raw = without_secrets(item.raw(), catalog, self._defaults.get("tool"))
        reject = Reject.of(raw, place, reason, datetime.now(UTC))
        if len(self.first_rejects) < _REJECTS_SHOWN:
            self.first_rejects.append({"place": reject.place, "reason": reject.reason})
        return reject.model_dump_json().encode()


def _can_be_read_twice(name: str) -> bool:
    return name != STANDARD_INPUT and not Path(name).is_fifo()


@contextmanager
def _opened(name: str) -> Iterator[tuple[io.BufferedReader, Iterator[Item]]]:
    stdin = nullcontext(cast(io.BufferedReader, sys.stdin.buffer))
    try:
        with stdin if name == STANDARD_INPUT else Path(name).open("rb") as file:
            source = Source(open_text(file))
            yield file, _until_damage(read_items(source))
    except (NotReadable, *_DAMAGE) as error:
        raise AmendsError(f"Cannot read {name}: {_why(error)}.") from None


def _until_damage(items: Iterator[Item]) -> Iterator[Item]:
    """What comes before the damage in a file is loaded, and the damage is a reject."""
    try:
        yield from items
    except _DAMAGE as error:
        yield Item("end", "", problem=f"the rest of the file cannot be read: {_why(error)}")


def _why(error: Exception) -> object:
    return getattr(error, "strerror", None) or error
