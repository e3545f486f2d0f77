"""Idle sandboxes are evicted, and an empty host exits."""

import contextlib
import http.client
import time

import pytest
from support import wait_until
from support.pool import assert_empty, delete, homes, listed


def wait_for_eviction(box, meanwhile=lambda: None):
    def evicted():
        meanwhile()
        return box.id not in homes(box.server.machine)

    wait_until(evicted, "the eviction")


def let_a_longer_timeout_pass(server, meanwhile=lambda: None):
    wait_for_eviction(server.box(idle_timeout_secs=3), meanwhile)


def test_a_sandbox_is_evicted_whatever_its_neighbours_do(server):
    busy, never, zero = server.box(), server.box(), server.box(idle_timeout_secs=0)
    busy.spawn("sleep 600")
    box = server.box(idle_timeout_secs=2)
    last_activity = time.monotonic()
    box.sh("touch file")

    def other_traffic():
        busy.get("/processes").ok()
        listed(server)
        server.client.with_token(box.token).get("/health").ok()
        box.get("/processes", headers={"X-Sandbox-Token": "wrong"}).error(403)

    wait_for_eviction(box, other_traffic)
    assert time.monotonic() - last_activity >= 2
    box.exec("true").error(403)
    assert set(listed(server)) == {busy.id, never.id, zero.id}


def test_requests_and_processes_keep_a_sandbox_until_they_end(server):
    def box():
        return server.box(idle_timeout_secs=2)

    until_told = "until [ -e stop ]; do sleep 0.1; done"
    (silent := box()).spawn(until_told)
    (detached := box()).sh(f"nohup setsid sh -c '{until_told}' >/dev/null 2>&1 &")
    uploading, polled = box(), box()
    with uploading.raw() as upload:
        upload.send(uploading.head_bytes("PUT", "/files/write?path=file", headers={"Content-Length": 1}))
        let_a_longer_timeout_pass(server, lambda: polled.get("/processes").ok())
        assert set(listed(server)) == {silent.id, detached.id, uploading.id, polled.id}
        upload.send(b"x").answer().ok()
    for running in (silent, detached):
        running.path("stop").touch()
    wait_until(lambda: not homes(server.machine), "all four to be evicted")
    assert_empty(server)


def test_the_timeout_starts_when_the_last_process_ends(server):
    box = server.box(idle_timeout_secs=1)
    began = time.monotonic()
    box.sh("sleep 1.5 >/dev/null 2>&1 &")
    wait_for_eviction(box)
    assert time.monotonic() - began >= 2.5


def test_an_empty_host_exits_although_it_is_probed(start_server):
    began = time.monotonic()
    server = start_server("pool", env={"SBX_IDLE_TIMEOUT": 1})

    def exited():
        with contextlib.suppress(OSError, http.client.HTTPException):
            server.client.get("/health")
            server.client.get("/metrics")
        return server.exit_status is not None

    wait_until(exited, "the exit")
    assert server.exit_status == 0
    assert time.monotonic() - began >= 1


@pytest.mark.parametrize("ending", ["deleted", "evicted"])
def test_a_host_stays_while_it_has_a_sandbox(start_server, ending):
    server = start_server("pool", env={"SBX_IDLE_TIMEOUT": 2})
    box = server.box() if ending == "deleted" else None
    let_a_longer_timeout_pass(server)
    assert server.exit_status is None
    if box:
        delete(box)
    assert server.wait() == 0
    assert homes(server.machine) == set()
