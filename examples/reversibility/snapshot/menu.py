"""A menu, with a JSON file in state/ for each dish."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import amends

DISHES = Path(__file__).parent / "state"


def read(dish: str) -> dict[str, Any]:
    return dict(json.loads((DISHES / dish).read_text()))


def write(dish: str, fields: Mapping[str, Any]) -> None:
    DISHES.mkdir(exist_ok=True)
    (DISHES / dish).write_text(json.dumps(fields) + "\n")


def restore(undo: amends.Undo) -> None:
    dish = undo.action["args"]["dish"]
    write(dish, read(dish) | undo.action["prior_state"])


def look(action: dict[str, Any]) -> Mapping[str, Any]:
    return amends.compare(action, read(action["args"]["dish"]))
