"""Makes up a drill's actions. They fill their tool's templates, and name no real record."""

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
BAD, GOOD = f"{DRILL}-bad", f"{DRILL}-good"

Event = dict[str, Any]

_CURRENCY = "USD"
_ADDRESSEE = Template("{args.to}")
_TEXT_FIELDS = ("external_ref", "target", "model", "tool_version", "url", "currency")
_LONGEST_LIST = 100


@dataclass(frozen=True)
class Deploy:
    """The seed decides all but the times, and the keys, which come from `run`.

    A provider would answer a key that an earlier run had used from memory, and prove nothing.
    """

    catalog: Catalog
    seed: int
    run: str
    ended: datetime

    def actions(self, tools: Sequence[str], bad: int, good: int) -> list[Event]:
        """Each version takes the tools in turn, those with a compensator first."""
        turns = sorted(tools, key=lambda t: (not self.catalog.tool(t).undo, self._draw(t)))
        acts = [(BAD, tool) for tool in islice(cycle(turns), bad)]
        acts += [(GOOD, tool) for tool in islice(cycle(turns), good)]
        mixed = sorted(range(len(acts)), key=lambda n: self._draw("order", n))
        began = self.ended - timedelta(microseconds=len(acts))
        return [self._action(number, *acts[n], began) for number, n in enumerate(mixed, 1)]

    def _action(self, number: int, version: str, name: str, began: datetime) -> Event:
        tool, own_id = self.catalog.tool(name), f"{DRILL}-{self.seed}-{number}"
        event: Event = {
            "action_id": own_id,
            # In a call of its own, it waits for no other tool's compensator and meets no pivot.
            "call_id": f"{own_id}-call",
            "tenant_id": DRILL,
            "agent_id": DRILL,
            "prompt_version": version,
            "tool": name,
            "ts": began + timedelta(microseconds=number),
            "idempotency_key": f"{own_id}-{self.run}",
            "drill": True,
        }
        units = 1 + self._draw("amount", number) % 50
        for path, value in self._values(tool, own_id, units, number):
            if _can_be_made_up(path):
                event = _with(event, path, value)

        # A template with no hole for an id would name the same thing as a real action does.
        if DRILL not in _filled(tool.ref, event):
            event["external_ref"] = own_id
        if tool.target and DRILL not in _filled(tool.target, event):
            event["target"] = own_id
        if tool.class_ == 3 or tool.amount:
            event |= {} if _filled(tool.amount, event) else {"amount": units}
            event |= {} if _filled(tool.currency, event) else {"currency": _CURRENCY}
        return {"args": {}, "result": {}} | event

    def _values(
        self, tool: Tool, own_id: str, units: int, number: int
    ) -> Iterator[tuple[Path, object]]:
        """Where two templates read one path, the first value here stands."""
        amount = units * 100 if tool.amount_unit == "minor" else units
        yield from ((path, amount) for path in _paths(tool.amount))
        yield from ((path, _CURRENCY) for path in _paths(tool.currency))
        is_message = tool.class_ == 4 or tool.correction
        phone = f"+120255501{self._draw('phone', number) % 100:02}"  # Reserved for fiction.
        for path in _paths(tool.recipient or (_ADDRESSEE if is_message else None), tool.opts_out):
            yield path, f"{own_id}@example.com" if "mail" in path[-1].lower() else phone
        for path in _paths(tool.ref, tool.target, tool.undoes, tool.correction):
            yield path, _CURRENCY if path == ("currency",) else own_id

    def _draw(self, *purpose: object) -> int:
        return int.from_bytes(hashlib.sha256(ascii((self.seed, *purpose)).encode()).digest()[:8])


def _paths(*templates: Template | None) -> list[Path]:
    return [path for template in templates if template for path in template.paths]


def _filled(template: Template | None, event: Event) -> str:
    return (template.fill(event) or "") if template else ""


def _can_be_made_up(path: Path) -> bool:
    if path[0] == "inverse":
        return len(path) > 2
    return path[0] in JSON_FIELDS or (len(path) == 1 and path[0] in _TEXT_FIELDS)


def _with(holder: Any, path: Path, value: object) -> Any:
    """The holder with the value at the path, unless something is in the way."""
    if not path:
        return value if holder is None else holder
    step, rest = path[0], path[1:]
    is_index = step.isdecimal() and int(step) < _LONGEST_LIST
    if holder is None:
        holder = [] if is_index else {}
    if isinstance(holder, dict):
        holder[step] = _with(holder.get(step), rest, value)
    elif isinstance(holder, list) and is_index:
        holder += [None] * (int(step) + 1 - len(holder))
        holder[int(step)] = _with(holder[int(step)], rest, value)
    return holder
