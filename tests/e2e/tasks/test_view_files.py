"""In a private view, a path means to the file API what it means to commands."""

import io
import os
import tarfile

import pytest
from support import wait_until

from .checks import fork
from .image import PRIVATE

pytestmark = pytest.mark.usefixtures("private_view")


def names(box, path, **params):
    return [entry["name"] for entry in box.files("list", path, **params).ok()["entries"]]


def assert_closed(box, directory, name):
    for operation in ("read", "stat", "delete"):
        box.files(operation, f"{directory}/{name}").error(400)
    for operation in ("list", "archive"):
        box.files(operation, directory).error(400)
    box.files("write", f"{directory}/{name}", b"1", offset=0).error(400)
    box.files("move", f"{directory}/{name}", to="taken").error(400)


def test_the_image_is_read_and_links_are_followed(pool):
    box = pool.box(**PRIVATE)
    box.sh("mkdir -p v/lib/x; echo text > v/lib/f; ln -s lib v/lib64; ln -s ~/v/lib/x /tmp/x; ln -s / root")
    paths = [
        "/etc/os-release",
        "/etc/passwd",
        "v/lib64/f",
        "~/v/lib64/f",
        "/tmp/x/../f",
        "root/../tmp/x/../f",
    ]
    for path in [*paths, "../../testbed/calc.py"]:
        content = box.sh(f"cat {path}").encode()
        assert (box.read(path), box.files("stat", path).ok()["size"]) == (content, len(content))
    assert names(box, "/") == box.sh("LC_ALL=C ls -A /").split()
    box.write("v/lib64/new/g", b"through")
    box.files("move", "/tmp/x/../new", to="/testbed/moved").ok()
    box.files("delete", "v/lib64").ok()
    assert box.sh("cat /testbed/moved/g; ls v v/lib | xargs") == "throughv: lib v/lib: f x\n"


def test_it_has_the_rights_of_commands(pool, machine):
    machine.sh(
        "mkdir -m 777 /open; echo image > /open/f; chmod 666 /open/f; install -m 600 /open/f /open/root"
    )
    box = pool.box(**PRIVATE)
    box.sh("ln -s /open link")
    box.write("mine", b"mine")
    archive = io.BytesIO()
    tarfile.open(fileobj=archive, mode="w").close()
    assert box.read("link/f") == b"image\n"
    assert "Permission denied" in box.files("read", "/open/root").error(400)
    for path in ("/tests/t.sh", "/open/f", "/open/new", "link/f", "/tmp/../open/new"):
        assert "read-only" in box.files("write", path, b"x").error(400)
        box.files("write", path, b"x", offset=0).error(400)
        box.files("move", "mine", to=path).error(400)
    for path in ("/open", "link/new"):
        box.files("archive", path, archive.getvalue()).error(400)
    box.files("mkdir", "link/new").error(400)
    for path in ("link/f", "/testbed", "/tmp", "~"):
        box.files("delete", path, recursive=1).error(400)
        box.files("move", path, to="/var/tmp/taken").error(400)
    assert machine.sh("ls /open; cat /open/f") == "f\nroot\nimage\n"
    assert box.sh("ls . /var/tmp | xargs") == ".: link mine /var/tmp:\n"


def test_kernel_file_systems_and_devices_are_closed_wherever_they_are_mounted(pool, machine):
    machine.sh("""mkdir -p /odd/proc /odd/plain; touch /odd/file /odd/plain/f; mknod -m 666 /odd/zero c 1 5
                  mount -n -t proc proc /odd/proc; mount -n --bind /proc/version /odd/file""")
    box = pool.box(**PRIVATE)
    box.sh("cat /odd/file /odd/proc/version; ln -s /proc/self link")
    for directory, name in (
        ("/proc", "version"),
        ("/sys", "kernel"),
        ("/odd/proc", "version"),
        ("link", "status"),
    ):
        assert_closed(box, directory, name)
    assert_closed(box, "/dev", "null")
    for path in ("/odd/file", "/odd/zero"):
        box.files("read", path).error(400)
    assert names(box, "/odd", recursive=1) == ["file", "plain", "plain/f", "proc", "zero"]
    assert box.read("/odd/plain/f") == b""


def test_hidden_places_are_closed_even_if_they_appear_later(pool, machine):
    machine.sh("mkdir /run/open; echo text > /run/open/f")
    box = pool.box(**PRIVATE)
    box.sh("ln -s /run/secrets link")
    machine.sh("mkdir /run/secrets; echo secret > /run/secrets/f")
    assert box.run("cat link/f").exit_code == 1
    for directory in ("/run/secrets", "link", "/run/open/../secrets", machine.homes):
        assert_closed(box, directory, "f")
    assert {"open/f", "secrets", "secrets/f"} & {*names(box, "/run", recursive=1)} == {"open/f", "secrets"}
    assert box.read("/run/open/f") == b"text\n"


def test_a_tree_that_has_come_off_is_not_taken_for_the_hosts_directory(pool, machine):
    box = pool.box(**PRIVATE)
    box.write("/testbed/f", b"mine")
    machine.sh("rm -r /testbed; mkdir -m 777 /testbed")
    box.files("write", "/testbed/f", b"mine").error(400)
    assert machine.sh("ls /testbed") == ""


def test_files_are_served_by_a_new_keeper(pool):
    box = pool.box(**PRIVATE)
    box.write("/tmp/f", b"kept")
    box.sh("true")
    for keeper in (process for process in pool.processes() if process.name == "sbx-keeper"):
        os.kill(keeper.pid, 9)
    wait_until(lambda: "has died" in pool.log, "the keeper's end")
    assert box.read("/tmp/f") == b"kept"


def test_a_copy_keeps_extended_attributes_but_no_privilege(pool, machine):
    net_raw = bytes.fromhex("0100000200200000" + "00" * 12)
    for path in ("/testbed", "/testbed/calc.py"):
        os.setxattr(machine.path(path), "user.origin", b"image")
        os.setxattr(machine.path(path), "trusted.origin", b"image")
    os.setxattr(machine.path("/testbed/calc.py"), "security.capability", net_raw)
    source = pool.box(**PRIVATE)
    source.sh(["python", "-c", "import os; open('f', 'w'); os.setxattr('f', 'user.note', b'\\0kept')"])
    (copy,) = fork(source)
    home = machine.path(f"{machine.homes}/{copy.id}")
    assert os.getxattr(home / "f", "user.note") == b"\0kept"
    (module,) = home.with_suffix(".view").glob("*/calc.py")
    assert os.listxattr(module) == os.listxattr(module.parent) == ["user.origin"]
