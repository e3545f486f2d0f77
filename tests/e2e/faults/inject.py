"""Ways to put a running server, its helper or a keeper in trouble, each undone on leaving its block."""

import contextlib
import ctypes
import os
import signal
import subprocess

from support import wait_until
from support.machine import proc_status
from support.steps import helper_and_keeper

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_ALL = 17, 0x4206, 0x4207, 0x40000000


def named(server, name):
    return [process.pid for process in server.processes() if process.name == name and process.state != "Z"]


@contextlib.contextmanager
def injected(pids, calls, fault):
    """Has strace fail or delay these system calls, in exactly these threads."""
    argv = ["strace", "-qq", "-o/dev/null", f"-etrace={calls}", f"-einject={calls}:{fault}"]
    with subprocess.Popen([*argv, *(f"-p{pid}" for pid in pids)]) as tracer:
        try:
            # Each is traced from the moment that it goes back to sleep.
            for pid in pids:
                wait_until(lambda pid=pid: proc_status(pid)["TracerPid"] != "0", "strace to attach")
                wait_until(lambda pid=pid: proc_status(pid)["State"][0] == "S", "strace to resume it")
            yield
        finally:
            tracer.terminate()


def keeper_of(server, command):
    """The pid of the keeper that started the command with exactly this command line."""

    def parents():
        return {p.parent for p in server.processes() if p.command == command} & {*named(server, "sbx-keeper")}

    (keeper,) = wait_until(parents, f"{command} to start")
    return keeper


def no_new_processes(server):
    """As at a container's pid limit. RLIMIT_NPROC would not do, because it does not bind root."""
    return injected([server.pid, *helper_and_keeper(server)], "?fork,?vfork,clone,clone3", "error=EAGAIN")


def slow_calls(server, calls, seconds):
    """As on a slow disk."""
    threads = os.listdir(f"/proc/{server.pid}/task")
    return injected(threads, calls, f"delay_enter={round(seconds * 1e6)}")


@contextlib.contextmanager
def frozen(pid):
    """Stopped by a tracer, so that SIGCONT does not help."""
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    assert ptrace(PTRACE_SEIZE, pid, None, None) == 0, os.strerror(ctypes.get_errno())
    ptrace(PTRACE_INTERRUPT, pid, None, None)
    os.waitpid(pid, WAIT_ALL)
    try:
        yield
    finally:
        if ptrace(PTRACE_DETACH, pid, None, None) != 0:
            os.waitpid(pid, WAIT_ALL)  # It was killed, and its parent hears of that only after its tracer.


def kill_and_wait(server, pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not {p.pid for p in server.processes() if p.state != "Z"} & {*pids}, "them to die")


@contextlib.contextmanager
def hung_volume(machine, path):
    """A FUSE mount whose daemon never answers. Afterwards every call on it fails.

    It stays mounted, or requests that were waiting for a worker would find the directory beneath it.
    """
    options = "fd=3,rootmode=40000,user_id=0,group_id=0,allow_other"
    script = f"exec 3<>/dev/fuse; mount -n -i -c -t fuse -o {options} hung {path}; echo mounted; exec cat"
    daemon = machine.popen(["sh", "-ec", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        assert daemon.stdout.readline() == b"mounted\n"
        yield
    finally:
        daemon.communicate()
