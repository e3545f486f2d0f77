"""Exec, streamed output and background processes, in the base protocol."""

from collections.abc import Callable
from dataclasses import dataclass

from ..box import SLEEP, TRUE, Box, one_box
from ..checks import counts, prints
from ..fixtures import MIB, Fixture, Fixtures
from ..host import Host
from ..load import Answer, Check, Request, Sample
from ..row import NO_SLOWER, Floor, Row, Trial, faster, in_both_modes
from .common import SPAWN, repeated

ONE_BYTE_WRITES = 50_000


@dataclass(frozen=True)
class Stream:
    """`cat` of a fixture, several times over."""

    source: Callable[[Fixtures], Fixture]
    times: int
    check: Callable[[bytes, int], Check] = lambda content, times: prints(content, times=times)
    encoding: str | None = None

    def _plan(self, host: Host) -> tuple[Fixture, int, list[str]]:
        file, times = self.source(host.fixtures), host.scaled(self.times)
        return file, times, ["cat", *[file.inside] * times]

    def served(self, host: Host) -> Trial:
        file, times, cat = self._plan(host)
        fields = {"encoding": self.encoding} if self.encoding else {}
        request = one_box(host).exec(cat, self.check(file.content, times), **fields)
        return lambda: host.send([request], bulk=True).per_gib(file.size * times)

    def piped(self, host: Host) -> Trial:
        file, times, cat = self._plan(host)
        size = file.size * times
        return lambda: host.time_inside("pipe", "1", *cat, result=size).per_gib(size)

    @property
    def floor(self) -> Floor:
        return Floor("cat to a pipe", self.piped)


def prints_what_is_valid(content: bytes, times: int) -> Check:
    """How many U+FFFD stand for an invalid run is the server's choice, so they are left out."""
    whole = prints(
        (content * times).decode(errors="ignore").replace("\ufffd", "").encode(),
        decode=lambda text: text.replace("\ufffd", "").encode(),
    )
    tail = prints(content, times=times)

    def check(answer: Answer) -> bool:
        return whole(answer) if answer.is_whole else tail(answer)

    return check


def _dribble(host: Host) -> tuple[list[str], bytes]:
    log, count = host.fixtures.log(), host.scaled(ONE_BYTE_WRITES)
    return ["dd", f"if={log.inside}", "bs=1", f"count={count}", "status=none"], log.content[:count]


def one_byte_writes(box: Box) -> Request:
    dd, output = _dribble(box.host)
    return box.exec(dd, prints(output))


def one_byte_writes_piped(host: Host) -> Trial:
    dd, output = _dribble(host)
    return lambda: host.time_inside("pipe", "1", *dd, result=len(output)).median()


def large_stdin(box: Box) -> Request:
    log = box.host.fixtures.log(MIB)
    return box.exec(["cmp", "-", log.inside], stdin=log.content.decode())


def start_and_kill(host: Host) -> Trial:
    box = one_box(host)
    kill = box.request("DELETE", "/processes/@id@", lambda answer: answer.json().get("killed", True) is True)

    def trial() -> Sample:
        timing = host.send([box.start(SLEEP), kill] * host.scaled(100), steps=2)
        host.ask(box.request("GET", "/processes", counts(0)))
        return timing.median()

    return trial


def process_list(count: int, **query: object) -> Callable[[Box], Request]:
    def make(box: Box) -> Request:
        box.host.send([box.start(SLEEP)] * count)
        return box.request("GET", "/processes", counts(count), **query)

    return make


LOG = Stream(Fixtures.log, 16)
MULTIBYTE = Stream(Fixtures.multibyte, 16)
BINARY = Stream(lambda fixtures: fixtures.blob(8 * MIB), 2, prints_what_is_valid)

exec_true = repeated(300, lambda box: box.exec(TRUE))
exec_shell = repeated(150, lambda box: box.exec("echo out; echo err >&2", prints(b"out\n", b"err\n")))

ROWS = [
    Row("exec", "table", "exec round trip", exec_true, faster(1.3), floor=SPAWN, rounds=9),
    Row("stream-log", "table", "streaming log text", LOG.served, faster(4), unit="s/GiB", floor=LOG.floor),
    Row(
        "stream-multibyte",
        "table",
        "streaming multi-byte text",
        MULTIBYTE.served,
        faster(3.5),
        unit="s/GiB",
        floor=MULTIBYTE.floor,
    ),
    Row(
        "health",
        "routes",
        "/health",
        repeated(2000, lambda box: box.host.health()),
        NO_SLOWER,
        floor=Floor("bare server"),
    ),
    *in_both_modes(
        Row("exec-shell", "routes", "a shell command with two lines of output", exec_shell, NO_SLOWER),
        Row("exec-stdin", "routes", "exec with 1 MiB of stdin", repeated(16, large_stdin), NO_SLOWER),
        Row(
            "stream-binary",
            "routes",
            "streaming random bytes",
            BINARY.served,
            NO_SLOWER,
            unit="s/GiB",
            floor=BINARY.floor,
            rounds=3,
        ),
        Row(
            "stream-one-byte",
            "routes",
            "a command that makes 50,000 one-byte writes",
            repeated(1, one_byte_writes),
            NO_SLOWER,
            floor=Floor("dd to a pipe", one_byte_writes_piped),
        ),
        Row(
            "process-start-kill",
            "routes",
            "start a background process and delete it",
            start_and_kill,
            NO_SLOWER,
        ),
        Row("process-list", "routes", "list 100 processes", repeated(200, process_list(100)), NO_SLOWER),
    ),
]
