"""Joins the spans that trace one tool call, such as an agent's, an MCP client's and a server's.

Each of them is a *layer*. A layer continues into at most one of the tool spans beneath it, because
two of those are two runs of the tool.
"""

from functools import partial
from itertools import takewhile
from typing import Any

from amends.domain import bounds
from amends.domain.catalog.model import Catalog
from amends.domain.events import tool_results
from amends.domain.values import exact_json
from amends.formats.items import shared_fields
from amends.formats.spans.tool_spans import ToolSpan, shows_effect
from amends.formats.spans.trees import Node, SpanTrees

# An agent may put a server's name before the name of its tool, with one of these between them.
_NAMESPACE_ENDS = ("__", ".", "/", ":")


def layers_of(node: Node, trees: SpanTrees) -> list[Node]:
    """Return all the layers of this node's tool call, outermost first."""
    layers = {node.key: node}
    top = bottom = node
    while (outer := _outer(top, trees)) and outer.key not in layers:
        if _inner_key(outer, trees) != top.key or len(layers) > bounds.NESTING:
            break
        layers, top = {outer.key: outer} | layers, outer
    while (inner := trees.nodes.get(_inner_key(bottom, trees) or "")) and inner.key not in layers:
        if not _is_same_call(inner, bottom, trees) or len(layers) > 2 * bounds.NESTING:
            break
        layers[inner.key] = bottom = inner
    return list(layers.values())


def merged_fields(layers: list[Node], trees: SpanTrees, catalog: Catalog) -> dict[str, Any]:
    """Return the fields of the layers' one action, from the innermost outwards."""
    inner = span_of(layers[-1])
    fields, is_status_stated = inner.fields(), "status" in inner.stated
    for layer in reversed(layers[:-1]):
        outer = span_of(layer)
        around = outer.fields()
        status = fields["status"] if is_status_stated else _status(fields, around, outer)
        if outer.tool != inner.tool:  # The catalog's redaction for the inner name would not apply.
            fields = {name: fields[name] for name in fields.keys() - {"args", "result"}}
        # The agent's view of an MCP call is the one that its catalog describes.
        is_outer_first = inner.is_mcp and not _is_split(layer, trees)
        fields = (fields | around if is_outer_first else around | fields) | {"status": status}
        inner, is_status_stated = outer, is_status_stated or "status" in outer.stated
    if len(layers) > 1 and not is_status_stated:
        result = tool_results.parse_result(fields.get("result"))
        fields["status"] = tool_results.status_given_ref(
            fields["status"], catalog.tool(str(fields["tool"])), result, fields.get("external_ref")
        )
    if retried := _outer(layers[0], trees):  # The outer span's result is another run's.
        around = span_of(retried).fields()
        args = {"args": around["args"]} if "args" in around else {}
        fields = shared_fields(around) | (args if around["tool"] == fields["tool"] else {}) | fields
    return fields


def span_of(node: Node) -> ToolSpan:
    assert node.tool_span
    return node.tool_span


def _status(inner: dict[str, Any], outer: dict[str, Any], outer_span: ToolSpan) -> Any:
    """The inner layer is nearer to the effect, but the outer may know more about an error."""
    if "status" in outer_span.stated:
        return outer["status"]
    match inner["status"], outer["status"]:
        case "failed", "started":
            return "started"
        # The outer layer may have tried again in a way that has no span.
        case "failed", "committed" if isinstance(outer.get("result"), dict):
            return "started" if shows_effect(outer["result"]) else "failed"
        # The inner layer saw the tool return, but not what it returned.
        case "committed", "failed" if "result" not in inner:
            return "started"
        case "committed", "started" if "result" not in inner and "result" in outer:
            return "started"
    return inner["status"]


def _outer(node: Node, trees: SpanTrees) -> Node | None:
    above = trees.tool_above(node)
    return above if above and _is_same_call(node, above, trees) else None


def _inner_key(node: Node, trees: SpanTrees) -> str | None:
    """Choose the last run beneath the node, since the earlier ones were retried. Then keep it."""
    if not node.inner:
        runs = _runs(node, trees)
        node.inner = max(runs, key=lambda run: (run.start, run.key)).key if runs else None
    return node.inner


def _runs(node: Node, trees: SpanTrees) -> list[Node]:
    return [below for below in trees.tools_below(node) if _is_same_call(below, node, trees)]


def _is_split(node: Node, trees: SpanTrees) -> bool:
    """Runs with different arguments each do a part of the work, such as a part of a payment."""
    return len({_args(span_of(run)) for run in _runs(node, trees)} - {None}) > 1


def _is_same_call(below: Node, above: Node, trees: SpanTrees) -> bool:
    inner, outer = below.tool_span, above.tool_span
    if not (inner and outer) or inner.problem or outer.problem:
        return False
    if "action_id" in inner.stated | outer.stated or not _has_same_tool(inner, outer):
        return False
    if inner.tenant and _tenant(above, trees) not in (None, inner.tenant):
        return False
    if inner.id and outer.id:
        return inner.id == outer.id
    if inner.is_mcp and outer.is_mcp:  # A client and its server, unless the tool calls itself.
        return len({_args(inner), _args(outer)} - {None}) < 2
    # One instrumentation traces a tool call once, so two of its spans are a tool that calls itself.
    return inner.is_mcp or inner.dialects != outer.dialects


def _tenant(node: Node, trees: SpanTrees) -> str | None:
    """Look upwards too, so that a layer without a tenant does not link two tenants."""
    spans = (each.tool_span for each in (node, *trees.ancestors(node)) if each.tool_span)
    same = takewhile(partial(_has_same_tool, span_of(node)), spans)
    return next((span.tenant for span in same if span.tenant), None)


def _has_same_tool(inner: ToolSpan, outer: ToolSpan) -> bool:
    if inner.tool == outer.tool:
        return True
    if not (inner.is_mcp and outer.tool.endswith(inner.tool)):
        return False
    prefix = outer.tool.removesuffix(inner.tool)
    if prefix.endswith(_NAMESPACE_ENDS):
        return True
    # `cancel_booking` may look up a `booking`, so a plain prefix needs more evidence.
    return prefix[-1] in "_-" and (
        prefix[:-1] == inner.resource.get("service") or bool(inner.id and inner.id == outer.id)
    )


def _args(span: ToolSpan) -> object:
    return exact_json.comparison_key(span.fields().get("args"))
