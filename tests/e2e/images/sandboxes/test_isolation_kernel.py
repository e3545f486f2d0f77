"""What the kernel refuses an image sandbox's root."""

import socket
import stat

import pytest
from support.pool import create

from .steps import IDS, NOBODY, add_task_image, attempt, busy, outside

NAMESPACES = {
    "mnt": 0x20000,
    "cgroup": 0x2000000,
    "uts": 0x4000000,
    "ipc": 0x8000000,
    "user": 0x10000000,
    "pid": 0x20000000,
    "net": 0x40000000,
}
CLONE_NEWTIME, CLONE_FILES = 0x80, 0x400
THROWAWAY = ["unshare", "--mount", "--uts", "--net"]


def test_no_namespace_can_be_made_or_entered(server, box):
    calls = [f"{call} {flag}" for call in ("unshare", "clone") for flag in NAMESPACES.values()]
    calls += [f"unshare {CLONE_NEWTIME}", *(f"setns /proc/self/ns/{kind}" for kind in ("mnt", "uts", "net"))]
    clone3 = f"clone3 {NAMESPACES['user']}"
    assert attempt(box, *calls, clone3) == ["EPERM"] * len(calls) + ["ENOSYS"]
    assert outside(server.machine, *calls, clone3, wrapper=THROWAWAY) == ["ok"] * (len(calls) + 1)
    assert attempt(box, "clone 0", f"unshare {CLONE_FILES}") == ["ok", "ok"]


def test_nothing_can_be_mounted_or_unmounted(server, box):
    calls = ["mount /tmp", "umount /dev/shm", "fsopen", "open_tree /tmp"]
    assert {*attempt(box, *calls)} <= {"EPERM", "ENOSYS"}
    assert outside(server.machine, *calls, wrapper=THROWAWAY) == ["ok"] * len(calls)


def test_no_device_can_be_made(server, box):
    def calls(parent):
        return [f"mknod {parent}/made-{kind} {kind}" for kind in (stat.S_IFCHR, stat.S_IFBLK, stat.S_IFIFO)]

    for parent in ("/tmp", "/dev/shm"):
        assert attempt(box, *calls(parent)) == ["EPERM", "EPERM", "ok"]
    assert outside(server.machine, *calls(server.machine.work)) == ["ok"] * 3
    devices = box.sh("find /dev -type c -o -type b").split()
    harmless = "null zero full random urandom tty ptmx pts/ptmx".split()
    assert "/dev/null" in devices and {*devices} <= {f"/dev/{name}" for name in harmless}


@pytest.mark.parametrize("network_field", ["none", "all"])
def test_the_host_name_and_the_network_cannot_be_configured(server, network_field):
    box = server.box(image="probing", network=network_field)
    calls = ["sethostname other", "setdomainname other", "mtu"]
    assert attempt(box, *calls) == ["EPERM"] * 3
    assert outside(server.machine, *calls, wrapper=THROWAWAY) == ["ok"] * 3
    add_address = ["ip", "address", "add", "192.0.2.1/32", "dev", "lo"]
    assert "not permitted" in box.run(add_address).stderr
    assert server.machine.run([*THROWAWAY, "busybox", *add_address]).returncode == 0
    assert box.sh("hostname; ip address | grep -c 127.0.0.1") == f"{box.id}\n1\n"


def test_raw_sockets_io_uring_and_keyrings_are_refused(server, box):
    kinds = [(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP), (socket.AF_PACKET, socket.SOCK_RAW, 0)]
    calls = [*("socket {:d} {:d} {:d}".format(*kind) for kind in kinds), "io_uring", "keyring"]
    assert attempt(box, *calls) == ["EPERM", "EPERM", "ENOSYS", "ENOSYS"]
    assert attempt(server.box(image="probing", network="all"), *calls) == ["EACCES"] * 2 + ["ENOSYS"] * 2
    assert outside(server.machine, *calls) == ["ok"] * 4


@pytest.mark.parametrize("user", ["root", f"{NOBODY}:{NOBODY}"])
def test_the_keeper_cannot_be_signalled_traced_or_limited(box, user):
    """It shows as 65534, as does every id that the sandbox does not have."""

    def calls(pid):
        acts = [f"kill {pid} 0", f"getfd {pid} 0", f"prlimit {pid}", f"nice {pid} 19", f"trace {pid}"]
        return [*acts, *(f"read /proc/{pid}/{name}" for name in ("mem", "environ", "maps"))]

    own = box.spawn(["sleep", "600"], user=user)
    assert attempt(box, *calls(own["pid"]), user=user) == ["ok"] * 8
    assert attempt(box, *calls(1), user=user) == ["EPERM"] * 5 + ["EACCES"] * 3
    box.run("kill -9 1; kill -STOP 1; kill -9 -1", user=user)
    assert box.get(f"/processes/{own['id']}", params={"wait": 20}).ok()["signal"] == 9
    assert box.sh("echo alive") == "alive\n" and "has died" not in box.server.log


def test_no_process_shows_a_token(server, box):
    text = box.sh("cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null; true")
    assert "PATH=" in text and server.token not in text and box.token not in text


def test_root_is_an_unprivileged_id_on_the_host(box):
    with busy(box) as process, open(f"/proc/{process.pid}/status") as lines:
        status = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
    assert status["Uid"] == status["Gid"] == [str(box.uid)] * 4 and box.uid >= IDS
    assert {*status["Groups"]} <= {str(box.uid)} and status["Seccomp"] == ["2"]


def test_ids_above_65535_cannot_be_had(server, box):
    box.sh(f"echo far:x:{IDS}:0::/:/bin/sh >> /etc/passwd; echo far:x:{IDS}: >> /etc/group")
    for user in (
        f"{IDS}",
        f"0:{IDS}",
        "far",
        "root:far",
        "-1",
        f"{2**32 - 1}",
        f"{2**32}",
        f"{2**32 - box.uid}",
    ):
        box.exec("touch /tmp/ran", user=user).error(400)
        box.files("write", "/tmp/ran", b"", user=user).error(400)
    assert attempt(box, f"setuid {IDS}", f"chown /tmp {IDS}", "read /tmp/ran") == [
        "EINVAL",
        "EINVAL",
        "ENOENT",
    ]
    last = IDS - 1
    box.write("/tmp/last", b"", user=f"{last}:{last}")
    assert box.sh("id -u; stat -c %u:%g /tmp/last", user=f"{last}") == f"{last}\n{last}:{last}\n"
    add_task_image(server, name="far", User=f"{IDS}")
    (created,) = create(server, image="far").ok()["sandboxes"]
    server.attach(created).exec("true").error(400)


def test_a_group_above_65535_is_not_joined(box):
    box.sh(f"printf 'far:x:{IDS}:app\nwraps:x:{2**32}:app\nnear:x:{IDS - 1}:app\n' >> /etc/group")
    assert sorted(box.sh("id -G", user="app").split()) == ["1001", "50", "65535"]
    box.sh("echo text > /f; chmod 640 /f")
    box.files("read", "/f", user="app").error(400)
