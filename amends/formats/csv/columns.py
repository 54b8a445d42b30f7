"""What is particular to the columns of CSV: later headers, secrets and decimal marks."""

import re
from typing import Any

from amends.domain.catalog.model import Catalog
from amends.domain.errors import Unreadable, quoted
from amends.domain.events.models import ActionRecorded
from amends.domain.events.parser import ALIASES
from amends.domain.privacy.paths import has_secret_name, split_name
from amends.domain.privacy.redaction import last_names
from amends.formats.columns import Column, Columns, field_name, path_of
from amends.formats.items import ID_NAMES
from amends.text.spreadsheets import is_json_column, read_cell

_FIELDS = {*ActionRecorded.model_fields, *ALIASES, "class", "params"}
_DECIMAL_COMMA = re.compile(r"-?(0|[1-9]\d*|[1-9]\d{0,2}([.\s]\d{3})+),\d+")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+\.\d+")
_THOUSANDS_OR_DECIMALS = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}")


class CsvColumns(Columns):
    def __init__(
        self, names: list[str], delimiter: str, catalog: Catalog, default_tool: str | None
    ) -> None:
        super().__init__(names, self._read, catalog, default_tool)
        self.delimiter = delimiter
        self._id_index = next(index for index, name in enumerate(names) if name in ID_NAMES)

        secrets = [path for tool in catalog.tools.values() for path in tool.redact]
        leaves = last_names(secrets)
        self._has_redacted_column = any(not leaves.isdisjoint(split_name(name)) for name in names)
        self._may_contain_secret = bool(secrets) and any(map(is_json_column, names))
        self._has_secret_column = any(has_secret_name(path_of(name)) for name in names)

    def must_withhold(self, cells: list[str], follows_broken_row: bool = False) -> bool:
        """Return whether an unreadable row may contain a secret, so that its reject must omit it.

        A row after a broken one may be the middle of a JSON cell. A row whose tool is in the
        catalog is redacted later, by that tool's rules.
        """
        is_risky = self._has_redacted_column or (follows_broken_row and self._may_contain_secret)
        return self._has_secret_column or (is_risky and not self.catalog_tool(cells))

    def from_later_header(self, cells: list[str]) -> "CsvColumns | None":
        """Return the new columns if the row is the header of a concatenated file."""
        if self._id_index < len(cells):
            id_cell = field_name(cells[self._id_index])
            if id_cell.partition(".")[0] not in _FIELDS and id_cell not in self.names:
                return None
        names = list(map(field_name, cells))
        known = {*_FIELDS, *self.names}.intersection(filter(None, names))
        if ID_NAMES.isdisjoint(names) or len(known) < min(2, len(self.names)):
            return None
        return CsvColumns(names, self.delimiter, self._catalog, self._default_tool)

    def _read(self, column: Column, cell: str) -> Any:
        return read_cell(column.name, _with_decimal_point(column, cell, self.delimiter))


def _with_decimal_point(column: Column, cell: str, delimiter: str) -> str:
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
