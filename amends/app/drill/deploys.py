"""Makes up a drill's actions. They fit their tool's templates, and name no real record."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import cycle, islice
from typing import Any

from amends.domain.catalog.model import Catalog, Tool
from amends.domain.catalog.templates import Path, Template
from amends.domain.events.models import JSON_FIELDS

DRILL = "amends-drill"
BAD_VERSION, GOOD_VERSION = f"{DRILL}-bad", f"{DRILL}-good"

Event = dict[str, Any]

_CURRENCY = "USD"
_ADDRESSEE = Template("{args.to}")
_TEXT_FIELDS = ("external_ref", "target", "model", "tool_version", "url", "currency")
_LONGEST_LIST = 100


@dataclass(frozen=True)
class Deploy:
    """A made-up deploy. `seed` determines everything but the times and the idempotency keys.

    The keys come from `run`, because a provider would answer a reused key from its cache.
    """

    catalog: Catalog
    seed: int
    run: str
    ended: datetime

    def actions(self, tools: Sequence[str], bad: int, good: int) -> list[Event]:
        """Make the actions. Each version cycles through the tools, those with an `undo` first."""
        rotation = sorted(tools, key=lambda t: (not self.catalog.tool(t).undo, self._random(t)))
        pairs = [(BAD_VERSION, tool) for tool in islice(cycle(rotation), bad)]
        pairs += [(GOOD_VERSION, tool) for tool in islice(cycle(rotation), good)]
        mixed = sorted(range(len(pairs)), key=lambda n: self._random("order", n))
        began = self.ended - timedelta(microseconds=len(pairs))
        return [self._action(number, *pairs[n], began) for number, n in enumerate(mixed, 1)]

    def _action(self, number: int, version: str, name: str, began: datetime) -> Event:
        tool, action_id = self.catalog.tool(name), f"{DRILL}-{self.seed}-{number}"
        event: Event = {
            "action_id": action_id,
            # With a call to itself, its undo waits for no other undo and no pivot blocks it.
            "call_id": f"{action_id}-call",
            "tenant_id": DRILL,
            "agent_id": DRILL,
            "prompt_version": version,
            "tool": name,
            "ts": began + timedelta(microseconds=number),
            "idempotency_key": f"{action_id}-{self.run}",
            "drill": True,
        }
        units = 1 + self._random("amount", number) % 50
        for path, value in self._values(tool, action_id, units, number):
            if _can_be_made_up(path):
                event = _set_path(event, path, value)

        # A template with no placeholder for an id would name the same thing as a real action.
        if DRILL not in _fill(tool.ref, event):
            event["external_ref"] = action_id
        targets = tool.target.fill_all(event) if tool.target else []
        if tool.target and not (targets and all(DRILL in each for each in targets)):
            event["target"] = action_id
        if tool.class_ == 3 or tool.amount:
            event |= {} if _fill(tool.amount, event) else {"amount": units}
            event |= {} if _fill(tool.currency, event) else {"currency": _CURRENCY}
        return {"args": {}, "result": {}} | event

    def _values(
        self, tool: Tool, action_id: str, units: int, number: int
    ) -> Iterator[tuple[Path, object]]:
        """Yield a value for each path that the templates read. The first for a path is used."""
        amount = units * 100 if tool.amount_unit == "minor" else units
        yield from ((path, amount) for path in _paths(tool.amount))
        yield from ((path, _CURRENCY) for path in _paths(tool.currency))
        is_message = tool.class_ == 4 or tool.correction
        phone = f"+120255501{self._random('phone', number) % 100:02}"  # Reserved for fiction.
        for path in _paths(tool.recipient or (_ADDRESSEE if is_message else None), tool.opts_out):
            yield path, f"{action_id}@example.com" if "mail" in path[-1].lower() else phone
        for path in _paths(tool.ref, tool.target, tool.undoes, tool.correction):
            yield path, _CURRENCY if path == ("currency",) else action_id

    def _random(self, *purpose: object) -> int:
        return int.from_bytes(hashlib.sha256(ascii((self.seed, *purpose)).encode()).digest()[:8])


def _paths(*templates: Template | None) -> list[Path]:
    return [path for template in templates if template for path in template.paths]


def _fill(template: Template | None, event: Event) -> str:
    return (template.fill(event) or "") if template else ""


def _can_be_made_up(path: Path) -> bool:
    if path[0] == "inverse":
        return len(path) > 2
    return path[0] in JSON_FIELDS or (len(path) == 1 and path[0] in _TEXT_FIELDS)


def _set_path(container: Any, path: Path, value: object) -> Any:
    """Return the container with the value at the path, unless another value is in the way."""
    if not path:
        return value if container is None else container
    step, rest = path[0], path[1:]
    is_index = step.isdecimal() and int(step) < _LONGEST_LIST
    if container is None:
        container = [] if is_index else {}
    if isinstance(container, dict):
        container[step] = _set_path(container.get(step), rest, value)
    elif isinstance(container, list) and is_index:
        container += [None] * (int(step) + 1 - len(container))
        container[int(step)] = _set_path(container[int(step)], rest, value)
    return container
