"""Starts each new embedded ledger from a copy of one empty database.

Applying the migrations takes longer than the rest of most tests. They still run for that one
database, for every database on a ClickHouse server, and for every rebuild.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from amends.projections.clickhouse.database import Database, QueryQuota

_NAME = "original"


def install(run_folder):
    """Affects this process, and those that it forks."""
    open_database = Database.open

    def open_a_copy(location, prefix, *more):
        # A ledger that has a state store is not new. It has lost its database, and must notice.
        is_new = isinstance(location, Path) and not any(location.parent.glob("*.state"))
        if is_new and not location.exists():
            _copy(_original(run_folder), location, prefix)
        return open_database(location, prefix, *more)

    Database.open = staticmethod(open_a_copy)


def _copy(original, location, name):
    """Another process may be opening the same ledger, so the copy appears all at once."""
    draft = shutil.copytree(original, f"{location}.{os.getpid()}", symlinks=True)
    for path in Path(draft).glob("store/*/*/*.sql"):
        path.write_text(path.read_text().replace(f"{_NAME}.", f"`{name}`."))
    for path in Path(draft).glob(f"*/{_NAME}*"):
        path.rename(path.with_stem(name.replace("-", "%2D")))
    try:
        Path(draft).rename(location)
    except OSError:
        shutil.rmtree(draft)


def _original(run_folder):
    data = run_folder / "empty"
    with FileLock(run_folder / "creating"):
        if not data.exists():
            draft = data.with_suffix(".draft")
            subprocess.run([sys.executable, "-P", __file__, draft], check=True)
            draft.rename(data)
    return data


async def _create(location):
    async with Database.open(location, _NAME, QueryQuota()):
        pass


if __name__ == "__main__":
    asyncio.run(_create(Path(sys.argv[1])))
