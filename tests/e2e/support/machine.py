"""A throwaway machine: network, pid, mount and IPC namespaces over a scratch folder.

The server kills by uid and deletes trees as root, so no test lets it see the real machine's processes
or temporary directories. With SBX_TEST_CONTAINED=1 a container is that fence, and nothing is unshared.
"""

import contextlib
import ctypes
import fcntl
import itertools
import os
import socket
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

import pytest

REPO = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("SBX_SERVER") or REPO / "build/release/sbx-server").resolve()
CONTAINED = os.environ.get("SBX_TEST_CONTAINED") == "1"
GVISOR = os.environ.get("SBX_TEST_GVISOR") == "1"
HIDEPID = os.environ.get("SBX_TEST_HIDEPID") == "1"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

CLONE_FS, CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET = 0x200, 0x10000000, 0x20000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1

_libc = ctypes.CDLL(None, use_errno=True)
_small_ranges = itertools.cycle(range(20000, 60000, 5000))


def _mapped_uids():
    return sum(int(line.split()[2]) for line in Path("/proc/self/uid_map").read_text().splitlines())


# Root that can become other users, unlike the root of `become_namespace_root`.
REAL_ROOT = os.geteuid() == 0 and _mapped_uids() > 1


def _own_uid_range():
    """The kernel counts a uid's processes across namespaces, so parallel runs must not share uids."""
    if _mapped_uids() < 2**31:  # A container maps few uids: take turns within the default range.
        first, size = next(_small_ranges), 5000
    else:
        first, size = 10_000_000 + os.getpid() % 40_000 * 45_000, 45_000
    return f"{first}-{first + size - 1}"


def _call(name, *args):
    if getattr(_libc, name)(*args) != 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def become_namespace_root():
    """Without root, enter a user namespace, if allowed. The process must still have one thread."""
    uid, gid = os.geteuid(), os.getegid()
    if uid == 0 or CONTAINED:
        return
    os.environ.setdefault("USER", f"uid{uid}")  # Or pytest would ask for root's temporary directory.
    with contextlib.suppress(OSError):
        _call("unshare", CLONE_NEWUSER | CLONE_NEWNET)
        for name, text in (("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1")):
            Path("/proc/self", name).write_text(text)


@contextlib.contextmanager
def private_network():
    """Move this thread, and the threads and processes that it starts, to a network of loopback only."""
    if CONTAINED:
        yield
        return
    with open("/proc/thread-self/ns/net") as previous:
        try:
            _call("unshare", CLONE_NEWNET)
        except PermissionError:
            pytest.skip("needs root or unprivileged user namespaces")
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            yield
        finally:
            _call("setns", previous.fileno(), CLONE_NEWNET)


@dataclass(frozen=True)
class Process:
    pid: int  # As the test sees it: for os.kill and /proc.
    inner_pid: int  # As the server sees it.
    parent: int
    uid: int
    name: str
    state: str
    command: str


def proc_status(pid):
    lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def list_processes(proc="/proc"):
    return [int(name) for name in os.listdir(proc) if name.isdigit()]


def _describe(pid, depth):
    status = proc_status(pid)
    pids = status.get("NSpid", str(pid)).split()  # gVisor has no such line.
    command = Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ").decode(errors="replace")
    return Process(
        pid=pid,
        inner_pid=int(pids[min(depth, len(pids) - 1)]),
        parent=int(status["PPid"]),
        uid=int(status["Uid"].split()[0]),
        name=status["Name"],
        state=status["State"][0],
        command=command.strip(),
    )


def _is_within(pid, namespace):
    """Whether the process is in that pid namespace, or in one nested in it."""
    ns_get_parent = 0xB702
    current = os.open(f"/proc/{pid}/ns/pid", os.O_RDONLY)
    try:
        while os.fstat(current).st_ino != namespace:
            current, child = fcntl.ioctl(current, ns_get_parent), current
            os.close(child)
        return True
    except PermissionError:  # The walk reached our own namespace.
        return False
    finally:
        os.close(current)


class Machine:
    """Namespaces under a tiny init, which outlives the servers started in them.

    Paths as programs inside see them: `scratch` (mode 755, on disk, outside /tmp) holds `work`, `binary`,
    and `homes` and `store`, which are not made beforehand. `path()` turns any such path into one that the
    test can open.
    """

    def __init__(self):
        self._children = []
        self._init = None
        self.uid_range = _own_uid_range()
        if CONTAINED:
            assert any(map(os.path.exists, ("/run/.containerenv", "/.dockerenv"))), "not in a container"
            os.makedirs("/srv", exist_ok=True)
            self._earlier = set(list_processes())
        self.backing = Path(tempfile.mkdtemp(prefix="sbx-test-", dir="/srv" if CONTAINED else None))
        self.backing.chmod(0o755)
        (self.backing / "work").mkdir()
        self.scratch = str(self.backing) if CONTAINED else self._mount_point()
        self.work, self.homes = f"{self.scratch}/work", f"{self.scratch}/homes"
        self.store = f"{self.scratch}/store"
        self.binary = str(BINARY) if CONTAINED else f"{self.scratch}/bin/sbx-server"

    @staticmethod
    def _mount_point():
        needed = (REPO, Path(sys.prefix))
        free = (d for d in ("/mnt", "/srv", "/media") if not any(p.is_relative_to(d) for p in needed))
        return next(d for d in free if os.path.isdir(d))

    def boot(self):
        if CONTAINED:
            return
        # The checkout and Python stay reachable even when they lie under a directory that gets covered.
        covered = ("/tmp", "/var/tmp")
        kept = [p for p in (Path(sys.prefix), REPO) if any(map(p.is_relative_to, covered))]
        rebind = "".join(f"mkdir -p .{p}; mount -n --rbind {p} .{p}\n" for p in map(quote, map(str, kept)))
        script = f"""
            mkdir -p bin var; mkdir -m 1777 tmp var/tmp; : > bin/sbx-server
            mount -n --bind {quote(str(BINARY))} bin/sbx-server
            {rebind}
            mount -n -c --rbind . {self.scratch}
            mount -n --rbind {self.scratch}/var/tmp /var/tmp
            mount -n --rbind {self.scratch}/tmp /tmp
            mount -n -t tmpfs -o mode=755 tmpfs /run
            mount -n -t tmpfs tmpfs /dev/shm
            {"mount -n -o remount,hidepid=invisible /proc" if HIDEPID else ""}
            cd /; echo $$
            # An init that ignores SIGCHLD reaps orphans; this one also ends when pytest does.
            exec env --ignore-signal=CHLD cat
        """

        def start():
            _call("unshare", CLONE_NEWPID)
            argv = ["unshare", "--mount", "--ipc", "--mount-proc", "sh", "-ec", script]
            pipe, env = subprocess.PIPE, {"PATH": SYSTEM_PATH}
            return subprocess.Popen(argv, cwd=self.backing, env=env, stdin=pipe, stdout=pipe, umask=0o022)

        self._init = self._on_spare_thread(start)
        assert self._init.stdout.readline() == b"1\n", "could not set up the namespaces"

    @staticmethod
    def _on_spare_thread(function):
        # Namespaces belong to a thread, so this one takes its changes with it when it ends.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function).result()

    def popen(self, argv, **options):
        """subprocess.Popen inside the machine, as its root."""
        defaults = {"cwd": self.work, "env": {"PATH": SYSTEM_PATH}, "stdin": subprocess.DEVNULL}

        def start():
            if self._init:
                _call("unshare", CLONE_FS)
                for kind in ("pid", "ipc", "mnt"):  # Mounts last: that changes what /proc is.
                    with open(f"/proc/{self._init.pid}/ns/{kind}") as namespace:
                        _call("setns", namespace.fileno(), 0)
            return subprocess.Popen(argv, start_new_session=True, umask=0o022, **defaults | options)

        self._children.append(self._on_spare_thread(start))
        return self._children[-1]

    def run(self, argv, *, input=None, timeout=60, **options):
        """Run to the end inside the machine; gives a CompletedProcess with text output."""
        pipe = subprocess.PIPE
        child = self.popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True, **options)
        output = child.communicate(input, timeout)
        return subprocess.CompletedProcess(argv, child.returncode, *output)

    def sh(self, script):
        """Run a shell snippet that must succeed; gives its output."""
        done = self.run(["/bin/sh", "-ec", script])
        assert done.returncode == 0, f"{script}: {done.stderr}"
        return done.stdout

    def path(self, inner):
        """The machine's file, for the test. Absolute symlinks on the way resolve outside the machine."""
        root = f"/proc/{self._init.pid}/root" if self._init else "/"
        return Path(root, os.path.join(self.work, inner).lstrip("/"))

    def processes(self, depth=1):
        """Every process but the init, zombies and nested pid namespaces included."""
        namespace = self._init and os.stat(f"/proc/{self._init.pid}/ns/pid").st_ino
        found = []
        for pid in list_processes():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                if CONTAINED and pid not in self._earlier:
                    found.append(_describe(pid, 0))
                elif not CONTAINED and pid != self._init.pid and _is_within(pid, namespace):
                    found.append(_describe(pid, depth))
        return found

    def close(self):
        if self._init:
            self._init.kill()
        for child in self._children:  # The init cannot finish dying until these are reaped.
            child.kill()
            child.wait()
        if self._init:
            self._init.communicate()
        # Unlike shutil.rmtree, rm has no depth limit.
        subprocess.run(["rm", "-rf", "--one-file-system", self.backing], check=True)
