"""The stdin and signal routes, and `grace`."""

import hashlib
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import MIB, wait_until
from support.server import is_sanitized
from support.steps import (
    HOLD,
    feed,
    finished,
    follow,
    release,
    result_of,
    send_signal,
    wait_for_file,
    wait_for_sleepers,
)

IDLE = "echo ready; while :; do sleep 0.05; done"


def test_a_conversation_over_stdin(box):
    with box.start("while read line; do echo got $line; done", keep_stdin=True, stdin="one\n") as stream:
        name = next(stream)["id"]
        stream.until("got one\n")
        assert feed(box, name, b"two\n").ok() == {"bytes": 4, "eof": False, "id": name}
        stream.until("got two\n")
        assert feed(box, name, b"", eof=1).ok() == {"bytes": 0, "eof": True, "id": name}
        assert stream.result().exit_code == 0


def test_fed_input_comes_after_the_initial_input(box):
    first = "a" * 300_000
    box.spawn("sleep 0.2; cat", id="job", keep_stdin=True, stdin=first)
    feed(box, "job", iter([b"b", b"c"]), eof=1).ok()
    assert result_of(box, "job").stdout == first + "bc"


def test_a_command_that_does_not_read_holds_the_sender_back(server, box):
    data = random.Random(2).randbytes(48 * MIB)
    box.spawn(f"{HOLD}; sha256sum", id="job", keep_stdin=True)
    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(feed, box, "job", data, eof=1)
        assert box.get("/processes/job", params={"wait": 0.7}).ok()["running"] is True
        held_back = not sending.done()
        release(box)
        assert sending.result().ok()["bytes"] == len(data)
    assert held_back
    assert result_of(box, "job").stdout.split()[0] == hashlib.sha256(data).hexdigest()
    assert is_sanitized() or server.rss_kb("VmHWM") < 16 * 1024


def test_a_blocked_sender_is_told_when_the_command_ends(box):
    box.spawn("head -c 1 > first; sleep 0.2", id="job", keep_stdin=True)
    feed(box, "job", bytes(200_000)).error(409)
    assert box.read("first") == b"\0"


def test_a_cut_upload_does_not_close_stdin(box):
    box.spawn("cat", id="job", keep_stdin=True)
    with follow(box, "job") as stream:
        with box.raw() as connection:
            head = box.head_bytes("POST", "/processes/job/stdin?eof=1", headers={"Content-Length": 100})
            connection.send(head + b"half")
            stream.until("half")
        wait_until(lambda: feed(box, "job", b" rest", eof=1).status == 200, "stdin to be free again")
        assert stream.result().stdout == "half rest"


def test_stdin_must_be_open(box):
    box.spawn("sleep 60", id="never")
    box.spawn("sleep 60", id="closed", keep_stdin=True)
    feed(box, "closed", b"x", eof=1).ok()
    box.run("true", id="ended", keep_stdin=True)
    for name in ("never", "closed", "ended"):
        feed(box, name, b"x").error(409)
    feed(box, "nobody", b"x").error(404)


def test_a_signal_by_name_or_number_reaches_a_handler(box):
    with box.start(f"n=0; trap 'n=$((n + 1)); echo caught $n' USR1; {IDLE}", id="job") as stream:
        stream.until("ready")
        for count, which in enumerate(("USR1", "SIGUSR1", int(signal.SIGUSR1)), 1):
            assert send_signal(box, "job", which).ok() == {"id": "job", "signal": signal.SIGUSR1}
            stream.until(f"caught {count}")


def test_an_interrupt_ends_a_shell_and_the_child_that_it_waits_for(server, box):
    box.spawn("sleep 312; echo not reached", id="job")
    wait_until(lambda: any(p.name == "sleep" for p in server.processes("sleep 312")), "the child")
    send_signal(box, "job", "INT").ok()
    entry = finished(box, "job")
    assert (entry["reason"], entry["signal"], entry["stdout_bytes"]) == ("signaled", signal.SIGINT, 0)
    wait_until(lambda: not server.processes("sleep 312"), "the child to end")


def test_stop_and_continue(server, box):
    box.spawn(["sleep", "313"], id="job")
    wait_for_sleepers(server, 313)
    for which, state in (("STOP", "T"), ("CONT", "S")):
        send_signal(box, "job", which).ok()
        wait_until(lambda state=state: server.processes("sleep 313")[0].state == state, f"state {state}")
        assert box.get("/processes/job").ok()["running"] is True


def test_bad_signals_are_refused(box):
    box.spawn(["sleep", "60"], id="job")
    for which in ("NOPE", "", -9, 65, 1.5, True, None):
        assert "signal" in send_signal(box, "job", which).error(400)
    send_signal(box, "nobody", "TERM").error(404)
    send_signal(box, "job", "TERM").ok()
    assert finished(box, "job")["signal"] == signal.SIGTERM
    send_signal(box, "job", "TERM").error(409)


@pytest.mark.parametrize(
    ("grace", "expected"), [(None, ("ready\n", None, 9)), (50, ("ready\nsaved\n", 3, None))]
)
def test_grace_lets_a_command_clean_up_at_a_timeout(box, grace, expected):
    result = box.run(f"trap 'echo saved; exit 3' TERM; {IDLE}", timeout=1.5, grace=grace)
    assert (result.stdout, result.exit_code, result.exit["signal"]) == expected
    assert (result.exit["reason"], result.exit["timed_out"]) == ("timeout", True)
    assert result.exit["duration_ms"] < 40_000


def test_grace_lets_a_command_clean_up_at_a_delete(box):
    with box.start(f"trap 'sleep 0.2; touch saved; exit 0' TERM; {IDLE}", id="job", grace=50) as stream:
        stream.until("ready")
        assert box.delete("/processes/job").ok()["killed"] is True
        assert stream.result().exit["reason"] == "killed"
    wait_for_file(box, "saved")


def test_what_ignores_the_warning_is_killed_after_the_grace(server, box):
    record = box.run("trap '' TERM; setsid sleep 314 & sleep 314", timeout=1.5, grace=0.5).exit
    assert (record["reason"], record["signal"]) == ("timeout", 9) and record["duration_ms"] >= 1900
    wait_until(lambda: not server.processes("sleep 314"), "the descendants to be killed")


def test_a_stubborn_child_does_not_outlive_a_parent_that_obeys(server, box):
    result = box.run("(trap '' TERM; echo up; exec setsid sleep 315) & wait", timeout=1.5, grace=0.5)
    assert (result.stdout, result.exit["reason"]) == ("up\n", "timeout")
    wait_until(lambda: not server.processes("sleep 315"), "the child to be killed")
