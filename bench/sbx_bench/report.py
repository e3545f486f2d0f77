"""The printed table and the JSON file."""

import json
import os
import platform
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from .jail import output_of
from .results import Result, amount, quotient

_LINE = "{:<28}{:>13}{:>10}{:>13}{:>10}{:>9}  {:<18}{:<9}{}"
HEADING = _LINE.format("row", "ours", "p99", "peer", "p99", "ratio", "goal", "", "floor")


def machine(scratch: Path) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    disk = output_of(["findmnt", "--noheadings", "--output=FSTYPE", "--target", scratch]).decode().split()[-1]
    cores = len(os.sched_getaffinity(0))
    return f"{model[1] if model else platform.machine()}, {cores} cores, Linux {platform.release()}, {disk}"


def line(result: Result) -> str:
    ours, peer, floor = result.ours, result.peer, result.floor
    floor_text = ""
    if floor and (times := quotient(ours, floor)):
        relation = f"{times:.2f}x" if times > 0.1 else f"1/{1 / times:.1f}"
        floor_text = f"{amount(floor.median, result.unit)} ({result.floor_label}; ours is {relation})"
    return _LINE.format(
        result.name,
        amount(ours.median, result.unit),
        amount(ours.p99, "s"),
        amount(peer.median if peer else None, result.unit),
        amount(peer.p99 if peer else None, "s"),
        f"{result.ratio:.2f}x" if result.ratio else "-",
        result.goal,
        result.verdict,
        floor_text,
    ).rstrip()


def faults(result: Result) -> Iterator[str]:
    for side, figure in (("ours", result.ours), ("peer", result.peer), ("floor", result.floor)):
        if figure and figure.error:
            yield f"    {side}: {figure.error}"
        if figure and figure.skipped:
            yield f"    {side}: skipped: {figure.skipped}"
        if figure and figure.wrong:
            example = "" if side == "peer" else f", such as {figure.examples[0]}"
            yield f"    {side}: {figure.wrong} of {figure.checked} answers wrong{example}"


def summary(results: Sequence[Result]) -> Iterator[str]:
    named = ("missed", "skipped", "FAILED")
    for verdict, count in Counter(result.verdict for result in results).most_common():
        names = [result.name for result in results if result.verdict == verdict]
        yield f"{verdict}: {count}" + (f" ({', '.join(names)})" if verdict in named else "")


def save(path: Path, results: Sequence[Result], hardware: str, quick: bool) -> None:
    document = {"machine": hardware, "quick": quick, "rows": [asdict(result) for result in results]}
    path.write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n")
