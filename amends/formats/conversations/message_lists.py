"""Reads the lists of messages in a record. A malformed message costs the others nothing."""

from typing import Any

from amends.domain.errors import Unreadable
from amends.formats.conversations import translation
from amends.formats.conversations.dialects import anthropic
from amends.formats.conversations.dialects.dialect import member, objects
from amends.formats.conversations.steps import Aside, Json, Step, ToolCall
from amends.formats.written_times import why_no_time


class MessageReader:
    def __init__(self) -> None:
        self.asides: list[Aside] = []
        self.problems: list[tuple[str, str]] = []

    def read_all(self, record: Json, prefix: str) -> list[Step]:
        steps = self.read([record], f"{prefix}message") if anthropic.is_response(record) else []
        if not isinstance(record.get("messages", []), list):
            self._skip(record["messages"], f"{prefix}messages", "should be a list of objects")
        for name in ("messages", "input", "output"):
            listed = record.get(name)
            if type(listed) is list and (name == "messages" or any(map(_is_object, listed))):
                steps += self.read(listed, prefix + name)
        choices = objects(record, "choices")
        if len(choices) > 1:
            cause = "there are several, and the record does not say which was used"
            self._skip(record["choices"], f"{prefix}choices", cause)
            return steps
        return steps + self.read([member(c, "message") for c in choices], f"{prefix}choices")

    def read(self, messages: list[Any], name: str) -> list[Step]:
        steps: list[Step] = []
        for index, message in enumerate(messages):
            try:
                if not _is_object(message):
                    raise Unreadable("a message should be an object")
                found = list(translation.steps(message))
            except Unreadable as error:
                self.problems.append((f"{name}[{index}]", str(error)))
                continue
            for step in found:
                if isinstance(step, ToolCall) and "ts" in step.fields:
                    self._check_time(step, f"{name}[{index}]")
            self.asides += [step for step in found if isinstance(step, Aside)]
            steps += [step for step in found if not isinstance(step, Aside)]
        return steps

    def _check_time(self, call: ToolCall, place: str) -> None:
        if cause := why_no_time(call.fields["ts"]):
            del call.fields["ts"]
            problem = f"ts: {cause}. The tool call was loaded without its own time"
            self.problems.append((place, problem))

    def _skip(self, value: Any, name: str, cause: str) -> None:
        self.asides.append(Aside(value))
        self.problems.append((name, f"{name}: {cause}"))


def _is_object(value: object) -> bool:
    return isinstance(value, dict)
