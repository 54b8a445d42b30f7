"""The common shape of a conversation, which every dialect is mapped to."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from amends.domain.events import tool_results
from amends.domain.events.truncation import parse_if_json

Json = dict[str, Any]

# What the record itself says of a result. The content of a `returned` one may still be an error.
Outcome = Literal["returned", "error", "never ran", "unknown"]

_LONG_WORD = re.compile(r"[A-Za-z0-9]{8,}")


@dataclass(slots=True)
class ToolResult:
    source: Json | None  # The object that it was read from.
    id: str
    content: Any
    outcome: Outcome = "returned"
    tool: str = ""  # Finds the call, in a dialect whose ids are optional.

    def __post_init__(self) -> None:
        content = tool_results.join_text_parts(self.content)
        self.content = parse_if_json(content) if isinstance(content, str) else content

    @property
    def status(self) -> tool_results.ResultStatus:
        if self.outcome == "returned":
            return tool_results.status_of_result(tool_results.parse_result(self.content))
        if self.outcome == "error":
            return tool_results.status_of_error(self.content)
        return "failed" if self.outcome == "never ran" else "started"


@dataclass(slots=True)
class ToolCall:
    source: Json | None
    id: str
    tool: Any
    args: Any
    result: ToolResult | None = None
    fields: Json = field(default_factory=dict)  # Its message's own time, model, agent and versions.

    def __post_init__(self) -> None:
        self.args = parse_args(self.args)

    @property
    def has_random_id(self) -> bool:
        """True for an id like `call_Zq81kLm0`, and false for a counter like `call_0` or `pay:1`."""
        words = _LONG_WORD.findall(self.id.replace(str(self.tool), " "))
        return any(map(_is_random, words))


@dataclass(slots=True)
class Aside:
    """Looks like a tool call or a result, and is neither: a placeholder, say, or an approval."""

    source: Json | None
    id: str = ""


class Utterance(NamedTuple):
    """Marks the start of a message. `text` is empty if the message has a tool call or a result."""

    text: str
    role: Any
    ts: str = ""  # The message's own time, which is the same in every request that repeats it.

    @property
    def is_system(self) -> bool:
        return self.role in ("system", "developer")


Step = Utterance | ToolCall | ToolResult
ToolStep = ToolCall | ToolResult | Aside


def parse_args(args: Any) -> Any:
    if isinstance(args, str):
        return parse_if_json(args) if args.strip() else {}
    return args


def _is_random(word: str) -> bool:
    """Return whether a word is varied, and is not a name with a counter like `toolCall12`."""
    return len(set(word)) >= 6 and not re.fullmatch(r"([A-Z]?[a-z]{3,}+)++\d{0,6}", word)
