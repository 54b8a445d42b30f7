"""Turns the rows of a table into events, by the names of its columns."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from amends.domain import bounds
from amends.domain.catalog.model import UNLISTED_TOOL, Catalog, Tool
from amends.domain.catalog.templates import Path
from amends.domain.errors import Unreadable, quoted
from amends.domain.events.parser import ALIASES
from amends.domain.privacy.paths import split_name
from amends.formats.items import UnreadableFile
from amends.formats.text import decoding_problem
from amends.text.spreadsheets import ABSENT, is_json_column

_GAP = re.compile(r"[\s-]+")
_ALIASES_IN_LOWER_CASE = {alias.lower(): alias for alias in ALIASES}


class Column(NamedTuple):
    number: int
    name: str
    is_money: bool


def field_name(heading: str) -> str:
    """Turn `Action ID` into `action_id`. The user's own keys, after a dot, keep their case."""
    field, *keys = (step.strip() for step in heading.split("."))
    field = _GAP.sub("_", field).lower()
    return ".".join([_ALIASES_IN_LOWER_CASE.get(field, field), *keys])


def path_of(name: str) -> Path:
    field, *keys = name.split(".")
    return ALIASES.get(field, field), *keys


class Columns:
    """`read_cell` gives a cell's value, or ABSENT. A column whose name is empty is left out."""

    def __init__(
        self,
        names: list[str],
        read_cell: Callable[[Column, Any], Any],
        catalog: Catalog,
        default_tool: str | None,
    ) -> None:
        if problem := decoding_problem("".join(names)):
            raise UnreadableFile(f"in its header, {problem}")
        for name, times in Counter(names).items():
            if name and times > 1:
                raise UnreadableFile(f"its header has the column {quoted(name)} twice")
        self.names, self._read_cell = names, read_cell
        self._catalog, self._default_tool = catalog, default_tool
        self._tool_indexes = [names.index(name) for name in ("tool", "action") if name in names]
        self._by_tool: dict[str | None, list[Column]] = {}

    def catalog_tool(self, cells: Sequence[object]) -> str | None:
        tools = (str(cells[n] or "").strip() for n in self._tool_indexes if n < len(cells))
        name = next(filter(None, tools), self._default_tool)
        return name if name in self._catalog.tools else None

    def to_event(self, cells: Sequence[object]) -> dict[str, Any]:
        if (tool := self.catalog_tool(cells)) not in self._by_tool:
            self._by_tool[tool] = self._columns_for(
                self._catalog.tools[tool] if tool else UNLISTED_TOOL
            )
        data: dict[str, Any] = {}
        for column in self._by_tool[tool]:
            _put(data, column.name, self._read_cell(column, cells[column.number]))
        return data

    def _columns_for(self, tool: Tool) -> list[Column]:
        """Return the columns in the catalog's spelling, with `args` sorted before `args.NAME`."""
        paths = [*tool.template_paths, *tool.redact]
        money = {("amount",), *(tool.amount.paths if tool.amount else ())}
        columns, headings = [], set(self.names)
        for index, name in enumerate(self.names):
            if (spelling := _catalog_spelling(name, paths)) in headings:
                spelling = name
            if spelling:
                columns.append(Column(index, spelling, path_of(spelling) in money))
        return sorted(columns, key=lambda column: column.name.count("."))


def _catalog_spelling(name: str, paths: list[Path]) -> str:
    steps = list(path_of(name))
    for depth in range(1, min(len(steps), bounds.NESTING)):
        known = [p[depth] for p in paths if len(p) > depth and list(p[:depth]) == steps[:depth]]
        if steps[depth] not in known:
            alike = (key for key in known if split_name(key) == split_name(steps[depth]))
            steps[depth] = next(alike, steps[depth])
    return ".".join([name.partition(".")[0], *steps[1:]])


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
