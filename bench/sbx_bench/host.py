"""A running server, and the count of its right and wrong answers."""

import http.client
import itertools
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from pathlib import Path

from .fixtures import KIB, LOAD, Fixtures
from .jail import BenchError, Jail, output_of
from .load import KEEP_ALL, Answer, Driver, Request, Timing, drive

PORT = 49983
START_SECONDS = 20
ANSWER_SECONDS = 120
TAIL_BYTES = 4 * KIB
QUICK_DIVISOR = 8
STORE = "/scratch/store"
# A uid's limit on processes counts across namespaces, so the three sides of a row each get their own range.
_uid_ranges = itertools.cycle(["50000-54999", "55000-59999", "60000-64999"])


class Mode(Enum):
    DEDICATED = "dedicated"
    POOL = "pool"
    GRANT = "grant"
    BARE = "bare"
    """`sbx_load serve` in place of a server."""


@dataclass
class Tally:
    checked: int = 0
    wrong: int = 0
    examples: list[str] = field(default_factory=list)

    def count(self, is_right: bool, describe: Callable[[], str]) -> None:
        self.checked += 1
        if not is_right:
            self.wrong += 1
            if len(self.examples) < 3:
                self.examples.append(describe())


def settings(mode: Mode, token: str, port: int = PORT) -> dict[str, str]:
    if mode is Mode.BARE:
        return {"SHOW_CGROUPS": "1"}  # runc does not start without them.
    if mode is Mode.GRANT:
        return {
            "SANDBOX_AUTH_SECRET": token,
            "SANDBOX_HOST": "127.0.0.1",
            "SANDBOX_PORT": str(port),
            "SANDBOX_BASE_WORKDIR": "/scratch",
        }
    common = {"SBX_TOKEN": token, "SBX_BIND": "127.0.0.1", "SBX_PORT": str(port)}
    if mode is Mode.POOL:
        pool = {"SBX_HOST_MODE": "1", "SBX_CAPACITY": "4096", "SBX_STORE_DIR": STORE}
        return common | pool | {"SBX_UID_RANGE": next(_uid_ranges)}
    return common


def _describe(request: Request, answer: Answer) -> str:
    end = repr(answer.body[-300:])[-320:]
    return f"{request.method} {request.target}: {answer.status}, {answer.size} bytes, ending {end}"


class Host:
    """Its methods reach the server only inside `jail.network()`."""

    def __init__(self, binary: Path, mode: Mode, root: Path, fixtures: Fixtures, quick: bool) -> None:
        self.binary = binary
        self.mode = mode
        self.fixtures = fixtures
        self.token = secrets.token_hex(32)
        self.tally = Tally()
        self.warming_up = False
        self._quick = quick
        self._driver = Driver(lambda arguments, plan: output_of([fixtures.load, *arguments], plan), str(PORT))
        arguments = ["serve", str(PORT)] if mode is Mode.BARE else []
        self.jail = Jail(root, fixtures.folder, [str(binary), *arguments], settings(mode, self.token))

    def scaled(self, amount: int) -> int:
        return max(1, amount // QUICK_DIVISOR) if self._quick else amount

    def expect(self, is_right: bool, what: str) -> None:
        self.tally.count(is_right, lambda: what)

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.jail.is_running() and time.monotonic() < deadline:
            try:
                self.ask(self.health())
                return
            except ConnectionRefusedError:
                time.sleep(0.005)
        raise BenchError(f"{self.binary} did not start: {self.jail.log.read_text()[-500:].strip()}")

    def health(self) -> Request:
        if self.mode is Mode.BARE:
            return Request("GET", "/health", lambda answer: answer.body == b"/health")
        target = "/healthz" if self.mode is Mode.GRANT else "/health"
        return Request("GET", target, lambda answer: bool(answer.json()["status"] == "ok"))

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", PORT, timeout=ANSWER_SECONDS)

    def ask(self, request: Request, connection: http.client.HTTPConnection | None = None) -> Answer:
        """One request that the row depends on, so a wrong answer ends the row."""
        assert isinstance(request.body, bytes)
        used = connection or self.connect()
        try:
            used.request(request.method, request.target, request.body or None, request.headers)
            response = used.getresponse()
            body = response.read()
        finally:
            if connection is None:
                used.close()
        answer = Answer(response.status, len(body), body)
        if not request.accepts(answer):
            raise BenchError(_describe(request, answer))
        return answer

    def send(
        self,
        requests: Sequence[Request],
        *,
        clients: int = 1,
        steps: int = 1,
        bulk: bool = False,
        reconnect: bool = False,
        into: list[Answer] | None = None,
        driver: Driver | None = None,
    ) -> Timing:
        """Times the requests and checks each answer; `into` collects them. The default driver asks the API.

        To store a `bulk` answer would cost about as much as to serve it. So the warm-up sends one and keeps
        all of it, and the timed rounds keep only each one's length and end.
        """
        keep = TAIL_BYTES if bulk and not self.warming_up else KEEP_ALL
        if bulk and self.warming_up:
            requests = list(dict.fromkeys(requests))
        timing, answers = drive(driver or self._driver, requests, clients, steps, keep, reconnect)
        verdicts: dict[tuple[Request, Answer], bool] = {}
        for pair in zip(requests, answers, strict=True):
            if pair not in verdicts:
                verdicts[pair] = pair[0].accepts(pair[1])
            self.tally.count(verdicts[pair], partial(_describe, *pair))
        if into is not None:
            into.extend(answers)
        return timing

    def time_inside(
        self, *arguments: str, result: int, env: dict[str, str] | None = None, wrapper: Sequence[str] = ()
    ) -> Timing:
        """Runs `sbx_load spawn`, `pipe`, `scan` or `start` in the server's namespaces, under `wrapper`."""
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        output = self.jail.run("env", "-C", "/scratch", *variables, *wrapper, LOAD, *arguments)
        spans = []
        for line in output.splitlines():
            start, end, got = map(int, line.split())
            self.expect(got == result, f"sbx_load {arguments[0]}: {got}, not {result}")
            spans.append((start, end))
        return Timing(spans)
