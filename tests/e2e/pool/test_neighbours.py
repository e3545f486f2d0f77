"""What one sandbox does, or a stranger with its uid, changes nothing for the others."""

import time

import pytest
from faults.inject import frozen, named
from support import wait_until
from support.pool import PROBE, PYTHON, as_uid, attempt, delete, leave_running
from support.server import require_namespaces

HOLD_MEMORY = "import concurrent.futures, os, subprocess, time; held = bytes([1]) * (180 << 20)"
STARTING_CHILDREN = {
    # The child borrows its parent's memory until the FIFO has a writer.
    "slow vfork": """
os.mkfifo('fifo'); subprocess.Popen('sleep 0.7; : > fifo', shell=True)
os.posix_spawnp('true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'fifo', os.O_RDONLY, 0)])
""",
    "threads": """
def spawn(turn, until=time.monotonic() + 2):
    while time.monotonic() < until:
        subprocess.run(['true'], preexec_fn=int if turn < 2 else None)
list(concurrent.futures.ThreadPoolExecutor(8).map(spawn, range(8)))
""",
}

FORKS_AND_WRITES = """
import os, time
held = bytearray([1]) * (180 << 20)
if os.fork() == 0:
    held[::4096] = bytes(len(held[::4096]))
time.sleep(300)
"""

IDLE_WORKERS = """
import os, signal
held = bytes([1]) * (1200 << 20)
if all(os.fork() for _ in range(160)):
    print('up', flush=True)
signal.pause()
"""


@pytest.mark.parametrize("how", STARTING_CHILDREN)
def test_memory_is_not_counted_again_for_each_child_that_is_starting(server, how):
    result = server.box(max_mem_mb=300).run([PYTHON, "-c", HOLD_MEMORY + STARTING_CHILDREN[how]])
    assert (result.exit["reason"], result.exit_code) == ("exited", 0), result


@pytest.mark.parametrize("fields", [{"merge_stderr": True}, {"pty": {}}], ids=["merged", "terminal"])
def test_a_fork_that_copies_its_memory_is_counted_and_the_record_says_how_much(server, fields):
    box = server.box(max_mem_mb=300)
    box.write("hog.py", FORKS_AND_WRITES)
    result = box.run(f"{PYTHON} hog.py; true", **fields)
    assert (result.exit["reason"], result.stderr) == ("out_of_memory", "")
    assert "max_mem_mb" in result.stdout and result.exit["max_rss_kb"] > 180 << 10


@pytest.mark.scale
def test_no_kill_waits_while_a_neighbour_is_measured(server, box):
    neighbour = server.box()
    with neighbour.start([PYTHON, "-c", IDLE_WORKERS]) as workers:
        workers.until("up")
        for _ in range(3):
            with neighbour.raw().send(neighbour.head_bytes("GET", "")):  # Its usage.
                result = box.run("sleep 1; echo ran", timeout=0.2)
            assert (result.stdout, result.exit["reason"], result.exit["signal"]) == ("", "timeout", 9)


def test_leaked_sysv_objects_do_not_make_other_deletes_wait_for_the_helper(server, box):
    require_namespaces("the objects must not fill the container's own tables")
    others = [server.box() for _ in range(20)]
    assert attempt(box, "for _ in range(10_000): call('semget', 0, 1, 0o1600)") == "ok"
    with frozen(named(server, "sbx-helper")[0]):
        for other in others:
            delete(other)
    assert len(server.machine.sh("cat /proc/sysvipc/sem").splitlines()) == 10_001
    delete(box)
    assert len(server.machine.sh("cat /proc/sysvipc/sem").splitlines()) == 1


def test_a_stranger_with_a_sandboxs_uid_is_neither_counted_nor_killed(start_server, machine, narrow_range):
    uid, settings = narrow_range(1)
    server = start_server("pool", env=settings)
    box = server.box(max_mem_mb=64, shared_tmp=True)
    file = f"/tmp/{machine.backing.name}"
    setup = f"held = bytes([1]) * (100 << 20); open('{file}', 'w').close()"
    stranger = machine.popen([*as_uid(uid), *PROBE, "try", setup, "signal.pause()"], cwd="/")
    wait_until(machine.path(file).exists, "the stranger")

    assert box.run("sleep 0.3").exit_code == 0
    assert box.run("sleep 300", timeout=0.1).exit["timed_out"]
    usage = box.get("").ok()["usage"]
    assert (usage["processes"], usage["memory_bytes"]) == (0, 0)
    leave_running(box)
    delete(box)
    assert stranger.poll() is None
    assert [p.pid for p in server.processes() if p.uid == uid] == [stranger.pid]
    machine.path(file).unlink()

    stranger.kill()
    stranger.wait()
    assert server.client.post("/v1/sandboxes").ok()["rejected"] == 1
    assert f"uid {uid} is retired" in server.log


def test_what_a_uid_had_before_its_sandbox_is_not_removed(start_server, machine, narrow_range):
    require_namespaces("the test leaves a SysV object")
    uid, settings = narrow_range(1)
    server = start_server("pool", env=settings)
    leave = "touch /tmp/{0}; ipcmk -M {1}"
    assert machine.run([*as_uid(uid), "sh", "-ec", leave.format("theirs", 4096)]).returncode == 0
    time.sleep(2.1)
    box = server.box(shared_tmp=True)
    box.sh(leave.format("ours", 8192))
    delete(box)
    assert machine.sh("find /tmp -type f -uid +0; awk 'NR > 1 { print $4 }' /proc/sysvipc/shm").split() == [
        "/tmp/theirs",
        "4096",
    ]


def test_servers_start_at_different_uids(server):
    firsts = set()
    for _ in range(4):
        firsts.add(server.box().uid)
        server.stop()
        server.start()
    assert len(firsts) > 1
