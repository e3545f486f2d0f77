"""The private view and its `writable` trees."""

import contextlib
import os
from pathlib import Path

import pytest
from support import wait_until
from support.pool import create, delete

from .checks import assert_empty, denied, fetch, fork, serve_home
from .image import PRIVATE, fingerprint

pytestmark = pytest.mark.usefixtures("private_view")

NAMESPACES = "cd /proc/self/ns; readlink mnt pid ipc net"


def test_the_host_announces_it(pool, machine):
    health = pool.client.get("/health").ok()
    assert {"from", "listen", "read_paths", "shared_tmp", "private_view", "writable"} <= {
        *health["capabilities"]
    }
    assert health["unavailable"] == {}
    report = machine.run([machine.binary, "check"]).stdout
    assert "private view" in report and "CAP_SYS_ADMIN" not in report


def test_the_sandbox_has_a_name_and_a_fixed_home(pool):
    box = pool.box(**PRIVATE)
    assert box.info.items() >= (PRIVATE | {"home": "/home/sandbox", "confinement": "landlock"}).items()
    name = f"sbx-{box.id}"
    assert box.sh("whoami; id -gn; id -u; id -un root").split() == [name, name, str(box.uid), "root"]
    assert box.sh(f"pwd; echo $HOME ~{name}").split() == ["/home/sandbox"] * 3
    assert box.sh('touch "$TMPDIR/f" "$SBX_PROXY_DIR/f"; whoami') == f"{name}\n"
    assert name not in pool.path("/etc/passwd").read_text()


def test_the_image_is_readable_but_not_writable_and_the_homes_are_hidden(pool, machine):
    machine.sh("chmod -R a+rwX /testbed")
    box, sibling, plain = pool.box(view="private"), pool.box(view="private"), pool.box()
    assert box.sh("head -c6 /testbed/calc.py") == "AUTHOR" and "testbed" in box.sh("ls /")
    denied(plain, "cat /testbed/calc.py")
    for script in ("touch /testbed/new", "echo >> /testbed/calc.py"):
        assert box.run(script).exit_code != 0
    for other in (sibling, plain):
        path = f"{machine.homes}/{other.id}"
        assert plain.run(["test", "-e", path]).exit_code == 0
        assert box.run(["test", "-e", path]).exit_code == 1


def test_temporary_directories_processes_and_ipc_are_private(pool, machine):
    first, second = pool.box(view="private"), pool.box(view="private")
    files = "/tmp/f /var/tmp/f /dev/shm/f"
    machine.sh("touch /tmp/host /var/tmp/host /dev/shm/host")
    first.sh(f"echo first | tee {files}; ipcmk -M 4096")
    first.spawn(["sleep", "301"])
    wait_until(lambda: pool.processes("sleep 301"), "the command to show")
    look = "find /tmp /var/tmp /dev/shm -mindepth 1; tail -n+2 /proc/sysvipc/shm"
    look += "; grep -l '30[1]' /proc/[0-9]*/cmdline"
    assert len(first.run(look).stdout.splitlines()) == 5
    assert second.run(look).stdout == ""
    second.sh(f"echo second | tee {files}")
    assert first.sh(f"cat {files}") == "first\n" * 3
    assert machine.sh("find /tmp /var/tmp /dev/shm -name f; tail -n+2 /proc/sysvipc/shm") == ""


def test_pids_are_the_views_own_and_commands_can_be_ended(pool):
    box = pool.box(view="private")
    result = box.run("echo $$")
    assert int(result.stdout) == result.start["pid"]
    first, second, third = (box.spawn(["sleep", "300"]) for _ in range(3))
    assert first["pid"] not in [process.inner_pid for process in pool.processes("sleep 300")]
    box.sh(f"kill {first['pid']}")
    box.post(f"/processes/{second['id']}/signal", json={"signal": "INT"}).ok()
    for process, number in ((first, 15), (second, 2)):
        assert box.get(f"/processes/{process['id']}", params={"wait": 20}).ok()["signal"] == number
    assert box.run("setsid sleep 302 & wait", timeout=0.3).exit["timed_out"]
    wait_until(lambda: len(pool.processes("sleep 30")) == 1, "only the third sleeper")
    assert box.delete(f"/processes/{third['id']}").ok()["killed"]
    wait_until(lambda: not pool.processes("sleep 30"), "no sleeper")


def test_terminals_and_the_memory_limit_work(pool):
    box = pool.box(view="private", max_mem_mb=100)
    assert box.sh("stty size; tty", pty={"rows": 11, "cols": 22}).startswith("11 22\r\n/dev/pts/")
    hog = box.run(["python", "-c", "import time; x = b'x' * (300 << 20); time.sleep(30)"])
    assert hog.exit["reason"] == "out_of_memory"


def test_a_writable_tree_is_the_sandboxs_own_copy(pool, machine):
    machine.sh("mkdir -p /data/deep; echo image > /data/deep/f; ln -s /testbed/calc.py /data/deep/link")
    before = fingerprint(machine)
    first, second = (pool.box(view="private", writable=["/testbed", "/data/deep"]) for _ in range(2))
    assert first.sh("stat -c '%a %Y' /testbed/calc.py") == machine.sh("stat -c '%a %Y' /testbed/calc.py")
    first.sh("set -e; cd /testbed; echo mine > calc.py; rm test_calc.py; mkdir new; mv /data/deep/f new")
    assert first.sh("cat /data/deep/link /testbed/new/f") == "mine\nimage\n"
    assert second.sh("cd /testbed; git status --short; cat /data/deep/f") == "image\n"
    assert first.run("touch /data/beside").exit_code != 0
    assert fingerprint(machine) == before


def test_writable_refusals(pool, machine):
    assert "private" in create(pool, writable=["/testbed"]).error(400)
    for path in ("testbed", "/missing", "/testbed/calc.py", "/", "/proc", machine.scratch, machine.homes):
        assert path in create(pool, view="private", writable=[path]).error(400)
    assert_empty(pool)


def test_the_file_api_sees_the_paths_that_commands_see(pool):
    box = pool.box(**PRIVATE)
    assert box.read("/testbed/calc.py").startswith(b"AUTHOR")
    for path in ("/testbed/a/f", "/tmp/f", "/var/tmp/f", "/dev/shm/f", "/home/sandbox/f", "relative"):
        real = os.path.join("/home/sandbox", path)
        assert box.write(path, "api")["path"] == real
        assert box.sh(f"printf ' command' >> {real}; cat {real}") == "api command"
        assert box.read(path) == b"api command"
        assert real in [e["path"] for e in box.files("list", os.path.dirname(real)).ok()["entries"]]
        box.files("delete", path).ok()
        box.sh(f"test ! -e {real}")
    assert box.sh("pwd", cwd="/testbed/a") == "/testbed/a\n"
    box.files("archive", "/tmp/unpacked", box.files("archive", "/testbed").body).ok()
    box.sh("diff -r /testbed /tmp/unpacked")


def test_eight_sandboxes_serve_port_8000(pool):
    boxes = fork(pool.box(**PRIVATE), 8)
    for box in boxes:
        serve_home(box, 8000)
    for box in boxes:
        assert box.get("/ports/8000").ok() == {"ready": True}
        assert box.get("/proxy/8000/id").body.decode() == box.sh(fetch(8000)).strip() == box.id


def test_its_own_loopback_has_every_port_and_leads_nowhere_else(pool):
    alone, connected = pool.box(**PRIVATE), pool.box(view="private")
    assert alone.get(f"/proxy/{pool.port}/health").status == 502
    reach_the_server = f"python -c 'import socket; socket.create_connection((\"127.0.0.1\", {pool.port}))'"
    connected.sh(reach_the_server)
    denied(alone, reach_the_server, "Connection refused")
    denied(connected, "python -m http.server --bind 127.0.0.1 8000")
    for port in (80, pool.port):
        serve_home(alone, port)
        assert alone.get(f"/proxy/{port}/id").body.decode() == alone.id


def test_with_listen_it_binds_the_hosts_ports(pool):
    box = pool.box(view="private", listen=True)
    port = serve_home(box)
    assert (
        box.get(f"/proxy/{port}/id").body.decode()
        == pool.box(view="private").sh(fetch(port)).strip()
        == box.id
    )


def held_namespaces(machine):
    """Every namespace that a thread of the machine is in, or has a descriptor of."""
    held = set()
    for process in machine.processes():
        for pattern in ("task/*/ns/*", "fd/*"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                held |= {os.readlink(link) for link in Path(f"/proc/{process.pid}").glob(pattern)}
    return held


@pytest.mark.parametrize("ending", ["delete", "delete all", "idle", "shutdown", "crash"])
def test_no_mount_namespace_ipc_object_or_file_is_left(pool, machine, ending):
    state = "cat /proc/self/mountinfo /proc/sysvipc/*; find /tmp /var/tmp /dev/shm /home /testbed | sort"
    before = machine.sh(state)
    idle = {"idle_timeout_secs": 2} if ending == "idle" else {}
    private, shared = pool.box(**PRIVATE, **idle), pool.box(shared_tmp=True, **idle)
    for box in (private, shared):
        box.sh("touch /tmp/f /var/tmp/f /dev/shm/f && ipcmk -M 4096 -S 1 -Q && (setsid sleep 300 >&- 2>&- &)")
    serve_home(private, 8000)
    assert private.get("/proxy/8000/id").status == 200
    namespaces = set(private.sh(NAMESPACES).split())
    assert len(namespaces) == 4 and namespaces <= held_namespaces(machine) and machine.sh(state) != before

    if ending == "delete":
        delete(private)
        delete(shared)
    elif ending == "delete all":
        assert pool.client.delete("/v1/sandboxes").ok() == {"deleted": 2}
    elif ending == "idle":
        private.run("kill -9 -1")
        shared.run("kill -9 -1")
        wait_until(
            lambda: not any(path.is_dir() for path in machine.path(machine.homes).iterdir()), "eviction"
        )
    else:
        assert pool.kill() if ending == "crash" else pool.stop() == 0
        wait_until(lambda: not pool.processes(), "every process to end")

    if ending != "crash":
        assert machine.sh(state) == before
        wait_until(lambda: not namespaces & held_namespaces(machine), "the keeper to leave its namespaces")
    if ending in ("shutdown", "crash"):
        pool.start()
    assert machine.sh(state) == before
    assert_empty(pool)
