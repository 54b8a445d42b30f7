"""Finds a project's catalog and data folder, in the working folder or above it, as git does."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from amends.domain.errors import Misuse

CATALOG_NAME, DATA_NAME = "amends.toml", ".amends"

_HERE = Path()
_ROOT_USER = 0

logger = logging.getLogger(__name__)  # Not structlog, because the SDK uses this module too.


def find_catalog() -> Path | None:
    """Return the nearest catalog. Raises Misuse if it is another user's, in a parent folder."""
    for folder in _folders():
        if os.path.lexists(path := folder / CATALOG_NAME):
            return require_trusted(path, "AMENDS_CATALOG")
    return None


def find_data(named_catalog: Path | None) -> Path:
    """Return the data folder to use if AMENDS_DATA is not set. It may not exist yet."""
    candidates, catalog_folder = _search()
    if named_catalog:
        # Prefer the working folder's data, because a catalog is often named only to try it out.
        for path in (_HERE / DATA_NAME, named_catalog.parent / DATA_NAME):
            if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises without permission
                return path
    in_use = [data for data in candidates if any(data.glob("*.sqlite"))]
    in_use += [data for data in candidates if any(data.glob("spool/*"))]
    if candidates and candidates[-1].parent == catalog_folder:
        # Processes that share a catalog share the ledger beside it, or a freeze would miss some.
        in_use.insert(0, candidates[-1])
    if in_use:
        for skipped in candidates[: candidates.index(chosen := in_use[0])]:
            if skipped in in_use:
                _warn_of_stray(skipped.absolute(), chosen)
        return require_trusted(chosen, "AMENDS_DATA")
    if catalog_folder:
        return require_trusted(catalog_folder / CATALOG_NAME, "AMENDS_DATA").with_name(DATA_NAME)
    if named_catalog and named_catalog.is_file() and os.access(named_catalog.parent, os.W_OK):
        return named_catalog.parent / DATA_NAME
    return _HERE / DATA_NAME


def is_existing_project(log: Path, named_catalog: Path | None) -> bool:
    """Whether this log exists, or its data folder is beside a catalog."""
    folder = log.parent.parent
    is_beside_named = named_catalog and named_catalog.parent == folder and named_catalog.is_file()
    try:
        return bool(is_beside_named) or log.exists() or (folder / CATALOG_NAME).exists()
    except PermissionError:  # Something is there, and opening it will give a clearer error.
        return True


def path_for_first_catalog(data: Path) -> Path:
    """Put a first catalog beside the data folder. In a subfolder it would start a new project."""
    return (data.parent if data in _search()[0] else _HERE) / CATALOG_NAME


def _search() -> tuple[list[Path], Path | None]:
    """Return the data folders up to the nearest catalog, nearest first, and its folder."""
    candidates = []
    for folder in _folders():
        if os.path.isdir(folder / DATA_NAME):  # noqa: PTH112
            candidates.append(folder / DATA_NAME)
        if os.path.lexists(folder / CATALOG_NAME):
            return candidates, folder
    return candidates, None


def _folders() -> Iterator[Path]:
    yield _HERE
    with suppress(OSError):  # The working folder was deleted.
        yield from Path.cwd().parents


def require_trusted(path: Path, setting: str) -> Path:
    """Return the path, or raise Misuse if it is in a parent folder and another user controls it.

    A catalog names code to run, and a data folder receives every event. The folder's owner counts
    too, who could replace the file. Silently ignoring a catalog would skip its approvals.
    """
    if path.parent == _HERE:
        return path
    if not hasattr(os, "geteuid"):  # On Windows, `stat` does not give a file's owner.
        if path.is_relative_to(os.path.expanduser("~")):  # noqa: PTH111 - Path.home may raise
            return path
        raise Misuse(
            f"{path} was found in a parent folder outside your home folder, and its owner cannot "
            f"be checked, so it is not trusted. Set {setting} to say which one to use."
        )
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
        "%s is not used, since this project's ledger is in %s. To see its contents, set "
        "AMENDS_DATA to it. Delete it when you no longer need it.",
        stray,
        chosen,
    )
