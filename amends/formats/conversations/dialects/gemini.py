"""Gemini's `contents` and `candidates`, in the API's camel case or the Python SDK's snake case."""

from collections.abc import Iterator
from typing import Any

from amends.formats.conversations.dialects.dialect import (
    Dialect,
    first,
    first_id,
    has_history,
    member,
    objects,
)
from amends.formats.conversations.steps import Json, Outcome, ToolCall, ToolResult, ToolStep

# When the SDK runs the tools itself, the response has the request's turns and those that it added.
_TURNS = ("automaticFunctionCallingHistory", "automatic_function_calling_history")
_CODE_OUTCOMES: dict[str, Outcome] = {"OUTCOME_OK": "returned", "OUTCOME_FAILED": "error"}


def _record(record: Json) -> Json | None:
    if any("parts" in content for content in objects(record, "contents")):
        system = member(record, "systemInstruction", "system_instruction").get("parts")
        messages = None if has_history(record) else objects(record, "contents")
        if turns := first(response := member(record, "response"), *_TURNS):
            reply = response | dict.fromkeys(_TURNS)
            return {"messages": turns, "system": system, "response": reply}
        return {"messages": messages, "system": system}
    if not any("content" in candidate for candidate in objects(record, "candidates")):
        return None
    turns = first(record, *_TURNS)
    return {
        "id": None if turns else first(record, "id", "responseId", "response_id"),
        "model": first(record, "modelVersion", "model_version"),
        "ts": first(record, "createTime", "create_time"),
        "messages": turns or None,
        "choices": [{"message": each.get("content")} for each in objects(record, "candidates")],
    }


def _message(message: Json) -> Json | None:
    return {} if "role" in message and isinstance(message.get("parts"), list) else None


def _tools(message: Json) -> Iterator[ToolStep]:
    for part in objects(message, "parts"):
        if call := member(part, "functionCall", "function_call"):
            yield ToolCall(call, first_id(call, "id"), call.get("name"), call.get("args"))
        elif reply := member(part, "functionResponse", "function_response"):
            content = _unwrapped(reply.get("response"))
            yield ToolResult(reply, first_id(reply, "id"), content, tool=first_id(reply, "name"))
        elif code := member(part, "executableCode", "executable_code"):
            yield ToolCall(code, first_id(code, "id"), "code_execution", {"code": code.get("code")})
        elif run := member(part, "codeExecutionResult", "code_execution_result"):
            outcome = _CODE_OUTCOMES.get(str(run.get("outcome")), "unknown")
            yield ToolResult(run, first_id(run, "id"), run.get("output"), outcome, "code_execution")


def _unwrapped(response: Any) -> Any:
    """A response has to be an object, so the SDKs put what the tool returned inside one."""
    is_wrapped = isinstance(response, dict) and [*response] in (["result"], ["output"])
    return first(response, *response) if is_wrapped else response


DIALECT = Dialect("Gemini", _record, _message, _tools)
