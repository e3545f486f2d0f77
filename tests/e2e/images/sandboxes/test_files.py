"""In an image sandbox, a path means to the file routes what it means to commands."""

import io
import os
import tarfile

import pytest
from support.images import (
    APP_GID,
    APP_UID,
    STAFF_GID,
    add_image,
    directory,
    file,
    hard_link,
    symlink,
    tar,
)
from support.steps import begin_upload

from .steps import attempt, changes, task_box, walk

APP = f"{APP_UID}:{APP_GID}"
PROJECT = [
    directory("app"),
    directory("app/lib", 0o750, uid=APP_UID, gid=STAFF_GID),
    file("app/lib/f", "text\n", mode=0o640, uid=APP_UID, gid=STAFF_GID, xattrs={"user.note": b"kept"}),
    directory("app/lib/x"),
    symlink("app/lib64", "lib"),
    symlink("app/absolute", "/app/lib/x"),
    symlink("app/above", "../../.."),
    symlink("app/loop", "loop"),
]


@pytest.fixture
def box(server):
    return task_box(server, *PROJECT, WorkingDir="/app")


def names(box, path, **params):
    return [entry["name"] for entry in box.files("list", path, **params).ok()["entries"]]


def described(box, *paths):
    return box.sh(["stat", "-c", "%a %u:%g", *paths]).splitlines()


def members(answer):
    assert answer.status == 200, answer.body
    with tarfile.open(fileobj=io.BytesIO(answer.body)) as archive:
        return {os.path.normpath(member.name): member for member in archive}


def test_paths_and_links_resolve_as_for_commands(box):
    box.sh("echo home > ~/f")
    paths = [
        "/etc/passwd",
        "lib/f",
        "lib64/f",
        "absolute/../f",
        "above/app/lib/f",
        "../../../etc/group",
        "~/f",
    ]
    for path in paths:
        content = box.sh(f"cat {path}").encode()
        assert (box.read(path), box.files("stat", path).ok()["size"]) == (content, len(content))
    assert box.read("lib/f", offset=1, length=2) == b"ex"
    assert box.read(box.files("stat", "lib/f").ok()["path"]) == b"text\n"
    assert names(box, "/") == names(box, "above") == box.sh("ls -A /").split()
    assert names(box, "lib64", recursive=1) == ["f", "x"]
    box.files("read", "absent").error(404)
    box.files("read", "lib").error(409)
    assert box.files("read", "loop").json()["errno"] == "ELOOP"


def test_the_routes_work_before_any_command_and_reading_changes_nothing(box):
    assert box.read("lib/f") == b"text\n"
    listed = names(box, "/", recursive=1)
    assert {"app/lib/f", "proc", "etc/hosts"} <= {*listed}
    assert [name for name in listed if name.startswith(("proc/", "sys/"))] == []
    assert changes(box) == {}


def test_changes_go_through_links_and_show_to_commands(box):
    box.write("lib64/new/g", b"through")
    box.write("absolute/h", b"0123")
    box.write("absolute/h", b"xy", offset=3, truncate_to=4)
    box.files("mkdir", "above/srv/a/b").ok()
    box.files("move", "absolute/../new", to="/srv/a/b/moved").ok()
    box.files("delete", "lib64").ok()
    box.files("delete", "lib/f").ok()
    assert (
        box.sh("cat /srv/a/b/moved/g lib/x/h; ls . lib | xargs")
        == "through012x.: above absolute lib loop lib: x\n"
    )
    box.files("delete", "lib").error(400)
    box.files("delete", "lib", recursive=1).ok()
    assert box.sh("ls | xargs") == "above absolute loop\n"


@pytest.mark.parametrize("umask", ["022", "077"])
def test_new_files_are_644_and_directories_755(start_pool, umask):
    server = start_pool(wrapper=["sh", "-c", f'umask {umask}; exec "$@"', "sh"])
    box = task_box(server, WorkingDir="/made/here")
    box.write("a/f", b"")
    box.write("ranged", b"x", offset=0)
    box.files("mkdir", "b/c").ok()
    box.files("archive", "unpacked", tar(file("f"))).ok()
    box.write("tool", b"", mode="4751")
    box.sh("touch by-command")
    files = ["a/f", "ranged", "by-command", "unpacked/f", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"]
    assert described(box, *files) == ["644 0:0"] * len(files)
    directories = ["a", "b", "b/c", "unpacked", ".", "..", "/", "/dev"]
    assert described(box, *directories) == ["755 0:0"] * len(directories)
    assert described(box, "tool") == ["4751 0:0"]
    assert box.sh("cat /etc/hostname > /dev/null; id -un", user="app") == "app\n"


def test_a_replaced_file_keeps_its_mode_owner_and_attributes(box):
    box.write("lib/f", b"new")
    assert (box.sh("cat lib/f"), described(box, "lib/f")) == ("new", [f"640 {APP_UID}:{STAFF_GID}"])
    assert attempt(box, "getxattr lib/f user.note") == "ok"
    assert changes(box) == {"/app/lib/f": "modified"}
    assert box.server.box(image="task").read("lib/f") == b"text\n"


def test_root_passes_any_mode(box):
    box.sh("mkdir ~/closed; echo in > ~/closed/f; chmod 0 ~/closed/f ~/closed", user="app")
    assert box.read("/home/app/closed/f") == b"in\n"
    box.write("/home/app/closed/f", b"replaced")
    box.write("/home/app/closed/g", b"")
    assert names(box, "/home", recursive=1) == ["app", "app/closed", "app/closed/f", "app/closed/g"]
    box.files("delete", "/home/app", recursive=1).ok()


def test_user_gives_each_route_that_accounts_rights(box):
    box.sh("echo secret > /root/f; mkdir /root/d")
    requests = [
        ("read", "/root/f", None, {}),
        ("stat", "/root/f", None, {}),
        ("list", "/root", None, {}),
        ("archive", "/root", None, {}),
        ("write", "/etc/new", b"x", {}),
        ("write", "/etc/group", b"r", {"offset": 0}),
        ("mkdir", "/etc/dir", None, {}),
        ("archive", "/etc/unpacked", tar(file("f")), {}),
        ("move", "/etc/new", None, {"to": "/tmp/moved"}),
        ("delete", "/etc/dir", None, {"recursive": 1}),
    ]
    for operation, path, body, params in requests:
        assert "Permission denied" in box.files(operation, path, body, user="app", **params).error(400)
        assert "ghost" in box.files(operation, path, body, user="ghost", **params).error(400)
        assert box.files(operation, path, body, user="root", **params).status == 200


def test_user_brings_its_groups_and_owns_what_it_makes(box):
    box.sh("mkdir -m 770 /shared; echo text > /shared/f; chmod 640 /shared/f; chown -R 0:staff /shared")
    for user in ("app", "5:staff"):
        assert box.read("/shared/f", user=user) == b"text\n"
    for user in ("app:app", "5:5"):
        box.files("read", "/shared/f", user=user).error(400)
    box.write("/shared/a/f", b"", user="app")
    box.files("mkdir", "~/d", user="app").ok()
    box.files("archive", "~/u", tar(file("f", uid=7)), user="app").ok()
    box.write("/tmp/numbers", b"", user="5:6")
    made = ["/shared/a", "/shared/a/f", "/home/app/d", "/home/app/u", "/home/app/u/f", "/tmp/numbers"]
    assert [line.split()[1] for line in described(box, *made)] == [APP] * 5 + ["5:6"]
    box.files("delete", "/tmp/numbers", user="app").error(400)  # /tmp is sticky.


def test_a_users_write_gains_no_privilege(box):
    box.sh("cd /tmp; echo old > tool; chmod 6777 tool; mkdir -m 2777 staffs; chgrp staff staffs")
    with begin_upload(box, "/tmp/tool", 3, offset=0, user="5:5") as upload:
        upload.send("new").answer().ok()
    box.write("/tmp/staffs/f", b"", mode="2755", user="5:5")
    assert described(box, "/tmp/tool", "/tmp/staffs/f") == ["777 0:0", f"755 5:{STAFF_GID}"]
    box.files("write", "/etc/passwd", b"r", offset=0, mode="666", user="5:5").error(400)
    box.sh("chmod 777 /var; echo old > /var/tool; chmod 6777 /var/tool")
    box.write("/var/tool", b"new", user="5:5")
    assert box.sh("find /var/tool -user 0 -perm -4000") == ""


def test_a_directory_of_the_image_can_be_moved(box):
    before = walk(box, "/app/lib")
    box.files("move", "lib", to="/var/moved").ok()
    assert walk(box, "/var/moved") == {
        path.replace("/app/lib", "/var/moved"): n for path, n in before.items()
    }
    assert described(box, "/var/moved") == [f"750 {APP_UID}:{STAFF_GID}"]
    added = dict.fromkeys(("/var/moved", "/var/moved/f", "/var/moved/x"), "added")
    assert changes(box) == added | {"/app/lib": "deleted"}


def test_what_is_in_memory_can_be_read_and_written(box):
    assert box.read("/etc/hosts").decode() == box.sh("cat /etc/hosts")
    box.write("/etc/hosts", b"192.0.2.1 db\n")
    box.write("/dev/shm/a/f", b"shared", user="app")
    box.files("move", "lib/f", to="/dev/shm/moved").ok()
    assert box.sh("cat /etc/hosts /dev/shm/moved /dev/shm/a/f") == "192.0.2.1 db\ntext\nshared"
    assert names(box, "/dev/shm", recursive=1) == ["a", "a/f", "moved"]
    box.files("delete", "/dev/shm/a", recursive=1).ok()
    box.files("delete", "/etc/hosts").error(400)
    assert changes(box) == {"/app/lib/f": "deleted"}


def test_archives_go_both_ways(box):
    sent = tar(
        directory("d", 0o700), file("d/f", "x", mode=0o755), hard_link("g", "d/f"), symlink("s", "/etc")
    )
    box.files("archive", "absolute", sent).ok()
    assert box.sh("cd lib/x; stat -c '%n %a %h' d/f g; readlink s") == "d/f 755 2\ng 755 2\n/etc\n"
    packed = members(box.files("archive", "lib64", gzip=1))
    assert {*packed} - {"."} == {"f", "x", "x/d", "x/d/f", "x/g", "x/s"}
    assert (packed["f"].uid, packed["f"].gid, packed["f"].mode) == (APP_UID, STAFF_GID, 0o640)


def test_an_archive_of_the_root_is_an_image(server, box):
    box.sh("echo new > new; chown app new; rm lib/f")
    answer = box.files("archive", "/")
    assert [name for name in members(answer) if name.startswith(("proc/", "sys/"))] == []
    add_image(server, "exported", answer.body)
    copy = server.box(image="exported")
    assert (
        copy.sh("cat /app/new /etc/hostname; stat -c %U /app/new; ls /app/lib") == f"new\n{copy.id}\napp\nx\n"
    )


def test_the_root_cannot_be_deleted_or_moved(box):
    box.files("move", "/", to="/tmp/root").error(400)
    box.files("delete", "/", recursive=1).error(400)
    assert changes(box) == {}
