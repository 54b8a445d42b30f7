"""A shared drive in state/files, with its trash in state/trash."""

from pathlib import Path

import amends

FILES = Path(__file__).parent / "state" / "files"
TRASH = Path(__file__).parent / "state" / "trash"


def trash(name: str, key: str) -> None:
    # Under the key, so that two deleted files of one name do not overwrite each other.
    (TRASH / key).mkdir(parents=True, exist_ok=True)
    (FILES / name).rename(TRASH / key / name)


def restore(undo: amends.Undo) -> None:
    name, folder = undo.action["args"]["name"], TRASH / undo.action["idempotency_key"]
    if not folder.exists():
        raise amends.Failed("the trash has been emptied")
    if not (folder / name).exists():
        return  # An earlier attempt put it back.
    if (FILES / name).exists():
        raise amends.Superseded("name", advice="another file has taken its name")
    (folder / name).rename(FILES / name)
