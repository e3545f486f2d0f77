"""Manages a pool's sandboxes, and probes the kernel from inside one, or unconfined as the control."""

import ctypes
import os
import re
from pathlib import Path

from . import wait_until

PYTHON = "/usr/bin/python3"  # A sandbox cannot read the Python that runs the tests.
PROBE = [PYTHON, "-I", "-S", "-c", Path(__file__).with_name("probe.py").read_text()]

_LANDLOCK_CREATE_RULESET, _VERSION = 444, 1
KERNEL_ABI = max(0, ctypes.CDLL(None).syscall(_LANDLOCK_CREATE_RULESET, None, ctypes.c_long(0), _VERSION))


def _outcomes(text):
    lines = text.split()
    return lines[0] if len(lines) == 1 else lines


def attempt(box, *statements):
    """How each Python statement ends in the sandbox: "ok" or an errno's name. A list for several."""
    return _outcomes(box.sh([*PROBE, "try", *statements]))


def as_uid(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def unconfined(box, *statements):
    """The control: the same, with the sandbox's uid and none of its confinement."""
    done = box.server.machine.run([*as_uid(box.uid), *PROBE, "try", *statements], cwd="/")
    assert done.returncode == 0, done.stderr
    return _outcomes(done.stdout)


def leave_running(box, setup="pass", loop="", **fields):
    """Runs `setup` in the sandbox, and keeps what it made alive in a detached process."""
    box.sh([*PROBE, "stay", setup, loop], **fields)


def serve(box, address, text):
    """Leaves an HTTP server in the sandbox, at a socket path or a (host, port), that answers `text`."""
    leave_running(box, f"listener = listen({address!r})", f"answer(listener, {text!r})")


def processes_of(box):
    return [process for process in box.server.processes() if process.uid == box.uid]


def sandbox_processes(server):
    return [process for process in server.processes() if process.uid != 0]


def only_process(box):
    wait_until(lambda: len(processes_of(box)) == 1, "one process in the sandbox")
    return processes_of(box)[0]


def homes(machine):
    """What the homes directory holds for sandboxes, by name."""
    return {name for name in os.listdir(machine.path(machine.homes)) if re.match("[0-9a-f]{16}", name)}


def real_home(box):
    """The home as the server sees it, which a private view hides."""
    return f"{box.server.machine.homes}/{box.id}"


def create(server, **fields):
    return server.client.post("/v1/sandboxes", json=fields)


def listed(server):
    return [entry["id"] for entry in server.client.get("/v1/sandboxes").ok()]


def delete(box):
    assert box.delete("").ok() == {"deleted": True, "id": box.id}


def assert_empty(server):
    assert listed(server) == []
    assert homes(server.machine) == set()
    assert sandbox_processes(server) == []
