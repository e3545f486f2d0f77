"""Neither commands nor the file routes of an image sandbox reach the host's files."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.images import APP_UID, file, symlink, tar, whiteout

from .steps import attempt, denied, fork, outside, probe_on, processes_of, task_box

SECRET = "of-the-host"
UP = "/.." * 12
TTL = "/proc/sys/net/ipv4/ip_default_ttl"  # Each network namespace has its own.


@pytest.fixture
def canary(server):
    """A directory of the machine that is open to all, with the file `f`. The test must leave it as it is."""
    machine = server.machine
    path = f"{machine.work}/canary"
    machine.sh(f"rm -rf {path}; mkdir -m 777 {path}; echo {SECRET} > {path}/f; chmod 666 {path}/f")
    describe = f"find {path} -printf '%p %m %U %s %C@\n'; grep -c {path} /proc/self/mounts; cat {path}/f"
    before = machine.run(["sh", "-c", describe]).stdout
    yield path
    assert machine.run(["sh", "-c", describe]).stdout == before


def assert_closed(box, parent, name):
    for operation in ("read", "stat", "delete"):
        box.files(operation, f"{parent}/{name}").error(400)
    for operation in ("list", "archive"):
        box.files(operation, parent).error(400)
    box.files("mkdir", f"{parent}/new").error(400)
    box.files("archive", parent, tar(file(name, "9"))).error(400)
    box.files("write", f"{parent}/{name}", b"9").error(400)
    box.files("write", f"{parent}/{name}", b"9", offset=0).error(400)
    box.files("move", f"{parent}/{name}", to="/taken").error(400)
    box.files("move", "/etc/group", to=f"{parent}/{name}").error(400)


def test_commands_cannot_see_the_hosts_files(server, box, canary):
    server.machine.sh("touch /tmp/f /run/f /dev/shm/f")
    paths = [
        f"{canary}/f",
        f"{UP}{canary}/f",
        f"/proc/self/root{UP}{canary}/f",
        "/tmp/f",
        "/run/f",
        "/dev/shm/f",
    ]
    calls = [*(f"read {path}" for path in paths), f"climb /tmp {canary}/f"]
    assert attempt(box, *calls) == ["ENOENT"] * len(calls)
    assert outside(server.machine, *calls) == ["ok"] * len(calls)


def test_no_file_can_be_opened_by_handle(server, box, canary):
    box.sh("touch /f /dev/shm/f")
    assert {*attempt(box, "handle /f", "handle /dev/shm/f")} <= {"EPERM", "EOPNOTSUPP"}
    assert outside(server.machine, f"handle {canary}/f") == "ok"


def test_commands_inherit_no_descriptor(box):
    for fields in ({}, {"user": "app"}, {"pty": {"rows": 24, "cols": 80}}):
        calls = [f"read /proc/self/fd/{number}" for number in range(64)]
        assert attempt(box, *calls, **fields) == ["ok"] * 3 + ["ENOENT"] * 61


def test_the_file_routes_stay_inside_the_root(server, canary):
    box = task_box(server, symlink("shipped", canary))
    box.sh(f"ln -s {canary} /absolute; ln -s ..{UP}{canary} /relative")
    routes = [canary, UP + canary, "shipped", "absolute", "relative"]
    for parent in routes:
        for operation in ("read", "stat", "delete"):
            box.files(operation, f"{parent}/f").error(404)
        box.files("list", parent).error(404)
    box.write(f"{UP}{canary}/f", b"own")
    for parent in routes:
        assert box.read(f"{parent}/f") == b"own"
        box.files("archive", parent, tar(file("unpacked"))).ok()
        box.write(f"{parent}/f", b"own", mode="600")
    box.files("delete", canary, recursive=1).ok()


def test_a_directory_that_moves_during_a_request_does_not_lead_out(box, canary):
    box.write(f"{canary}/f", b"own")
    box.sh("mkdir -p /a/b/c/d")
    path, over = f"/a/b/c/d{UP}{canary}/f", threading.Event()

    def swap():
        while not over.is_set():
            box.files("move", "/a/b/c/d", to="/d").ok()
            box.files("move", "/d", to="/a/b/c/d").ok()

    with ThreadPoolExecutor(1) as thread:
        swapping = thread.submit(swap)
        try:
            answers = [box.files("read", path) for _ in range(300)]
        finally:
            over.set()
        swapping.result()
    assert {answer.body for answer in answers if answer.status == 200} <= {b"own"}
    assert box.read(path) == b"own"


def test_the_keepers_magic_links_are_closed_to_commands(box):
    own = box.spawn(["sleep", "600"])["pid"]
    links = ["root", "cwd", "exe", "fd/0", "ns/mnt"]
    assert attempt(box, *(f"read /proc/1/{link}" for link in links)) == ["EACCES"] * len(links)
    assert attempt(box, *(f"read /proc/{own}/{link}" for link in links)) == ["ok"] * len(links)


def test_magic_links_as_cwd_or_program_lead_nowhere(server, box, canary):
    links = ["/proc/1/root", "/proc/1/cwd", *(f"/proc/{p}/fd/{n}" for p in ("self", "1") for n in range(32))]
    for link in links:
        box.exec(["cat", f".{UP}{canary}/f"], cwd=link).error(400)
        box.exec([f"{link}{UP}{probe_on(server.machine)}", "ids"]).error(400)
        box.exec([link]).error(400)
    denied(box, ["cat", f".{UP}{canary}/f"], "No such file", cwd="/proc/self")
    assert box.sh(f"exec 5< /tmp; cd /proc/self/fd/5; /proc/self/fd/5{UP}/bin/probe ids") == "0 0\n"


@pytest.mark.static_only
def test_the_servers_binary_can_be_run_through_proc(box):
    """Until a command has started, its /proc/self/exe is the keeper's. It runs with the user's rights."""
    settings = {"SBX_TOKEN": "7a" * 32, "SBX_BIND": "127.0.0.1", "SBX_PORT": 80}
    box.spawn(["/proc/self/exe"], env=settings, user="app")
    assert box.get("/ports/80", params={"wait": 20}).ok()["ready"]
    assert {process.uid for process in processes_of(box)} == {box.uid + APP_UID}
    box.exec(["/proc/1/exe", "--version"]).error(400)


def test_the_file_routes_enter_neither_proc_nor_sys(box, canary):
    box.sh("ln -s /proc/1/root /keeper; ln -s /proc/self /self")
    for parent in (
        f"/proc/1/root{canary}",
        f"/proc/self/root{canary}",
        f"/keeper{canary}",
        "/self/cwd/canary",
    ):
        assert_closed(box, parent, "f")
    for path in (
        "/proc/version",
        "/proc/1/environ",
        "/self/environ",
        "/dev/fd/0",
        "/sys/kernel/uevent_seqnum",
    ):
        box.files("read", path).error(400)
    for path in ("/proc", "/sys"):
        box.files("list", path).error(400)
    assert box.sh("head -c5 /proc/version") == "Linux"
    assert box.files("list", "/etc").ok()["entries"]


def test_the_file_routes_open_no_device(box):
    box.sh("ln -s /dev/zero /zero; mkfifo /pipe")
    for path in ("/dev/zero", "/zero", "/pipe"):
        box.files("read", path, length=1).error(400)
        box.files("write", path, b"x", offset=0).error(400)
    for path in ("/dev/pts", "/dev/mqueue"):
        box.files("list", path).error(400)
    assert box.sh("head -c1 /zero") == "\0"


@pytest.mark.parametrize("network_field", ["none", "all"])
def test_kernel_settings_cannot_be_written(server, network_field):
    box = server.box(image="probing", network=network_field)
    before = server.machine.sh(f"cat {TTL}"), box.sh(f"cat {TTL}")
    parent, name = os.path.split(TTL)
    box.sh(f"ln -s {parent} /link")
    for user in ("root", "65534:65534"):
        assert box.run(f"echo 9 > {TTL}", user=user).exit_code != 0
    for path in (parent, "/link"):
        assert_closed(box, path, name)
    assert (server.machine.sh(f"cat {TTL}"), box.sh(f"cat {TTL}")) == before
    assert server.machine.sh(f"echo 9 > {TTL}; cat {TTL}; echo 64 > {TTL}") == "9\n"
    flags = {line.split()[1]: line.split()[3].split(",") for line in box.sh("cat /proc/mounts").splitlines()}
    assert {options[0] for place, options in flags.items() if place.startswith("/sys")} == {"ro"}


@pytest.mark.parametrize(
    "name", ["etc", "dev", "proc", "sys", "work", "etc/hosts", "etc/hostname", "etc/resolv.conf"]
)
def test_links_where_the_server_mounts_or_writes_do_not_lead_out(server, canary, name):
    target = f"{canary}/f" if "/" in name else canary
    box = task_box(server, symlink(name, target), WorkingDir="/work/new")
    assert attempt(box, "read /dev/null", "read /proc/version", cwd="/") == ["ok", "ok"]
    assert SECRET not in box.run(f"cat /{name} /{name}/f {canary}/f", cwd="/").stdout


def test_links_that_a_source_leaves_for_its_fork_do_not_lead_out(server, canary):
    source = task_box(server, whiteout("etc"), WorkingDir="/work")
    source.sh(f"cd /; rm -r /work; ln -s {canary}/new /work; mv /etc /old; ln -sfn {canary} /etc")
    for box in (*fork(source), source):
        assert box.sh(f"readlink /work; cat /etc/f {canary}/f; true", cwd="/") == f"{canary}/new\n"


def test_accounts_come_from_the_sandboxs_own_files(server, box):
    line = "ada:x:7:7::/:/bin/sh"
    server.machine.sh(f"echo {line} > passwd")
    for target in (f"{server.machine.work}/passwd", "/proc/self/cwd/passwd", "/dev/zero", "/pipe"):
        box.sh(f"mkfifo /pipe; ln -sf {target} /etc/passwd", user="0:0")
        box.exec("true", user="ada").error(400)
        box.files("stat", "/", user="ada").error(400)
    box.write(f"{server.machine.work}/passwd", line, user="0:0")
    box.sh(f"ln -sf {server.machine.work}/passwd /etc/passwd", user="0:0")
    assert box.sh("id -u", user="ada") == "7\n"


def test_the_proxy_follows_no_link_to_a_socket_of_the_host(server, box):
    with socket.create_server(str(server.machine.path("/run/1.sock")), family=socket.AF_UNIX) as listener:
        server.machine.path("/run/1.sock").chmod(0o777)
        listener.setblocking(False)
        box.sh("ln -s /run/1.sock $SBX_PROXY_DIR/1.sock; probe serve $SBX_PROXY_DIR/2.sock own")
        box.get("/proxy/1/").error(502)
        assert box.get("/proxy/2/").body == b"own"
        box.sh("mv $SBX_PROXY_DIR $SBX_PROXY_DIR.old; ln -s /run $SBX_PROXY_DIR")
        box.get("/proxy/1/").error(502)
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert outside(server.machine, "connect /run/1.sock") == "ok"
