"""A mounted volume that never answers."""

import os

import pytest
from support import wait_until
from support.marks import dedicated_only
from support.server import require_namespaces
from support.steps import metrics, wait_for_sleepers

from .inject import hung_volume

pytestmark = [
    pytest.mark.needs_root("it mounts a FUSE volume"),
    pytest.mark.skipif(not os.path.exists("/dev/fuse"), reason="needs /dev/fuse"),
]

ROUTES = [
    ("GET", "stat"),
    ("GET", "read"),
    ("GET", "list"),
    ("GET", "archive"),
    ("PUT", "write"),
    ("POST", "mkdir"),
    ("DELETE", "delete"),
]


@pytest.fixture
def volume(box):
    require_namespaces("it mounts a FUSE volume")
    box.files("mkdir", "volume").ok()
    return hung_volume(box.server.machine, f"{box.home}/volume")


def touch_every_way(box):
    options = {"params": {"path": "volume/file"}, "headers": {"Content-Length": 0}}
    return [box.raw().send(box.head_bytes(method, f"/files/{name}", **options)) for method, name in ROUTES]


@dedicated_only
def test_pings_go_on(box, volume):
    with volume, box.start("sleep 300") as stream:
        stuck = touch_every_way(box)
        assert [next(stream)["event"] for _ in range(2)] == ["start", "ping"]
    assert all(connection.answer().error(400) for connection in stuck)


def test_health_commands_and_timeouts_go_on_and_files_recover(server, box, work, volume):
    with volume:
        stuck = touch_every_way(box)
        assert server.client.get("/health").ok()["status"] == "ok"
        assert box.sh("echo ok") == "ok\n"
        large = "x" * 300_000  # Too much to parse or render on the loop's thread.
        assert box.post("/exec", json={"cmd": "cat", "stdin": large, "stream": False}).ok()["stdout"] == large
        assert box.run("setsid sleep 301 & wait", timeout=0.2).exit["reason"] == "timeout"
        wait_for_sleepers(server)
    assert all("volume" in connection.answer().error(400) for connection in stuck)
    work.assert_healthy()


def test_a_command_that_hangs_entering_its_directory_can_be_timed_out(box, volume):
    with volume:
        assert box.run("true", cwd="volume", timeout=0.2).exit["reason"] == "timeout"
        assert box.sh("echo ok") == "ok\n"


def test_a_start_that_hangs_ends_when_its_client_leaves(server, box, volume):
    body = b'{"cmd": "true", "cwd": "volume"}'
    with volume:
        with box.raw() as connection:
            connection.send(box.head_bytes("POST", "/exec", headers={"Content-Length": len(body)}) + body)
            wait_until(lambda: metrics(server)["sbx_commands_running"] == 1, "the start to begin")
        assert box.run("echo ok", timeout=10).stdout == "ok\n"


def test_the_server_can_be_stopped(server, box, volume):
    with volume:
        before = server.descriptors()
        stuck = touch_every_way(box)
        wait_until(lambda: server.descriptors() >= before + len(stuck), "the requests to arrive")
        assert server.stop() == (1 if box.id else 0)  # A home is left behind.


def test_a_dead_volume_is_listed_beside_its_neighbours(box, volume):
    box.sh("mkdir -m 750 zoo")
    with volume:
        pass
    entries = {entry["name"]: entry for entry in box.files("list", ".").ok()["entries"]}
    assert [entries["volume"][key] for key in ("type", "mode", "size", "mtime_ms")] == ["dir", "0", 0, 0]
    assert entries["zoo"]["mode"] == "750"
    assert {"volume", "zoo"} <= {
        entry["name"] for entry in box.files("list", ".", recursive=1).ok()["entries"]
    }
