"""The action ledger for AI-agent fleets. These are the names for agents and compensators."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from amends.domain.errors import AmendsError, Blocked, Replayed
from amends.domain.undo.compensation import Accepted, Busy, Failed, Outcome, Superseded, Undo

if TYPE_CHECKING:
    from amends.domain.undo.comparison import compare
    from amends.domain.undo.promises import Standing, Summary
    from amends.sdk.client import Ledger
    from amends.sdk.recording.calls import Call
    from amends.sdk.recording.running_action import RunningAction, current
else:
    # These names need pydantic, which takes several times as long to import as everything else.
    _ON_FIRST_USE = {
        "Call": "sdk.recording.calls",
        "Ledger": "sdk.client",
        "RunningAction": "sdk.recording.running_action",
        "Standing": "domain.undo.promises",
        "Summary": "domain.undo.promises",
        "compare": "domain.undo.comparison",
        "current": "sdk.recording.running_action",
    }

    def __getattr__(name: str) -> Any:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'amends' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"amends.{_ON_FIRST_USE[name]}"), name)
        return globals()[name]


__version__ = "0.1.0"  # Both distributions take their version from here.
__all__ = [
    "Accepted",
    "AmendsError",
    "Blocked",
    "Busy",
    "Call",
    "Failed",
    "Ledger",
    "Outcome",
    "Replayed",
    "RunningAction",
    "Standing",
    "Summary",
    "Superseded",
    "Undo",
    "compare",
    "current",
]
