"""An image's files come out of its layers as they do in Docker."""

import os
import tarfile

import pytest
from support.images import (
    add_image,
    busybox_layer,
    busybox_program,
    directory,
    docker_archive,
    file,
    file_capability,
    hard_link,
    member,
    oci_archive,
    opaque,
    put_image,
    stored_layers,
    symlink,
    tar,
    whiteout,
)

from .store_checks import attributes, contents, image_contents, layer_path, root_of

CAP_DAC_OVERRIDE = 1
DATA = directory("data")
LOWER = tar(DATA, file("data/a", "a"), directory("data/d"), file("data/d/x", "x"), symlink("data/l", "d"))
IN_LOWER = {"a": "a", "d": "dir", "d/x": "x", "l": "symlink"}


def without(*gone):
    return {path: value for path, value in IN_LOWER.items() if path not in gone}


@pytest.fixture
def sandbox_of(server):
    """sandbox_of(*members) gives a sandbox of BusyBox with one more layer."""

    def make(*members):
        add_image(server, "task", docker_archive([busybox_layer(), tar(*members)]))
        return server.box(image="task")

    return make


# The layers above LOWER, each as its members, and what /data holds in the end.
STACKS = {
    "a file is replaced": ([[file("data/a", "new")]], IN_LOWER | {"a": "new"}),
    "a file is deleted": ([[whiteout("data/a")]], without("a")),
    "a directory is deleted": ([[whiteout("data/d")]], without("d", "d/x")),
    "a link is deleted, not its target": ([[whiteout("data/l")]], without("l")),
    "nothing is there to delete": ([[whiteout("data/b"), whiteout("data/e/f")]], IN_LOWER | {"e": "dir"}),
    "a deleted file comes back": ([[whiteout("data/a")], [file("data/a", "2")]], IN_LOWER | {"a": "2"}),
    "a deleted directory comes back empty": ([[whiteout("data/d")], [directory("data/d")]], without("d/x")),
    "an opaque directory": ([[opaque("data/d"), file("data/d/y", "y")]], without("d/x") | {"d/y": "y"}),
    "its marker comes last": ([[file("data/d/y", "y"), opaque("data/d")]], without("d/x") | {"d/y": "y"}),
    "it hides all the way down": ([[opaque("data"), directory("data/d")]], {"d": "dir"}),
    "it holds a whiteout": ([[opaque("data/d"), whiteout("data/d/x")]], without("d/x")),
    "a whiteout and a directory of one name": (
        [[whiteout("data/d"), directory("data/d"), file("data/d/y", "y")]],
        without("d/x") | {"d/y": "y"},
    ),
    "a whiteout and a file of one name": ([[whiteout("data/a"), file("data/a", "2")]], IN_LOWER | {"a": "2"}),
    "a file over a directory": ([[file("data/d", "d")]], without("d/x") | {"d": "d"}),
    "a directory over a file": ([[directory("data/a")]], IN_LOWER | {"a": "dir"}),
    "a directory over a link": ([[directory("data/l")]], IN_LOWER | {"l": "dir"}),
    "a member comes twice": ([[file("data/a", "1"), file("data/a", "2")]], IN_LOWER | {"a": "2"}),
    "whiteouts that are hard links": (
        [[whiteout("data/a"), hard_link("data/.wh.l", "data/.wh.a")]],
        without("a", "l"),
    ),
    "names that only resemble whiteouts": (
        [[file("data/.wha", "1"), file("data/b.wh.a", "2")]],
        IN_LOWER | {".wha": "1", "b.wh.a": "2"},
    ),
    "an empty layer": ([[]], IN_LOWER),
}


def test_layers_stack(store_in_memory, server):
    found = {}
    for case, (layers, _) in STACKS.items():
        answer = put_image(server, "task", oci_archive([LOWER, *(tar(*members) for members in layers)]))
        found[case] = image_contents(server, "task") if answer.status == 200 else answer.body
    assert found == {case: expected for case, (_, expected) in STACKS.items()}


def test_a_whiteout_with_nothing_below_it_is_not_listed(server):
    bottom = tar(DATA, whiteout("data/a"), opaque("data/d"), file("data/b", "b"), whiteout("c"))
    for name, archive in {"rootfs": bottom, "layered": docker_archive([bottom, tar(file("top"))])}.items():
        add_image(server, name, archive)
        assert image_contents(server, name) == {"b": "b", "d": "dir"}
    add_image(server, "task", docker_archive([bottom, busybox_layer()]))
    box = server.box(image="task")
    assert box.sh("ls -A /data /data/d 2>&1; rm -r /data") == "/data:\nb\nd\n\n/data/d:\n"


def test_the_same_layer_may_come_twice(server, machine):
    layers = [LOWER, tar(whiteout("data/a"), file("data/b", "b"), file("data/d/x", "2")), LOWER, LOWER]
    for pack in (docker_archive, oci_archive):
        add_image(server, "task", pack(layers))
        assert len(stored_layers(machine)) == 2
    assert image_contents(server, "task") == IN_LOWER | {"b": "b"}


def test_an_image_has_at_most_256_layers(server):
    assert "256" in put_image(server, "task", docker_archive([LOWER] * 257)).error(400)
    add_image(server, "task", docker_archive([LOWER] * 256))


@pytest.mark.release_check
def test_256_different_layers_stack(server):
    layers = [tar(DATA, file(f"data/{number}"), file("data/top", str(number))) for number in range(256)]
    assert add_image(server, "task", docker_archive(layers))["layers"] == 256
    assert image_contents(server, "task") == dict.fromkeys(map(str, range(256)), "") | {"top": "255"}


def test_owners_modes_and_times_are_kept(sandbox_of):
    members = [
        directory("data", 0o2775, uid=7, gid=8, mtime=1000),
        directory("data/closed", 0o000, uid=9, mtime=2000),
        file("data/closed/inside", mode=0o000, uid=65535, gid=65535),
        directory("data/read-only", 0o555),
        directory("data/sticky", 0o1777),
        file("data/setuid", mode=0o4755, uid=1000, gid=50, mtime=0),
        file("data/setgid", mode=0o2755, gid=42, mtime=4_000_000_000),
        file("data/named", uid=33, gid=34, uname="root", gname="daemon"),  # The numbers decide.
        symlink("data/link", "/nowhere", uid=5, gid=6, mtime=3000),
        member("data/fifo", tarfile.FIFOTYPE, mode=0o622, uid=3),
    ]
    box = sandbox_of(*members, whiteout("data/read-only/gone"), opaque("data/sticky"))
    shown = box.sh(["stat", "-c", "%n %a %u:%g %Y", *(info.name for info, _ in members)])
    assert shown.splitlines() == [f"{i.name} {i.mode:o} {i.uid}:{i.gid} {i.mtime}" for i, _ in members]


def test_an_id_above_65535_becomes_roots(sandbox_of):
    box = sandbox_of(
        directory("a", uid=65536, gid=65536),
        file("a/b", "b", uid=2**31, gid=100_000, mode=0o640),
        symlink("a/c", "b", uid=70_000, gid=70_000),
    )
    assert box.sh("stat -c '%a %u:%g' /a /a/b /a/c; cat /a/c") == "755 0:0\n640 0:0\n777 0:0\nb"


def test_the_root_directory_is_roots(sandbox_of):
    assert sandbox_of(directory(".", 0o700, uid=7, gid=7)).sh("stat -c '%a %u:%g' /") == "755 0:0\n"


def test_a_parent_that_the_tar_leaves_out_is_made(sandbox_of):
    box = sandbox_of(file("a/b/c", uid=7, mode=0o600))
    assert box.sh("stat -c '%a %u:%g' /a /a/b") == "755 0:0\n" * 2


def test_links_are_kept(sandbox_of):
    box = sandbox_of(
        file("a", "text"),
        hard_link("data/b", "a"),
        symlink("absolute", "/data/b"),
        symlink("data/climbing", "../../../a"),
        hard_link("twin", "absolute"),
    )
    first, second = box.sh("stat -c '%i %h' /a /data/b").splitlines()
    assert first == second and first.endswith(" 2")
    targets = box.sh("for link in /absolute /data/climbing /twin; do readlink $link; done")
    assert targets.split() == ["/data/b", "../../../a", "/data/b"]
    assert box.sh("cat /absolute /data/climbing") == "texttext"


def test_a_file_capability_takes_effect(sandbox_of):
    box = sandbox_of(
        file("able/cat", busybox_program(), mode=0o755, uid=7, xattrs=file_capability(CAP_DAC_OVERRIDE)),
        file("secret", "text", mode=0o600),
    )
    assert "Permission denied" in box.run(["/bin/cat", "/secret"], user="app").stderr
    assert box.sh(["/able/cat", "/secret"], user="app") == "text"


def test_user_attributes_are_kept(sandbox_of):
    kept = {"user.text": b"value", "user.bytes": b"\0\xff\n"}
    root = root_of(sandbox_of(directory("a", xattrs=kept), file("a/b", mode=0o400, uid=7, xattrs=kept)))
    assert attributes(root / "a") == attributes(root / "a/b") == kept


def test_devices_are_skipped(sandbox_of, machine):
    box = sandbox_of(
        DATA,
        member("data/null", tarfile.CHRTYPE, mode=0o666, devmajor=1, devminor=3),
        member("data/disk", tarfile.BLKTYPE, mode=0o666, devmajor=240, devminor=0),
        member("bin/vi", tarfile.CHRTYPE),  # 0:0 is a whiteout to overlayfs, and needs no privilege to make.
        file("data/after", "text"),
    )
    assert contents(box) == {"after": "text"}
    assert os.listdir(layer_path(machine, "task") / "data") == ["after"]
    assert box.sh("readlink /bin/vi") == "busybox\n"


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT], ids=["gnu", "pax"])
def test_odd_names_are_kept(server, format):
    odd = ["n" * 255, "with space", "line\nfeed", "--help", "back\\slash", "é😀", "\udcff", "*"]
    deep = "/".join(["d" * 200] * 10)
    members = [*(file(f"./data/{name}", "text") for name in odd), file(f"{deep}/a", "deep")]
    add_image(server, "task", tar(*members, format=format))
    box = server.box(image="task")
    for name in odd:
        assert box.read(os.fsencode(f"/data/{name}")) == b"text"
    assert box.read(f"/{deep}/a") == b"deep"
