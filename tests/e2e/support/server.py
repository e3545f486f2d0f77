"""Starts the binary under test inside a `Machine`, and looks at it from outside."""

import functools
import os
import re
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from . import wait_until
from .client import Box, Client
from .machine import BINARY, CONTAINED, GVISOR, HIDEPID, REAL_ROOT, SYSTEM_PATH, proc_status

TOKEN = "5e" * 32
SECRET = "grant-secret-of-the-test-suite-0123456789"
ORDINARY_UID = 12345

_SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: ")
_CRASHES = {-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS, -signal.SIGILL, -signal.SIGTRAP}


@functools.cache
def is_sanitized():
    return re.search(rb"__[at]san_init", BINARY.read_bytes()) is not None


def require_root(why):
    if not REAL_ROOT:
        pytest.skip(f"needs root: {why}")


def require_namespaces(why):
    if CONTAINED:
        pytest.skip(f"needs namespaces, which a default container refuses: {why}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _default_env(machine, mode):
    env = {"PATH": SYSTEM_PATH, "HOME": machine.work}
    env |= {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
    if mode == "grant":
        base = f"{machine.work}/base"
        listen = {"SANDBOX_HOST": "127.0.0.1", "SANDBOX_PORT": 0}
        return env | listen | {"SANDBOX_AUTH_SECRET": SECRET, "SANDBOX_BASE_WORKDIR": base}
    env |= {"SBX_TOKEN": TOKEN, "SBX_BIND": "127.0.0.1", "SBX_PORT": 0}
    if mode == "pool":
        env |= {"SBX_HOST_MODE": 1, "SBX_HOMES_DIR": machine.homes, "SBX_UID_RANGE": machine.uid_range}
        env |= {"SBX_STORE_DIR": machine.store}
    return env


def _privilege_wrapper(ordinary_user, caps):
    if ordinary_user and not REAL_ROOT:
        return ["unshare", f"--map-user={ORDINARY_UID}", f"--map-group={ORDINARY_UID}"]
    if ordinary_user:
        identity = [f"--reuid={ORDINARY_UID}", f"--regid={ORDINARY_UID}", "--clear-groups"]
        return ["setpriv", *identity, "--inh-caps=-all", "--bounding-set=-all"]
    if caps is None:
        return []
    kept = "".join(f",+{name.strip().lower().removeprefix('cap_')}" for name in caps)
    return ["setpriv", "--inh-caps=-all", f"--bounding-set=-all{kept}"]


class Server:
    """One server process. Tests get it from the `start_server` fixture.

    mode           "dedicated", "pool" or "grant"
    env            overrides of the defaults (loopback, a free port, TOKEN or SECRET); None unsets one
    flags          command-line arguments
    pid1           be PID 1 of a pid namespace, instead of running under the machine's init
    ordinary_user  run as ORDINARY_UID with no capabilities; it then owns `machine.work`
    caps           keep exactly these capabilities; for pool mode the default is SBX_TEST_CAPS
    nofile         descriptor limit, soft and hard
    setup          shell snippet, run first as the machine's root in `machine.work`
    wrapper        argv put right before the binary, such as ["prlimit", "--nproc=9"]
    fails          expect it to refuse to start; see `exit_status` and `log`
    """

    def __init__(
        self,
        machine,
        mode="dedicated",
        *,
        env=None,
        flags=(),
        pid1=False,
        ordinary_user=False,
        caps=None,
        nofile=None,
        setup=None,
        wrapper=(),
        fails=False,
    ):
        # A root that has no other uid to give its runs cannot serve grants.
        ordinary_user = ordinary_user or (mode == "grant" and not REAL_ROOT)
        ordinary_user = ordinary_user or (mode == "dedicated" and HIDEPID)  # It hides nothing from root.
        if mode == "pool" and not ordinary_user:
            require_root("pool mode gives each sandbox a uid")
            if caps is None and os.environ.get("SBX_TEST_CAPS"):
                caps = os.environ["SBX_TEST_CAPS"].split(",")
        if pid1 or "mount " in (setup or ""):
            require_namespaces("the test mounts, or runs the server as PID 1")
        if ordinary_user and REAL_ROOT:
            os.chown(machine.path(machine.work), ORDINARY_UID, ORDINARY_UID)
        if setup:
            machine.sh(setup)

        self.machine, self.mode = machine, mode
        merged = _default_env(machine, mode) | (env or {})
        self.env = {name: str(value) for name, value in merged.items() if value is not None}
        self.token = self.env.get("SBX_TOKEN")
        self._pid1, self._fails = pid1, fails
        self._argv = [
            *(["unshare", "--pid", "--kill-child", "--mount-proc"] if pid1 else []),
            *(["prlimit", f"--nofile={nofile}"] if nofile else []),
            *_privilege_wrapper(ordinary_user, caps),
            *wrapper,
            machine.binary,
            *flags,
        ]
        self._log = tempfile.TemporaryFile("a+b")
        self._process = self.client = None

    def start(self):
        """Start it, or start it again after `stop` or `kill`. The port, pid and client are new."""
        skipped = len(self.log)
        port_name = "SANDBOX_PORT" if self.mode == "grant" else "SBX_PORT"
        quiet = self.env.get("SBX_LOG", self.env.get("RUST_LOG")) in ("warn", "error", "off")
        if quiet and self.env.get(port_name) == "0":
            self.env[port_name] = str(free_port())
        self._process = self.machine.popen(self._argv, env=self.env, stdout=self._log, stderr=self._log)
        self.pid = self._process.pid
        if self._fails:
            self.wait()
            return self

        def listening():
            assert self.exit_status is None, f"the server exited with {self.exit_status}:\n{self.log}"
            if quiet:
                with socket.socket() as probe:
                    port = int(self.env[port_name])
                    return probe.connect_ex(("127.0.0.1", port)) == 0 and ("127.0.0.1", port)
            line = re.search(r"listening on \[?(\S+?)\]?:(\d+) ", self.log[skipped:])
            return line and (line[1], int(line[2]))

        address, self.port = wait_until(listening, "the start-up line")
        self.host = "127.0.0.1" if address in ("::", "0.0.0.0") else address
        self.client = Client(self.port, self.token, host=self.host, mode=self.mode)
        self.url = self.client.url
        if self._pid1:
            self.pid = next(p.pid for p in self.machine.processes() if p.parent == self._process.pid)
        return self

    def box(self, **settings):
        """The one sandbox of a dedicated server, or a new one in a pool, made with these create fields."""
        if self.mode == "dedicated":
            return Box(self.client, "/v1", self.machine.work, server=self)
        (created,) = self.client.post("/v1/sandboxes", json=settings).ok()["sandboxes"]
        return self.attach(created)

    def attach(self, created):
        """The `Box` for one element of a create answer."""
        client = self.client.with_token(created["token"])
        return Box(client, f"/v1/sandboxes/{created['id']}", created["home"], server=self, info=created)

    @property
    def log(self):
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    @property
    def exit_status(self):
        """None while it runs; negative after a signal."""
        return self._process.poll()

    def wait(self, timeout=20):
        try:
            return self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            pytest.fail(f"the server still runs after {timeout} s:\n{self.log}")

    def stop(self, number=signal.SIGTERM):
        """Signal it and give its exit status."""
        if self.exit_status is None:
            os.kill(self.pid, number)
        return self.wait()

    def kill(self):
        return self.stop(signal.SIGKILL)

    def path(self, inner):
        """A file of the server's view, for the test to open. A relative one starts at `machine.work`."""
        return self.machine.path(inner)

    def processes(self, containing=""):
        """The machine's other processes, zombies included, whose command line holds that text."""
        found = self.machine.processes(depth=2 if self._pid1 else 1)
        return [p for p in found if p.pid not in (self.pid, self._process.pid) and containing in p.command]

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def threads(self):
        return int(proc_status(self.pid)["Threads"])

    def rss_kb(self, field="VmRSS"):
        """Resident memory; "VmHWM" gives its peak."""
        field = "VmRSS" if GVISOR else field  # It keeps no peak.
        return int(proc_status(self.pid)[field].split()[0])

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def close(self):
        """Fail the test if the server crashed or a sanitizer spoke."""
        if self._process is None:
            return
        # Leaks are reported at a clean exit; in a container nothing else would end the sandboxes.
        if is_sanitized() or CONTAINED:
            self._process.send_signal(signal.SIGCONT)
            self.stop()
        log = self.log
        self._log.close()
        print(f"--- log of the {self.mode} server ---\n{log[-4000:]}")
        assert not _SANITIZER_REPORT.search(log), f"sanitizer report:\n{log[-20000:]}"
        assert self.exit_status not in _CRASHES, f"the server crashed with {self.exit_status}"
