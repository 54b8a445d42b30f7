"""Translates the fields of `--by` into SQL."""

from collections.abc import Sequence
from typing import Any

from amends.domain.actions.conditions import FIELDS
from amends.domain.errors import Misuse, quoted
from amends.domain.events.models import OBJECT_FIELDS
from amends.domain.values import exact_json
from amends.projections.sql.conditions import Parameters, values_at

_PERIODS = {"hour": "toStartOfHour(ts)", "day": "toString(toDate(ts))"}
_EACH_TARGET = "arrayJoin(arrayDistinct(targets) || if(empty(targets), [NULL], []))"
_PLAIN = {name: name for name in FIELDS} | _PERIODS | {"target": _EACH_TARGET}


class Groupings:
    def __init__(self, by: Sequence[str]) -> None:
        self._paths = {name: name.split(".") for name in by}
        self.may_overlap = "target" in by  # An action is in the group of each of its targets.
        for name, (root, *path) in self._paths.items():
            if name not in _PLAIN and not (root in OBJECT_FIELDS and all(path)):
                raise Misuse(
                    f"Cannot group by {quoted(name)}. "
                    "Use a field of an action, args.NAME, undo_state, hour or day."
                )

    def as_sql(self, parameters: Parameters) -> str:
        """Return a tuple expression over the columns of `actions`."""
        fields = [
            _PLAIN.get(name) or _json_at(root, path, parameters)
            for name, (root, *path) in self._paths.items()
        ]
        return f"tuple({', '.join(fields) or 0})"

    def values(self, group: Sequence[Any]) -> dict[str, Any]:
        """Map each field's name to its value in one result of that expression."""
        return {
            name: exact_json.loads(value) if value and path[0] in OBJECT_FIELDS else value
            for (name, path), value in zip(self._paths.items(), group, strict=False)
        }


def _json_at(column: str, path: Sequence[str], parameters: Parameters) -> str:
    """Return SQL for the JSON text at a path. Several values, from an array, make one array."""
    as_one = "if(length(found) > 1, concat('[', arrayStringConcat(found, ','), ']'), found[1])"
    return f"nullIf(arrayMap(found -> {as_one}, [{values_at(column, path, parameters)}])[1], '')"
