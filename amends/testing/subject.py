"""The user's description of one tool, and of the system that it changes."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

Event = dict[str, Any]
Report = Mapping[str, Any] | Awaitable[Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Subject:
    """One tool in a test system. Each function may be sync or async."""

    tool: str
    catalog: str | PathLike[str] = "amends.toml"

    act: Callable[[], Report]
    """Really performs the action, and returns its event. `action_id` and `tool` may be left out."""

    state: Callable[[], object]
    """Returns everything that an undo must restore. A second undo must change it again."""

    edit: Callable[[Event], object] | None = None
    """Changes what the action wrote to a third value, as someone else would, unreported."""

    fail: Callable[[Event], object] | None = None
    """Makes the provider refuse every undo. A context manager that it returns is entered."""

    swallow: Callable[[Event], object] | None = None
    """Works like `fail`, but the provider answers every undo with success and does nothing."""

    observe: Callable[[Event], Report] | None = None
    """Returns the event with which your system says that the action was seen, if it has one."""

    waive: Mapping[str, str] = field(default_factory=dict)
    """Cases that cannot apply to this tool, each with the reason. They are reported as skipped."""

    timeout: float = 5
    """Caps the tool's timeout, in seconds, so that a hanging call does not stall the test."""

    webhook_secret: str | None = field(default=None, repr=False)
    """Signs the calls to an HTTP compensator."""
