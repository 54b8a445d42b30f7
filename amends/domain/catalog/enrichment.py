"""Fills the fields that a validated event lacks, in place, from its tool's catalog entry."""

from decimal import Decimal
from typing import Any

from amends.domain import bounds
from amends.domain.catalog.model import Tool
from amends.domain.catalog.templates import Template, TemplateList
from amends.domain.values.money import minor_digits, parse_amount

Fields = dict[str, Any]


def fill_report(fields: Fields, tool: Tool) -> None:
    if tool.class_ >= (fields["class_"] or 0):
        fields["class_"] = tool.class_
    for name, value in tool.event_defaults:
        if fields[name] is None:
            fields[name] = value
    _apply(tool.event_templates, fields, tool, is_update=False)


def fill_update(fields: Fields, tool: Tool) -> None:
    """Fill no constants, because an update's values override those of the report."""
    templates = [(name, t) for name, t in tool.event_templates if t.paths and name != "undoes_ref"]
    _apply(templates, fields, tool, is_update=True)


def _apply(
    templates: list[tuple[str, Template]], fields: Fields, tool: Tool, is_update: bool
) -> None:
    for name, template in templates:
        if fields[name] is not None or not (text := template.fill(fields)):
            continue
        if name == "amount":
            fields[name] = _as_amount(text, tool, fields, is_update)
        elif type(template) is TemplateList:
            names = filter(None, map(_as_id, template.fill_all(fields)))
            fields[name] = tuple(dict.fromkeys(names)) or None
        else:
            fields[name] = _as_id(text.strip().upper() if name == "currency" else text)


def money_in(args: object, tool: Tool, currency: str | None) -> tuple[Decimal | None, str | None]:
    """Return the amount and currency that the tool's templates read from the arguments alone."""
    fields: Fields = {"args": args}
    from_args = tool.currency and tool.currency.fill(fields)
    fields["currency"] = currency = from_args.strip().upper() if from_args else currency
    text = tool.amount and tool.amount.fill(fields)
    return _as_amount(text, tool, fields, False) if text else None, currency


# These two return None for an invalid value, so that the action is still recorded without it.
def _as_id(text: str) -> str | None:
    try:
        return text if text.encode() and len(text) <= bounds.ID_CHARS else None
    except UnicodeEncodeError:
        return None


def _as_amount(text: str, tool: Tool, fields: Fields, is_update: bool) -> Decimal | None:
    shift = 0
    if tool.amount_unit == "minor":
        currency = fields["currency"] or (tool.currency.fill(fields) if tool.currency else None)
        if is_update and not currency:
            return None  # The report may name a currency that has no decimals.
        shift = -minor_digits(currency and currency.upper())
    try:
        return parse_amount(text, shift)
    except ValueError:
        return None
