"""Loads files of past actions into the log. An import never requests an undo."""

import asyncio
import io
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple, cast

import structlog
from typing_extensions import TypedDict

from amends.app.ingest.loader import BatchBuilder
from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.access.people import looks_like_person
from amends.domain.actions.action import AUTHOR_FIELDS, Action, Key
from amends.domain.actions.selection import IdList
from amends.domain.catalog.model import Catalog
from amends.domain.errors import AmendsError, Misuse, Unreadable, quoted
from amends.domain.events.models import MOVE_MONEY, ActionRecorded, Event, UndoReported
from amends.domain.events.parser import canonical_fields, normalise, read_event
from amends.domain.events.tool_results import parse_result
from amends.domain.events.truncation import encode_to_fit, is_stub
from amends.domain.privacy.secret_names import REDACTED
from amends.domain.values import exact_json
from amends.domain.values.digests import digest_of
from amends.formats.conversations.request_logs import SeenToolCalls as SeenToolCalls
from amends.formats.conversations.request_logs import is_truncated
from amends.formats.files import END_OF_FILE, read_items
from amends.formats.gzip_streams import READ_ERRORS, ReadCounts, unpacked
from amends.formats.id_lists import parse_id_list
from amends.formats.items import Item, UnreadableFile, cause_of
from amends.formats.text import TextSource, decoded
from amends.formats.written_times import likely_time, with_iso_times
from amends.projections.queries import actions

STANDARD_INPUT = "-"
_REJECTS_SHOWN = 5
_PARQUET = re.compile(rb"PAR[1E](?![\s -~])")  # A title above CSV may start with those letters too.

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
    progress: Callable[[int], None] = lambda bytes_read: None,
) -> Imported:
    """Load the files. `defaults` fill missing fields, and `progress` gets the bytes read so far."""
    importer = _Importer(ledger, defaults, SeenToolCalls(ledger.catalog))
    check_files(names)
    bytes_read = 0
    for name in names:
        with open_input(name) as file:
            position = file.tell if file.seekable() else lambda: 0
            for _ in importer.fill(name, file):
                await importer.flush()
                progress(bytes_read + position())
            bytes_read += position()
    return await importer.finish()


async def import_upload(
    ledger: Ledger,
    name: str,
    defaults: Mapping[str, str],
    file: io.BufferedReader,
    repeats: SeenToolCalls,
) -> Imported:
    """Load a file that is being uploaded. It is read on a thread, because reading it blocks."""
    importer = _Importer(ledger, defaults, repeats)
    batches = importer.fill(name, file)
    while await asyncio.to_thread(next, batches, False):
        await importer.flush()
    return await importer.finish()


def parse_defaults(pairs: Sequence[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise Misuse("--set takes FIELD=VALUE, such as --set prompt_version=p-412.")
    return dict(pair.split("=", 1) for pair in pairs)


def check_files(names: Sequence[str]) -> None:
    """Raise for a missing file or an unknown format, so that the import loads nothing."""
    for name in filter(_can_be_read_twice, names):
        with open_input(name) as file, _open_items(file, ReadCounts()):
            pass


def read_id_list(name: str) -> IdList:
    with open_input(name) as file, _open_items(file, ReadCounts()) as items:
        return IdList(name, parse_id_list(items))


class _Repeat(NamedTuple):
    """A tool call that an earlier import may have stored."""

    key: Key
    is_nearest: bool


class _Importer:
    def __init__(self, ledger: Ledger, defaults: Mapping[str, str], repeats: SeenToolCalls) -> None:
        self._ledger, self._defaults = ledger, canonical_fields(dict(defaults))
        self._default_tool: str | None = self._defaults.get("tool")
        self._repeats = repeats
        self._batch = self._new_batch()
        self._accepted = self._rejected = 0
        self._may_repeat: dict[int, _Repeat] = {}  # By index in the batch's events.
        self._first_rejects: list[Refused] = []
        try:
            sample = _normalise(
                {"action_id": "any", "tool": "any"} | self._defaults, ledger.catalog
            )
        except Unreadable as error:
            raise Misuse(f"--set is wrong: {error}") from None
        for name in sample.model_extra or ():
            log.warning("--set names an unknown field, which is kept as a custom one", field=name)

    def fill(self, name: str, file: io.BufferedReader) -> Iterator[bool]:
        """Add the file's records to the batch, and yield whenever it needs a flush."""
        counts, short_name = ReadCounts(), Path(name).name
        with (
            _explain_errors(name),
            _open_items(
                file, counts, self._ledger.catalog, self._default_tool, self._repeats
            ) as items,
        ):
            for item in items:
                self._add(short_name, item, counts)
                if self._batch.is_full:
                    yield True
        if not (counts.accepted or counts.rejected):
            log.warning("the file contains no event and no tool call", file=name)

    def _add(self, name: str, item: Item, counts: ReadCounts) -> None:
        before = self._batch.event_bytes
        if reject := self._batch.add(name, item):
            counts.rejected += 1
            if len(self._first_rejects) < _REJECTS_SHOWN or item.place == END_OF_FILE:
                self._first_rejects.append({"place": reject.place, "reason": reject.reason})
        else:
            if item.may_repeat:
                index = len(self._batch.events) - 1
                self._may_repeat[index] = _Repeat(self._last_key, item.is_nearest)
            counts.accepted += 1
            counts.accepted_bytes += max(self._batch.event_bytes - before, len(item.text or ""))

    async def flush(self) -> None:
        loaded = self._batch.finish()
        await self._protect_stored_calls(loaded.events, self._may_repeat)
        await loaded.store(self._ledger.log)
        self._accepted += len(loaded.events)
        self._rejected += len(loaded.rejects)
        self._batch, self._may_repeat = self._new_batch(), {}
        await self._ledger.pipeline.run_own_roles()

    async def _protect_stored_calls(self, events: list[bytes], calls: dict[int, _Repeat]) -> None:
        """Keep a tool call from overwriting another one, or a nearer request's versions."""
        if not calls:
            return
        existing = await actions.load(self._ledger.database, {call.key for call in calls.values()})
        renamed = {}
        for index, (key, is_nearest) in calls.items():
            if not (stored := existing.get(key)):
                continue
            event = read_event(events[index], self._ledger.catalog)
            if not isinstance(event, ActionRecorded):
                continue
            if _is_another_call(event, stored):
                digest = digest_of([[event.tool, event.args, event.result, event.external_ref]])
                new_id = f"{event.action_id[: bounds.ID_CHARS - 9]}-{digest[:8]}"
                events[index] = encode_to_fit(event.model_copy(update={"action_id": new_id}))
                if new_id != event.action_id:
                    renamed[index] = _Repeat(Key(event.tenant_id, new_id), is_nearest)
            elif not (is_nearest or (event.ts and event.ts < stored.ts)):
                kept = {name: value for name in AUTHOR_FIELDS if (value := getattr(stored, name))}
                events[index] = encode_to_fit(event.model_copy(update=kept))
        await self._protect_stored_calls(events, renamed)

    async def finish(self) -> Imported:
        await self.flush()
        return {
            "accepted": self._accepted,
            "rejected": self._rejected,
            "first_rejects": self._first_rejects,
            "as_of": await try_catch_up(self._ledger),
        }

    def _new_batch(self) -> BatchBuilder:
        return BatchBuilder(self._ledger.catalog, self._read_event, self._default_tool)

    def _read_event(self, data: object) -> Event:
        if (self._defaults or self._ledger.requester.tenants) and isinstance(data, dict):
            data = self._ledger.requester.with_tenant(self._defaults | canonical_fields(data))
        event = _normalise(data, self._ledger.catalog)
        if event.type in MOVE_MONEY:
            raise Unreadable(f"type: {event.type} is not imported: history never moves money")
        if not self._ledger.requester.may_access(event.tenant_id):
            raise Unreadable(f"tenant_id: the token is not for {quoted(event.tenant_id)}")
        if type(event) is UndoReported and looks_like_person(event.by or ""):
            event.by = f"{event.by:.{bounds.NAME_CHARS}} (imported)"  # A file proves no sign-in.
        self._last_key = Key(event.tenant_id, getattr(event, "action_id", ""))
        return event


def _normalise(data: object, catalog: Catalog) -> Event:
    """Also accept times as people write them. They are tried last, so ISO times cost no more."""
    if not isinstance(data, dict):
        return normalise(data, catalog)
    try:
        event = normalise(data, catalog)
    except Unreadable:
        event = normalise(with_iso_times(canonical_fields(data)), catalog)
    if (
        type(event) is ActionRecorded
        and not event.ts
        and (ts := likely_time(event.model_extra or {}))
    ):
        return normalise(with_iso_times(canonical_fields(data) | {"ts": ts}), catalog)
    return event


def _can_be_read_twice(name: str) -> bool:
    with suppress(OSError):
        return name != STANDARD_INPUT and not Path(name).is_fifo()
    return True


@contextmanager
def open_input(name: str) -> Iterator[io.BufferedReader]:
    stdin = nullcontext(cast(io.BufferedReader, sys.stdin.buffer))
    with _explain_errors(name), stdin if name == STANDARD_INPUT else Path(name).open("rb") as file:
        yield file


@contextmanager
def _open_items(
    file: io.BufferedReader,
    counts: ReadCounts,
    catalog: Catalog | None = None,
    default_tool: str | None = None,
    repeats: SeenToolCalls | None = None,
) -> Iterator[Iterator[Item]]:
    """Give the file's records, or raise UnreadableFile before the first."""
    file = unpacked(file, counts)
    if _PARQUET.match(file.peek(5)):
        from amends.formats.parquet import open_parquet

        with open_parquet(file, catalog or Catalog(), default_tool) as items:
            yield items
    else:
        yield read_items(TextSource(decoded(file)), catalog, default_tool, repeats)


@contextmanager
def _explain_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (UnreadableFile, *READ_ERRORS) as error:
        raise AmendsError(f"Cannot read {name}: {cause_of(error)}.") from None


def _is_another_call(event: ActionRecorded, stored: Action) -> bool:
    """Detect an id clash: a conversation that drops old turns numbers its calls from 001 again."""
    return any(
        _differ(getattr(event, name), getattr(stored, name))
        for name in ("tool", "external_ref", "args", "result")
    )


def _differ(*values: object) -> bool:
    """Compare two values, unless one is missing or shortened, or they were redacted differently."""
    if any(value in (None, "") or is_stub(value) or is_truncated(value) for value in values):
        return False
    one, other = (exact_json.as_text(parse_result(value), sort_keys=True) for value in values)
    return one != other and one.count(REDACTED) == other.count(REDACTED)
