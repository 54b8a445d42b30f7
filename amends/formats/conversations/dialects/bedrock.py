"""Amazon Bedrock's Converse requests and responses, and its model invocation logs."""

from collections.abc import Iterator
from typing import Any

from amends.domain.errors import Unreadable
from amends.formats.conversations.dialects.dialect import (
    Dialect,
    decoded,
    first_id,
    flagged_outcome,
    member,
    objects,
)
from amends.formats.conversations.steps import Json, ToolCall, ToolResult, ToolStep
from amends.formats.items import shared_fields


def _record(record: Json) -> Json | None:
    fields = {"model": record.get("modelId")} | shared_fields(member(record, "requestMetadata"))
    request, response = member(record, "input"), member(record, "output")
    if record.get("schemaType") == "ModelInvocationLog":
        if "inputBodyS3Path" in request or "outputBodyS3Path" in response:
            raise Unreadable("the log has no body for this request, only a path in S3")
        body = decoded(request.get("inputBodyJson"))
        reply = {"response": decoded(response.get("outputBodyJson"))}
        return (body if isinstance(body, dict) else {}) | fields | reply
    if "role" in member(response, "message"):
        return fields | {"choices": [response]}
    return fields if "modelId" in record and "messages" in record else None


def _tools(message: Json) -> Iterator[ToolStep]:
    for block in objects(message, "content"):
        if isinstance(use := block.get("toolUse"), dict):
            yield ToolCall(use, first_id(use, "toolUseId"), use.get("name"), use.get("input"))
        elif isinstance(result := block.get("toolResult"), dict):
            id_ = first_id(result, "toolUseId")
            yield ToolResult(result, id_, _content(result), flagged_outcome(result))


def _content(result: Json) -> Any:
    blocks = objects(result, "content")
    if len(blocks) == 1 and "json" in blocks[0]:
        return blocks[0]["json"]
    if blocks and all(isinstance(block.get("text"), str) for block in blocks):
        return "".join(block["text"] for block in blocks)
    parts = [
        block.get("json", {"type": "text"} | block if "text" in block else block)
        for block in blocks
    ]
    return parts or result.get("content")


DIALECT = Dialect("Bedrock Converse", _record, read_tools=_tools)
