"""Every release opens the stores that earlier ones wrote.

A file in `stores` is never changed. For a new format, run `python -m images.test_formats FILE` as root in
tests/e2e: it has the server under test fill a store, and packs it.
"""

import contextlib
import shutil
import sys
from pathlib import Path

import pytest
from support.images import (
    MTIME,
    add_image,
    busybox_program,
    delete_image,
    directory,
    docker_archive,
    file,
    file_capability,
    hard_link,
    list_images,
    oci_archive,
    opaque,
    snapshot,
    stored_layers,
    symlink,
    tar,
    whiteout,
)
from support.machine import Machine, private_network
from support.pool import delete
from support.server import Server

from .store_checks import assert_no_stray_layer, attributes, image_contents, names, root_of

STORES = sorted(Path(__file__).with_name("stores").glob("*.tar.gz"))
TAR = "tar --xattrs --xattrs-include='*' --numeric-owner"

CAP_NET_BIND_SERVICE = 10
LAYERS = [
    tar(
        directory("data", uid=7, gid=8),
        file("data/kept", "kept", uid=7, gid=8, mode=0o640, xattrs={"user.note": b"text"}),
        hard_link("data/twin", "data/kept"),
        symlink("data/link", "kept"),
        file("data/deleted", "deleted"),
        file("data/emptied/old", "old"),
        file("data/remade/old", "old", uid=7),
        directory("data/remade", uid=7),
    ),
    tar(
        directory("data", uid=7, gid=8),
        whiteout("data/deleted"),
        opaque("data/emptied"),
        file("data/emptied/new", "new"),
        file("data/able", "able", mode=0o755, xattrs=file_capability(CAP_NET_BIND_SERVICE)),
    ),
]
IN_BOTH = {
    "able": "able",
    "emptied": "dir",
    "emptied/new": "new",
    "kept": "kept",
    "remade": "dir",
    "twin": "kept",
}
IN_ADDED = IN_BOTH | {"link": "symlink", "remade/old": "old"}
IN_SNAPSHOT = IN_BOTH | {"remade/new": "new"}


def fill(server):
    add_image(server, "team/added:1", docker_archive(LAYERS, Env=["A=b c"], User="7:8", WorkingDir="/data"))
    box = server.box(image="team/added:1")
    box.files("delete", "link").ok()
    box.files("delete", "remade", recursive=True).ok()
    box.write("remade/new", "new")
    snapshot(box, "snapshot").ok()
    delete(box)


@pytest.fixture(params=STORES, ids=lambda path: path.name)
def server(request, start_pool, machine):
    shutil.copy(request.param, machine.path("store.tar.gz"))
    return start_pool(setup=f"mkdir {machine.store}; {TAR} -C {machine.store} -xzf store.tar.gz")


def test_a_store_of_the_current_format_is_kept(start_pool, machine):
    add_image(start_pool(), "task", LAYERS[0])
    current = machine.path(f"{machine.store}/format").read_text().strip()
    assert f"format-{current}.tar.gz" in [path.name for path in STORES]


def test_a_stored_image_has_its_files(server):
    listed = [(entry["name"], entry["layers"]) for entry in list_images(server)]
    assert listed == [("snapshot", 3), ("team/added:1", 2)]
    assert image_contents(server, "team/added:1") == IN_ADDED
    assert image_contents(server, "snapshot") == IN_SNAPSHOT


def test_a_stored_image_has_its_settings_owners_and_attributes(server):
    box = server.box(image="snapshot")
    box.write("/bin/busybox", busybox_program(), mode="755", user="0")
    script = "echo $A $PWD; stat -c '%u:%g %a %h' kept remade/new; id -u; stat -c %Y kept"
    shown = box.sh(["/bin/busybox", "sh", "-c", script])
    assert shown == f"b c /data\n7:8 640 2\n7:8 644 1\n7\n{MTIME}\n"

    box.write("/bin/sleep", busybox_program(), mode="755", user="0")
    data = root_of(box) / "data"
    assert attributes(data / "kept") == {"user.note": b"text"}
    permitted = attributes(data / "able")["security.capability"][4:8]
    assert int.from_bytes(permitted, "little") == 1 << CAP_NET_BIND_SERVICE


def test_a_stored_image_can_be_built_on_and_deleted(server, machine):
    layers = stored_layers(machine)
    add_image(server, "again", oci_archive(LAYERS))
    assert stored_layers(machine) == layers
    box = server.box(image="snapshot")
    box.write("more", "more")
    snapshot(box, "later").ok()
    delete(box)
    for name in ("again", "snapshot", "team/added:1"):
        delete_image(server, name).ok()
    server.stop()
    assert names(server.start()) == ["later"]
    assert_no_stray_layer(machine)
    assert image_contents(server, "later") == IN_SNAPSHOT | {"more": "more"}


if __name__ == "__main__":
    with private_network(), contextlib.closing(Machine()) as booted:
        booted.boot()
        filled = Server(booted, "pool").start()
        fill(filled)
        assert_no_stray_layer(booted)
        filled.stop()
        booted.sh(f"{TAR} --sort=name -C {booted.store} -czf store.tar.gz .")
        Path(sys.argv[1]).write_bytes(booted.path("store.tar.gz").read_bytes())
