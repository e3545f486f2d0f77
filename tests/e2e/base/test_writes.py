"""Uploads: whole files are all or nothing, and ranges go in place."""

import os
import random
import struct

import pytest
from support import MIB, wait_until
from support.machine import HIDEPID
from support.marks import dedicated_only, gvisor_lacks, needs
from support.steps import begin_upload, in_parallel


def mode_of(box, path):
    return box.files("stat", path).ok()["mode"]


def test_a_write_replaces_the_whole_file(box):
    path = f"{box.home}/f"
    for data in (b"the longer one", b"short", b""):
        assert box.write(path, data) == {"path": path, "size": len(data)}
        assert box.path("f").read_bytes() == data
    assert mode_of(box, "f") == {"dedicated": "644", "pool": "600"}[box.mode]


def test_mode_is_exact_and_survives_a_replacement(box):
    for given, shown in (("777", "777"), ("0640", "640"), ("700", "700")):
        box.write("f", b"one", mode=given)
        box.write("f", b"two")
        assert (mode_of(box, "f"), box.read("f")) == (shown, b"two")


@dedicated_only
@pytest.mark.needs_root("the file belongs to another user")
@pytest.mark.skipif(HIDEPID, reason="needs a server that is root")
def test_a_replacement_keeps_the_owner(box):
    box.sh("echo old > f; chown 1234:5678 f")
    box.write("f", b"new")
    assert box.sh("stat -c %u:%g f; cat f") == "1234:5678\nnew"


def test_a_directory_is_not_replaced(box):
    box.write("d/f", b"kept")
    assert box.files("write", "d", b"x").error(400)
    assert box.files("write", "d/f/below", b"x").error(400)
    assert (box.read("d/f"), os.listdir(box.path("d"))) == (b"kept", ["f"])


def test_writes_race_to_make_their_parents(box):
    for attempt in range(5):
        paths = [f"new{attempt}/a/b/f{i}" for i in range(32)]
        in_parallel(lambda path: box.write(path, path), paths, 32)
        assert [box.path(path).read_text() for path in paths] == paths


def test_racing_whole_writes_never_mix(box):
    bodies = [bytes([i]) * (MIB + i) for i in range(8)]
    in_parallel(lambda body: box.write("d/f", body), bodies * 2)
    assert box.read("d/f") in bodies
    assert os.listdir(box.path("d")) == ["f"]


def test_ranges_go_in_place_and_truncate_to_sets_the_size(box):
    box.write("f", b"0123456789")
    assert box.write("f", b"ab", offset=2)["size"] == 2
    assert box.read("f") == b"01ab456789"
    box.write("f", b"X", offset=0)
    box.write("f", b"Y", offset=11)
    assert box.read("f") == b"X1ab456789\0Y"
    box.write("f", b"Z", offset=4, truncate_to=5)
    assert box.read("f") == b"X1abZ"
    box.write("f", b"", offset=0, truncate_to=7)
    assert box.read("f") == b"X1abZ\0\0"


@pytest.mark.parametrize(("mode", "ordinary"), [("dedicated", False), ("dedicated", True), ("pool", False)])
def test_a_read_only_mode_does_not_lock_out_later_ranges(start_server, mode, ordinary):
    box = start_server(mode, ordinary_user=ordinary).box()
    generator = random.Random(4)
    data = generator.randbytes(32 * 100_000)
    offsets = generator.sample(range(0, len(data), 100_000), 32)

    def send(offset):
        last = offset + 100_000 == len(data)
        params = {"offset": offset, "mode": "444", "truncate_to": len(data) if last else None}
        box.write("d/f", data[offset : offset + 100_000], **params)

    in_parallel(send, offsets)
    assert (box.read("d/f") == data, mode_of(box, "d/f")) == (True, "444")


@pytest.mark.parametrize("name", ["plain", "linked", "new"])
def test_a_cut_upload_changes_nothing(box, name):
    box.sh("mkdir d; cd d; printf old > plain; printf old > linked; ln linked twin")
    baseline = box.server.descriptors()
    with begin_upload(box, f"d/{name}", 16 * MIB) as connection:
        connection.send(bytes(8 * MIB))
        assert box.read("d/plain") == box.read("d/linked") == b"old"
    wait_until(lambda: box.server.descriptors() <= baseline, "the upload to be given up")
    assert box.read("d/plain") == box.read("d/linked") == b"old"
    wait_until(lambda: sorted(os.listdir(box.path("d"))) == ["linked", "plain", "twin"], "no litter")


@pytest.fixture
def small_box(machine, start_server, mode):
    """A sandbox whose `disk` directory lies on a 4 MiB file system."""
    small, bits = (machine.homes, 755) if mode == "pool" else ("disk", 777)
    setup = f"mkdir {small}; mount -t tmpfs -o size=4m,mode={bits} tmpfs {small}"
    box = start_server(mode, setup=setup).box()
    box.sh("mkdir -p disk; cd disk; printf old > plain; printf old > linked; ln linked twin")
    return box


@pytest.mark.parametrize("chunked", [False, True])
def test_a_full_disk_is_a_507_and_changes_nothing(small_box, chunked):
    for name in ("plain", "linked", "new"):
        body = iter([bytes(MIB)] * 5) if chunked else bytes(5 * MIB)
        assert name in small_box.files("write", f"disk/{name}", body).error(507)
    assert small_box.sh("cd disk; ls -A; cat plain linked") == "linked\nplain\ntwin\noldold"
    small_box.write("disk/plain", bytes(3 * MIB))


def test_a_copy_in_place_reserves_its_space_first(small_box):
    # The body fits on the disk once, but not a second time.
    data = b"n" * (3 * MIB)
    small_box.files("write", "disk/linked", data).error(507)
    assert small_box.read("disk/twin") == b"old"


def test_a_range_on_a_full_disk_is_a_507(small_box):
    assert small_box.files("write", "disk/plain", bytes(5 * MIB), offset=3).error(507)
    assert small_box.read("disk/plain", length=3) == b"old"


def test_hard_links_stay_linked(box):
    box.sh("printf 'the old text' > f; ln f twin")
    box.write("f", b"new")
    assert box.sh("cat twin; stat -c ' %h' f") == "new 2\n"


@dedicated_only
def test_a_bind_mounted_file_is_written_in_place(start_server, mode):
    box = start_server(
        mode, setup="printf 'the old text' > source; chmod 666 source; : > f; mount --bind source f"
    ).box()
    box.write("f", b"new")
    assert box.sh("cat source; ls -A") == "newf\nsource\n"


@dedicated_only
def test_a_write_through_a_link_replaces_its_target(box):
    box.sh("mkdir d; echo old > d/f; ln -s f d/near; ln -s d/near link; ln -s d/made dangling")
    box.write("link", b"new")
    box.write("dangling", b"made")
    assert box.sh("readlink link dangling; cat d/f d/made") == "d/near\nd/made\nnewmade"


def test_a_running_program_can_be_replaced(box):
    box.sh("cp /bin/sleep program")
    box.spawn(["./program", "301"])
    box.write("program", "#!/bin/sh\necho new\n")
    assert box.sh(["./program"]) == "new\n"


def test_a_writable_file_in_a_closed_directory_can_be_written(start_server):
    box = start_server(ordinary_user=True).box()
    box.sh("mkdir d; echo 'the old text' > d/f; chmod 555 d")
    assert "Permission denied" in box.files("write", "d/other", b"x").error(400)
    box.write("d/f", b"new")
    assert box.read("d/f") == b"new"


@dedicated_only
def test_devices_and_proc_files_are_written_directly(start_server, mode):
    # A private /dev, so that a server that wrongly renames over /dev/null harms only this test.
    setup = """mkdir dev; for d in null zero full urandom; do : > dev/$d; mount --bind /dev/$d dev/$d; done
               mount --rbind dev /dev"""
    box = start_server(mode, setup=setup).box()
    assert box.write("/dev/null", bytes(MIB))["size"] == MIB
    assert box.files("write", "/dev/full", b"x").error(507)
    pid = box.spawn(["sleep", "301"])["pid"]
    box.write(f"/proc/{pid}/oom_score_adj", b"777")
    assert box.sh(f"test -c /dev/null && cat /proc/{pid}/oom_score_adj") == "777\n"


@dedicated_only
def test_a_fifo_cannot_block_the_server(box):
    box.sh("mkfifo unopened unread")
    with box.start("exec 3<> unread; echo open; sleep 301") as holder:
        holder.until("open")
        for name in ("unopened", "unread"):
            assert name in box.files("write", name, bytes(MIB)).error(400)
    assert box.sh("test -p unopened -a -p unread && echo ok") == "ok\n"


@pytest.mark.static_only
def test_transfers_use_flat_memory(box):
    baseline = box.server.rss_kb()
    assert box.write("f", (bytes(MIB) for _ in range(128)))["size"] == 128 * MIB
    assert box.write("f", bytes(128 * MIB))["size"] == len(box.read("f"))
    assert box.server.rss_kb("VmHWM") - baseline < 8 * 1024


def test_racing_whole_writes_to_a_linked_file_never_mix(box):
    box.sh("touch f; ln f twin")
    bodies = {"f": b"a" * (8 * MIB), "twin": b"b" * (7 * MIB)}
    for _ in range(25):
        in_parallel(lambda name: box.write(name, bodies[name]), [*bodies] * 2)
        assert any(map(box.path("f").read_bytes().__eq__, bodies.values()))


@pytest.mark.parametrize(("mode", "ordinary"), [("dedicated", True), ("pool", False)])
def test_a_read_only_file_is_written_only_with_a_mode(start_server, mode, ordinary):
    box = start_server(mode, ordinary_user=ordinary).box()
    box.write("f", b"old", mode="444")
    for body, offset in ((b"new", None), (bytes(MIB), None), (b"new", 0)):
        assert "Permission denied" in box.files("write", "f", body, offset=offset).error(400)
    assert box.read("f") == b"old"
    box.write("f", b"new", mode="444")
    assert (box.read("f"), mode_of(box, "f")) == (b"new", "444")


@gvisor_lacks("extended attributes")
def test_a_replacement_keeps_extended_attributes_and_gains_none(box):
    # The owner, uid 4242, the group, the mask and others.
    entries = [(1, 6, -1), (2, 4, 4242), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    access_list = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    kept = {"user.note": b"\0kept", "user.empty": b"", "system.posix_acl_access": access_list}
    box.sh("mkdir d; touch d/f d/bare")
    for name, value in kept.items():
        os.setxattr(box.path("d/f"), name, value)
    os.setxattr(box.path("d"), "system.posix_acl_default", access_list)
    for path, expected in (("d/f", kept), ("d/bare", {})):
        box.write(path, b"new")
        assert {name: os.getxattr(box.path(path), name) for name in os.listxattr(box.path(path))} == expected


@needs("curl")
def test_a_resumed_upload_is_refused(box, machine):
    machine.sh("head -c 5000 /dev/urandom > big")
    box.write("f", b"old")
    curl = [
        "curl",
        "-sS",
        "-H",
        f"X-Sandbox-Token: {box.token}",
        "-T",
        "big",
        f"{box.url}/files/write?path=f",
    ]
    assert "Content-Range" in machine.run([*curl, "-C", "1000"]).stdout
    assert box.read("f") == b"old"
    machine.run(curl)
    assert box.read("f") == machine.path("big").read_bytes()
