"""Draws saved results as an SVG bar chart: the peer's cost over ours, on a logarithmic axis."""

import json
import math
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

from .results import amount

WIDTH = 1080
LEFT = 440
RIGHT = 800
TOP = 84
ROW_HEIGHT = 24
TICKS = (0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 1000, 10_000)
COLOURS = {"met": "#2b7bba", "missed": "#d9822b", "skipped": "#888", "FAILED": "#c0392b"}


def _text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{escape(content)}</text>'


def _rule(x: float, top: float, bottom: float, colour: str, width: int = 1) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'


class _Axis:
    def __init__(self, values: list[float]) -> None:
        self.low = min(1, *values) / 1.2
        self.high = max(2, *values) * 1.2

    def x(self, ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(ratio / self.low) / math.log(self.high / self.low)


def _bar(row: dict[str, Any], axis: _Axis, y: int) -> Iterator[str]:
    start, end = sorted((axis.x(1), axis.x(row["ratio"])))
    ours, peer = (amount(row[side]["median"], row["unit"]) for side in ("ours", "peer"))
    in_pool = row["name"].startswith("pool-") and row["group"] != "table"
    yield _text(LEFT - 8, y + 16, row["what"] + (" (pool)" if in_pool else ""), 'text-anchor="end"')
    yield f'<path d="M{start:.1f} {y + 4}H{end:.1f}v16H{start:.1f}z" fill="{COLOURS[row["verdict"]]}"/>'
    if row["goal_ratio"]:
        yield _rule(axis.x(row["goal_ratio"]), y + 1, y + 23, "#111", 2)
    yield _text(RIGHT + 60, y + 16, f"{row['ratio']:.2f}x", 'text-anchor="end" font-weight="bold"')
    yield _text(RIGHT + 160, y + 16, ours, 'text-anchor="end"')
    yield _text(RIGHT + 260, y + 16, peer, 'text-anchor="end" fill="#666"')


def draw(results: Path, chart: Path) -> bool:
    """Draws the main table, or the other rows if none of it was run. False if no row has a ratio."""
    document = json.loads(results.read_text())
    compared = [row for row in document["rows"] if row["ratio"]]
    rows = [row for row in compared if row["group"] == "table"] or compared
    if not rows:
        return False
    axis = _Axis([value for row in rows for value in (row["ratio"], row["goal_ratio"]) if value])
    bottom = TOP + ROW_HEIGHT * len(rows)
    legend = f"Blue: goal met. Orange: missed. Black mark: the goal's ratio. {document['machine']}."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 16}" '
        'font-family="sans-serif" font-size="13" fill="#111">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(16, 26, "The peer's cost over sbx-server's (higher is better)", 'font-size="17"'),
        _text(16, 46, legend + (" Quick run." if document["quick"] else ""), 'fill="#666"'),
        _text(RIGHT + 160, TOP - 8, "sbx-server", 'text-anchor="end"'),
        _text(RIGHT + 260, TOP - 8, "peer", 'text-anchor="end" fill="#666"'),
    ]
    for tick in TICKS:
        if axis.low <= tick <= axis.high:
            parts.append(_rule(axis.x(tick), TOP - 2, bottom, "#888" if tick == 1 else "#ddd"))
            parts.append(_text(axis.x(tick), TOP - 8, f"{tick:g}x", 'text-anchor="middle" fill="#666"'))
    for index, row in enumerate(rows):
        parts.extend(_bar(row, axis, TOP + ROW_HEIGHT * index))
    chart.write_text("\n".join([*parts, "</svg>\n"]))
    return True
