"""A client that has shut down its sending side may still be reading, or may have gone."""

import contextlib
import random
import socket
import time

import pytest
from support import MIB, wait_until
from support.steps import metrics
from support.web import PORT, listen
from support.wire import MODES, PROMPTLY, USABLE_MODES, Caller, send


def half_close(connection):
    connection.socket.shutdown(socket.SHUT_WR)
    return connection


@pytest.mark.parametrize("mode", MODES)
def test_a_quick_request_is_answered(server):
    caller = Caller(server)
    caller.write("file", b"text")
    requests = [caller.health_request, caller.file_request("list", ".")]
    requests += [caller.file_request(operation, "file") for operation in ("stat", "read")]
    for request in requests * 10:
        with half_close(caller.send(request)) as connection:
            assert connection.answer().status == 200
            assert connection.at_eof()


@pytest.mark.parametrize("framing", ["length", "chunks"])
def test_a_slow_upload_is_kept(box, framing):
    headers, first, last = {
        "length": ({"Content-Length": 10}, b"hello", b"world"),
        "chunks": ({"Transfer-Encoding": "chunked"}, b"5\r\nhello\r\n", b"5\r\nworld\r\n0\r\n\r\n"),
    }[framing]
    with contextlib.ExitStack() as opened:
        uploads = {name: opened.enter_context(box.raw()) for name in "abcde"}
        for name, connection in uploads.items():
            connection.send(box.head_bytes("PUT", f"/files/write?path={name}", headers=headers) + first)
        time.sleep(1.3)
        for connection in uploads.values():
            connection.send(last)
            half_close(connection)
        for name, connection in uploads.items():
            assert connection.answer().status == 200
            assert box.read(name) == b"helloworld"


def test_a_large_download_arrives_whole_however_slowly_it_is_read(start_server):
    """All modes at once, because of the wait."""
    data = random.Random(8).randbytes(12 * MIB)
    with contextlib.ExitStack() as opened:
        downloads = {}
        for mode in USABLE_MODES:
            caller = Caller(start_server(mode, env={"SANDBOX_MAX_FILE_BYTES": len(data)}))
            caller.write("large", data)
            request = caller.file_request("read", "large")
            downloads[caller] = opened.enter_context(half_close(caller.send(request)))
        time.sleep(3)  # Longer than a request that waits outlives its client.
        for caller, connection in downloads.items():
            is_whole = caller.content(connection.answer()) == data
            assert is_whole, caller.mode


def test_requests_that_wait_end_soon_after_their_clients_close(server, box):
    box.spawn("sleep 300", id="resident")
    baseline = metrics(server)["sbx_connections"]
    paths = ["/processes/resident?wait=3600", "/ports/9?wait=3600", f"/proxy/{PORT}/"]
    with listen(box) as listener, send(box, box.head_bytes("GET", paths[0])) as control:
        listener.settimeout(PROMPTLY)
        leaving = [send(box, box.head_bytes("GET", path)) for path in paths]
        with listener.accept()[0] as backend:
            wait_until(lambda: metrics(server)["sbx_connections"] == baseline + 4, "the requests to arrive")
            for connection in leaving:
                connection.close()
            wait_until(lambda: metrics(server)["sbx_connections"] == baseline + 1, "them to end", PROMPTLY)
            backend.settimeout(PROMPTLY)
            while backend.recv(MIB):
                pass
        box.post("/processes/resident/signal", json={"signal": "KILL"}).ok()
        assert control.answer().ok()["running"] is False
