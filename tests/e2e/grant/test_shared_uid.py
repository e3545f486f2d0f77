"""What else has a run's uid: a person's terminals, sockets and processes, and the other runs."""

import errno
import platform
import subprocess

import pytest
from support import wait_until
from support.machine import REAL_ROOT
from support.pool import KERNEL_ABI, PYTHON, as_uid
from support.server import ORDINARY_UID

from .backend import RUN_UID, SLEEPER, Backend
from .probing import errors, every_isolation, inner_pid, unconfined_errors

OWN_TERMINALS = "mount -n -t devpts -o newinstance devpts /dev/pts"
IOPRIO_SET, SCHED_SETATTR = (251, 314) if platform.machine() == "x86_64" else (30, 274)


@pytest.fixture
def uid(user):
    return RUN_UID if user == "root" else ORDINARY_UID


@pytest.fixture
def hold(machine, uid):
    """Runs Python as the runs' uid, but outside the server, and leaves it alive."""

    def start(code):
        argv = [
            *(as_uid(uid) if REAL_ROOT else []),
            PYTHON,
            "-uc",
            f"import os, socket\n{code}\nprint()\ninput()",
        ]
        assert machine.popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE).stdout.readline() == b"\n"

    return start


def test_a_run_cannot_open_a_terminal_of_its_user_or_of_another_run(launch, machine, hold, uid):
    backend = Backend(launch(setup=OWN_TERMINALS))
    hold("terminal = os.openpty()")
    with backend.holding(f"script -qc 'echo up; {SLEEPER}' /dev/null", stdin=""):
        attempts = [
            f"os.open('/dev/pts/{n}', {how})" for n in (0, 1) for how in ("os.O_RDONLY", "os.O_WRONLY")
        ]
        assert unconfined_errors(machine, uid, *attempts) == [None] * 4
        assert errors(backend, *attempts) == [errno.EACCES] * 4


@every_isolation
def test_a_run_can_make_terminals_of_its_own(isolate, isolation):
    backend = isolate(isolation, setup=OWN_TERMINALS)
    assert backend.sh("script -qec 'tty; echo hi > /dev/tty' /dev/null").split() == ["/dev/pts/0", "hi"]
    peer = "import fcntl; fcntl.ioctl({}, 0x5441, os.O_RDWR)"  # TIOCGPTPEER
    attempts = {
        "m, s = os.openpty(); os.write(m, b'typed\\n'); assert os.read(s, 99) == b'typed\\n'": None,
        peer.format("os.open('/dev/ptmx', os.O_RDWR)"): errno.EIO,  # Still locked.
        peer.format("os.pipe()[0]"): errno.ENOTTY,
        peer.format(99): errno.EBADF,
    }
    assert errors(backend, *attempts) == list(attempts.values())


@pytest.mark.parametrize("made", ["before", "after"])
def test_a_run_cannot_read_its_users_runtime_directory(launch, machine, uid, made):
    directory = f"/run/user/{uid}"
    login = f"mkdir -p {directory}; echo token > {directory}/auth; echo open > /run/public"
    login += f"; chmod 700 {directory}" + (f"; chown -R {uid} {directory}" if REAL_ROOT else "")
    backend = Backend(launch(setup=login if made == "before" else "mkdir /run/user"))
    machine.sh(login)
    attempts = [f"open('{directory}/auth')", f"os.listdir('{directory}')", "open('/run/public')"]
    assert unconfined_errors(machine, uid, *attempts) == [None] * 3
    assert errors(backend, *attempts) == [errno.EACCES, errno.EACCES, None]


@pytest.mark.parametrize("abi", [None, 6])
def test_a_run_cannot_reach_a_socket_of_its_uid(serve, machine, hold, uid, abi):
    backend = serve(SBX_MAX_LANDLOCK_ABI=abi)
    backend.sh("true", workdir="theirs")
    stream, datagram = (f"{backend.base_name}/theirs/{name}" for name in ("agent", "log"))
    hold(f"""os.umask(0o177); s = socket.socket(socket.AF_UNIX); s.bind('{stream}'); s.listen()
d = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); d.bind('{datagram}')""")
    attempts = [
        f"socket.socket(socket.AF_UNIX).connect('{stream}')",
        f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', '{datagram}')",
        "a, b = socket.socketpair(); a.send(b'x'); b.recv(1)",
    ]
    assert unconfined_errors(machine, uid, *attempts) == [None] * 3
    assert errors(backend, *attempts) == [errno.EACCES, errno.EACCES, None]
    own = "s = socket.socket(socket.AF_UNIX); s.bind('s'); s.listen(); socket.socket(s.family).connect('s')"
    assert errors(backend, own) == [None if (abi or KERNEL_ABI) >= 9 else errno.EACCES]


def raw(number, arguments):
    call = f"ctypes.CDLL(None, use_errno=True).syscall({number}, {arguments})"
    return f"import ctypes, struct\nif {call}: raise OSError(ctypes.get_errno(), '')"


CHANGES = [
    "resource.prlimit({}, resource.RLIMIT_CORE, (0, 0))",
    "os.setpriority(os.PRIO_PROCESS, {}, 1)",
    "os.sched_setaffinity({}, os.sched_getaffinity(0))",
    "os.sched_setscheduler({}, os.SCHED_BATCH, os.sched_param(0))",
    "os.sched_setparam({}, os.sched_param(0))",
    raw(SCHED_SETATTR, "{}, struct.pack('IIQi28x', 48, os.SCHED_BATCH, 0, 1), 0"),
    raw(IOPRIO_SET, "1, {}, 2 << 13 | 7"),
]


def changes_to(*pids):
    return [change.format(pid) for pid in pids for change in CHANGES]


@pytest.mark.parametrize(("abi", "flags"), [(None, []), (6, []), (None, ["--allow-any-chmod"])])
def test_a_run_cannot_signal_limit_or_slow_the_server_or_another_run(launch, machine, uid, abi, flags):
    backend = Backend(launch({"SBX_MAX_LANDLOCK_ABI": abi}, flags=flags))
    with backend.holding():
        (other,) = wait_until(backend.sleepers, "the other run")
        targets = (inner_pid(backend.server), "os.getppid()", other.inner_pid)
        attempts = [*changes_to(*targets), *(f"os.kill({pid}, 0)" for pid in targets)]
        attempts += [f"os.setpriority(os.PRIO_PGRP, os.getpgid({other.inner_pid}), 1)"]
        attempts += ["os.setpriority(os.PRIO_USER, 0, 1)", raw(IOPRIO_SET, "3, os.getuid(), 2 << 13 | 7")]
        assert errors(backend, *attempts) == [errno.EPERM] * len(attempts)
        assert set(errors(backend, *changes_to(0), "os.kill(os.getpid(), 0)")) == {None}
        assert set(unconfined_errors(machine, uid, *changes_to(other.inner_pid))) == {None}


@every_isolation
def test_a_run_can_limit_and_schedule_its_own_processes_and_threads(isolate, isolation):
    start = """import subprocess, threading, time
global child, thread
child = subprocess.Popen(['sleep', '60'], start_new_session=True)
thread = threading.Thread(target=time.sleep, args=[60], daemon=True); thread.start()"""
    attempts = [start, *changes_to("os.getpid()", "child.pid", "thread.native_id")]
    attempts += ["assert os.getpriority(os.PRIO_PROCESS, child.pid) == 1"]
    assert errors(isolate(isolation), *attempts) == [None] * len(attempts)
