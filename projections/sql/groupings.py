"""Translates the fields of `--by` into SQL."""

from collections.abc import Sequence
from typing import Any

from amends.domain.actions.conditions import FIELDS
from amends.domain.errors import Misuse, quoted
from amends.domain.events.models import OBJECT_FIELDS
from amends.domain.values import exact_json
from amends.projections.sql.conditions import Parameters, json_at

_PERIODS = {"hour": "toStartOfHour(ts)", "day": "toString(toDate(ts))"}
_PLAIN = {name: name for name in FIELDS} | _PERIODS


class Groupings:
    def __init__(self, by: Sequence[str]) -> None:
        self._paths = {name: name.split(".") for name in by}
        for name, (root, *path) in self._paths.items():
            if name not in _PLAIN and not (root in OBJECT_FIELDS and all(path)):
                raise Misuse(
                    f"Cannot group by {quoted(name)}. "
                    "Use a field of an action, args.NAME, undo_state, hour or day."
                )

    def as_sql(self, parameters: Parameters) -> str:
        """Return a tuple expression over the columns of `actions`."""
        fields = [
            _PLAIN.get(name) or json_at(root, path, parameters)
            for name, (root, *path) in self._paths.items()
        ]
        return f"tuple({', '.join(fields) or 0})"

    def values(self, group: Sequence[Any]) -> dict[str, Any]:
        """Map each field's name to its value in one result of that expression."""
        return {
            name: exact_json.loads(value) if value and path[0] in OBJECT_FIELDS else value
            for (name, path), value in zip(self._paths.items(), group, strict=False)
        }
