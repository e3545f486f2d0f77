"""No volume, directory or sandbox can take all the threads that work on files."""

import contextlib
import os
import time
from pathlib import Path

import pytest
from support import wait_until
from support.marks import pool_only
from support.pool import delete
from support.server import is_sanitized, require_namespaces
from support.wire import MODES, Caller, ask, is_answered, json_request

from .inject import hung_volume

pytestmark = pytest.mark.needs_root("it mounts volumes")
needs_fuse = pytest.mark.skipif(not os.path.exists("/dev/fuse"), reason="needs /dev/fuse")

REQUESTS = 12
WIDE = 100_000


@pytest.fixture(autouse=True)
def _can_mount():
    require_namespaces("it mounts volumes")


def stuck_threads(server):
    def is_stuck(task):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return (task / "stat").read_text().rpartition(")")[2].split()[0] == "D"
        return False

    return sum(map(is_stuck, Path(f"/proc/{server.pid}/task").iterdir()))


@contextlib.contextmanager
def hanging(caller, count):
    """That many requests wait on a hung volume. Each must be answered once it is released."""
    caller.server.machine.sh(f"mkdir {caller.root}/volume")
    with contextlib.ExitStack() as opened:
        with hung_volume(caller.server.machine, f"{caller.root}/volume"):
            request = caller.file_request("stat", "volume/file")
            stuck = [opened.enter_context(caller.send(request)) for _ in range(count)]
            yield
            assert not any(map(is_answered, stuck))
        assert [connection.answer().status for connection in stuck] == [400] * count


@needs_fuse
@pytest.mark.parametrize("mode", MODES)
def test_a_healthy_disk_is_served_beside_a_hung_volume(server, mode):
    healthy = Caller(server)
    healthy.write("file", b"healthy")
    # One sandbox cannot hold that many threads, so in a pool it takes several.
    victims = [Caller(server) for _ in range(4)] if mode == "pool" else [healthy]
    assert healthy.read("file") == b"healthy"
    baseline = server.threads()
    with contextlib.ExitStack() as volumes:
        for victim in victims:
            volumes.enter_context(hanging(victim, REQUESTS // len(victims)))
        wait_until(lambda: stuck_threads(server) >= 4, "requests to hang")
        assert healthy.read("file") == b"healthy"
        if mode == "pool":
            created = ask(server.client, json_request(server.client, "/v1/sandboxes", {})).ok()
            assert len(created["sandboxes"]) == 1
    wait_until(lambda: server.threads() <= baseline, "the extra threads to end")


@needs_fuse
@pool_only
def test_a_sandbox_runs_three_file_jobs_at_once(server):
    victim, neighbour = Caller(server), Caller(server)
    neighbour.write("file", b"healthy")
    with hanging(victim, REQUESTS):
        wait_until(lambda: stuck_threads(server) >= 3, "requests to hang")
        time.sleep(0.5)  # Several times as long as it takes to replace a stuck thread.
        assert stuck_threads(server) == 3
        assert neighbour.read("file") == b"healthy"


def fill(directory, count):
    descriptor = os.open(directory, os.O_PATH)
    for number in range(count):
        os.mknod(f"{number:0100}", 0o644, dir_fd=descriptor)
    os.close(descriptor)


@pytest.fixture
def in_memory(start_server, mode):
    """A server whose sandboxes have their files on tmpfs."""
    tree = {"dedicated": "wide", "pool": "../homes", "grant": "base"}[mode]
    return start_server(mode, setup=f"mkdir {tree}; mount -t tmpfs -o mode=755,nr_inodes=0 none {tree}")


def test_wide_listings_leave_neighbours_served_and_no_memory_held(in_memory, mode):
    server = in_memory
    lister, neighbour = Caller(server), Caller(server)
    neighbour.write("file", b"healthy")
    lister.client.files("mkdir", "wide").ok()
    fill(lister.client.path("wide"), WIDE)
    baseline_kb = server.rss_kb()

    def listings_that_beat_the_neighbour():
        with contextlib.ExitStack() as opened:
            request = lister.file_request("list", "wide", limit=10)
            listings = [opened.enter_context(lister.send(request)) for _ in range(8)]
            assert neighbour.read("file") == b"healthy"
            earlier = sum(map(is_answered, listings))
            for connection in listings:
                connection.socket.settimeout(60)
                page = connection.answer().ok()
                assert [int(entry["name"]) for entry in page["entries"]] == list(range(10))
                assert page["truncated"]
        return earlier

    if mode == "pool":  # A busy host can delay the test's own look, hence the further tries.
        assert any(listings_that_beat_the_neighbour() < 4 for _ in range(3))
        delete(lister.client)
    else:  # The one sandbox's requests may take turns.
        listings_that_beat_the_neighbour()
    if not is_sanitized():
        wait_until(lambda: server.rss_kb() < baseline_kb + 15_000, "the memory to return", timeout=10)


@pytest.mark.parametrize("mode", ["grant"])
def test_a_grant_listing_is_limited_to_50000_entries(in_memory):
    caller = Caller(in_memory)
    caller.write("wide/first", b"")
    fill(caller.backend.base / "wide", 49_999)
    assert len(caller.backend.call("list", {"path": "wide"})["entries"]) == 50_000
    caller.write("wide/one-more", b"")
    error = caller.ask(caller.file_request("list", "wide")).error(413)
    assert error["code"] == "bad_request" and "50000" in error["message"].replace(",", "")
