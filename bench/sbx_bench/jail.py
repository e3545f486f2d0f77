"""One program in pid, mount, IPC and network namespaces of its own, with a scratch folder as its root."""

import ctypes
import fcntl
import os
import shutil
import signal
import socket
import struct
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1
ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}

_libc = ctypes.CDLL(None, use_errno=True)


class BenchError(Exception):
    """A row cannot go on."""


class UnavailableError(Exception):
    """The machine or the server lacks what a side of a row needs."""


def _check(result: int, operation: str) -> None:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{operation}: {os.strerror(code)}")


def _open_network() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextmanager
def _network_restored() -> Iterator[None]:
    before = _open_network()
    try:
        yield
    finally:
        _check(_libc.setns(before, CLONE_NEWNET), "setns")
        os.close(before)


def _new_network() -> int:
    with _network_restored():
        _check(_libc.unshare(CLONE_NEWNET), "unshare")
        with socket.socket() as control:
            fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
        return _open_network()


def output_of(argv: Sequence[str | Path], stdin: bytes = b"") -> bytes:
    done = subprocess.run(argv, input=stdin, capture_output=True, env=ENVIRONMENT)
    if done.returncode != 0:
        raise BenchError(f"{argv[0]} exited with {done.returncode}: {done.stderr.decode()[-500:].strip()}")
    return done.stdout


def remove_tree(path: Path) -> None:
    output_of(["rm", "-rf", "--one-file-system", path])


class Jail:
    def __init__(self, root: Path, fixtures: Path, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self.root = root
        self.log = root / "log"
        (root / "scratch").mkdir(parents=True)
        # A copy has pages of its own, so other users of the binary cannot lower its proportional memory.
        # It keeps its path, so a profiler finds its symbols.
        program = self.outside(argv[0])
        program.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(argv[0], program)

        self._network = _new_network()
        unshare = ["setpriv", "--pdeathsig", "KILL", "unshare", "--pid", "--mount", "--ipc", "--kill-child"]
        enter = ["sh", str(Path(__file__).with_name("enter.sh")), str(root), str(fixtures)]
        with self.network(), self.log.open("wb") as log:
            self._unshare = subprocess.Popen(
                [*unshare, *enter, *argv],
                env={**ENVIRONMENT, **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._own_proc = Path(f"/proc/{self._unshare.pid}")

    def outside(self, path: str) -> Path:
        """Where a file of the jail is on this machine."""
        return self.root / path.lstrip("/")

    @contextmanager
    def network(self) -> Iterator[None]:
        """Loopback is the jail's for this thread, and for the threads and processes that it starts."""
        with _network_restored():
            _check(_libc.setns(self._network, CLONE_NEWNET), "setns")
            yield

    def is_running(self) -> bool:
        return self._unshare.poll() is None

    def run(self, *argv: str) -> bytes:
        """Runs another program in the same namespaces."""
        pids = f"--pid={self._own_proc}/ns/pid_for_children"
        target = f"--target={self._unshare.pid}"
        return output_of(["nsenter", target, pids, "--mount", "--ipc", "--net", "--root", *argv])

    def memory_bytes(self, measure: str) -> int:
        """Sums `Rss` or `Pss` over the processes that run the jail's program: it and its helpers."""
        proc = self._own_proc / "root/proc"
        total = 0
        for process in proc.glob("[0-9]*"):
            with suppress(FileNotFoundError, ProcessLookupError):
                if (process / "exe").samefile(proc / "1/exe"):
                    words = (process / "smaps_rollup").read_text().split()
                    total += int(words[words.index(f"{measure}:") + 1]) * 1024
        if total == 0:
            raise BenchError("found no process of the server")
        return total

    def close(self) -> None:
        # `unshare` exits once PID 1 is reaped, and by then no process of the namespace is left.
        first = self._first_process()
        if first is None:
            self._unshare.kill()
        else:
            os.kill(first, signal.SIGKILL)
        self._unshare.wait()
        os.close(self._network)
        remove_tree(self.root)

    def _first_process(self) -> int | None:
        if not self.is_running():
            return None
        for status in Path("/proc").glob("[0-9]*/status"):
            with suppress(FileNotFoundError, ProcessLookupError):
                if f"\nPPid:\t{self._unshare.pid}\n" in status.read_text(errors="replace"):
                    return int(status.parent.name)
        return None
