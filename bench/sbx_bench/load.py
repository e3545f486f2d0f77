"""Requests, answers and timings, and the wire format of `sbx_load`."""

import io
import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from .fixtures import GIB, Fixture

KEEP_ALL = 1 << 40


@dataclass(frozen=True)
class Answer:
    status: int
    size: int
    body: bytes
    """All of it, or its end if the run was told to keep no more."""

    @property
    def is_whole(self) -> bool:
        return len(self.body) == self.size

    def json(self) -> Any:
        return json.loads(self.body)


Check = Callable[[Answer], bool]


@dataclass(frozen=True)
class FileRange:
    file: Fixture
    offset: int
    length: int

    @classmethod
    def whole(cls, file: Fixture) -> "FileRange":
        return cls(file, 0, file.size)


@dataclass(frozen=True, eq=False)
class Request:
    method: str
    """Empty for bytes that go through an upgraded connection as they are."""
    target: str
    check: Check
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | FileRange = b""
    status: int = 200

    @cached_property
    def planned(self) -> bytes:
        body = self.body
        text, offset, length = (body, 0, 0) if isinstance(body, bytes) else (b"", body.offset, body.length)
        if self.method:
            lines = [f"{self.method} {self.target} HTTP/1.1"]
            lines += [f"{name}: {value}" for name, value in ({"Host": "localhost"} | self.headers).items()]
            if self.method in ("POST", "PUT"):
                lines.append(f"Content-Length: {len(text) + length}")
            text = "\r\n".join([*lines, "", ""]).encode() + text
        return b"%d %d %d\n%s" % (len(text), offset, length, text)

    def accepts(self, answer: Answer) -> bool:
        try:
            return answer.status == self.status and self.check(answer)
        except (ValueError, LookupError, TypeError):  # Not even the right shape.
            return False


@dataclass(frozen=True)
class Sample:
    """One round of a row."""

    value: float
    """Its cost: seconds, seconds per GiB or bytes."""
    latencies: Sequence[float] = ()
    """Seconds that each operation took."""


@dataclass(frozen=True)
class Timing:
    spans: Sequence[tuple[int, int]]
    """Start and end of each operation, in monotonic nanoseconds."""

    @cached_property
    def latencies(self) -> list[float]:
        return [(end - start) / 1e9 for start, end in self.spans]

    @property
    def window(self) -> tuple[int, int]:
        return min(start for start, _ in self.spans), max(end for _, end in self.spans)

    def total(self) -> Sample:
        start, end = self.window
        return Sample((end - start) / 1e9, self.latencies)

    def median(self) -> Sample:
        return Sample(statistics.median(self.latencies), self.latencies)

    def each(self) -> Sample:
        """For concurrent clients: the whole time, shared among the operations."""
        return Sample(self.total().value / len(self.spans), self.latencies)

    def per_gib(self, size: int) -> Sample:
        return Sample(self.total().value * GIB / size, self.latencies)


@dataclass(frozen=True)
class Driver:
    """Where `sbx_load` runs, and what it connects to."""

    run: Callable[[list[str], bytes], bytes]
    """Takes its arguments and input, and gives its output."""
    server: str


def drive(
    driver: Driver, requests: Sequence[Request], clients: int, steps: int, keep: int, reconnect: bool
) -> tuple[Timing, list[Answer]]:
    """Sends the requests. Each `steps` of them in a row count as one operation."""
    files = {request.body.file.path for request in requests if isinstance(request.body, FileRange)}
    [payload] = files or {Path("/dev/null")}
    arguments = [driver.server, clients, steps, keep, "reconnect" if reconnect else "reuse", payload]
    plan = b"".join(request.planned for request in requests)
    results = io.BytesIO(driver.run(["drive", *map(str, arguments)], plan))
    starts, ends, answers = [], [], []
    for _ in requests:
        start, end, status, size, kept = map(int, results.readline().split())
        starts.append(start)
        ends.append(end)
        answers.append(Answer(status, size, results.read(kept)))
    return Timing(list(zip(starts[::steps], ends[steps - 1 :: steps], strict=True))), answers
