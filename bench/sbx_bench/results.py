"""A row's figures, and the verdict on its goal."""

from dataclasses import dataclass
from typing import Literal

from .row import Goal, Row, Rule, Unit

Verdict = Literal["met", "missed", "no peer", "skipped", "FAILED"]


@dataclass(frozen=True)
class Figure:
    median: float | None
    p99: float | None
    """Of single operations, in seconds, over all rounds."""
    rounds: list[float]
    operations: int
    checked: int
    wrong: int
    examples: list[str]
    error: str | None
    skipped: str | None
    """Why this side could not take part."""

    @property
    def is_right(self) -> bool:
        return self.wrong == 0 and self.error is None


def quotient(over: Figure | None, under: Figure | None) -> float | None:
    if over is None or under is None or over.median is None or not under.median:
        return None
    return over.median / under.median


def amount(value: float | None, unit: Unit) -> str:
    if value is None:
        return "-"
    steps = [(1e6, "M"), (1e3, "k")] if unit == "B" else [(1, ""), (1e-3, "m"), (1e-6, "µ")]
    scale, prefix = next((step for step in steps if value >= step[0]), steps[-1])
    scaled = value / scale
    return f"{scaled:.{2 if scaled < 10 else 1 if scaled < 100 else 0}f} {prefix}{unit}"


def _goal_text(goal: Goal, unit: Unit) -> str:
    return {
        Rule.TIMES_PEER: f"{goal.limit:g}x",
        Rule.NEAR_PEER: f"≤ peer + {amount(goal.limit, 's')}" if unit == "s" else "1x",
        Rule.TIMES_FLOOR: f"≤ floor/{goal.limit:g}",
        Rule.WITHIN_FLOOR: f"≤ {goal.limit:g}x floor",
        Rule.AT_MOST: f"≤ {amount(goal.limit, unit)}",
        Rule.P99_AT_MOST: f"p99 ≤ {amount(goal.limit, 's')}",
        Rule.RIGHT: "works",
    }[goal.rule]


def _verdict(goal: Goal, ours: Figure, peer: Figure | None, floor: Figure | None) -> Verdict:
    if not ours.is_right or (floor is not None and not floor.is_right):
        return "FAILED"
    if ours.skipped or (floor is not None and floor.skipped):
        return "skipped"
    if goal.rule is Rule.RIGHT:
        return "met"
    measured = {
        Rule.TIMES_PEER: quotient(peer, ours),
        Rule.NEAR_PEER: ours.median - peer.median if peer and peer.median and ours.median else None,
        Rule.TIMES_FLOOR: quotient(floor, ours),
        Rule.WITHIN_FLOOR: quotient(ours, floor),
        Rule.AT_MOST: ours.median,
        Rule.P99_AT_MOST: ours.p99,
    }[goal.rule]
    if measured is None:
        return "no peer"
    higher_is_better = goal.rule in (Rule.TIMES_PEER, Rule.TIMES_FLOOR)
    return "met" if (measured >= goal.limit if higher_is_better else measured <= goal.limit) else "missed"


@dataclass(frozen=True)
class Result:
    name: str
    group: str
    what: str
    unit: Unit
    ours: Figure
    peer: Figure | None
    floor: Figure | None
    floor_label: str | None
    ratio: float | None
    """The peer's cost over ours."""
    goal: str
    goal_ratio: float | None
    verdict: Verdict

    @classmethod
    def of(cls, row: Row, figures: dict[str, Figure]) -> "Result":
        ours, peer, floor = figures["ours"], figures.get("peer"), figures.get("floor")
        return cls(
            name=row.name,
            group=row.group,
            what=row.what,
            unit=row.unit,
            ours=ours,
            peer=peer,
            floor=floor,
            floor_label=row.floor.label if row.floor else None,
            ratio=quotient(peer, ours),
            goal=_goal_text(row.goal, row.unit),
            goal_ratio=row.goal.limit if row.goal.rule is Rule.TIMES_PEER else None,
            verdict=_verdict(row.goal, ours, peer, floor),
        )
