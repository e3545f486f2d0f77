"""`user` runs a command, or a file request, as another account."""

import pytest
from support.images import file, tar
from support.marks import pool_only
from support.steps import begin_upload, in_parallel

ACCOUNTS = """
    mkdir ada; chown 4100:4100 ada
    { cat /etc/passwd; echo "ada:x:4100:4100::$PWD/ada:/bin/sh"; } > passwd
    { cat /etc/group; echo ada:x:4100:; echo crew:x:4200:bob,ada; echo rest:x:4300:adam; } > group
    mount --bind passwd /etc/passwd; mount --bind group /etc/group
"""

needs_root = pytest.mark.needs_root("only root can become another user")


@pytest.fixture
def host(start_server):
    return start_server(setup=ACCOUNTS).box()


@needs_root
def test_the_command_has_the_accounts_identity_groups_and_home(host):
    shown = host.sh("id -u; id -g; id -G; echo $HOME $USER", user="ada")
    assert shown == f"4100\n4100\n4100 4200\n{host.home}/ada ada\n"
    assert host.sh("echo $HOME", user="ada", env={"HOME": "/elsewhere"}) == "/elsewhere\n"
    assert host.sh("id -u") == "0\n"


@needs_root
def test_the_command_has_only_the_accounts_rights(host):
    host.sh("mkdir -m 700 private; echo text > private/file")
    assert host.sh(f"cat {host.home}/private/file", user="root") == "text\n"
    assert "Permission denied" in host.run(f"cat {host.home}/private/file", user="ada").stderr
    assert "private" in host.exec("true", user="ada", cwd=f"{host.home}/private").error(400)
    assert host.sh("grep CapEff /proc/self/status", user="ada").split()[1] == "0" * 16


@needs_root
def test_the_other_options_work_for_that_account(host):
    assert host.sh("echo out > /dev/stdout", user="ada") == "out\n"
    assert host.sh("echo tty > $(tty)", user="ada", pty={"rows": 24, "cols": 80}) == "tty\r\n"
    assert host.sh(f": {'x' * 200_000}; id -un", user="ada") == "ada\n"
    host.sh("cd /usr", user="ada", session="main")
    assert host.sh("pwd", user="ada", session="main") == "/usr\n"
    assert host.run("sleep 60", user="ada", timeout=0.1).exit["reason"] == "timeout"


@needs_root
def test_each_file_route_has_only_the_accounts_rights(host):
    host.sh("mkdir -m 700 private; echo text > private/file; echo text > roots")
    requests = [
        ("read", "private/file", None, {}),
        ("stat", "private/file", None, {}),
        ("list", "private", None, {}),
        ("archive", "private", None, {}),
        ("write", "new", b"x", {}),
        ("write", "roots", b"x", {"offset": 0}),
        ("mkdir", "dir", None, {}),
        ("archive", "unpacked", tar(file("f")), {}),
        ("move", "new", None, {"to": "ada/moved"}),
        ("delete", "dir", None, {"recursive": 1}),
    ]
    for operation, path, body, params in requests:
        assert "Permission denied" in host.files(operation, path, body, user="ada", **params).error(400)
        assert host.files(operation, path, body, **params).status == 200


@needs_root
def test_a_file_request_has_the_accounts_groups_and_home_and_owns_what_it_makes(host):
    host.sh("for g in crew rest; do echo text > $g; chgrp $g $g; chmod 640 $g; done")
    assert host.read("crew", user="ada") == b"text\n"
    host.files("read", "rest", user="ada").error(400)
    host.write("~/a/f", b"", user="ada")
    host.files("mkdir", "ada/d", user="ada").ok()
    host.files("archive", "ada/u", tar(file("f", uid=7)), user="ada").ok()
    host.write("ada/roots", b"")
    assert host.sh("cd ada; stat -c %u:%g a a/f d u u/f roots").split() == ["4100:4100"] * 5 + ["0:0"]


@needs_root
def test_an_accounts_write_takes_the_setuid_bit_off_anothers_file(host):
    host.sh("touch tool; chmod 4777 tool")
    with begin_upload(host, "tool", 3, offset=0, user="ada") as upload:
        upload.send("new").answer().ok()
    assert host.sh("cat tool; stat -c %a tool") == "new777\n"


@needs_root
def test_requests_of_different_accounts_do_not_mix(host):
    host.sh("mkdir -m 777 open; echo text > private; chmod 600 private")
    users = ["ada", None] * 50

    def work(number):
        host.write(f"open/{number:03}", b"", user=users[number])
        return host.files("read", "private", user=users[number]).status

    assert in_parallel(work, range(100)) == [400, 200] * 50
    assert host.sh("stat -c %u open/*").split() == ["4100", "0"] * 50


def test_an_unknown_account_is_named(start_server):
    box = start_server().box()
    assert "no-such-account" in box.exec("true", user="no-such-account").error(400)
    assert "no-such-account" in box.files("list", ".", user="no-such-account").error(400)


def test_a_server_without_root_refuses(start_server):
    server = start_server(ordinary_user=True)
    assert "user" not in server.client.get("/health").ok()["capabilities"]
    server.box().exec("true", user="root").error(400)
    server.box().files("list", ".", user="root").error(400)
    server.box().sh("true")


@pool_only
def test_a_pool_sandbox_cannot_choose_its_user(box):
    assert "user" in box.exec("touch ran", user="root").error(400)
    assert "user" in box.files("write", "written", b"", user="root").error(400)
    assert box.sh("id -u; ls") == f"{box.uid}\n"
