"""A sorted key-value store on local disk, in RocksDB, which only one process can have open."""

import asyncio
import itertools
import shutil
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import rocksdict

from amends.domain import bounds
from amends.domain.errors import Unavailable
from amends.projections.clickhouse.embedded_lock import WAITER_POLL_SECONDS, EmbeddedLock

Changes = dict[bytes, bytes | None]  # None deletes the key.

_KEEP_LOCK_SECONDS = 0.5
_HANDOVER_SECONDS = 0.1
_PAGES = (2, 16, 128, 1024)  # Page sizes grow: most scans need one entry, and some need all.
_DAMAGED = "damaged"
_PAST_ALL = b"\xff" * 32


class Store:
    """Use only inside `opened`.

    If the store `is_shared`, processes hand it to each other through the embedded lock. Otherwise
    each process takes the first numbered folder that is free, and keeps it.
    """

    def __init__(self, folder: Path, is_shared: bool) -> None:
        self._parent, self.is_shared = folder, is_shared
        self.folder = folder / "0"
        self.times_opened = 0  # Another process may have written between two openings.
        self._db: Any = None
        self._lock: EmbeddedLock | None = None
        self._users, self._keep_until, self._is_broken = 0, 0.0, False
        self._is_released = False
        self._opening = asyncio.Lock()
        self._handover: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Keep the store open, for any number of tasks. Raises Unavailable if the disk fails."""
        self._users += 1
        try:
            async with self._opening:
                if self._is_broken:  # It is reopened once all its users have left.
                    raise Unavailable(f"The state store {self.folder} has failed.")
                if self._db is None:
                    await self._open()
            yield
        except Exception as error:
            if type(error) is not Exception:  # RocksDB's errors have no class of their own.
                raise
            self._is_broken = True
            if _is_damage(error):
                (self.folder / _DAMAGED).touch()
            raise Unavailable(f"The state store {self.folder} cannot be used: {error}") from None
        finally:
            self._users -= 1
            self._close_if_due()

    def get(self, key: bytes) -> bytes | None:
        value: bytes | None = self._db.get(key)
        return value

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        values: list[bytes | None] = self._db.get(list(keys))
        return values

    def scan(
        self, prefix: bytes, start: bytes = b"", end: bytes = _PAST_ALL, reverse: bool = False
    ) -> Iterator[tuple[bytes, bytes]]:
        """Yield `(rest of the key, value)` for the keys under a prefix with `start <= rest < end`.

        This reads a page at a time and keeps no cursor open, so a caller may write or stop midway.
        """
        for size in itertools.chain(_PAGES, itertools.repeat(_PAGES[-1])):
            page = self._page(prefix + start, prefix + end, reverse, size)
            yield from ((key[len(prefix) :], value) for key, value in page)
            if len(page) < size:
                return
            last = page[-1][0][len(prefix) :]
            start, end = (start, last) if reverse else (last + b"\0", end)

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        """Write atomically. A power cut can lose writes, but only the latest."""
        if self._is_broken:  # Its users' state in memory is ahead of the disk.
            raise Unavailable(f"The state store {self.folder} has failed a write.")
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key in sorted(changes):  # RocksDB takes keys faster in their order.
            if (value := changes[key]) is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        self._is_broken = True
        self._db.write(batch)
        self._is_broken = False

    async def compact(self) -> None:
        """Rewrite all files without the values that were replaced. The store stays in use."""
        everything = rocksdict.CompactOptions()
        everything.set_bottommost_level_compaction(rocksdict.BottommostLevelCompaction.force())
        await asyncio.to_thread(self._db.compact_range, None, None, everything)

    def clear(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            db.close()
        shutil.rmtree(self.folder)
        self._db = rocksdict.Rdict(str(self.folder), _options())

    def close(self) -> None:
        if self._handover:
            self._handover.cancel()
        db, self._db, self._is_broken = self._db, None, False
        if db is not None:
            with suppress(Exception):  # Whatever it could not flush is in its write-ahead log.
                db.close()
        if self._lock:
            self._lock.release()

    def close_when_unused(self) -> None:
        self._is_released = True
        self._close_if_due()

    def _page(self, low: bytes, high: bytes, reverse: bool, size: int) -> list[tuple[bytes, bytes]]:
        # rocksdict ignores a lower bound. So a reverse scan finds the range's first key and stops
        # there, or it would step over all the deleted keys before the range.
        bounds = rocksdict.ReadOptions()
        bounds.set_iterate_upper_bound(high)
        cursor, page = self._db.iter(bounds), list[tuple[bytes, bytes]]()
        cursor.seek(low)
        last = cursor.key() if reverse and cursor.valid() else None
        if last is not None:
            cursor.seek_to_last()
        while cursor.valid():
            page.append((key := cursor.key(), cursor.value()))
            if len(page) == size or key == last:
                return page
            cursor.prev() if reverse else cursor.next()
        cursor.status()
        return page

    async def _open(self) -> None:
        try:
            await self._acquire_lock()
            self._db = self._open_if_intact()
            if self._db is None:
                self.clear()
        except OSError as error:
            raise Unavailable(f"The state store {self.folder} cannot be used: {error}") from None
        self.times_opened += 1
        self._keep_until = time.monotonic() + _KEEP_LOCK_SECONDS
        if self.is_shared:
            self._handover = asyncio.create_task(self._close_when_wanted())

    def _open_if_intact(self) -> Any:
        """Return None if the store is damaged. It is only a cache, so it can be filled again."""
        if (self.folder / _DAMAGED).exists():
            return None
        try:
            return rocksdict.Rdict(str(self.folder), _options())
        except Exception as error:
            if _is_damage(error):
                return None
            raise

    async def _acquire_lock(self) -> None:
        for folder in (*reversed(self._parent.parents[:2]), self._parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.is_shared:
            if self._lock:  # Give a waiting process time to take the lock.
                await asyncio.sleep(_HANDOVER_SECONDS if self._lock.has_waiter() else 0)
            self._lock = EmbeddedLock(self.folder)
            for pause in self._lock.acquire_stepwise():
                await asyncio.sleep(pause)
            return
        for number in itertools.count():
            self.folder = self._parent / str(number)
            self._lock = EmbeddedLock(self.folder)
            if self._lock.try_acquire():
                return

    async def _close_when_wanted(self) -> None:
        while True:
            await asyncio.sleep(WAITER_POLL_SECONDS)
            self._close_if_due()

    def _close_if_due(self) -> None:
        if self._users:
            return
        may_hand_over = self.is_shared and self._lock and time.monotonic() > self._keep_until
        must_close = self._db is None or self._is_broken or self._is_released
        if must_close or (may_hand_over and self._is_wanted()):
            self.close()

    def _is_wanted(self) -> bool:
        with suppress(Unavailable):
            return self._lock is not None and self._lock.has_waiter()
        return True


def remove_if_unused(folder: Path) -> None:
    """Delete the stores in a folder, unless a process has one open."""
    locks = [EmbeddedLock(path.with_suffix("")) for path in folder.glob("*.lock")]
    try:
        if all(lock.try_acquire() for lock in locks):
            shutil.rmtree(folder, ignore_errors=True)
    finally:
        for lock in locks:
            lock.release()


def _is_damage(error: Exception) -> bool:
    return str(error).startswith("Corruption") or "No such file" in str(error)


def _options() -> rocksdict.Options:
    tables = rocksdict.BlockBasedOptions()
    tables.set_bloom_filter(10, False)
    tables.set_block_size(16 * 1024)
    tables.set_block_cache(rocksdict.Cache(bounds.STATE_CACHE_BYTES))
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(tables)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    # This style rewrites each entry fewer times than the default, at the cost of more disk.
    options.set_compaction_style(rocksdict.DBCompactionStyle.universal())
    options.set_write_buffer_size(bounds.STATE_BUFFER_BYTES)
    options.set_memtable_whole_key_filtering(True)
    options.set_memtable_prefix_bloom_ratio(0.05)
    options.set_max_open_files(256)
    options.set_keep_log_file_num(2)
    options.set_max_manifest_file_size(1)  # It has keys of deleted files, until it is rewritten.
    return options
