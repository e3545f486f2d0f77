"""Clients that stall, and then vanish, at each stage of each route that streams."""

import contextlib
import json
import select
import socket
import struct
import threading

import pytest
from grant.backend import SLEEPER, Backend, shell
from grant_client import ROUTES
from support import MIB, wait_until
from support.server import is_sanitized
from support.steps import metrics
from support.web import listen

from .workload import tar_of, wait_for_descriptors

COPIES = 5  # More than there are worker threads.
FLOOD_PORT, DEAF_PORT = 8001, 8002
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket"}
ENDLESS = {"Content-Length": 1 << 32}
CHUNKED = {"Transfer-Encoding": "chunked"}


def command(cmd, **fields):
    body = json.dumps({"cmd": cmd, **fields}).encode()
    return "POST", "/exec", {}, {"Content-Length": len(body)}, body


# Method, path, query, headers, and the body or its start. No request here can come to an end by itself.
REQUESTS = {
    "exec, loud": command("exec yes"),
    "exec, silent": command("setsid sleep 301 & exec sleep 302"),
    "exec, terminal": command("exec yes", pty={}),
    "exec, one answer": command("exec sleep 301", stream=False),
    "output": ("GET", "/processes/resident/output", {"follow": 1}, {}, b""),
    "wait": ("GET", "/processes/resident", {"wait": 3600}, {}, b""),
    "stdin": ("POST", "/processes/resident/stdin", {}, ENDLESS, b"input"),
    "port": ("GET", "/ports/9", {"wait": 3600}, {}, b""),
    "read": ("GET", "/files/read", {"path": "large/sparse"}, {}, b""),
    "write": ("PUT", "/files/write", {"path": "tree/kept"}, ENDLESS, bytes(MIB)),
    "write, chunked": ("PUT", "/files/write", {"path": "tree/kept"}, CHUNKED, b"4\r\nhalf\r\n4\r\nha"),
    "write, range": ("PUT", "/files/write", {"path": "ranged", "offset": 0}, ENDLESS, bytes(MIB)),
    "pack": ("GET", "/files/archive", {"path": "large"}, {}, b""),
    "unpack": ("PUT", "/files/archive", {"path": "cut"}, ENDLESS, tar_of("member", bytes(MIB))[: MIB // 2]),
    "proxy, loud": ("GET", f"/proxy/{FLOOD_PORT}/", {}, {}, b""),
    "proxy, silent": ("GET", f"/proxy/{DEAF_PORT}/", {}, {}, b""),
    "proxy, upload": ("POST", f"/proxy/{DEAF_PORT}/", {}, ENDLESS, b"body"),
    "proxy, tunnel": ("GET", f"/proxy/{FLOOD_PORT}/", {}, UPGRADE, b""),
}
ANSWERED = {
    "exec, loud",
    "exec, silent",
    "exec, terminal",
    "output",
    "read",
    "pack",
    "proxy, loud",
    "proxy, tunnel",
}
UNREAD = {"stdin", "proxy, upload"}


def flood(peer):
    with peer, contextlib.suppress(OSError):
        upgrade = b"websocket" in peer.recv(MIB)
        switch = b"101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket"
        peer.sendall(b"HTTP/1.1 %s\r\n\r\n" % (switch if upgrade else b"200 OK"))
        while True:
            peer.sendall(bytes(1 << 16))


@pytest.fixture
def backends(box):
    """One that sends without end, and one that never even accepts."""

    def accept(listener):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=flood, args=(listener.accept()[0],), daemon=True).start()

    with listen(box, FLOOD_PORT) as loud, listen(box, DEAF_PORT):
        threading.Thread(target=accept, args=(loud,), daemon=True).start()
        yield
        loud.shutdown(socket.SHUT_RDWR)


def send_until_blocked(connection):
    writable = select.poll()
    writable.register(connection.socket, select.POLLOUT)
    while writable.poll(50):
        connection.socket.send(bytes(1 << 16))


def vanish(connection, *, reset):
    if reset:
        connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def commands(server):
    return [process.command for process in server.processes() if not process.name.startswith("sbx-")]


def stages(head, body):
    """What has been sent by then: nothing, half the head, the head, half the body, all there is."""
    return sorted({b"", head[: len(head) // 2], head, head + body[: len(body) // 2], head + body})


@pytest.mark.parametrize("route", REQUESTS)
def test_stalled_clients_hold_nobody_up_and_vanished_ones_leave_nothing(server, box, work, backends, route):
    box.write("large/sparse", b"", offset=0, truncate_to=1 << 32)
    box.spawn("head -c 1M /dev/zero; exec sleep 300", id="resident", keep_stdin=True)
    wait_until(lambda: commands(server) == ["sleep 300"], "the resident")
    assert metrics(server)["sbx_commands_running"] == 1
    descriptors, memory_kb = server.descriptors(), server.rss_kb()

    method, path, params, headers, body = REQUESTS[route]
    sent = stages(box.head_bytes(method, path, params=params, headers=headers), body)
    stalled = [box.raw().send(data) for data in sent for _ in range(COPIES)]
    if route in ANSWERED:
        for connection in stalled[-COPIES:]:
            assert connection.answer(head_only=True).status == (101 if route == "proxy, tunnel" else 200)
    if route in UNREAD:
        # Only one that will be reset: a FIN would wait behind the unread bytes, out of the server's sight.
        send_until_blocked(stalled[-1])
    for step in ("run", "read", "list", "proxy"):
        assert work.attempt(step) is None
    assert is_sanitized() or server.rss_kb("VmHWM") < memory_kb + 24 * 1024

    for number, connection in enumerate(reversed(stalled)):
        vanish(connection, reset=number % 2 == 0)
    wait_until(lambda: metrics(server)["sbx_connections"] <= 2, "the connections to be dropped")
    box.close()  # With it goes its connection to the backend.
    wait_for_descriptors(server, descriptors)
    wait_until(lambda: commands(server) == ["sleep 300"], "the clients' processes to end")
    assert box.get("/processes/resident").ok()["running"]
    work.assert_intact()


@pytest.mark.parametrize("action", ["exec", "stream"])
@pytest.mark.parametrize("script", ["exec yes", SLEEPER], ids=["loud", "silent"])
def test_grant_clients_that_vanish_give_back_their_slots(start_server, action, script):
    server = start_server("grant", env={"SANDBOX_MAX_CONCURRENT": 3, "SANDBOX_MAX_TIMEOUT_MS": 600_000})
    backend, request = Backend(server), shell(script)
    backend.sh("true")
    descriptors, body = server.descriptors(), json.dumps(request).encode()
    headers = {"Authorization": f"Bearer {backend.grant(action, request)}", "Content-Length": len(body)}
    sent = stages(server.client.head_bytes("POST", ROUTES[action], headers=headers), body)
    stalled = [server.client.raw().send(data) for data in sent for _ in range(2)]
    wait_until(lambda: backend.metrics()["sandbox_concurrent"] == 2, "the two whole requests to run")
    assert backend.sh("echo ok") == "ok\n"

    for number, connection in enumerate(stalled):
        vanish(connection, reset=number % 2 == 0)
    wait_until(lambda: backend.metrics()["sandbox_concurrent"] == 0, "the slots to be free")
    server.client.close()
    wait_for_descriptors(server, descriptors)
    wait_until(lambda: commands(server) == [], "the runs to end")
    wait_until(lambda: backend.temporary_directories() == [], "their directories to go")


def test_a_grant_client_that_stops_reading_keeps_no_slot_and_can_read_on(start_server):
    env = {"SANDBOX_MAX_CONCURRENT": 1, "SANDBOX_MAX_OUTPUT_BYTES": 1 << 30}
    backend = Backend(start_server("grant", env=env))
    with backend.holding("exec yes", timeout_ms=1500) as events:
        wait_until(lambda: backend.metrics()["sandbox_concurrent"] == 0, "the slot to be free")
        assert backend.temporary_directories() == [] and backend.sh("echo ok") == "ok\n"
        *output, (last, result) = events
    assert (last, result["timeout"]) == ("done", True)
    assert set(b"".join(data for _, data in output)) == set(b"y\n")
