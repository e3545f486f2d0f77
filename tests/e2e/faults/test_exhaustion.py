"""Out of descriptors, processes, memory, disk and inodes: a clear refusal, no loss, and recovery."""

import http.client
import os

import pytest
from grant.backend import Backend, shell
from grant_client import RefusedError as GrantRefusedError
from support import MIB, wait_until
from support.limits import spare_descriptors, spare_memory
from support.marks import needs, pool_only
from support.pool import create, delete, homes, listed, processes_of
from support.steps import helper_and_keeper

from .inject import keeper_of, named, no_new_processes, slow_calls
from .workload import IS_CONFINED, Workload, assert_confined, wait_for_descriptors

TRACES = pytest.mark.needs_root("it traces the server")
MOUNTS = pytest.mark.needs_root("it mounts a small disk")


def unclear(refusals, status, cause):
    return {step: r for step, r in refusals.items() if r.status != status or cause not in r.message}


def test_every_route_at_every_shortage_of_descriptors(server, work):
    work.assert_healthy()
    baseline, refusals = server.descriptors(), {}
    for step in work.STEPS:
        for spare in range(24):
            with spare_descriptors(server.pid, spare):
                refusal = work.attempt(step)
            if not refusal:
                break
            refusals[step, spare] = refusal
        assert not refusal
    assert {step for step, _ in refusals} >= {*work.COMMANDS, *work.FILES}
    assert unclear(refusals, 503, "Too many open files") == {}
    work.assert_healthy()
    wait_for_descriptors(server, baseline)


def test_commands_can_be_ended_with_no_descriptor_to_spare(server, box):
    name = box.spawn("sleep 301 & sleep 302")["id"]
    with box.start("echo up; sleep 303", timeout=1) as timed:
        timed.until("up")
        with spare_descriptors(server.pid, 0):
            wait_until(lambda: not server.processes("sleep 303"), "the timeout")
        assert timed.result().exit["reason"] == "timeout"
    with spare_descriptors(server.pid, 0):
        assert box.delete(f"/processes/{name}").ok()["killed"]
    wait_until(lambda: not server.processes("sleep 30"), "the sleepers to end")


@pool_only
def test_a_delete_that_runs_out_of_descriptors_leaves_nothing_in_the_end(server):
    for spare in range(3):
        box = server.box()
        box.sh("mkdir -p a/b/c; setsid sleep 301 >/dev/null 2>&1 &")
        with spare_descriptors(server.pid, spare):
            answer = box.delete("")
        assert answer.status == 503, answer.body
        if box.id in listed(server):
            delete(box)
        wait_until(lambda box=box: not homes(server.machine) and not processes_of(box), "the sandbox to go")


@TRACES
def test_a_keeper_out_of_descriptors_refuses(server, box, work):
    box.spawn(["sleep", "301"])
    with spare_descriptors(keeper_of(server, "sleep 301"), 0):
        refusals = work.refusals()
    assert set(refusals) == set(work.COMMANDS)
    assert unclear(refusals, 503, "Too many open files") == {}
    assert server.processes("sleep 301")
    work.assert_healthy()


@TRACES
@pool_only
@pytest.mark.parametrize("view", ["shared", "private"])
def test_a_helper_out_of_descriptors_confines_or_refuses(server, view):
    server.box().sh("true")
    helper, _ = helper_and_keeper(server)
    statuses = []
    for spare in range(8):
        with spare_descriptors(helper, spare):
            answer = create(server, view=view)
            if answer.status == 200:
                box = server.attach(answer.json()["sandboxes"][0])
                answer = box.exec(IS_CONFINED, stream=False)
        statuses.append(answer.status)
        assert answer.ok()["exit_code"] == 0 if answer.status == 200 else answer.error(503)
        assert_confined(server.box(view=view))
    assert (statuses[0], statuses[-1]) == (503, 200)


@TRACES
@needs("strace")
def test_out_of_processes(server, box, work):
    name = box.spawn("setsid sleep 301 & sleep 302")["id"]
    wait_until(lambda: len(named(server, "sleep")) == 2, "both sleepers")
    with no_new_processes(server):
        refusals = work.refusals()
        assert box.delete(f"/processes/{name}").ok()["killed"]
        assert named(server, "sleep") == []
    assert set(refusals) == set(work.COMMANDS)
    assert unclear(refusals, 503, "Resource temporarily unavailable") == {}
    work.assert_healthy()


@TRACES
@needs("strace")
@pool_only
def test_out_of_processes_a_sandbox_gets_no_keeper_but_can_be_deleted(server, box):
    box.sh("setsid sleep 301 >/dev/null 2>&1 &")
    with no_new_processes(server):
        late = server.box()
        assert "Resource temporarily unavailable" in late.exec("true").error(503)
        delete(box)
        assert processes_of(box) == []
    assert_confined(late)


@pytest.mark.static_only
def test_a_request_too_large_for_the_memory_left_is_a_503(server, box, work):
    work.assert_healthy()
    large = {"stdin": "x" * (40 * MIB)}
    with spare_memory(server.pid, 24 * MIB):
        assert "memory" in box.exec("touch ran", **large).error(503)
        assert not box.path("ran").exists()
        work.assert_healthy()
    assert int(box.sh("wc -c", **large)) == 40 * MIB


@pytest.mark.static_only
def test_running_out_of_memory_after_the_start_is_never_a_5xx(server, box):
    """Clients retry a 5xx, and the command would run twice."""
    box.sh("true")
    for spare in (4, 12, 24, 48):
        with spare_memory(server.pid, spare * MIB):
            try:
                answer = box.exec(f"touch ran{spare}; head -c 16M /dev/zero", stream=False)
            except (ConnectionError, http.client.IncompleteRead):
                continue
        assert answer.status < 500 or not box.path(f"ran{spare}").exists(), answer.body
    assert box.sh("echo ok") == "ok\n"


@pytest.mark.static_only
@pytest.mark.parametrize("spare_kb", [0, 64, 256, 1024])
def test_with_next_to_no_memory_the_server_lives_and_loses_nothing(server, work, spare_kb):
    with spare_memory(server.pid, spare_kb << 10):
        for step in work.STEPS:
            try:
                refusal = work.attempt(step)
            except (ConnectionError, http.client.IncompleteRead):
                # Even a refusal takes memory. An unanswered write may have happened, but not in part.
                assert server.exit_status is None, step
            else:
                assert not refusal or refusal.status == 503, (step, refusal)
    work.assert_healthy()


FILL = {
    "blocks": "cat /dev/zero > {0}/ballast/all || true",
    "inodes": "cd {0}/ballast; seq 1000 | xargs touch || true",
}


def start_on_small_disk(start_server, machine, mode):
    """Gives the server, and the directory where all that it stores has a disk of its own."""
    disk = machine.homes if mode == "pool" else machine.work
    setup = f"mkdir -p {disk}; mount -n -t tmpfs -o size=16m,nr_inodes=500,mode=755 tmpfs {disk}"
    server = start_server(mode, setup=setup)
    machine.sh(f"mkdir {disk}/ballast")
    return server, disk


@MOUNTS
@pytest.mark.parametrize("lacking", FILL)
def test_every_route_on_a_full_disk(start_server, machine, mode, lacking):
    server, disk = start_on_small_disk(start_server, machine, mode)
    with Workload(server.box()) as work:
        work.box.write("unwanted/file", b"x")
        machine.sh(FILL[lacking].format(disk))
        refusals = work.refusals()
        assert {"unpack", "write_new", "write_range"} <= set(refusals)
        assert not {*work.COMMANDS, "read", "list", "proxy"} - {"unpack"} & set(refusals)
        assert unclear(refusals, 507, "") == {}
        work.box.files("delete", "unwanted", recursive=1).ok()
        machine.sh(f"rm -r {disk}/ballast")
        work.assert_healthy()


@MOUNTS
def test_a_refused_upload_has_given_its_room_back(start_server, machine, mode):
    server, disk = start_on_small_disk(start_server, machine, mode)
    box = server.box()
    with slow_calls(server, "close", 0.05):
        box.files("write", "large", bytes(17 * MIB)).error(507)
        room = os.statvfs(machine.path(disk))
    assert room.f_bavail * room.f_frsize > 15 * MIB


@MOUNTS
@pytest.mark.parametrize("view", ["shared", "private"])
def test_a_create_at_every_shortage_of_inodes_is_whole_or_leaves_nothing(start_server, machine, view):
    server, disk = start_on_small_disk(start_server, machine, "pool")
    machine.sh(FILL["inodes"].format(disk))
    for freed in range(1, 60):
        answer = create(server, view=view, count=2)
        if answer.status == 200:
            break
        assert "No space left" in answer.error(507)
        assert (listed(server), homes(machine)) == ([], set())
        machine.path(f"{disk}/ballast/{freed}").unlink()
    assert freed > 2
    for box in map(server.attach, answer.ok()["sandboxes"]):
        assert box.sh("id -u") == f"{box.uid}\n"
        delete(box)
    assert homes(machine) == set()


def refusal_of(backend, action, request):
    try:
        backend.call(action, request)
    except GrantRefusedError as refusal:
        return refusal
    return None


def test_grant_mode_at_every_shortage_of_descriptors(start_server):
    backend = Backend(start_server("grant"))
    backend.sh("true")
    base, refusals = backend.base_name, {}
    for spare in range(1, 16):  # The first is for the connection.
        wait_until(lambda: backend.temporary_directories() == [], "the last run's directory to go")
        with spare_descriptors(backend.server.pid, spare):
            refusals[spare] = refusal_of(backend, "exec", shell(f"{IS_CONFINED} || touch {base}/unconfined"))
    assert refusals[1] and not refusals[15]
    assert not (backend.base / "unconfined").exists()
    assert all(r.status == 503 and "Too many open files" in r.message for r in refusals.values() if r)
    assert backend.sh("echo ok") == "ok\n"


@MOUNTS
@pytest.mark.parametrize("lacking", FILL)
def test_grant_mode_on_a_full_disk(start_server, machine, lacking):
    server, disk = start_on_small_disk(start_server, machine, "grant")
    backend = Backend(server)
    backend.call("write", {"path": "kept", "content_b64": "b2xk"})
    machine.sh(FILL[lacking].format(disk))
    assert (
        "No space left" in refusal_of(backend, "write", {"path": "kept", "content_b64": "A" * 9000}).message
    )
    assert (backend.base / "kept").read_bytes() == b"old"
    if lacking == "inodes":
        assert "No space left" in refusal_of(backend, "exec", shell("true")).message
    machine.sh(f"rm -r {disk}/ballast")
    assert backend.sh("echo ok") == "ok\n"
