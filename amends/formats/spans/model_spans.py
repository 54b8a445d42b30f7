"""Matches the tool calls that model spans ask for with the tool spans of their trace."""

from collections.abc import Iterator
from itertools import islice

from amends.domain import bounds
from amends.formats.spans.contexts import Context
from amends.formats.spans.dialects import DIALECTS
from amends.formats.spans.shapes import Request, Span
from amends.formats.spans.trees import Node, SpanTrees

# pydantic-ai has a model give its answer as a call of this tool, which never runs.
_ANSWER_TOOL = "final_result"
_MAX_COMPARED = 100  # So that a trace of any size takes linear time.


def requests_of(span: Span) -> tuple[Request, ...]:
    found = (request for each in DIALECTS if each.requests for request in each.requests(span))
    return tuple(
        dict.fromkeys(
            Request(tool[: bounds.ID_CHARS], id_[: bounds.ID_CHARS])
            for tool, id_ in found
            if tool and not tool.startswith(_ANSWER_TOOL)
        )
    )


def deciders(node: Node, trees: SpanTrees) -> list[Node]:
    """Return the model spans that may have asked for this tool call.

    They are those that give its id, or else its tool, or else its earlier siblings.
    """
    span, trace = node.tool_span, node.trace
    assert span
    by_id = trees.find("asked id", trace, span.id) if span.id else ()
    by_tool = trees.find("asked", trace, span.tool)
    nodes = by_id or by_tool or trees.find("child", node.parent or "")
    if len(nodes) > _MAX_COMPARED:
        return []
    return [each for each in nodes if each.is_model and (by_id or each.start <= node.start)]


def agreed_context(models: list[Node]) -> Context:
    """Return the model and prompt version, where all of these model spans have the same."""
    values = {name: {model.context.get(name) for model in models} for name in ("model", "prompt")}
    return {name: one for name, found in values.items() if len(found) == 1 and (one := found.pop())}


def unanswered(node: Node, trees: SpanTrees) -> Iterator[Request]:
    """Yield what this model span asked for that no tool span of its trace ran."""
    for request in node.requests:
        label = ("asked id", request.id) if request.id else ("asked", request.tool)
        # A span that wraps a model span repeats its output, so only the first of them counts.
        first = next(iter(trees.find(label[0], node.trace, label[1])), node)
        if first.key == node.key and not _is_answered(request, node.trace, trees):
            yield request


def _is_answered(request: Request, trace: str, trees: SpanTrees) -> bool:
    if request.id and trees.find("ran id", trace, request.id):
        return True
    ran, asking = trees.find("ran", trace, request.tool), trees.find("asked", trace, request.tool)
    if not (ran and request.id) or len(ran) + len(asking) > _MAX_COMPARED:
        return bool(ran)
    # The tool spans that have no id from a model answer the other requests, in order.
    ids = [node.tool_span.id for node in ran if node.tool_span]
    spare = sum(not (id_ and trees.find("asked id", trace, id_)) for id_ in ids)
    asked = dict.fromkeys(each for model in asking for each in model.requests if each.id)
    others = (each for each in asked if each.tool == request.tool and each.id not in ids)
    return request in islice(others, spare)
