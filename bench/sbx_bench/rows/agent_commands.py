"""The extensions for agents: exec options and the routes of a running command."""

import base64
import itertools
from collections.abc import Callable
from signal import SIGCONT

from ..box import BACKEND_PORT, SLEEP, Box, admin, one_box
from ..checks import contains, has, prints
from ..fixtures import KIB, MIB
from ..host import Host
from ..load import FileRange, Request, Sample
from ..row import Trial, in_both_modes
from .commands import Stream, process_list
from .common import agent_row, repeated

ECHO = ["echo", "hi"]
HI = b"hi\n"


def one_answer_large(box: Box) -> Request:
    log = box.host.fixtures.log()
    return box.exec(["cat", log.inside], has(exit_code=0, stdout=log.content.decode()), stream=False)


def head_and_tail(box: Box) -> Request:
    log = box.host.fixtures.log()
    check = prints(log.content[: 2 * KIB] + log.content[-2 * KIB :])
    return box.exec(["cat", log.inside], check, max_output_bytes=4 * KIB)


def fresh_ids(host: Host) -> Trial:
    box, serial = one_box(host), itertools.count()
    count = host.scaled(100)
    return lambda: host.send(
        [box.exec(ECHO, prints(HI), id=f"run{next(serial)}") for _ in range(count)]
    ).median()


def session(box: Box) -> Request:
    box.host.ask(box.exec("export KEPT=hi", session="s"))
    return box.exec("echo $KEPT", prints(HI), session="s")


def terminal(size: int) -> Callable[[Box], Request]:
    def make(box: Box) -> Request:
        log = box.host.fixtures.log(size)
        check = prints(log.content.replace(b"\n", b"\r\n"))
        return box.exec(["cat", log.inside], check, pty={"rows": 24, "cols": 80})

    return make


def _finished(box: Box, cmd: list[str]) -> str:
    route = box.started(cmd)
    box.host.ask(_wait(box, route))
    return route


def _wait(box: Box, route: str) -> Request:
    return box.request("GET", route, has(running=False, exit_code=0), wait=30)


def kept_output(size: int) -> Callable[[Box], Request]:
    def make(box: Box) -> Request:
        log = box.host.fixtures.log(size)
        route = _finished(box, ["cat", log.inside])
        return box.request("GET", f"{route}/output", prints(log.content), cursor=0)

    return make


def after_start(then: Callable[[Box], Request]) -> Callable[[Host], Trial]:
    def setup(host: Host) -> Trial:
        box = one_box(host)
        return lambda: host.send([box.start(ECHO), then(box)] * host.scaled(100), steps=2).median()

    return setup


def stdin(size: int, count: int) -> Callable[[Host], Trial]:
    def setup(host: Host) -> Trial:
        box, total = one_box(host), host.scaled(count)
        body = FileRange.whole(host.fixtures.blob(size))

        def trial() -> Sample:
            route = box.started(["wc", "-c"], keep_stdin=True)
            timing = host.send([box.request("POST", f"{route}/stdin", has(bytes=size), body)] * total)
            host.ask(box.request("POST", f"{route}/stdin", has(eof=True), eof=1))
            host.ask(box.request("GET", f"{route}/output", prints(b"%d\n" % (size * total)), follow=1))
            return timing.median()

        return trial

    return setup


def signal(box: Box) -> Request:
    return box.request("POST", f"{box.started(SLEEP)}/signal", has(signal=SIGCONT), {"signal": "CONT"})


def resize(box: Box) -> Request:
    size = {"rows": 50, "cols": 132}
    return box.request(
        "POST", f"{box.started(SLEEP, pty={'rows': 24, 'cols': 80})}/resize", has(**size), size
    )


def port(box: Box) -> Request:
    box.backend()
    return box.request("GET", f"/ports/{BACKEND_PORT}", has(ready=True), wait=5)


def metrics(box: Box) -> Request:
    return admin(box.host).request("GET", "/metrics", contains(b"sbx_requests_total"))


def openapi(box: Box) -> Request:
    return admin(box.host).request("GET", "/openapi.json", lambda answer: "/health" in answer.json()["paths"])


BASE64 = Stream(
    lambda fixtures: fixtures.blob(8 * MIB),
    4,
    lambda content, times: prints(content, decode=base64.b64decode, times=times),
    "base64",
)
one_answer = repeated(100, lambda box: box.exec(ECHO, has(exit_code=0, stdout="hi\n"), stream=False))
replay = repeated(500, lambda box: box.exec("echo x >> runs; cat runs", prints(b"x\n"), id="once"))
merged = repeated(100, lambda box: box.exec("echo a; echo b >&2", prints(b"a\nb\n"), merge_stderr=True))
as_user = repeated(100, lambda box: box.exec(["whoami"], prints(b"nobody\n"), user="nobody", cwd="/"))
follow = after_start(lambda box: box.request("GET", "/processes/@id@/output", prints(HI), follow=1))

ROWS = [
    *in_both_modes(
        agent_row("exec-json", "exec with one JSON answer", one_answer),
        agent_row("exec-json-large", "one JSON answer with 8 MiB of output", repeated(2, one_answer_large)),
        agent_row("exec-head-tail", "4 KiB kept of 8 MiB of output", repeated(8, head_and_tail)),
        agent_row("exec-id", "exec with a new id", fresh_ids),
        agent_row("exec-replay", "exec with an id that has run", replay),
        agent_row("exec-merged", "exec with merged stderr", merged),
        agent_row("exec-session", "exec in a session", repeated(50, session)),
        agent_row("stream-base64", "streaming random bytes as base64", BASE64.served, "s/GiB", BASE64.floor),
        agent_row("pty", "1 KiB through a terminal", repeated(50, terminal(KIB))),
        agent_row("pty-large", "1 MiB through a terminal", repeated(2, terminal(MIB))),
        agent_row("output", "1 KiB of kept output", repeated(500, kept_output(KIB))),
        agent_row("output-large", "512 KiB of kept output", repeated(32, kept_output(512 * KIB))),
        agent_row("output-follow", "start a command and follow its output", follow),
        agent_row(
            "process-wait",
            "start a command and wait for it",
            after_start(lambda box: _wait(box, "/processes/@id@")),
        ),
        agent_row(
            "process-list-all", "list 100 processes, with all=1", repeated(100, process_list(100, all=1))
        ),
        agent_row("stdin", "16 bytes to a command's stdin", stdin(16, 1000)),
        agent_row("stdin-large", "8 MiB to a command's stdin", stdin(8 * MIB, 8)),
        agent_row("signal", "signal a command", repeated(200, signal)),
        agent_row("resize", "resize a terminal", repeated(1000, resize)),
        agent_row("port", "wait for a port that is ready", repeated(300, port)),
        agent_row("metrics", "/metrics", repeated(500, metrics)),
        agent_row("openapi", "/openapi.json", repeated(50, openapi)),
    ),
    agent_row("exec-user", "exec as another user", as_user),
]
