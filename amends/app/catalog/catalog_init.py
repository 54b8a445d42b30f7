"""`amends init`: drafts catalog entries for the ledger's tools. It only appends comments."""

import os
from collections.abc import Sequence
from pathlib import Path

from filelock import lock_descriptor
from typing_extensions import TypedDict

from amends.app import locations
from amends.app.catalog import drafts
from amends.app.catalog.drafts import Draft
from amends.app.queries.freshness import AsOf, try_catch_up
from amends.app.settings import Settings
from amends.app.wiring import Ledger
from amends.domain.errors import AmendsError
from amends.projections.queries import tools


class Drafts(TypedDict):
    drafts: list[Draft]
    listed: int
    as_of: AsOf


class Drafted(TypedDict):
    catalog: str
    created: bool
    drafted: list[Draft]
    unconfirmed: list[str]  # Drafted by an earlier run.
    listed: int  # How many of the ledger's tools the catalog has already.
    as_of: AsOf


def locate_catalog(settings: Settings) -> tuple[Path, Settings]:
    """Return the catalog's path, and settings that work even if that file does not exist yet."""
    path = settings.catalog_path or locations.path_for_first_catalog(settings.data)
    exists = os.path.exists(path)  # noqa: PTH110 - Path.exists raises for a closed folder
    return path, settings if exists else settings.model_copy(update={"catalog": Path(os.devnull)})


async def draft(ledger: Ledger, listed: Sequence[str] = ()) -> Drafts:
    """Guess a catalog entry for each tool in the ledger that is not `listed`."""
    as_of = await try_catch_up(ledger)
    usage = await tools.usage(ledger.database)
    unlisted = [name for name in usage if name not in listed]
    samples = await tools.samples(ledger.database, unlisted) if unlisted else {}
    entries = [drafts.draft_entry(name, usage[name], samples.get(name, ())) for name in unlisted]
    return {"drafts": entries, "listed": len(usage) - len(unlisted), "as_of": as_of}


def write_drafts(path: Path, drafted: Drafts) -> Drafted:
    entries = drafted["drafts"]
    try:
        created, existing = _append(path, entries)
    except OSError as error:
        raise AmendsError(f"Cannot write the catalog {path}: {error.strerror}.") from None
    return {
        "catalog": str(path),
        "created": created,
        "drafted": [entry for entry in entries if entry["tool"] not in existing],
        "unconfirmed": [entry["tool"] for entry in entries if entry["tool"] in existing],
        "listed": drafted["listed"],
        "as_of": drafted["as_of"],
    }


def _append(path: Path, entries: Sequence[Draft]) -> tuple[bool, set[str]]:
    """Return whether the file was new or empty, and the tools that had a draft in it already."""
    if not entries and path.exists() and path.stat().st_size:
        return False, set()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        lock_descriptor(file.fileno())  # FileLock would leave a lock file in the user's project.
        file.seek(0)
        content = file.read()
        if b"\0" in content:  # The catalog is UTF-16, UTF-32 or gzip, which appending would damage.
            raise AmendsError(f"Cannot add to {path}, which is not plain UTF-8. Save it as UTF-8.")
        names = (entry["tool"] for entry in entries)
        existing = drafts.tools_drafted_in(content.decode(errors="replace"), names)
        text = "".join(drafts.as_comments(e) for e in entries if e["tool"] not in existing)
        if not content:
            text = drafts.PREFACE + (text or drafts.STARTER)
        file.write(text.replace("\n", "\r\n" if b"\r\n" in content else "\n").encode())
    return not content, existing
