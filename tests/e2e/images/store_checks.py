"""Looks at an image's files through a sandbox, and at the store from the host."""

import contextlib
import hashlib
import json
import os
import stat
from pathlib import Path

from support import wait_until
from support.images import list_images, stored_layers
from support.pool import delete


def names(server):
    return [entry["name"] for entry in list_images(server)]


def contents(box, top="/data"):
    """{path below `top`: a file's text, "dir" or "symlink"}, by the file routes, so it needs no program."""
    entries = box.files("list", top, recursive=True).ok()["entries"]
    return {e["name"]: box.read(e["path"]).decode() if e["type"] == "file" else e["type"] for e in entries}


def image_contents(server, name, top="/data"):
    box = server.box(image=name)
    found = contents(box, top)
    delete(box)
    return found


def root_of(box):
    """The sandbox's `/` as its commands have it, for the test to open. The image needs `sleep`."""
    box.spawn(["sleep", "987"], user="0")
    (process,) = wait_until(lambda: [p for p in box.server.processes("sleep 987") if p.uid == box.uid])
    return Path(f"/proc/{process.pid}/root")


def attributes(path):
    return {
        name: os.getxattr(path, name, follow_symlinks=False)
        for name in os.listxattr(path, follow_symlinks=False)
    }


def tree_state(top):
    """All that is known of a tree on the host, but for its times."""

    def state(path):
        status = path.lstat()
        content = hashlib.sha256(path.read_bytes()).hexdigest() if stat.S_ISREG(status.st_mode) else None
        links = None if stat.S_ISDIR(status.st_mode) else status.st_nlink
        return oct(status.st_mode), status.st_uid, status.st_gid, links, attributes(path), content

    while True:
        with contextlib.suppress(FileNotFoundError):  # The server is removing something: look again.
            return {str(path.relative_to(top)): state(path) for path in (top, *top.rglob("*"))}
        assert top.exists()


def store_path(machine):
    return machine.path(machine.store)


def store_state(machine):
    return tree_state(store_path(machine))


def _settles(observe, expected):
    """The server may answer before it has removed what it no longer needs."""
    with contextlib.suppress(AssertionError):
        wait_until(lambda: observe() == expected, timeout=10)
    assert observe() == expected


@contextlib.contextmanager
def store_unchanged(machine):
    before = store_state(machine)
    yield
    _settles(lambda: store_state(machine), before)


def record_path(machine, short_name):
    return store_path(machine) / "images" / f"{hashlib.sha256(short_name.encode()).hexdigest()}.json"


def records(machine):
    """{name: record}. Fails if `images` holds anything else."""
    found = {path: json.loads(path.read_text()) for path in (store_path(machine) / "images").iterdir()}
    assert all(path == record_path(machine, record["name"]) for path, record in found.items())
    return {record["name"]: record for record in found.values()}


def layer_path(machine, name, index=-1):
    return store_path(machine) / "layers" / records(machine)[name]["layers"][index]["directory"]


def assert_no_stray_layer(machine):
    """With no sandbox alive, the store comes to hold the layers that its records name, and no other."""
    named = {layer["directory"] for record in records(machine).values() for layer in record["layers"]}
    _settles(lambda: stored_layers(machine), named)
