"""Nobody reads the server's stderr."""

import contextlib
import os
import re
import signal

import pytest
from support import MIB, wait_until
from support.machine import proc_status
from support.wire import MODES, Caller, ask, json_request

THROUGH_A_PIPE = ["sh", "-c", 'mkfifo stderr; (cat stderr &); exec "$@" 2>stderr', "sh"]
DROPPED = re.compile(r" warn\w* (\d+) log lines were dropped$", re.MULTILINE)


@pytest.fixture
def server(start_server, mode):
    return start_server(mode, env={"SBX_LOG": "debug"}, wrapper=THROUGH_A_PIPE)


@contextlib.contextmanager
def unread(server):
    """The pipe's reader is stopped, and the pipe is full."""
    (reader,) = (process.pid for process in server.processes() if process.command == "cat stderr")
    os.kill(reader, signal.SIGSTOP)
    wait_until(lambda: proc_status(reader)["State"][0] == "T", "the reader to stop")
    pipe = os.open(server.path("stderr"), os.O_WRONLY | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(pipe, b"\n")
    os.close(pipe)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(reader, signal.SIGCONT)


def run_a_command(caller):
    if caller.mode == "grant":
        request = caller.grant_request("exec", {"argv": ["true"]})
    else:
        request = json_request(caller.client, "/exec", {"cmd": "true", "stream": False})
    assert caller.ask(request).ok()["exit_code"] == 0


@pytest.mark.parametrize("mode", ["pool"])
def test_a_line_has_its_values_in_their_places(server):
    box = server.box()
    whole_line = re.compile(rf"Z info sandbox {box.id} created \(uid \d+\)$", re.MULTILINE)
    wait_until(lambda: whole_line.search(server.log), "the line of a create")


@pytest.mark.parametrize("mode", MODES)
def test_requests_are_served_and_their_lines_wait(server, mode):
    caller, line = Caller(server), " audit " if mode == "grant" else " ended: "
    run_a_command(caller)
    wait_until(lambda: server.log.count(line) == 1, "the line of a command")
    with unread(server):
        for _ in range(20):
            run_a_command(caller)
        if mode == "pool":
            ask(server.client, json_request(server.client, "/v1/sandboxes", {"count": 8})).ok()
        assert caller.ask(caller.health_request).status == 200
        assert server.log.count(line) == 1
    wait_until(lambda: server.log.count(line) == 21, "the lines that waited")
    assert not DROPPED.search(server.log)


@pytest.mark.parametrize("mode", ["grant"])  # Its audit lines can be made long.
def test_lines_past_one_mib_are_dropped_and_counted(server):
    caller, lines, size = Caller(server), 300, 8000
    grant = caller.backend.grant("list", {}, tool="x" * size)
    request = json_request(server.client, "/v1/file/list", {}, {"Authorization": f"Bearer {grant}"})
    with unread(server):
        for _ in range(lines):
            caller.ask(request).ok()
    wait_until(lambda: DROPPED.search(server.log), "the count of dropped lines")

    def kept():
        return server.log.count("x" * size)

    wait_until(lambda: kept() + sum(map(int, DROPPED.findall(server.log))) >= lines, "each line or its count")
    assert 0.9 * MIB < kept() * size < 1.1 * MIB
    before = kept()
    caller.ask(request).ok()
    wait_until(lambda: kept() == before + 1, "the log to go on")


@pytest.mark.static_only  # TSan flushes stderr in `_exit`.
@pytest.mark.parametrize("mode", MODES)
def test_sigterm_ends_the_server(server):
    run_a_command(Caller(server))
    with unread(server):
        os.kill(server.pid, signal.SIGTERM)
        assert server.wait(timeout=5) == 0
