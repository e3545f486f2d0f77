"""Steps that the tests of image sandboxes share."""

import contextlib
import os
import stat
from pathlib import Path
from typing import NamedTuple

import pytest
from support import wait_until
from support.images import add_image, busybox_layer, directory, docker_archive, file, tar
from support.pool import create
from support.programs import static_program

IDS = 65536  # Of one sandbox.
NOBODY = 65534
ALWAYS_BUSY = ["sleep", "7000"]


def probe_program():
    return static_program(Path(__file__).with_name("probe.c"))


def add_task_image(server, *members, name="task", **settings):
    """Adds BusyBox with /bin/probe and these members. `settings` are `Env`, `User` and `WorkingDir`."""
    top = tar(directory("bin"), file("bin/probe", probe_program(), mode=0o755), *members)
    add_image(server, name, docker_archive([busybox_layer(), top], **settings))


def task_box(server, *members, **settings):
    """A sandbox of the image "task", which this adds or replaces."""
    add_task_image(server, *members, **settings)
    return server.box(image="task")


def _outcomes(text):
    lines = text.split()
    return lines[0] if len(lines) == 1 else lines


def attempt(box, *calls, **fields):
    """How each call of probe.c ends in the sandbox: "ok" or an errno's name. A list for several."""
    return _outcomes(box.sh(["probe", "try", *calls], **fields))


def probe_on(machine):
    """Puts the probe on the machine itself, and gives its path."""
    program = machine.path("probe")
    if not program.exists():
        program.write_bytes(probe_program())
        program.chmod(0o755)
    return f"{machine.work}/probe"


def outside(machine, *calls, wrapper=()):
    """The control: the same calls by the machine's root, or under `wrapper`."""
    done = machine.run([*wrapper, probe_on(machine), "try", *calls])
    assert done.returncode == 0, done.stderr
    return _outcomes(done.stdout)


def denied(box, script, message="Permission denied", **fields):
    result = box.run(script, **fields)
    assert result.exit_code != 0 and message in result.stderr, (script, result)


def fork(source, count=1, **fields):
    answer = create(source.server, count=count, **{"from": source.id}, **fields).ok()
    assert answer["rejected"] == 0
    return [source.server.attach(created) for created in answer["sandboxes"]]


def processes_of(box):
    return [process for process in box.server.processes() if 0 <= process.uid - box.uid < IDS]


@contextlib.contextmanager
def busy(box):
    """The sandbox has a process meanwhile; gives it, as the test sees it."""
    command = box.spawn(ALWAYS_BUSY)

    def started():
        return [process for process in processes_of(box) if process.command == " ".join(ALWAYS_BUSY)]

    (process,) = wait_until(started, "the command to show")
    yield process
    box.delete(f"/processes/{command['id']}").ok()


def while_in(state, box):
    """A context in which the sandbox is "idle" or "busy"."""
    return {"idle": contextlib.nullcontext, "busy": busy}[state](box)


both_states = pytest.mark.parametrize("state", ["idle", "busy"])


def change_pages(box, limit=None):
    after = None
    while True:
        page = box.get("/changes", params={"limit": limit, "after": after}).ok()
        yield page["changes"]
        if not page["truncated"]:
            assert page["next"] is None
            return
        after = page["next"]


def changes(box, limit=None):
    """The kind of each changed path."""
    listed = [change for page in change_pages(box, limit) for change in page]
    kinds = {change["path"]: change["kind"] for change in listed}
    assert len(kinds) == len(listed), "a path is listed twice"
    return kinds


class Node(NamedTuple):
    mode: int
    uid: int
    gid: int
    mtime_ns: int | None = None  # This and the rest are left out for a directory.
    content: bytes | str | None = None
    ctime_ns: int | None = None


def walk(box, top, *, ctime=False):
    """Everything below `top`, read through the root of one of the sandbox's processes."""
    nodes = {}
    with busy(box) as process:
        root = f"/proc/{process.pid}/root"
        for parent, directories, files in os.walk(root + top):
            for path in (Path(parent, name) for name in directories + files):
                status = path.lstat()
                node = Node(status.st_mode, status.st_uid - box.uid, status.st_gid - box.uid)
                if not stat.S_ISDIR(node.mode):
                    read = {stat.S_IFLNK: os.readlink, stat.S_IFREG: Path.read_bytes}.get(
                        stat.S_IFMT(node.mode)
                    )
                    node = node._replace(mtime_ns=status.st_mtime_ns, content=read and read(path))
                    node = node._replace(ctime_ns=status.st_ctime_ns if ctime else None)
                nodes[str(path).removeprefix(root)] = node
    return nodes


def stored_copies(machine, name):
    """How many distinct files of that name the store and the homes hold."""
    return len(
        set(machine.sh(f"find {machine.store} {machine.homes} -type f -name {name} -printf '%i\n'").split())
    )


def traces(server):
    """What sandboxes could leave on the machine: files with their sizes, mounts and processes."""
    machine = server.machine
    # Each image keeps one layer with the proxy's settings, from its first sandbox on.
    count = {name: len(os.listdir(machine.path(f"{machine.store}/{name}"))) for name in ("derived", "images")}
    places = f"{machine.store} {machine.homes} /tmp /dev/shm"
    cached = f"-path '{machine.store}/derived/*' -prune -o" if count["derived"] <= count["images"] else ""
    files = machine.sh(f"find {places} {cached} -type d -print -o -printf '%p %s\n'")
    processes = [process.command for process in server.processes() if process.name != "sbx-helper"]
    return sorted(files.splitlines()), machine.sh("cat /proc/self/mounts"), processes


def traces_at_rest(server):
    """`traces` of a server that has no sandbox, once the keepers of its own trials and adds have left."""
    wait_until(lambda: all(p.name == "sbx-helper" for p in server.processes()), "only the helper to remain")
    return traces(server)
