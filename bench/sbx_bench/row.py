"""What a row of the benchmark is."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal

from .host import Host, Mode
from .load import Sample

Trial = Callable[[], Sample]
Setup = Callable[[Host], Trial]
"""Prepares a fresh server, and returns what one round does."""

Unit = Literal["s", "s/GiB", "B"]


class Rule(Enum):
    TIMES_PEER = "the peer's cost over ours is at least the limit"
    NEAR_PEER = "our cost is at most the peer's, or for a time, the peer's plus the limit"
    TIMES_FLOOR = "the floor's cost over ours is at least the limit"
    WITHIN_FLOOR = "our cost over the floor's is at most the limit"
    AT_MOST = "our median is at most the limit"
    P99_AT_MOST = "our p99 is at most the limit"
    RIGHT = "every answer is right"


@dataclass(frozen=True)
class Goal:
    rule: Rule
    limit: float = 0


def faster(times: float) -> Goal:
    return Goal(Rule.TIMES_PEER, times)


NO_SLOWER = Goal(Rule.NEAR_PEER, 30e-6)
WORKS = Goal(Rule.RIGHT)
QUICK_HEALTH = Goal(Rule.P99_AT_MOST, 5e-3)


@dataclass(frozen=True)
class Floor:
    """The same work with no server in it, or another baseline that a goal names."""

    label: str
    setup: Setup | None = None
    """By default, the row's own."""
    mode: Mode = Mode.BARE


@dataclass(frozen=True)
class Row:
    name: str
    group: str
    what: str
    setup: Setup
    goal: Goal
    mode: Mode = Mode.DEDICATED
    unit: Unit = "s"
    floor: Floor | None = None
    rounds: int = 5
    warm_up: bool = True
    extension: bool = False
    """Beyond the base protocol, so only for a peer whose `/health` lists capabilities."""


def in_both_modes(*rows: Row) -> list[Row]:
    return [
        each
        for row in rows
        for each in (row, replace(row, name=f"pool-{row.name}", mode=Mode.POOL, floor=None, rounds=3))
    ]
