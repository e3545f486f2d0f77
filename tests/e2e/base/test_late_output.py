"""Output that a command's children write after it has exited, and the pipes that carry output."""

import socket
import time
from pathlib import Path

import pytest
from grant.backend import Backend
from support.pool import PYTHON
from support.steps import finished, numbers, result_of

PIPE_SIZE = "import fcntl, os; print(fcntl.fcntl(os.pipe()[0], fcntl.F_GETPIPE_SZ))"


@pytest.mark.static_only
@pytest.mark.parametrize("fields", [{"id": "job"}, {}], ids=["id", "plain"])
def test_a_paused_client_loses_nothing_that_a_child_still_had_to_write(box, fields):
    # `cat` has nothing to prepare, so all of the 250 ms are left for it.
    box.sh("seq 1500000 > lines")
    with box.start("cat lines &", **fields) as stream:
        stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        time.sleep(1)
        result = stream.result()
    assert (result.stdout == numbers(1_500_000), result.exit["truncated"]) == (True, False)


@pytest.mark.static_only  # The buffers must fill within the 250 ms.
@pytest.mark.parametrize("fields", [{}, {"timeout": 0.5}], ids=["endless", "timeout"])
def test_a_child_that_never_stops_is_cut_off_and_the_record_says_so(box, fields):
    with box.start("yes &", **fields) as stream:
        time.sleep(1)
        record = stream.result().exit
    assert (record["reason"], record["truncated"]) == ("exited", True)


def test_a_quiet_daemon_does_not_make_the_exit_wait_for_a_paused_client(box):
    with box.start("sleep 300 & head -c 60000 /dev/zero", id="job"):
        assert finished(box, "job")["truncated"] is False
    assert len(result_of(box, "job").stdout) == 60000


def test_a_grant_run_delivers_what_its_children_still_had_to_write(start_server):
    backend = Backend(start_server("grant", ordinary_user=True))
    result = backend.call("exec", {"argv": ["bash", "-c", "exec > >(sleep 0.02; tee log); seq 1000"]})
    assert result["stdout"] == numbers(1000)


@pytest.mark.needs_root("the budget for pipes is counted by uid, so the server needs one of its own")
def test_many_live_commands_leave_new_pipes_their_usual_size(start_server, machine):
    uid = machine.uid_range.partition("-")[0]
    as_user = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    box = start_server(wrapper=as_user).box()
    usual = box.sh([PYTHON, "-c", PIPE_SIZE])
    busy = "dd if=/dev/zero bs=40000 count={} status=none; echo up; exec sleep 300"
    large_pipes_in_budget = int(Path("/proc/sys/fs/pipe-user-pages-soft").read_text()) // 256
    streams = [box.start(busy.format(1 if turn % 8 else 10)) for turn in range(large_pipes_in_budget + 10)]
    for stream in streams:
        stream.until("up")
    assert box.sh([PYTHON, "-c", PIPE_SIZE]) == usual
    for stream in streams:
        stream.close()
