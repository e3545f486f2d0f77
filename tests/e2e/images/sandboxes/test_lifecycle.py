"""However an image sandbox ends, it leaves no process, mount or byte."""

import os
import signal
import time
from pathlib import Path

import pytest
from faults.inject import keeper_of, kill_and_wait, named
from support import wait_until
from support.images import add_image, busybox_layer, snapshot
from support.pool import create, delete, listed
from support.steps import begin_upload, in_parallel, sleepers

from .steps import attempt, changes, fork, processes_of, traces, traces_at_rest

LITTER = """
    mkdir -p /a/b; echo text > /a/b/f; rm /bin/vi; chown -R 7:7 /a; chmod 0 /a/b /a; echo text > /dev/shm/f
    probe try 'make_segment 7' 'make_queue /q'; su app -c 'setsid sleep 301 >/dev/null 2>&1 &'
"""


@pytest.fixture
def pool(own_server):
    return own_server


def populate(pool):
    """Sandboxes in each state: never used, with shared layers, with a copied layer, and with processes."""
    unused, source = pool.box(image="probing"), pool.box(image="probing")
    source.write("/shared", b"text")
    (child,) = fork(source)
    child.sh(LITTER)
    (grandchild,) = fork(child)
    grandchild.spawn(["sleep", "302"])
    return [unused, source, child, grandchild]


def crash(server, *, everything):
    others = named(server, "sbx-helper") + named(server, "sbx-keeper") if everything else []
    os.kill(server.pid, signal.SIGSTOP)  # So that it cannot react to their deaths.
    kill_and_wait(server, others)
    server.kill()
    wait_until(lambda: not server.processes(), "every process to end", timeout=120)


def test_a_delete_leaves_nothing(pool):
    at_rest, descriptors = traces_at_rest(pool), pool.descriptors()
    boxes = populate(pool)
    assert traces(pool) != at_rest
    for box in boxes:
        delete(box)
        assert processes_of(box) == []
        box.close()
    assert traces(pool)[:2] == at_rest[:2]
    assert traces_at_rest(pool) == at_rest
    wait_until(lambda: pool.descriptors() <= descriptors, "the server to let go of their roots")


def test_a_delete_ends_requests_under_way(pool):
    at_rest = traces_at_rest(pool)
    box = pool.box(image="probing")
    with box.start("echo up; exec sleep 600", user="app") as stream, begin_upload(box, "f", 100) as upload:
        stream.until("up")
        delete(box)
        assert stream.result().exit["reason"] == "killed"
        assert "deleted" in upload.answer().error(400)
    assert traces_at_rest(pool) == at_rest


def test_an_idle_sandbox_is_evicted_unless_any_user_has_a_process(pool):
    working, idle = (pool.box(image="probing", idle_timeout_secs=1) for _ in range(2))
    working.sh("setsid sleep 600 >/dev/null 2>&1 &", user="app")
    idle.sh("true")
    wait_until(lambda: idle.id not in listed(pool), "the eviction")
    assert listed(pool) == [working.id]


def test_a_shutdown_leaves_nothing(pool):
    at_rest = traces_at_rest(pool)
    box = populate(pool)[0]
    with box.start("trap 'echo leaving; exit 3' TERM; echo up; sleep 600 & wait", user="app") as stream:
        stream.until("up")
        assert pool.stop() == 0
        assert (stream.result().stdout, stream.result().exit["reason"]) == ("up\nleaving\n", "shutdown")
    assert traces_at_rest(pool) == at_rest


@pytest.mark.parametrize("everything", [False, True], ids=["server", "with its keepers"])
def test_the_start_after_a_crash_leaves_nothing(pool, everything):
    at_rest = traces_at_rest(pool)
    populate(pool)
    crash(pool, everything=everything)
    assert traces(pool) != at_rest
    assert traces_at_rest(pool.start()) == at_rest
    assert pool.box(image="probing").sh("ls /bin/vi /dev/shm").split() == ["/bin/vi", "/dev/shm:"]


def test_a_snapshot_outlives_a_crash_with_the_layers_of_its_ancestors(pool):
    snapshot(populate(pool)[-1], "saved").ok()
    crash(pool, everything=True)
    assert pool.start().box(image="saved").sh("cat /shared /a/b/f; test ! -e /bin/vi") == "texttext\n"


def test_a_killed_keeper_ends_its_own_commands_and_the_files_stay(pool):
    at_rest = traces_at_rest(pool)
    box, neighbour = pool.box(image="probing"), pool.box(image="probing")
    neighbour.spawn(["sleep", "300"])
    box.sh(LITTER)
    before = changes(box)
    for first_use in (lambda: box.sh("cat /a/b/f"), lambda: box.read("/a/b/f").decode()):
        with box.start("echo before; exec sleep 303") as stream:
            kill_and_wait(pool, [keeper_of(pool, "sleep 303")])
            assert (stream.result().stdout, stream.result().exit["signal"]) == ("before\n", signal.SIGKILL)
        assert changes(box) == before
        assert first_use() == "text\n"
    assert sleepers(pool) == ["300"]
    assert box.sh("hostname; cat /proc/self/uid_map").split() == [box.id, "0", str(box.uid), "65536"]
    assert attempt(box, "mount /tmp", "chown /a 0") == ["EPERM", "ok"]
    assert fork(box)[0].read("/a/b/f") == b"text\n"
    pool.client.delete("/v1/sandboxes").ok()
    assert traces_at_rest(pool) == at_rest


def test_an_upload_is_whole_or_refused_when_the_keeper_is_killed(pool):
    box = pool.box(image="probing")
    box.spawn(["sleep", "303"])
    with begin_upload(box, "/f", 4) as upload:
        upload.send("up")
        kill_and_wait(pool, [keeper_of(pool, "sleep 303")])
        wait_until(lambda: "has died" in pool.log, "the keeper's end")
        box.sh("test ! -e /f")
        status = upload.send("ld").answer().status
    assert box.run("cat /f").stdout == ("upld" if status == 200 else "")


def available_kb():
    return int(Path("/proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0])


@pytest.mark.release_check
@pytest.mark.parametrize("ending", ["delete", "crash"])
def test_a_thousand_at_once(start_pool, ending):
    count = 1000
    pool = start_pool(env={"SBX_CAPACITY": count})
    add_image(pool, "busybox", busybox_layer())
    at_rest, memory, started = traces_at_rest(pool), available_kb(), time.monotonic()
    boxes = [pool.attach(created) for created in create(pool, image="busybox", count=count).ok()["sandboxes"]]

    def use(box):
        assert box.sh("hostname > /id; setsid sleep 900 >/dev/null 2>&1 & cat /id") == f"{box.id}\n"
        box.close()

    in_parallel(use, boxes, workers=4)
    print(
        f"running after {time.monotonic() - started:.1f} s, in {(memory - available_kb()) // count} kB each"
    )
    assert len({box.uid for box in boxes}) == count
    wait_until(lambda: len(sleepers(pool)) == count, "a process in each")
    started = time.monotonic()
    if ending == "delete":
        assert pool.client.delete("/v1/sandboxes").ok() == {"deleted": count}
    else:
        crash(pool, everything=False)
        pool.start()
    print(f"gone after {time.monotonic() - started:.1f} s")
    assert traces_at_rest(pool) == at_rest
