"""A clean stop leaves nothing, and the next start clears what a crash left."""

import contextlib
import os
import signal
import subprocess
import time

import pytest
from faults.inject import slow_calls
from support import wait_until
from support.pool import as_uid, assert_empty, attempt, homes, leave_running, processes_of, sandbox_processes
from support.server import require_namespaces

DAEMON = "setsid sleep 600 >/dev/null 2>&1 &"


def crash_everything(server):
    """Kills the server with its helper and keepers, so that none of them gets to clean up."""
    own = [server.pid, *(p.pid for p in server.processes() if p.name in ("sbx-helper", "sbx-keeper"))]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in own:
            with contextlib.suppress(ProcessLookupError):  # The keeper of a start-up trial may be leaving.
                os.kill(pid, number)
    server.wait()


@pytest.mark.parametrize("pid1", [False, True], ids=["child", "pid1"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
def test_a_stop_ends_streams_and_removes_every_sandbox(start_server, number, pid1):
    server = start_server("pool", pid1=pid1)
    polite, _never_used = server.box(), server.box()
    server.box().sh(DAEMON)
    with polite.start(
        "trap 'echo leaving; exit 3' TERM; echo started; while :; do sleep 0.1; done"
    ) as stream:
        stream.until("started")
        assert server.stop(number) == 0
        result = stream.result()
    assert (result.stdout, result.exit_code, result.exit["reason"]) == ("started\nleaving\n", 3, "shutdown")
    assert homes(server.machine) == set()
    wait_until(lambda: not server.processes(), "the helper to exit")


def test_commands_that_ignore_the_stop_are_killed_after_two_seconds(server, box):
    with box.start("trap '' TERM; echo started; sleep 600") as stream:
        stream.until("started")
        asked = time.monotonic()
        assert server.stop() == 0
        assert time.monotonic() - asked >= 2
        assert (stream.result().exit["signal"], stream.result().exit["reason"]) == (9, "shutdown")
    assert sandbox_processes(server) == []
    assert homes(server.machine) == set()


def test_commands_die_with_a_killed_server(server, box):
    box.spawn("sleep 600")
    box.sh(DAEMON)
    assert len(processes_of(box)) >= 2
    server.kill()
    wait_until(lambda: not server.processes(), "every process to end")
    assert homes(server.machine) == {box.id}
    assert_empty(server.start())


def test_the_next_start_clears_a_crash_before_it_reuses_the_uid(start_server, narrow_range):
    uid, settings = narrow_range(1)
    server = start_server("pool", env=settings | {"SBX_CAPACITY": 1})
    crashed = server.box()
    leave_running(crashed, f"call('shmget', {uid}, 1, 0o1600); os.makedirs('a/b'); os.chmod('a', 0)")
    crash_everything(server)
    assert (len(processes_of(crashed)), homes(server.machine)) == (1, {crashed.id})

    box = server.start().box()
    assert box.uid == uid
    assert [process for process in processes_of(box) if process.state != "Z"] == []
    assert homes(server.machine) == {box.id}
    assert attempt(box, f"call('shmget', {uid}, 0, 0)") == "ENOENT"


def test_the_next_start_clears_only_what_the_server_left(start_server, machine, narrow_range):
    first, settings = narrow_range(100)
    server = start_server("pool", env=settings)
    box = server.box()
    box.sh(DAEMON)
    crash_everything(server)

    in_range, out_of_range = first + (box.uid - first + 50) % 100, first - 1
    bystanders = [
        machine.popen([*as_uid(uid), "sh", "-c", "echo; exec sleep 600"], stdout=subprocess.PIPE)
        for uid in (in_range, out_of_range)
    ]
    for bystander in bystanders:
        bystander.stdout.readline()
    foreign_home, link = "a" * 16, "b" * 16
    machine.sh(f"""
        mkdir linked; touch linked/file; chown -R {in_range} linked
        cd ../homes; mkdir lost+found {foreign_home}; touch notes {foreign_home}/file
        chown {out_of_range} {foreign_home}; ln -s ../work/linked {link}
    """)

    server.start().box()
    wait_until(lambda: {p.uid for p in sandbox_processes(server)} == {in_range, out_of_range})
    assert [bystander.poll() for bystander in bystanders] == [None, None]
    machine.sh(f"ls linked/file; cd ../homes; ls lost+found notes {foreign_home}/file")


@pytest.mark.scale
def test_a_stop_waits_for_homes_that_take_long_to_remove(server, box):
    box.sh("for i in $(seq 10); do mkdir $i; (cd $i; touch $(seq 300)); done")
    with slow_calls(server, "unlinkat", 0.003):  # Nine seconds at the least.
        os.kill(server.pid, signal.SIGTERM)
        assert server.wait(30) == 0
    assert homes(server.machine) == set()


def test_a_stop_that_leaves_a_home_behind_says_so(server, box):
    require_namespaces("the test mounts")
    server.machine.sh(f"mkdir {box.home}/busy; mount -n -t tmpfs tmpfs {box.home}/busy")
    assert server.stop() == 1
    assert box.id in server.log.rpartition("shutting down")[2]
