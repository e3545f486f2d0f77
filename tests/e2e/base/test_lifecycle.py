"""Reaping, shutdown, and the loss of the server's own helper processes."""

import json
import os
import shutil
import signal
import socket
import time

import pytest
from support import wait_until
from support.server import ORDINARY_UID
from support.steps import begin_upload, in_parallel, sleepers, wait_for_sleepers, zombies


@pytest.mark.parametrize("pid1", [True, False])
def test_orphans_are_reaped_and_no_status_is_stolen(start_server, mode, pid1):
    server = start_server(mode, pid1=pid1)
    box = server.box()
    assert in_parallel(lambda cmd: box.run(cmd).exit_code, ["(sleep 0.1 &)", "exit 7"] * 200) == [0, 7] * 200
    wait_until(lambda: not sleepers(server) and not zombies(server), "every orphan to be reaped")


@pytest.mark.parametrize("pid1", [True, False])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["TERM", "INT"])
def test_shutdown_ends_streams_and_leaves_nothing(start_server, mode, number, pid1):
    server = start_server(mode, pid1=pid1)
    box = server.box()
    box.spawn("sleep 301")
    with box.start("trap 'echo bye; exit 3' TERM; sleep 302 & wait") as polite:
        wait_for_sleepers(server, 301, 302)
        assert server.stop(number) == 0
        result = polite.result()
    assert (result.stdout, result.exit_code, result.exit["reason"]) == ("bye\n", 3, "shutdown")
    wait_until(lambda: not server.processes(), "every process to end")
    assert box.path().exists() == (mode == "dedicated")


def test_shutdown_kills_after_two_seconds_and_waits_for_no_client(server, box):
    def refuses_connections():
        with socket.socket() as probe:
            return probe.connect_ex((server.host, server.port)) != 0

    box.sh("(trap '' TERM; setsid sleep 301 >/dev/null 2>&1 &)")
    with (
        box.start("trap '' TERM; sleep 302") as stubborn,
        box.start("yes"),
        begin_upload(box, "f", 9),
        box.raw(),
    ):
        wait_for_sleepers(server, 301, 302)
        signalled = time.monotonic()
        os.kill(server.pid, signal.SIGTERM)
        wait_until(refuses_connections, "the port to close")
        assert "302" in sleepers(server)
        assert stubborn.result().exit["signal"] == signal.SIGKILL
        assert time.monotonic() - signalled >= 2
        assert server.wait(10) == 0
    wait_for_sleepers(server)


def test_shutdown_waits_for_a_slow_client_to_get_its_exit(server, box):
    with box.start("yes") as stream:
        stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        time.sleep(0.5)
        os.kill(server.pid, signal.SIGTERM)
        for _ in range(10):
            assert stream.response.read(100_000)
            time.sleep(0.2)
        assert server.exit_status is None
        assert json.loads(stream.response.read().splitlines()[-1])["reason"] == "shutdown"
    assert server.wait() == 0


def test_a_crash_takes_the_commands_with_it(start_server):
    server = start_server()
    server.box().spawn("setsid sleep 301 & sleep 302")
    wait_for_sleepers(server, 301, 302)
    server.kill()
    wait_until(lambda: not server.processes(), "every process to end")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
@pytest.mark.parametrize(
    "names",
    [{"sbx-keeper"}, {"sbx-helper"}, {"sbx-keeper", "sbx-helper"}],
    ids=lambda names: "+".join(sorted(names)),
)
def test_a_command_may_kill_the_helper_processes(start_server, names, number):
    server = start_server()
    box = server.box()
    box.sh("true")
    for _ in range(2):
        victims = [p for p in server.processes() if p.name in names]
        assert victims or names != {"sbx-keeper"}
        pids = " ".join(str(p.inner_pid) for p in victims)
        result = box.run(f"for pid in {pids}; do kill -{int(number)} $pid; done; sleep 0.1; echo on; exit 3")
        assert (result.stdout, result.exit_code) == ("on\n", 3)
        assert box.run("setsid sleep 301 & wait", timeout=0.1).exit["timed_out"]
        wait_for_sleepers(server)
    wait_until(lambda: not zombies(server), "the dead to be reaped")
    assert server.stop() == 0


def test_a_command_that_outlives_its_keeper_can_still_be_killed(start_server):
    server = start_server()
    box = server.box()
    process = box.spawn("setsid sleep 301 & sleep 302")
    wait_for_sleepers(server, 301, 302)
    (keeper,) = [p for p in server.processes() if p.name == "sbx-keeper"]
    os.kill(keeper.pid, signal.SIGKILL)
    wait_until(lambda: keeper.pid not in [p.pid for p in server.processes()], "the keeper to go")
    assert box.sh("echo ok") == "ok\n"
    box.delete(f"/processes/{process['id']}").ok()
    wait_for_sleepers(server)


@pytest.mark.static_only
@pytest.mark.needs_root("it changes its root directory and its user")
@pytest.mark.parametrize("uid", [0, ORDINARY_UID], ids=["root", "ordinary user"])
def test_it_runs_as_pid_1_beside_nothing_but_busybox(machine, start_server, uid):
    if not (busybox := shutil.which("busybox")):
        pytest.skip("needs a static busybox")
    setup = f"""
        mkdir -p root/bin root/proc root/dev root/data; cd root; chown {uid} data
        cp {busybox} bin/; chroot . /bin/busybox --install -s /bin
        install -D {machine.binary} .{machine.binary}
        : > dev/null; mount --bind /dev/null dev/null
    """
    enter = ["unshare", "--mount-proc", "--root=root", "--wd=/data", f"--setuid={uid}", f"--setgid={uid}"]
    server = start_server(pid1=True, setup=setup, wrapper=enter)
    box = server.box()
    assert box.sh("ls / /etc /lib 2>&1 | grep -c 'No such'; id -u") == f"2\n{uid}\n"
    status = box.read("/proc/1/status").decode()
    assert status.startswith("Name:\tsbx-server\n")
    assert ("CapPrm:\t" + "0" * 16 in status) == (uid != 0)

    box.write("/data/d/script", "#!/bin/sh\ncat; exit 7\n", mode="755")
    result = box.run(["d/script"], stdin="hello")
    assert (result.stdout, result.exit_code) == ("hello", 7)
    assert box.sh("echo long #" + "x" * 200_000) == "long\n"
    assert box.run("(setsid sleep 301 &); sleep 302", timeout=0.2).exit["timed_out"]
    wait_until(lambda: not server.processes("sleep") and not zombies(server), "the orphans to be reaped")

    box.spawn("httpd -f -p 127.0.0.1:8000 -h d")
    wait_until(lambda: box.get("/proxy/8000/script").body.endswith(b"exit 7\n"), "the proxied file")
    assert server.stop() == 0
