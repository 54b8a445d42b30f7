"""Fills what an event lacks from its tool's entry in the catalog."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from amends.ledger import limits
from amends.ledger.money import minor_digits, parse_amount
from amends.ledger.templates import Template

if TYPE_CHECKING:
    from amends.ledger.catalog import Tool

Fields = dict[str, Any]


def filler(tool: "Tool") -> Callable[[Fields], None]:
    """Return a function that fills a validated event's fields in place.

    It runs for every event, so all that depends on the tool alone is worked out here.
    """
    class_, window = tool.class_, tool.window
    templates: dict[str, Template | None] = {
        "external_ref": tool.ref,
        "target": tool.target,
        "currency": tool.currency,
        "amount": tool.amount,
        "undoes_ref": tool.undoes,
    }
    filled = [(name, template.fill) for name, template in templates.items() if template]
    constants = {
        "reversibility": tool.reversibility,
        "pivot": tool.pivot or None,
        "window_seconds": None if window is None else window.total_seconds(),
    }
    given = [(name, value) for name, value in constants.items() if value is not None]
    in_minor_units = tool.amount_unit == "minor"

    def fill(fields: Fields) -> None:
        # An update has fewer fields than a report, and gets none that it has no place for.
        if "class_" in fields and class_ >= (fields["class_"] or 0):
            fields["class_"] = class_
        for name, value in given:
            if fields.get(name, value) is None:
                fields[name] = value
        for name, template in filled:
            if fields.get(name, "") is None and (text := template(fields)):
                fields[name] = _checked(name, text, in_minor_units, fields["currency"])

    return fill


def _checked(name: str, text: str, in_minor_units: bool, currency: str | None) -> object:
    """None where the value would not be valid, which must not cost the action its row."""
    try:
        if name == "amount":
            return parse_amount(text, -minor_digits(currency) if in_minor_units else 0)
        if name == "currency":
            text = text.strip().upper()
        return text if text.encode() and len(text) <= limits.ID_CHARS else None
    except ValueError:
        return None
