"""Notices when the catalog of a long-running process changes."""

import asyncio
import importlib
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import structlog

from amends.app import locations
from amends.app.wiring import Ledger
from amends.domain import bounds
from amends.domain.catalog.model import BUILT_IN, Catalog, is_url
from amends.domain.catalog.shared_catalog import catalog_in_force, is_from_file
from amends.domain.errors import AmendsError, Misuse, Unavailable, scrub_secrets

LOOK_SECONDS = 0.5
# A file must stay unchanged for this long, so that a half-written one is not loaded.
SETTLE_SECONDS = 0.2

Stamp = tuple[int, ...] | None  # A file's inode, size and times, or None if it is missing.

log = structlog.get_logger()


class CatalogWatch:
    """Watches the catalog file or, while there is none, the catalog recorded in the ledger.

    With `calls`, a file is accepted only if its functions can be imported. If a file is refused,
    the last good catalog stays in use and `ledger.catalog_problem` says why.
    """

    def __init__(self, ledger: Ledger, calls: bool) -> None:
        self._ledger, self._calls = ledger, calls
        self._is_configured = ledger.settings.catalog is not None
        self._stamps: dict[Path, Stamp] = {}  # The files that the last poll depended on.
        self._changed: Catalog | None = None

    async def until_changed(self) -> None:
        while self._changed is None:
            await asyncio.sleep(LOOK_SECONDS)
            try:
                catalog = await self._poll()
            except Unavailable:
                continue  # The roles report an outage.
            except AmendsError as error:
                self._set_problem(scrub_secrets(str(error), self._ledger.settings.secrets))
                continue
            if catalog and catalog.digest != self._ledger.catalog.digest:
                self._changed = catalog

    def take_changed(self) -> Catalog | None:
        """Return the catalog that `until_changed` found, if any, and reset the watch."""
        changed, self._changed = self._changed, None
        return changed

    async def _poll(self) -> Catalog | None:
        ledger = self._ledger
        if path := ledger.settings.catalog_path:
            # Pin the path, so that a parent folder's catalog is not used if this file is deleted.
            ledger.settings = ledger.settings.model_copy(update={"catalog": path})
            if catalog := await self._from_file(path):
                return catalog
        if is_from_file(ledger.catalog):
            return None
        controls = await ledger.gate.controls_log.current(LOOK_SECONDS)
        catalog = catalog_in_force(ledger.catalog, controls.catalog)
        if not path:
            self._set_problem(None)
        return catalog

    async def _from_file(self, path: Path) -> Catalog | None:
        """Load the file if it has changed since the last poll. Raise Misuse if broken or gone."""
        stamps = {file: _stamp(file) for file in {path, *self._stamps}}
        if stamps == self._stamps or _is_pipe(path):
            return None
        await asyncio.sleep(SETTLE_SECONDS)
        if _stamp(path) != stamps[path]:
            return None
        self._stamps = {path: stamps[path]}
        if not self._is_configured:
            locations.require_trusted(path, "AMENDS_CATALOG")
        catalog = self._ledger.settings.load_catalog()
        if not is_from_file(catalog):
            if is_from_file(self._ledger.catalog):
                raise Misuse(f"{path} has no entries. For a catalog with no tools, write [tools].")
            return None
        if self._calls and catalog.digest != self._ledger.catalog.digest:
            self._import_functions(replace(self._ledger, catalog=catalog), path)
        self._set_problem(None)
        return catalog

    def _import_functions(self, proposed: Ledger, path: Path) -> None:
        """Import the catalog's functions, reloading a local module that lacks a newly named one."""
        modules = _modules_beside(path, proposed.catalog)
        self._stamps |= {file: _stamp(file) for file in modules.values()}
        importlib.invalidate_caches()
        for tool in proposed.catalog.tools.values():
            for address in tool.addresses.values():
                name, _, function = address.partition(":")
                loaded = sys.modules.get(name)
                is_local = name in modules and getattr(loaded, "__file__", "") == str(modules[name])
                if is_local and not hasattr(loaded, function.partition(".")[0]):
                    del sys.modules[name]  # Attempts in progress keep the old module alive.
        proposed.registry()

    def _set_problem(self, problem: str | None) -> None:
        if problem and problem != self._ledger.catalog_problem:
            log.error("catalog not reloaded, so the last good one stays in use", reason=problem)
        self._ledger.catalog_problem = problem


async def keep_catalog_recorded(ledger: Ledger) -> None:
    """Record the catalog in the controls log, and again if that log loses it. Never return."""
    controls_log, is_first = ledger.gate.controls_log, True
    while True:
        try:
            await controls_log.current(LOOK_SECONDS)
            if is_first or controls_log.lacks_catalog:
                await controls_log.record_catalog(ledger.catalog, may_replace=is_first)
            is_first = False
            await asyncio.sleep(LOOK_SECONDS)
        except AmendsError as error:
            log.warning("catalog not recorded", reason=str(error))
            await asyncio.sleep(bounds.STALL_SECONDS)


async def wait_until_in_use(ledger: Ledger, digest: str) -> bool:
    """Return whether this catalog is in use. If it was just saved, wait for it to be loaded."""
    began = time.monotonic()
    if ledger.catalog.digest != digest and _digest_of_file(ledger) != digest:
        return False
    while ledger.catalog.digest != digest:
        # The problem may be from an earlier edit, so allow the watch a few more polls.
        timeout = 4 * LOOK_SECONDS if ledger.catalog_problem else bounds.STALL_SECONDS
        if time.monotonic() > began + timeout:
            return False
        await asyncio.sleep(0.05)
    return True


def _digest_of_file(ledger: Ledger) -> str | None:
    with suppress(Misuse):
        if (path := ledger.settings.catalog_path) and not _is_pipe(path):
            return ledger.settings.load_catalog().digest
    return None


def _modules_beside(path: Path, catalog: Catalog) -> dict[str, Path]:
    """Return the path that each of the catalog's modules would have beside the catalog file."""
    names = {
        address.partition(":")[0]
        for tool in catalog.tools.values()
        for address in tool.addresses.values()
        if not (is_url(address) or address in BUILT_IN)
    }
    folder = path.resolve().parent
    return {name: folder / f"{name.replace('.', '/')}.py" for name in names}


def _is_pipe(path: Path) -> bool:
    """Detect a pipe, as in `AMENDS_CATALOG=<(command)`, which can be read only once."""
    with suppress(OSError):
        return path.is_fifo()
    return False


def _stamp(path: Path) -> Stamp:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
