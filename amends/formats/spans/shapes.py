"""The common shapes: a span from any source, the tool call in it, and a dialect that finds it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from amends.domain.errors import Unreadable
from amends.domain.events.truncation import parse_if_json


class Attributes(dict[str, Any]):
    """Plain JSON values. A malformed one is kept as its error, and matters only if it is read."""

    @cached_property
    def parsed_keys(self) -> set[str]:
        """The keys whose values `json` has returned."""
        return set()

    def text(self, *keys: str) -> str:
        """Return the first of these that is a text or a number, or else an empty text."""
        for key in keys:
            if key in self and isinstance(value := self[key], str | int | float) and value != "":
                return str(value)
        return ""

    def plain(self, key: str) -> Any:
        if isinstance(value := self.get(key), Unreadable):
            raise Unreadable(str(value))
        return value

    def json(self, *keys: str) -> Any:
        """Return the first of these that has a value, parsed if it is JSON text."""
        for key in keys:
            if key in self and (value := self.plain(key)) is not None:
                self.parsed_keys.add(key)
                return parse_if_json(value) if isinstance(value, str) else value
        return None


@dataclass(slots=True)
class Span:
    """One span. A source that lists something other than a span gives one with a `problem`."""

    key: str = ""  # Unique among all traces. It is the id of the span's action.
    trace: str = ""
    parent: str | None = None  # The parent's key.
    name: str = ""
    start: Any = None
    attributes: Attributes = field(default_factory=Attributes)
    resource: Attributes = field(default_factory=Attributes)
    events: Sequence[tuple[str, Attributes]] = ()
    error: str | None = None  # If the span failed, its message, which may be empty.
    is_unfinished: bool = False  # True if the source does not show that the span came to its end.
    trace_output: Any = None  # If a tracer's export may have this root alone, its output.
    problem: str | None = None  # Why the span cannot be an action.
    is_malformed: bool = False  # True if the problem may hide that it is a tool call.

    def event(self, name: str) -> Attributes:
        """Return the attributes of all the events of this name together."""
        return Attributes(pair for kind, own in self.events if kind == name for pair in own.items())


def malformed(problem: str) -> Span:
    return Span(problem=problem, is_malformed=True)


class ToolCall(NamedTuple):
    """What a dialect finds in a tool span. None means that it does not say."""

    args: Any = None
    result: Any = None
    id: str | None = None  # The id that the model gave to the tool call.
    version: str | None = None
    error: str | None = None  # An error that the span's own status may not show.
    is_unfinished: bool | None = None
    is_mcp: bool | None = None


class Request(NamedTuple):
    """A tool call that a model's output asks for."""

    tool: str
    id: str


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """One convention for attributes. A span may follow several."""

    # Returns a tool span's tool, or an empty text if that is missing, and None for other spans.
    tool: Callable[[Span], str | None] = lambda span: None
    read: Callable[[Span], ToolCall]
    reads_all: bool = False  # Whether it also adds to the tool spans that other dialects find.
    # Names of tools whose spans are not tool calls, whatever other dialects say.
    not_tools: tuple[str, ...] = ()
    # Returns the tool calls that a model span asks for.
    requests: Callable[[Span], Iterable[Request]] | None = None
    # The attributes that descendants inherit, best first, under the names in `contexts.FIELDS`.
    context: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # Where users' own metadata is: the key of an object, or the prefix of flat attributes.
    metadata: tuple[str, ...] = ()
