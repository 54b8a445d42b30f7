"""The store's contents: each action's record, the index, the log's offsets, and the tasks."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import islice

from msgspec import Struct, msgpack

from amends.domain import bounds
from amends.domain.actions.action import Key
from amends.domain.actions.records import ActionRecord
from amends.domain.actions.related import Label
from amends.domain.catalog.model import Catalog
from amends.domain.offsets import DECISIONS, Offsets, Partition, count_behind
from amends.streams.state import index
from amends.streams.state.facts import Retention
from amends.streams.state.store import Changes, Store

# Increase this when a record, a label or a key changes. Every store is then filled again.
FORMAT = 5


class Queue(StrEnum):
    RULES = "rules"  # Changes for which the rules may yield a decision.
    PLANS = "plans"  # Sealed plans with chunks that are not applied yet.
    ROWS = "rows"  # Actions whose rows in ClickHouse are out of date.


class Task(Struct, omit_defaults=True):
    """The work that one slice of the log leaves. It is stored together with the slice's offsets."""

    reported: list[Key] = []
    decided: list[Key] = []
    undo_messages: list[str] = []  # As JSON.
    seal: tuple[int, str, bytes] | None = None  # A plan's seal: offset, plan id and JSON.
    before: dict[Partition, int] = {}  # The store's offsets, before the slice.
    covers: dict[Partition, int] = {}  # Where the slice ends.

    @property
    def size(self) -> int:
        return len(self.reported) + len(self.decided) + len(self.undo_messages) + bool(self.seal)


class Progress(Struct):
    identity: str = ""  # The database and the opt-out rules that the store was filled for.
    is_filled: bool = False
    offsets: dict[Partition, int] = {}
    published: dict[Partition, int] = {}  # The decider's position in ClickHouse, as last seen.
    heads: dict[Queue, int] = {}
    tails: dict[Queue, int] = {}
    # The queues' tails at the last erasure, while the store's files have what it erased.
    purge_after: dict[Queue, int] | None = None
    retention: Retention | None = None


encode = msgpack.Encoder().encode
_read_record = msgpack.Decoder(ActionRecord).decode
_read_task = msgpack.Decoder(Task).decode
_read_key = msgpack.Decoder(Key).decode
_PROGRESS = encode(("progress",))


def record_key(key: tuple[str, str]) -> bytes:
    return encode(("action", *key))


class State:
    """Use only while the store is open. `progress` is as this process last saw it."""

    def __init__(self, store: Store, catalog: Catalog) -> None:
        self.store, self.catalog = store, catalog
        self.progress = Progress()
        self._times_opened = 0
        self._cache: dict[tuple[str, str], ActionRecord] = {}
        self._cache_bytes = 0

    def refresh(self) -> None:
        """Drop cached data if the store was reopened, because another process may have written."""
        if self._times_opened != self.store.times_opened:
            stored = self.store.get(_PROGRESS)
            self.progress = msgpack.decode(stored, type=Progress) if stored else Progress()
            self._times_opened, self._cache = self.store.times_opened, {}

    def clear(self, identity: str) -> None:
        self.store.clear()
        self.progress, self._cache = Progress(identity), {}

    def offset(self, partition: Partition) -> int:
        return self.progress.offsets.get(partition, 0)

    # Records and the index

    def record(self, key: Key) -> ActionRecord:
        """Return the cached record, which must not be changed. An unknown action's is empty."""
        if (record := self._cache.get(key)) is None:
            stored = self.store.get(record_key(key))
            record = _read_record(stored) if stored else ActionRecord(*key)
            self._trim_cache()
            self._cache[key] = record
            self._cache_bytes += 100 + len(stored or b"")
        return record

    def records(self, keys: Sequence[Key]) -> list[ActionRecord]:
        """Return copies of records, which the caller may change."""
        stored = self.store.get_many([record_key(key) for key in keys])
        pairs = zip(keys, stored, strict=True)
        return [_read_record(value) if value else ActionRecord(*key) for key, value in pairs]

    def latest(self, keys: Sequence[Key]) -> list[ActionRecord]:
        """Like `record`, for many keys at once. The result is in no particular order."""
        cached = list(map(self._cache.get, keys))
        missing = [key for key, record in zip(keys, cached, strict=True) if record is None]
        return [*filter(None, cached), *self.records(missing)]

    def ids(self, label: Label, **bounds: bytes | bool) -> Iterator[str]:
        """Yield the ids under one tenant's label, in order. `bounds` go to `Store.scan`."""
        return (name.decode() for _, name in self.store.scan(encode(label), **bounds))  # type: ignore[arg-type]

    def keys(self, label: Label, **bounds: bytes) -> Iterator[tuple[bytes, Key]]:
        """Like `ids`, for a label that spans tenants. Each action comes with its sort key."""
        found = self.store.scan(encode(label), **bounds)  # type: ignore[arg-type]
        return ((sort_key, _read_key(key)) for sort_key, key in found)

    def write(self, changes: Changes, records: Iterable[ActionRecord] = ()) -> None:
        """Write, and cache the records, whose rows are due soon. Do not change them afterwards."""
        self._trim_cache()
        for record in records:
            key = (record.tenant_id, record.action_id)
            changes[record_key(key)] = stored = encode(record)
            self._cache[key] = record
            self._cache_bytes += len(stored)
        self.store.write(changes)

    def forget(self, keys: Iterable[Key]) -> None:
        """Drop records from the cache, after `write` was given them as plain changes."""
        for key in keys:
            self._cache.pop(key, None)

    def _trim_cache(self) -> None:
        if self._cache_bytes > bounds.STATE_RECENT_BYTES:
            self._cache, self._cache_bytes = {}, 0

    # The queues

    def commit(
        self,
        changes: Changes,
        records: Iterable[ActionRecord],
        tasks: Iterable[tuple[Queue, Task]],
        covers: Offsets,
        offsets: Offsets,
    ) -> None:
        """Write a slice's changes, its tasks and the new offsets, all atomically."""
        progress = self.progress
        for queue, task in tasks:
            if task.size:
                task.before, task.covers = dict(progress.offsets), dict(covers)
                changes[_task_key(queue, tail := self.tail(queue))] = encode(task)
                progress.tails[queue] = tail + 1
        for partition, end in offsets.items():
            progress.offsets[partition] = max(end, self.offset(partition))
        self.save(changes, records)

    def save(self, changes: Changes, records: Iterable[ActionRecord] = ()) -> None:
        self.write(changes | {_PROGRESS: encode(self.progress)}, records)

    def head(self, queue: Queue) -> int:
        return self.progress.heads.get(queue, 0)

    def tail(self, queue: Queue) -> int:
        return self.progress.tails.get(queue, 0)

    @property
    def has_any_tasks(self) -> bool:
        return any(map(self.has_tasks, Queue))

    def has_tasks(self, queue: Queue) -> bool:
        return self.head(queue) < self.tail(queue)

    def tasks(self, queue: Queue, start: int = 0) -> Iterator[Task]:
        for number in range(max(start, self.head(queue)), self.tail(queue)):
            yield _read_task(self.store.get(_task_key(queue, number)) or b"")

    def first_tasks(self, queue: Queue, size: int) -> tuple[list[Task], int]:
        """Return the oldest tasks, up to about `size`, and the head to pass to `finish`."""
        found = []
        for task in self.tasks(queue):
            found.append(task)
            if (size := size - task.size) <= 0:
                break
        return found, self.head(queue) + len(found)

    def finish(self, queue: Queue, head: int) -> None:
        """Drop the tasks before a new head."""
        if (count := head - self.head(queue)) <= 0:
            return
        changes: Changes = {_task_key(queue, n): None for n in range(self.head(queue), head)}
        for task in islice(self.tasks(queue), count) if queue is Queue.PLANS else ():
            changes |= dict.fromkeys(key for key, _ in self.chunks(task))
        self.progress.heads[queue] = head
        self.save(changes)

    def finish_covered(self, queue: Queue, position: Offsets) -> None:
        """Drop the tasks that a decider at `position` has done.

        The rules' result for a slice depends on everything that this store applied before the
        slice, so that decider must have seen those events too.
        """
        head = self.head(queue)
        for task in self.tasks(queue):
            before = task.before if queue is Queue.RULES else {}
            if count_behind(task.covers, position) or count_behind(before, position):
                break
            head += 1
        self.finish(queue, head)

    def position(self, rows_head: int) -> dict[Partition, int]:
        """Return the offsets before which all is done, once rows up to `rows_head` are stored."""
        position = dict(self.progress.offsets)
        for tasks in (self.tasks(Queue.RULES), self.tasks(Queue.ROWS, rows_head)):
            if task := next(tasks, None):
                position = {p: min(at, task.before.get(p, 0)) for p, at in position.items()}
        if (seal := self.first_seal()) is not None:
            position[DECISIONS] = min(position[DECISIONS], seal)
        return position

    # Plans

    def first_seal(self) -> int | None:
        """Return the offset of the seal of the oldest plan that is not fully applied."""
        task = next(self.tasks(Queue.PLANS), None)
        return task.seal[0] if task and task.seal else None

    def chunks(self, task: Task) -> Iterator[tuple[bytes, bytes]]:
        """Yield the chunks of a plan that are not applied yet, each with its key in the store."""
        if task.seal:
            offset, plan_id, _ = task.seal
            plan = encode(("chunk", plan_id))
            found = self.store.scan(plan, end=index.by_offset(offset))
            yield from ((plan + at, chunk) for at, chunk in found)


def _task_key(queue: Queue, number: int) -> bytes:
    return encode(("task", queue, number))
