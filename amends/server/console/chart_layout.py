"""Computes the coordinates of charts, which the templates turn into SVG."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from amends.app.queries.charts import Lineage, Node

HEIGHT = 40
_TICK_SECONDS = (60, 300, 900, 1800, 3600, 7200, 3 * 3600, 6 * 3600, 12 * 3600)
_MAX_TICKS = 8
_BOX, _GAP, _MARGIN = (176, 56), (44, 14), 3


def bars(counts: Sequence[int], largest: int) -> str:
    """Return an SVG path with a bar one unit wide for each count. Even a tiny count is visible."""
    heights = ((n, max(2, HEIGHT * count / largest)) for n, count in enumerate(counts) if count)
    return "".join(f"M{n}.08 {HEIGHT}v-{height:.1f}h.84V{HEIGHT}z" for n, height in heights)


def percent_across(moment: datetime, start: datetime, end: datetime) -> float:
    return round(min(max(100 * (moment - start) / (end - start), 0), 100), 2)


def ticks(start: datetime, end: datetime) -> list[tuple[float, str]]:
    min_step = (end - start).total_seconds() / _MAX_TICKS
    whole_days = 86_400 * int(min_step / 86_400 + 1)
    step = next((seconds for seconds in _TICK_SECONDS if seconds >= min_step), whole_days)
    seconds = range((int(start.timestamp()) // step + 1) * step, int(end.timestamp()), step)
    day = "%b %d" if min_step < 30 * 86_400 else "%b %Y"
    moments = [(datetime.fromtimestamp(s, UTC), "%H:%M" if s % 86_400 else day) for s in seconds]
    return [(percent_across(moment, start, end), f"{moment:{form}}") for moment, form in moments]


class Graph(NamedTuple):
    width: int
    height: int
    box: tuple[int, int]
    nodes: list[tuple[Node, int, int]]
    arrows: list[str]


def graph(lineage: Lineage) -> Graph:
    """Lay out an action with its causes on the left and its dependants on the right."""
    columns = defaultdict(list)
    for node in lineage["nodes"]:
        columns[node["level"]].append(node)
    (width, height), rows = _BOX, max(map(len, columns.values()))
    across, down = width + _GAP[0], height + _GAP[1]
    nodes = []
    for column, (_, column_nodes) in enumerate(sorted(columns.items())):
        x, top = _MARGIN + column * across, _MARGIN + (rows - len(column_nodes)) * down // 2
        nodes += [(node, x, top + row * down) for row, node in enumerate(column_nodes)]
    positions = {node["action_id"]: (x, y + height // 2) for node, x, y in nodes}
    arrows = []
    for link in lineage["links"]:
        (x1, y1), (x2, y2) = positions[link["cause"]], positions[link["dependant"]]
        x1, bend = x1 + width, _GAP[0] // 2
        arrows.append(f"M{x1} {y1}C{x1 + bend} {y1} {x2 - bend} {y2} {x2 - 2} {y2}")
    size = len(columns) * across - _GAP[0] + 2 * _MARGIN, rows * down - _GAP[1] + 2 * _MARGIN
    return Graph(*size, _BOX, nodes, arrows)
