"""Memory, start-up time and size."""

import itertools
import time

from ..box import SLEEP, active_boxes, one_box
from ..checks import counts
from ..host import Host, Mode, settings
from ..load import Sample, Timing
from ..row import Goal, Row, Rule, Setup, Trial, faster


def settled_memory(host: Host, measure: str) -> int:
    """Waits for two equal readings, since helpers may still be starting."""
    last, now = 0, host.jail.memory_bytes(measure)
    for _ in range(20):
        if now == last:
            break
        time.sleep(0.05)
        last, now = now, host.jail.memory_bytes(measure)
    return now


def idle_memory(host: Host) -> Trial:
    return lambda: Sample(settled_memory(host, "Rss"))


def memory_with_commands(host: Host) -> Trial:
    box, count = one_box(host), host.scaled(400)
    host.send([box.start(SLEEP)] * count)
    host.ask(box.request("GET", "/processes", counts(count)))
    return lambda: Sample(settled_memory(host, "Pss"))


def memory_per_sandbox(host: Host) -> Trial:
    empty, count = settled_memory(host, "Pss"), host.scaled(200)
    active_boxes(host, count)
    return lambda: Sample((settled_memory(host, "Pss") - empty) / count)


def first_answer(host: Host) -> Trial:
    ports = itertools.count(10_000)  # Below those that the kernel gives to clients.

    def start() -> tuple[int, int]:
        port = next(ports)
        env = settings(host.mode, host.token, port)
        return host.time_inside("start", str(port), str(host.binary), result=200, env=env).window

    return lambda: Timing([start() for _ in range(host.scaled(8))]).median()


def binary_size(host: Host) -> Trial:
    return lambda: Sample(host.binary.stat().st_size)


def size_row(name: str, group: str, what: str, setup: Setup, goal: Goal, mode: Mode = Mode.DEDICATED) -> Row:
    return Row(
        name, group, what, setup, goal, mode, "B", rounds=1, warm_up=False, extension=mode is Mode.GRANT
    )


IDLE = Goal(Rule.AT_MOST, 4.5e6)
ROWS = [
    size_row("memory-400", "table", "memory with 400 running commands", memory_with_commands, faster(6)),
    size_row("idle-memory", "table", "resident memory when idle", idle_memory, IDLE),
    size_row(
        "sandbox-memory",
        "table",
        "memory per active sandbox",
        memory_per_sandbox,
        Goal(Rule.AT_MOST, 100e3),
        Mode.POOL,
    ),
    size_row("binary-size", "table", "binary size", binary_size, Goal(Rule.AT_MOST, 3e6)),
    Row("first-answer", "table", "first answer after start", first_answer, Goal(Rule.AT_MOST, 5e-3)),
    size_row("pool-idle-memory", "tasks", "resident memory when idle", idle_memory, IDLE, Mode.POOL),
    size_row("grant-idle-memory", "grant", "resident memory when idle", idle_memory, IDLE, Mode.GRANT),
]
