"""What the host's own failures look like to a client and in the log."""

import os
import re

import pytest
from support import MIB, wait_until
from support.pool import PYTHON
from support.server import require_namespaces
from support.wire import MODES, Caller, refusal

pytestmark = pytest.mark.needs_root("it mounts file systems")

TERMINAL = {"rows": 24, "cols": 80}

# `fine` is an empty file, `missing` does not exist, and any other name lies on a bad block.
FAILING_DISK = """
import errno, os, sys
from fusepy import FUSE, FuseOSError, Operations

owner = os.stat(sys.argv[1])

class Disk(Operations):
    def getattr(self, path, handle=None):
        if mode := {"/": 0o40755, "/fine": 0o100644}.get(path):
            return {"st_mode": mode, "st_nlink": 1, "st_uid": owner.st_uid, "st_gid": owner.st_gid}
        raise FuseOSError(errno.ENOENT if path == "/missing" else errno.EIO)

FUSE(Disk(), sys.argv[1], foreground=True, nothreads=True, allow_other=True)
"""


def errors_logged(server):
    return re.findall(r"^\S+ error (.*)", server.log, re.MULTILINE)


@pytest.mark.parametrize("mode", MODES)
def test_an_io_error_is_a_logged_500(server, machine, mode):
    require_namespaces("it mounts a FUSE volume")
    if not os.path.exists("/dev/fuse") or machine.run([PYTHON, "-c", "import fusepy"]).returncode != 0:
        pytest.skip("needs /dev/fuse and python3-fusepy")
    caller = Caller(server)
    caller.write("volume/covered", b"")
    volume = machine.path(f"{caller.root}/volume")
    (volume / "covered").unlink()
    machine.popen([PYTHON, "-c", FAILING_DISK, f"{caller.root}/volume"])
    wait_until((volume / "fine").exists, "the volume")

    assert caller.ask(caller.file_request("stat", "volume/fine")).status == 200
    assert caller.ask(caller.file_request("stat", "volume/missing")).status == 404
    code = "internal_error" if mode == "grant" else "internal"
    for operation in ("stat", "read", "list"):
        assert refusal(caller.ask(caller.file_request(operation, "volume/bad"))) == (500, code, "EIO")
    wait_until(lambda: len(errors_logged(server)) >= 3, "a line for each 500")
    assert ["volume/bad" in line for line in errors_logged(server)] == [True] * 3


def test_no_free_terminal_is_a_503(start_server, mode):
    box = start_server(mode, setup="mount -t devpts -o newinstance,ptmxmode=666,max=2 none /dev/pts").box()
    names = [box.spawn("sleep 300", pty=TERMINAL)["id"] for _ in range(2)]
    assert refusal(box.exec("touch ran", pty=TERMINAL))[:2] == (503, "exhausted")
    assert box.sh("test ! -e ran && echo pipes") == "pipes\n"
    box.delete(f"/processes/{names[0]}").ok()
    wait_until(lambda: box.exec("true", pty=TERMINAL).status == 200, "the freed terminal")


def test_a_full_disk_is_no_space(box, machine):
    require_namespaces("it mounts a small disk")
    machine.sh(f"cd {box.home}; mkdir disk; mount -t tmpfs -o size=1m,uid={box.uid or 0} none disk")
    box.write("disk/small", b"fits")
    assert refusal(box.files("write", "disk/large", bytes(2 * MIB))) == (507, "no_space", "ENOSPC")
