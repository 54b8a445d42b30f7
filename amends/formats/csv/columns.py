"""Interprets the columns of a CSV file: their names, their secrets and their decimal marks."""

import re
from collections import Counter
from typing import Any, NamedTuple

from amends.domain import bounds
from amends.domain.catalog.model import UNLISTED_TOOL, Catalog, Tool
from amends.domain.catalog.templates import Path
from amends.domain.errors import Unreadable, quoted
from amends.domain.events.models import ActionRecorded
from amends.domain.events.parser import ALIASES
from amends.domain.privacy.paths import has_secret_name, split_name
from amends.domain.privacy.redaction import last_names
from amends.formats.items import ID_NAMES, UnreadableFile
from amends.formats.text import decoding_problem
from amends.text.spreadsheets import ABSENT, is_json_column, read_cell

_FIELDS = {*ActionRecorded.model_fields, *ALIASES, "class", "params"}
_GAP = re.compile(r"[\s-]+")
_DECIMAL_COMMA = re.compile(r"-?(0|[1-9]\d*|[1-9]\d{0,2}([.\s]\d{3})+),\d+")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+\.\d+")
_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}")


class _Column(NamedTuple):
    number: int
    name: str
    is_money: bool


def field_name(heading: str) -> str:
    """Turn `Action ID` into `action_id`. The user's own keys, after a dot, keep their case."""
    field, *keys = (step.strip() for step in heading.split("."))
    return ".".join([_GAP.sub("_", field).lower(), *keys])


class Columns:
    def __init__(
        self, names: list[str], delimiter: str, catalog: Catalog, default_tool: str | None
    ) -> None:
        if problem := decoding_problem("".join(names)):
            raise UnreadableFile(f"in its header, {problem}")
        for name, times in Counter(names).items():
            if name and times > 1:
                raise UnreadableFile(f"its header has the column {quoted(name)} twice")
        self.names, self.delimiter = names, delimiter
        self._catalog, self._default_tool = catalog, default_tool
        self._id_index = next(index for index, name in enumerate(names) if name in ID_NAMES)
        self._tool_indexes = [names.index(name) for name in ("tool", "action") if name in names]
        self._by_tool: dict[str | None, list[_Column]] = {}

        secrets = [path for tool in catalog.tools.values() for path in tool.redact]
        leaves = last_names(secrets)
        self._has_redacted_column = any(not leaves.isdisjoint(split_name(name)) for name in names)
        self._may_contain_secret = bool(secrets) and any(map(is_json_column, names))
        self._has_secret_column = any(has_secret_name(_path(name)) for name in names)

    def must_withhold(self, cells: list[str], follows_broken_row: bool = False) -> bool:
        """Return whether an unreadable row may contain a secret, so that its reject must omit it.

        A row after a broken one may be the middle of a JSON cell. A row whose tool is in the
        catalog is redacted later, by that tool's rules.
        """
        is_risky = self._has_redacted_column or (follows_broken_row and self._may_contain_secret)
        return self._has_secret_column or (is_risky and not self.catalog_tool(cells))

    def from_later_header(self, cells: list[str]) -> "Columns | None":
        """Return the new columns if the row is the header of a concatenated file."""
        if self._id_index < len(cells):
            id_cell = field_name(cells[self._id_index])
            if id_cell.partition(".")[0] not in _FIELDS and id_cell not in self.names:
                return None
        names = list(map(field_name, cells))
        known = {*_FIELDS, *self.names}.intersection(filter(None, names))
        if ID_NAMES.isdisjoint(names) or len(known) < min(2, len(self.names)):
            return None
        return Columns(names, self.delimiter, self._catalog, self._default_tool)

    def catalog_tool(self, cells: list[str]) -> str | None:
        tool_cells = (cells[index].strip() for index in self._tool_indexes if index < len(cells))
        name = next(filter(None, tool_cells), self._default_tool)
        return name if name in self._catalog.tools else None

    def to_event(self, cells: list[str]) -> dict[str, Any]:
        if (tool := self.catalog_tool(cells)) not in self._by_tool:
            self._by_tool[tool] = self._columns_for(
                self._catalog.tools[tool] if tool else UNLISTED_TOOL
            )
        data: dict[str, Any] = {}
        for column in self._by_tool[tool]:
            cell = _with_decimal_point(column, cells[column.number], self.delimiter)
            _put(data, column.name, read_cell(column.name, cell))
        return data

    def _columns_for(self, tool: Tool) -> list[_Column]:
        """Return the columns in the catalog's spelling, with `args` sorted before `args.NAME`."""
        paths = [*tool.template_paths, *tool.redact]
        money = {("amount",), *(tool.amount.paths if tool.amount else ())}
        columns, headings = [], set(self.names)
        for index, name in enumerate(self.names):
            if (spelling := _catalog_spelling(name, paths)) in headings:
                spelling = name
            if spelling:
                columns.append(_Column(index, spelling, _path(spelling) in money))
        return sorted(columns, key=lambda column: column.name.count("."))


def _path(name: str) -> Path:
    field, *keys = name.split(".")
    return ALIASES.get(field, field), *keys


def _catalog_spelling(name: str, paths: list[Path]) -> str:
    steps = list(_path(name))
    for depth in range(1, min(len(steps), bounds.NESTING)):
        known = [p[depth] for p in paths if len(p) > depth and list(p[:depth]) == steps[:depth]]
        if steps[depth] not in known:
            alike = (key for key in known if split_name(key) == split_name(steps[depth]))
            steps[depth] = next(alike, steps[depth])
    return ".".join([name.partition(".")[0], *steps[1:]])


def _with_decimal_point(column: _Column, cell: str, delimiter: str) -> str:
    """Rewrite 84,50 as 84.50. Spreadsheets with decimal commas export semicolons or tabs."""
    _, name, is_money = column
    if name.startswith("params"):  # These say how much to refund, so they are never reinterpreted.
        return cell
    if not (is_money or (delimiter == ";" and is_json_column(name))):
        return cell
    number = cell.strip()
    ambiguous = _THOUSANDS_OR_DECIMALS.fullmatch(number)
    if ambiguous and (ambiguous[1] == "," or (is_money and delimiter in ";\t")):
        shown = quoted(number) if name == "amount" else f"a number such as 1{ambiguous[1]}234"
        raise Unreadable(f"{name}: {shown} is ambiguous: write it as 1234, or as 1.2340")
    if _DECIMAL_COMMA.fullmatch(number):
        if delimiter == ",":
            raise Unreadable(f"{name}: should be a decimal number such as 84.10, with no comma")
        return re.sub(r"[.\s]", "", number).replace(",", ".")
    return number.replace(",", "") if is_money and _GROUPED.fullmatch(number) else cell


def _put(data: dict[str, Any], name: str, value: Any) -> None:
    if value is ABSENT:
        if name != "params.amount":  # A blank amount is a mistake, and must not mean a full refund.
            return
        value = None
    *outer, last = name.split(".") if is_json_column(name) else [name]
    if len(outer) >= bounds.NESTING // 2:
        raise Unreadable(f"{quoted(name)}: has too many dots")
    parent: Any = data
    for step in outer:
        parent = parent.setdefault(step, {}) if isinstance(parent, dict) else None
    if not isinstance(parent, dict) or parent.setdefault(last, value) != value:
        raise Unreadable(f"{name}: another column of the row says otherwise")
