"""Prints each command's answer as text for a terminal."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from amends.cli.views import (
        admin,
        drill,
        erasure,
        gate,
        incidents,
        proof,
        queries,
        review,
        search,
        server,
        setup,
        undo,
        versions,
    )
else:
    # Each view imports its use cases, so importing them all would slow every command's start.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(f"{__name__}.{name}")


__all__ = [
    "admin",
    "drill",
    "erasure",
    "gate",
    "incidents",
    "proof",
    "queries",
    "review",
    "search",
    "server",
    "setup",
    "undo",
    "versions",
]
