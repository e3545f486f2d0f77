"""The server, the helper or a keeper is killed or stopped. Dedicated mode's `pkill` is in base/."""

import contextlib
import http.client
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from grant.backend import SLEEPER, Backend
from support import MIB, wait_until
from support.marks import dedicated_only, pool_only
from support.pool import assert_empty, delete, processes_of
from support.steps import begin_upload, helper_and_keeper, sleepers, wait_for_sleepers, zombies

from .inject import frozen, keeper_of, kill_and_wait, named, slow_calls
from .workload import IS_CONFINED, assert_confined

TRACES = pytest.mark.needs_root("it traces a keeper")
VIEWS = pytest.mark.parametrize("view", ["shared", "private"])


@dedicated_only
def test_a_crash_in_mid_upload_keeps_the_old_file_and_what_was_acknowledged(server, box):
    box.write("dir/old", b"old")
    box.write("dir/acknowledged", bytes(MIB))
    with begin_upload(box, "dir/old", 64 * MIB) as over, begin_upload(box, "dir/new", 64 * MIB) as new:
        over.send(bytes(32 * MIB))
        new.send(bytes(32 * MIB))
        server.kill()
    box = server.start().box()
    assert box.sh("ls -A dir") == "acknowledged\nold\n"
    assert (box.read("dir/old"), box.read("dir/acknowledged")) == (b"old", bytes(MIB))


@pool_only
def test_a_crash_at_any_moment_is_cleared_by_the_next_start(server):
    moments = random.Random(1)
    litter = "mktemp -p /tmp; ipcmk -M 4096; setsid sleep 301 >/dev/null 2>&1 &"

    def churn(settings):
        with pytest.raises((OSError, ValueError, http.client.HTTPException)):
            while True:
                box = server.box(**settings)
                box.exec(litter, stream=False)
                server.client.post("/v1/sandboxes", json={"from": box.id})
                box.delete("")

    for everything in 4 * [False, True]:
        with ThreadPoolExecutor(2) as clients:
            running = [
                clients.submit(churn, settings) for settings in ({"shared_tmp": True}, {"view": "private"})
            ]
            time.sleep(moments.uniform(0.02, 0.1))
            others = named(server, "sbx-helper") + named(server, "sbx-keeper") if everything else []
            os.kill(server.pid, signal.SIGSTOP)  # So that it cannot react to their deaths.
            kill_and_wait(server, others)
            server.kill()
            for client in running:
                client.result()
        server.start()
        wait_until(lambda: not zombies(server), "the dead to be reaped")
        assert_empty(server)
        assert server.machine.sh("find /tmp -type f -uid +0; tail -n +2 /proc/sysvipc/shm") == ""


@pool_only
@VIEWS
@pytest.mark.parametrize("with_helper", [False, True], ids=["keeper", "keeper and helper"])
def test_a_killed_keeper_ends_its_own_commands_and_is_replaced(server, view, with_helper):
    box, neighbour = server.box(view=view), server.box()
    box.write("kept", b"data")
    neighbour.spawn(["sleep", "300"])
    box.sh("setsid sleep 301 >/dev/null 2>&1 &")
    with box.start("echo before; exec sleep 302") as stream:
        victims = [keeper_of(server, "sleep 302"), *(named(server, "sbx-helper") if with_helper else [])]
        kill_and_wait(server, victims)
        result = stream.result()
    assert (result.stdout, result.exit["signal"]) == ("before\n", signal.SIGKILL)
    assert box.sh("cat kept") == "data"
    assert_confined(box)
    assert sleepers(server) == ["300"]
    delete(box)
    delete(neighbour)
    assert_empty(server)


@pool_only
def test_a_killed_helper_disturbs_no_command(server, box, work):
    with box.start("echo before; read line; echo after", keep_stdin=True) as stream:
        stream.until("before")
        kill_and_wait(server, named(server, "sbx-helper"))
        work.assert_healthy()
        assert_confined(server.box())
        box.post(f"/processes/{stream.seen[0]['id']}/stdin", body="\n").ok()
        assert stream.result().stdout == "before\nafter\n"
    assert len(named(server, "sbx-helper")) == 1


def test_under_a_hail_of_kills_a_command_runs_once_or_is_refused(server, box):
    choices, over = random.Random(2), threading.Event()

    def kill_at_random():
        while not over.wait(choices.uniform(0, 0.02)):
            kill_and_wait(server, named(server, choices.choice(["sbx-helper", "sbx-keeper"])))

    with ThreadPoolExecutor(1) as killer:
        killing = killer.submit(kill_at_random)
        try:
            answers = [box.exec(f"echo {number} >> log", stream=False) for number in range(600)]
        finally:
            over.set()
        killing.result()
    logged = list(map(int, box.read("log").split()))
    assert len(logged) == len(set(logged))
    for number, answer in enumerate(answers):
        if answer.status != 200:
            assert answer.error(503) and number not in logged
        elif answer.json()["exit_code"] == 0:
            assert number in logged
    assert box.sh("echo ok") == "ok\n"
    wait_until(lambda: not zombies(server), "the dead to be reaped")


@pytest.mark.parametrize("ordinary_user", [False, True], ids=["root", "ordinary"])
def test_a_grant_run_whose_keeper_is_killed_leaves_nothing(start_server, ordinary_user):
    server = start_server("grant", ordinary_user=ordinary_user, env={"SANDBOX_MAX_TIMEOUT_MS": 2000})
    backend = Backend(server)
    with backend.holding(f"setsid {SLEEPER} & echo up; exec sleep 301") as events:
        kill_and_wait(server, [keeper_of(server, "sleep 301"), *named(server, "sbx-helper")])
        assert list(events)[-1][0] == "done"
    wait_for_sleepers(server)
    wait_until(lambda: backend.temporary_directories() == [], "the run's directory to go")
    assert backend.run(IS_CONFINED)["ok"]


@pytest.mark.parametrize("name", ["sbx-keeper", "sbx-helper"])
def test_a_process_stopped_by_a_signal_is_woken(server, box, work, name):
    box.sh("true")
    for pid in named(server, name):
        with contextlib.suppress(ProcessLookupError):  # The keeper of a start-up trial may be leaving.
            os.kill(pid, signal.SIGSTOP)
    work.assert_healthy()
    assert server.box().sh("echo ok") == "ok\n"


@TRACES
def test_a_frozen_keeper_holds_up_no_timeout_and_no_file(server, box, work):
    name = box.spawn(["sleep", "301"])["id"]
    keeper = keeper_of(server, "sleep 301")
    with box.start("setsid sleep 302 & echo up; sleep 303", timeout=1) as timed:
        timed.until("up")
        with frozen(keeper):
            assert timed.result().exit["reason"] == "timeout"
            assert box.delete(f"/processes/{name}").ok()["killed"]
            assert sleepers(server) == []
            assert not any(map(work.attempt, work.FILES))
    work.assert_healthy()


@TRACES
@pytest.mark.parametrize("pty", [None, {"rows": 24, "cols": 80}], ids=["pipes", "terminal"])
def test_a_command_that_was_refused_does_not_run_when_its_keeper_wakes(server, box, pty):
    box.sh("true")
    _, keeper = helper_and_keeper(server)
    with frozen(keeper):
        assert "keeper" in box.exec("echo > late", pty=pty, timeout=0.1).error(503)
        os.kill(server.pid, signal.SIGSTOP)  # So that it cannot kill the child in time.
    time.sleep(0.3)
    os.kill(server.pid, signal.SIGCONT)
    assert box.run("echo > wanted", pty=pty).exit_code == 0
    assert box.path("wanted").exists() and not box.path("late").exists()


@TRACES
def test_a_shutdown_waits_for_a_grant_run_to_be_cleared_away(start_server):
    server = start_server("grant")
    backend = Backend(server)
    with (
        backend.holding(f"touch $(seq 20); echo up; {SLEEPER}") as events,
        slow_calls(server, "unlinkat", 0.05),
    ):
        assert server.stop() == 0
        assert list(events)[-1][0] == "done"
    assert backend.temporary_directories() == []


@TRACES
@pool_only
@VIEWS
def test_a_frozen_keeper_holds_up_no_neighbour_and_no_delete(server, view):
    box = server.box(view=view)
    box.spawn("setsid sleep 301 & exec sleep 302")
    with frozen(keeper_of(server, "sleep 302")), ThreadPoolExecutor(1) as client:
        assert_confined(server.box())
        deleting = client.submit(delete, box)
        wait_for_sleepers(server)
        wait_until(lambda: not processes_of(box), "the sandbox's dead to be reaped")
        deleting.result()


@TRACES
@pytest.mark.parametrize("name", ["sbx-keeper", "sbx-helper"])
def test_a_frozen_process_holds_up_no_shutdown(server, box, name):
    with box.start("setsid sleep 301 & exec sleep 302") as stream:
        keeper = keeper_of(server, "sleep 302")
        with frozen(keeper if name == "sbx-keeper" else named(server, name)[0]):
            assert server.stop() == 0
            assert stream.result().exit["reason"] == "shutdown"
            wait_for_sleepers(server)
