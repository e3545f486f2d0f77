"""Writes and moves on file systems that are not a plain local disk."""

import os
from pathlib import Path

import pytest
from support import MIB, wait_until
from support.marks import dedicated_only
from support.pool import PYTHON
from support.server import require_namespaces
from support.steps import in_parallel

pytestmark = [dedicated_only, pytest.mark.needs_root("it mounts volumes")]

DAEMON = Path(__file__).parents[1].joinpath("support/fuse_volume.py").read_text()


@pytest.fixture
def mount_volume(machine):
    """mount_volume(flaw) mirrors `backing` at `volume`."""
    require_namespaces("it mounts a FUSE volume")
    if not os.path.exists("/dev/fuse") or machine.run([PYTHON, "-c", "import fusepy"]).returncode != 0:
        pytest.skip("needs /dev/fuse and python3-fusepy")
    machine.sh("mkdir backing volume; cd backing; printf old > plain; printf old > linked; ln linked twin")

    def mount(flaw):
        machine.popen([PYTHON, "-c", DAEMON, flaw, f"{machine.work}/backing", "volume"])
        wait_until(machine.path("volume/plain").exists, "the volume")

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
