"""Runs one row: a fresh server for each side, in alternating rounds."""

import http.client
import math
import statistics
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from .box import admin
from .fixtures import Fixtures
from .host import Host, Mode
from .jail import BenchError, UnavailableError
from .load import Sample
from .results import Figure, Result
from .row import Row, Setup, Trial


@dataclass
class Side:
    """Ours, the peer or the floor. Its first error ends its part in the row."""

    host: Host
    trial: Trial | None = None
    samples: list[Sample] = field(default_factory=list)
    error: str | None = None
    skipped: str | None = None

    @contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            with self.host.jail.network():
                yield
        except UnavailableError as reason:
            self.skipped = str(reason)
        except (BenchError, OSError, http.client.HTTPException) as error:
            self.trial = None
            self.error = f"{type(error).__name__}: {error}"
            if not self.host.jail.is_running():
                self.error += f"; the server is gone: {self.host.jail.log.read_text()[-500:].strip()}"

    def prepare(self, setup: Setup) -> None:
        with self._turn():
            self.host.wait_until_ready()
            self.trial = setup(self.host)

    def play(self, *, warming_up: bool) -> None:
        if self.trial is None:
            return
        self.host.warming_up = warming_up
        with self._turn():
            sample = self.trial()
            if not warming_up:
                self.samples.append(sample)

    def figure(self) -> Figure:
        samples = [] if self.error else self.samples
        rounds = [sample.value for sample in samples]
        latencies = sorted(latency for sample in samples for latency in sample.latencies)
        return Figure(
            median=statistics.median(rounds) if rounds else None,
            p99=latencies[math.ceil(0.99 * len(latencies)) - 1] if latencies else None,
            rounds=rounds,
            operations=len(latencies),
            checked=self.host.tally.checked,
            wrong=self.host.tally.wrong,
            examples=self.host.tally.examples,
            error=self.error,
            skipped=self.skipped,
        )


class Runner:
    def __init__(self, server: Path, peer: Path | None, load: Path, scratch: Path, quick: bool) -> None:
        self._server = server
        self._peer = peer
        self._load = load
        self._scratch = scratch
        self._quick = quick
        self._fixtures = Fixtures(scratch / "fixtures", load)
        self._peer_is_extended = peer is not None and self._lists_capabilities(peer)

    @contextmanager
    def _host(self, name: str, binary: Path, mode: Mode) -> Iterator[Host]:
        program = self._load if mode is Mode.BARE else binary
        host = Host(program, mode, self._scratch / name, self._fixtures, self._quick)
        try:
            yield host
        finally:
            host.jail.close()

    def _lists_capabilities(self, binary: Path) -> bool:
        with self._host("peer", binary, Mode.DEDICATED) as host, host.jail.network():
            host.wait_until_ready()
            return "capabilities" in host.ask(admin(host).request("GET", "/health", lambda _: True)).json()

    def run(self, row: Row) -> Result:
        plans = {"ours": (self._server, row.mode, row.setup)}
        if self._peer and (self._peer_is_extended or not row.extension):
            plans["peer"] = (self._peer, row.mode, row.setup)
        if row.floor:
            plans["floor"] = (self._server, row.floor.mode, row.floor.setup or row.setup)

        with ExitStack() as stack:
            sides = {}
            for name, (binary, mode, setup) in plans.items():
                sides[name] = Side(stack.enter_context(self._host(name, binary, mode)))
                sides[name].prepare(setup)
                if sides["ours"].skipped:
                    break
            order = list(sides.values())
            if row.warm_up:
                for side in order:
                    side.play(warming_up=True)
            for _ in range(1 if self._quick else row.rounds):
                for side in order:
                    side.play(warming_up=False)
                order.reverse()  # So that no side always follows the same other.
        return Result.of(row, {name: side.figure() for name, side in sides.items()})
