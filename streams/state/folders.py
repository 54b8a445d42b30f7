"""Where a machine keeps the stores of one ledger: one folder for each database and format."""

from collections.abc import Collection
from pathlib import Path

from amends.streams.state.state import FORMAT
from amends.streams.state.store import Store, remove_if_unused


class StoreFolders:
    def __init__(self, parent: Path, are_shared: bool) -> None:
        self._parent, self._are_shared = parent, are_shared
        self._stores: dict[str, Store] = {}

    def store(self, database: str) -> Store:
        if database not in self._stores:
            self._stores[database] = Store(self._folder(database), self._are_shared)
        return self._stores[database]

    def release(self, database: str, remove: bool = False) -> None:
        if store := self._stores.pop(database, None):
            store.close_when_unused()
        if remove:
            remove_if_unused(self._folder(database))

    def remove_all_but(self, databases: Collection[str]) -> None:
        """Remove unused stores that a rebuild, an upgrade or a killed audit has left behind."""
        for folder in set(self._parent.iterdir()) - set(map(self._folder, databases)):
            remove_if_unused(folder)

    def close(self) -> None:
        for store in self._stores.values():
            store.close()

    def _folder(self, database: str) -> Path:
        return self._parent / f"{database}.{FORMAT}"
