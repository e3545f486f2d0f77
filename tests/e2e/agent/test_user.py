"""`user` runs a command as another account."""

import pytest
from support.marks import pool_only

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


def test_an_unknown_account_is_named(start_server):
    assert "no-such-account" in start_server().box().exec("true", user="no-such-account").error(400)


def test_a_server_without_root_refuses(start_server):
    server = start_server(ordinary_user=True)
    assert "user" not in server.client.get("/health").ok()["capabilities"]
    server.box().exec("true", user="root").error(400)
    server.box().sh("true")


@pool_only
def test_a_pool_sandbox_cannot_choose_its_user(box):
    assert "user" in box.exec("touch ran", user="root").error(400)
    assert box.sh("id -u; ls") == f"{box.uid}\n"
