"""Fills what an event lacks from its tool's entry in the catalog."""

from collections.abc import Callable
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from amends.domain import bounds
from amends.domain.values.money import minor_digits, parse_amount

if TYPE_CHECKING:
    from amends.domain.catalog.model import Tool

Fields = dict[str, Any]


def filler(tool: "Tool", *, for_updates: bool) -> Callable[[Fields], None]:
    """Return a function that fills a validated event's fields in place.

    It runs for every event, so all that depends on the tool alone is worked out here. An update
    beats the report that it follows, so it gets only what its own data says, and no constant.
    """
    templates = {"external_ref": tool.ref, "target": tool.target, "currency": tool.currency}
    constants: Fields = {}
    if not for_updates:
        templates["undoes_ref"] = tool.undoes
        constants["reversibility"] = tool.reversibility
        constants["pivot"] = tool.pivot or None
        constants["window_seconds"] = None if tool.window is None else tool.window.total_seconds()
    texts = [(name, t.fill) for name, t in templates.items() if t and (t.paths or not for_updates)]
    given = [(name, value) for name, value in constants.items() if value is not None]
    amount = tool.amount if tool.amount and (tool.amount.paths or not for_updates) else None
    class_ = tool.class_

    def fill(fields: Fields) -> None:
        if not for_updates and class_ >= (fields["class_"] or 0):
            fields["class_"] = class_
        for name, value in given:
            if fields[name] is None:
                fields[name] = value
        for name, template in texts:
            if fields[name] is None and (text := template(fields)):
                fields[name] = _as_id(text.strip().upper() if name == "currency" else text)
        if amount and fields["amount"] is None and (text := amount.fill(fields)):
            fields["amount"] = _as_amount(text, tool, fields, for_updates)

    return fill


def money_in(args: object, tool: "Tool", currency: str | None) -> tuple[Decimal | None, str | None]:
    """The amount and the currency that the catalog reads from these arguments alone."""
    fields: Fields = {"args": args}
    named = tool.currency and tool.currency.fill(fields)
    fields["currency"] = currency = named.strip().upper() if named else currency
    text = tool.amount and tool.amount.fill(fields)
    return _as_amount(text, tool, fields, False) if text else None, currency


# These give None where the value would not be valid, which must not cost the action its row.


def _as_id(text: str) -> str | None:
    try:
        return text if text.encode() and len(text) <= bounds.ID_CHARS else None
    except UnicodeEncodeError:
        return None


def _as_amount(text: str, tool: "Tool", fields: Fields, is_update: bool) -> Decimal | None:
    shift = 0
    if tool.amount_unit == "minor":
        currency = fields["currency"] or (tool.currency.fill(fields) if tool.currency else None)
        if is_update and not currency:
            return None  # The report may name one that has no decimals.
        shift = -minor_digits(currency and currency.upper())
    try:
        return parse_amount(text, shift)
    except ValueError:
        return None
