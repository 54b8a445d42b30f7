"""Names the fields in which a search found its values."""

from collections.abc import Collection, Iterator
from itertools import islice

from typing_extensions import TypedDict

from amends.domain import bounds
from amends.domain.actions.action import Action
from amends.domain.values import exact_json


class Match(TypedDict):
    field: str  # As a condition would name it, such as `subject` or `args.items.0.sku`.
    value: str


def fields_with(action: Action, values: Collection[str]) -> list[Match]:
    """Return the first fields that have one of the values. A target may have it as its id."""
    wanted = set(values)
    wanted |= {target for target in action.targets if target.rpartition("/")[2] in wanted}
    matches = (Match(field=name, value=text) for name, text in _fields(action) if text in wanted)
    return list(islice(matches, bounds.MATCHES_SHOWN))


def _fields(action: Action) -> Iterator[tuple[str, str]]:
    for name in ("action_id", "call_id", "external_ref", "subject"):
        yield from _leaves(name, getattr(action, name))
    yield from (("target", target) for target in action.targets)
    yield from _leaves("args", action.args)
    yield from _leaves("result", action.result)


def _leaves(path: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{path}.{step}", item)
    elif value is not None:
        yield path, value if isinstance(value, str) else exact_json.as_text(value)
