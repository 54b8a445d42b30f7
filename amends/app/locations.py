"""Finds a project's catalog and data folder, in the working folder or above it, as git does."""

import logging
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from amends.domain.errors import Misuse

CATALOG_NAME, DATA_NAME = "amends.toml", ".amends"

_HERE = Path()
_ROOT_USER = 0

logger = logging.getLogger(__name__)  # The SDK uses this too, and leaves structlog to its host.


def find_catalog() -> Path | None:
    """The nearest one. Raises Misuse if it is in a parent folder and is another user's."""
    for folder in _folders():
        if os.path.lexists(path := folder / CATALOG_NAME):
            return trusted(path, "AMENDS_CATALOG")
    return None


def find_data(named_catalog: Path | None) -> Path:
    """The data folder to use where AMENDS_DATA names none. It may not exist yet."""
    found, catalog_folder = _search()
    if named_catalog:
        # The working folder's own comes first: a catalog is often named only to try it out.
        for path in (_HERE / DATA_NAME, named_catalog.parent / DATA_NAME):
            if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises for a closed folder
                return path
    in_use = [*filter(_has_log, found), *filter(_has_spool, found)]
    if found and found[-1].parent == catalog_folder:
        # Processes that share a catalog share the ledger beside it, or a freeze would miss some.
        in_use.insert(0, found[-1])
    if in_use:
        for passed in found[: found.index(chosen := in_use[0])]:
            if passed in in_use:
                _warn_of_stray(passed.absolute(), chosen)
        return trusted(chosen, "AMENDS_DATA")
    if catalog_folder:
        return trusted(catalog_folder / CATALOG_NAME, "AMENDS_DATA").with_name(DATA_NAME)
    if named_catalog and named_catalog.is_file() and os.access(named_catalog.parent, os.W_OK):
        return named_catalog.parent / DATA_NAME
    return _HERE / DATA_NAME


def is_settled(log: Path, named_catalog: Path | None) -> bool:
    """Whether this log exists, or its data folder is beside a catalog."""
    folder = log.parent.parent
    is_beside_named = named_catalog and named_catalog.parent == folder and named_catalog.is_file()
    try:
        return bool(is_beside_named) or log.exists() or (folder / CATALOG_NAME).exists()
    except PermissionError:  # Something is there, and opening it says what is wrong.
        return True


def place_for_catalog(data: Path) -> Path:
    """Where a first catalog goes. Below the data folder, it would begin another project."""
    return (data.parent if data in _search()[0] else _HERE) / CATALOG_NAME


def _search() -> tuple[list[Path], Path | None]:
    """The data folders up to the nearest catalog, nearest first, and that catalog's folder."""
    found = []
    for folder in _folders():
        if os.path.isdir(folder / DATA_NAME):  # noqa: PTH112
            found.append(folder / DATA_NAME)
        if os.path.lexists(folder / CATALOG_NAME):
            return found, folder
    return found, None


def _folders() -> Iterator[Path]:
    yield _HERE
    try:
        yield from Path.cwd().parents
    except OSError:  # The working folder was deleted.
        return


def _has_log(data: Path) -> bool:
    return any(data.glob("*.sqlite"))


def _has_spool(data: Path) -> bool:
    return any(data.glob("spool/*"))


def trusted(path: Path, setting: str) -> Path:
    """A catalog names code to run, and a data folder receives every event.

    Whoever owns the folder could replace the file, so both owners count. To pass over such a file
    in silence would skip its approvals.
    """
    if path.parent == _HERE:
        return path
    try:
        owners = {path.lstat().st_uid, path.parent.stat().st_uid}
    except OSError as error:
        raise Misuse(f"Cannot read {path}: {error.strerror}.") from None
    if owners - {os.geteuid(), _ROOT_USER}:
        raise Misuse(
            f"{path} was found in a parent folder, but it or that folder belongs to another user, "
            f"so it is not trusted. Set {setting} to say which one to use."
        )
    return path


@cache
def _warn_of_stray(stray: Path, chosen: Path) -> None:
    logger.warning(
        "%s is not used, since this project's ledger is in %s. To see what it holds, set "
        "AMENDS_DATA to it. Delete it when you no longer need it.",
        stray,
        chosen,
    )
