"""Grant mode. Every request carries a grant of its own, as a backend's would."""

import base64
import hashlib
import hmac
import itertools
import json
import re
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial

from ..box import TRUE, one_box
from ..checks import Json, contains, from_base64url, has, lists
from ..fixtures import KIB, MIB, Fixture
from ..host import Host, Mode
from ..jail import output_of
from ..load import Answer, Check, Request, Sample, Timing
from ..probe import timed
from ..row import WORKS, Floor, Goal, Row, Rule, Setup, Trial
from .common import SPAWN

_serial = itertools.count()


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _signed(host: Host, route: str, body: Json, check: Check, claim: str, bound: Json) -> Request:
    digest = hashlib.sha256(json.dumps(bound, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    claims = {"exp": int(time.time()) + 30, "run_id": f"bench-{next(_serial)}", claim: digest}
    payload = _base64url(json.dumps(claims).encode())
    signature = _base64url(hmac.digest(host.token.encode(), payload.encode(), "sha256"))
    headers = {"Authorization": f"Bearer {payload}.{signature}"}
    return Request("POST", route, check, headers, json.dumps(body).encode())


def _run(host: Host, route: str, argv: list[str], check: Check, **fields: object) -> Request:
    return _signed(host, route, {"argv": argv, **fields}, check, "body_hash", {"argv": argv, "stdin": None})


def _file(host: Host, op: str, path: str, check: Check, **fields: object) -> Request:
    bound = {"op": op, "path": path}
    return _signed(host, f"/v1/file/{op}", {"path": path, **fields}, check, "file_op_hash", bound)


def _place(host: Host, fixture: Fixture) -> str:
    if not host.jail.outside(f"/scratch/{fixture.path.name}").exists():
        output_of(["cp", "-R", fixture.path, host.jail.outside("/scratch")])
    return fixture.path.name


def _signed_anew(count: int, make: Callable[[Host], Request]) -> Setup:
    return lambda host: lambda: host.send([make(host) for _ in range(host.scaled(count))]).median()


def _numbers(count: int) -> tuple[list[str], str]:
    return ["seq", str(count)], "".join(f"{n}\n" for n in range(1, count + 1))


MANY_LINES = _numbers(150_000)


def run_true(host: Host) -> Request:
    return _run(host, "/v1/exec", TRUE, has(ok=True, stdout=""))


def run_large(host: Host) -> Request:
    argv, output = MANY_LINES
    return _run(host, "/v1/exec", argv, has(ok=True, stdout=output))


def stream(argv: list[str], output: str, host: Host) -> Request:
    def check(answer: Answer) -> bool:
        events = re.findall(r"event: ?(\w+)\ndata: ?(.*)\n\n", answer.body.decode())
        got = b"".join(from_base64url(data) for name, data in events if name == "stdout")
        name, data = events[-1]
        return got == output.encode() and name == "done" and bool(json.loads(data)["exit_code"] == 0)

    return _run(host, "/v1/exec/stream", argv, check)


def read(size: int, host: Host) -> Request:
    file = host.fixtures.blob(size)
    return _file(
        host, "read", _place(host, file), lambda a: from_base64url(a.json()["content_b64"]) == file.content
    )


def write(size: int, count: int) -> Setup:
    def setup(host: Host) -> Trial:
        file = host.fixtures.blob(size)
        content = _base64url(file.content)
        send = _signed_anew(
            count, lambda _: _file(host, "write", "out", has(bytes_written=size), content_b64=content)
        )(host)

        def trial() -> Sample:
            sample = send()
            one_box(host).expect_copy("out", file)
            return sample

        return trial

    return setup


def listing(host: Host) -> Request:
    folder = host.fixtures.flat(20)
    return _file(host, "list", _place(host, folder), lists(folder.names))


def stat(host: Host) -> Request:
    return _file(host, "stat", _place(host, host.fixtures.blob(KIB)), has(kind="file", size=KIB))


def cancel(host: Host) -> Trial:
    def once() -> tuple[int, int]:
        trace = f"run-{next(_serial)}"
        run = _run(host, "/v1/exec/stream", ["sh", "-c", "echo; exec sleep 20"], has(), trace_id=trace)
        stop = replace(
            run, target="/v1/cancel", body=json.dumps({"trace_id": trace}).encode(), check=has(cancelled=True)
        )
        assert isinstance(run.body, bytes)
        with closing(host.connect()) as connection:
            connection.request(run.method, run.target, run.body, run.headers)
            events = connection.getresponse()
            events.readline()  # It is running.
            start, _ = timed(lambda: host.ask(stop))
            host.expect(b'"cancelled":true' in events.read(), "a cancelled run did not say so")
            return start, time.monotonic_ns()

    return lambda: Timing([once() for _ in range(host.scaled(40))]).median()


def _row(name: str, what: str, setup: Setup, goal: Goal = WORKS, floor: Floor | None = None) -> Row:
    return Row(f"grant-{name}", "grant", what, setup, goal, Mode.GRANT, floor=floor, extension=True)


ROWS = [
    _row(
        "exec", "a signed, confined /bin/true", _signed_anew(200, run_true), Goal(Rule.WITHIN_FLOOR, 3), SPAWN
    ),
    _row("exec-large", "a run with 0.9 MB of output", _signed_anew(16, run_large)),
    _row("stream", "a streamed run with one line", _signed_anew(80, partial(stream, *_numbers(1)))),
    _row(
        "stream-large", "a streamed run with 0.9 MB of output", _signed_anew(16, partial(stream, *MANY_LINES))
    ),
    _row("cancel", "from cancel to the end of the run's stream", cancel),
    _row("read", "read 1 KiB", _signed_anew(1000, partial(read, KIB))),
    _row("read-large", "read 1 MiB", _signed_anew(16, partial(read, MIB))),
    _row("write", "write 1 KiB", write(KIB, 200)),
    _row("write-large", "write 1 MiB", write(MIB, 8)),
    _row("list", "listing 20 files", _signed_anew(500, listing)),
    _row("stat", "stat", _signed_anew(1000, stat)),
    _row("health", "/healthz", _signed_anew(1000, Host.health)),
    _row(
        "metrics",
        "/metrics",
        _signed_anew(500, lambda _: Request("GET", "/metrics", contains(b"sandbox_concurrent_limit 8"))),
    ),
]
