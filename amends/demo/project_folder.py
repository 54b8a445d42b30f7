"""Creates the demo's folder, like a user's project: a catalog, compensators and an export."""

import re
import shutil
from datetime import datetime, timedelta
from importlib.resources import files
from pathlib import Path

from amends.app.settings import Settings
from amends.demo import fleet, shop
from amends.domain.errors import AmendsError
from amends.domain.values import exact_json

EXPORT_FILE = "actions.jsonl"
_MARKER_FILE = ".amends-demo"
_DELAY = re.compile(r"^delay = .*", re.MULTILINE)
_HOUR = timedelta(hours=1)


def create_demo_folder(folder: Path, now: datetime | None = None) -> Settings:
    """Create the folder. Return settings that ignore the environment, to protect a real ledger.

    Pass `now` for the interactive demo: events end just before `now`, and texts wait ten minutes.
    """
    try:
        if (folder / _MARKER_FILE).exists():
            shutil.rmtree(folder / ".amends", ignore_errors=True)
            (folder / shop.FILE).unlink(missing_ok=True)
        elif folder.exists() and any(folder.iterdir()):
            raise AmendsError(f"{folder} holds other files. Name another folder for the demo.")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _MARKER_FILE).touch()
    except OSError as error:
        raise AmendsError(f"Cannot use {folder} for the demo: {error.strerror}.") from None

    for name in ("amends.toml", "shop.py"):
        text = (files(__package__) / name).read_text()
        (folder / name).write_text(_DELAY.sub('delay = "10m"', text) if now else text)
    with shop.records(folder) as records:
        records.executescript(shop.SCHEMA)
        day = list(fleet.simulate_day(records))
    shift = _HOUR * ((now - max(event["ts"] for event in day)) // _HOUR) if now else timedelta()
    lines = [exact_json.dumps(event | {"ts": event["ts"] + shift}) + b"\n" for event in day]
    (folder / EXPORT_FILE).write_bytes(b"".join(lines))
    return settings_of(folder)


def settings_of(folder: Path) -> Settings:
    return Settings(catalog=folder / "amends.toml", data=folder / ".amends")
