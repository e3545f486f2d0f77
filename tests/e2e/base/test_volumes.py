"""Writes and moves on file systems that are not a plain local disk."""

import os
from pathlib import Path

import pytest
from grant.backend import RUN_UID, Backend
from support import MIB, wait_until
from support.marks import dedicated_only
from support.pool import PYTHON
from support.server import require_namespaces
from support.steps import in_parallel

pytestmark = [dedicated_only, pytest.mark.needs_root("it mounts volumes")]

DAEMON = Path(__file__).parents[1].joinpath("support/fuse_volume.py").read_text()


@pytest.fixture
def mount_volume(machine):
    """mount_volume(flaw) mirrors `backing` at `volume`, or at another place."""
    require_namespaces("it mounts a FUSE volume")
    if not os.path.exists("/dev/fuse") or machine.run([PYTHON, "-c", "import fusepy"]).returncode != 0:
        pytest.skip("needs /dev/fuse and python3-fusepy")
    machine.sh("mkdir backing volume; cd backing; printf old > plain; printf old > linked; ln linked twin")

    def mount(flaw, at="volume"):
        machine.popen([PYTHON, "-c", DAEMON, flaw, f"{machine.work}/backing", at])
        wait_until(machine.path(f"{at}/plain").exists, "the volume")

    return mount


def test_a_full_disk_that_shows_only_at_close_leaves_the_old_file(box, mount_volume):
    mount_volume("late_quota")
    # The last fits on the volume once, but not a second time.
    for name, size in (("plain", 2 * MIB), ("new", 2 * MIB), ("linked", 2 * MIB), ("linked", 600_000)):
        assert name in box.files("write", f"volume/{name}", b"n" * size).error(507)
        assert box.sh("cd volume; cat plain twin") == "oldold"
    wait_until(lambda: box.sh("ls -A volume") == "linked\nplain\ntwin\n", "no litter")
    for name in ("plain", "linked"):
        box.write(f"volume/{name}", b"newer")
    assert box.sh("cd volume; cat plain twin") == "newernewer"


def test_a_volume_with_no_rename_is_written_as_the_shell_writes_it(box, mount_volume):
    mount_volume("object_store")
    assert box.run("echo shell > volume/plain && mv volume/plain volume/moved").exit_code == 1
    for name in ("plain", "new", "below/new"):
        for body in (b"long" * MIB, b"short", b""):
            box.write(f"volume/{name}", body)
            assert box.path(f"backing/{name}").read_bytes() == body
    bodies = [bytes([i]) * (MIB - i) for i in range(4)]
    in_parallel(lambda body: box.write("volume/plain", body), bodies * 2)
    assert box.read("volume/plain") in bodies
    wait_until(lambda: box.sh("ls -A backing") == "below\nlinked\nnew\nplain\ntwin\n", "no litter")


def test_a_move_onto_a_volume_with_no_rename_copies(box, mount_volume):
    mount_volume("object_store")
    box.sh("printf one > one; mkdir d; printf two > d/two")
    for source, target in (("one", "volume/plain"), ("d", "volume/d"), ("volume/plain", "volume/moved")):
        box.files("move", source, to=target).ok()
    assert box.sh("ls -A backing; cat backing/moved backing/d/two") == "d\nlinked\nmoved\ntwin\nonetwo"
    assert not box.path("one").exists() and not box.path("d").exists()


def test_a_cut_upload_leaves_nothing_on_a_volume_with_no_rename(box, mount_volume):
    mount_volume("object_store")

    def staged():
        return list(box.path("backing").glob(".sbx-upload-*"))

    head = box.head_bytes("PUT", "/files/write?path=volume/plain", headers={"Content-Length": 4 * MIB})
    with box.raw() as connection:
        connection.send(head + bytes(MIB))
        wait_until(staged, "the upload to begin")
    wait_until(lambda: not staged(), "no litter")
    assert box.read("volume/plain") == b"old"


def test_a_volume_with_no_chmod_takes_the_mode_that_it_gives_anyway(box, mount_volume):
    mount_volume("object_store")
    for name in ("plain", "new"):
        box.write(f"volume/{name}", b"first", mode="644")
        assert "mode" in box.files("write", f"volume/{name}", b"second", mode="600").error(400)
        assert box.read(f"volume/{name}") == b"first"


@pytest.fixture
def backend_on_object_store(start_server, machine, mount_volume, mode):
    machine.sh("mkdir -p base/vol backing/old")
    mount_volume("object_store", at="base/vol")
    return Backend(start_server("grant"))


def test_a_root_grant_server_writes_to_a_volume_with_no_chown(backend_on_object_store, machine):
    for name in ("local", "vol/new", "vol/d/new"):
        backend_on_object_store.write(name, b"text")
    assert machine.sh("cat backing/new backing/d/new") == "texttext"
    assert machine.sh("stat -c %u base/local backing/new") == f"{RUN_UID}\n0\n"


def test_a_workdir_can_lie_on_a_volume_with_no_chown(backend_on_object_store, machine):
    for workdir in ("local", "vol/old"):
        assert backend_on_object_store.sh("echo text > f; cat f", workdir=workdir) == "text\n"
    assert machine.sh("stat -c %u base/local backing/old") == f"{RUN_UID}\n0\n"


TREE = "mkdir -p app/sub; echo text > app/sub/f; ln app/sub/f app/hard; ln -s sub/f app/link; chmod 750 app"
DESCRIBE = "find . -printf '%p %y %m %n %T@ %l\\n' | sort; cat link"


def test_a_directory_of_an_overlays_lower_layer_can_be_moved(start_server, mode):
    options = "lowerdir=lower,upperdir=upper,workdir=scratch,redirect_dir=nofollow"
    setup = f"""mkdir layers merged; mount -t tmpfs none layers; cd layers; mkdir lower upper scratch
                (cd lower; {TREE}); mount -t overlay -o {options} none ../merged"""
    box = start_server(mode, setup=setup).box()
    before = box.sh(DESCRIBE, cwd="merged/app")
    box.files("move", "merged/app", to="merged/-renamed").ok()
    assert (box.sh(DESCRIBE, cwd="merged/-renamed"), box.sh("ls -A merged")) == (before, "-renamed\n")


def test_a_move_to_another_file_system_is_whole_or_changes_nothing(start_server, mode):
    setup = "mkdir small alias; mount -t tmpfs -o size=1m none small; mount --bind small alias"
    box = start_server(mode, setup=setup).box()
    box.sh(f"{TREE}; head -c 2M /dev/zero > big; printf old > small/f; mkdir -p small/full/d")
    before = box.sh(DESCRIBE, cwd="app")
    box.files("move", "big", to="small/f").error(507)
    for source, target in (("app", "small/full"), ("small", "elsewhere"), (".", "small/all")):
        box.files("move", source, to=target).error(400)
    box.files("move", "small/f", to="alias/f").ok()
    assert box.sh("ls -A . small | xargs; cat small/f") == ".: alias app big small small: f full\nold"
    box.files("move", "app", to="small/app").ok()
    assert box.sh(DESCRIBE, cwd="small/app") == before and not box.path("app").exists()
