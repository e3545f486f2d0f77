"""The port proxy: HTTP, server-sent events and WebSocket."""

import hashlib
import http.client
import json
import random

import pytest
from support import MIB, wait_until
from support.marks import needs
from support.web import PORT, HttpBackend, listen, websocket_backend
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

BASE = f"/proxy/{PORT}"
CHUNKED = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture
def backend(box):
    with HttpBackend(listen(box)) as running:
        yield running


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def test_any_method_passes_with_its_headers_but_no_credential(box, backend):
    headers = {"Authorization": "Bearer hf_private", "Cookie": "a=b", "X-Custom": "kept"}
    for method in ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND", "CUSTOM"):
        seen = box.request(method, f"{BASE}/x", headers=headers).ok()
        assert (seen["method"], seen["headers"]["cookie"], seen["headers"]["x-custom"]) == (
            method,
            "a=b",
            "kept",
        )
        assert not {"authorization", "x-sandbox-token"} & seen["headers"].keys()


def test_repeated_credentials_are_all_removed(box, backend):
    extra = {"x-sandbox-token": box.token, "Authorization": "Bearer a", "AUTHORIZATION": "Bearer b"}
    with box.raw() as connection:
        seen = connection.send(box.head_bytes("GET", f"{BASE}/x", headers=extra)).answer().ok()
    assert not {"authorization", "x-sandbox-token"} & seen["headers"].keys()


def test_targets_pass_byte_for_byte_on_one_connection(box, backend):
    same = ["/", "/docs/", "/%40a/c%2Fd?q=%2B", "/a//b/../c?x=1+2&x=%zz&", "/a?", "/%00%ff"]
    with box.raw() as connection:
        for rest, target in [*zip(same, same, strict=True), ("", "/"), ("?q=1", "/?q=1")]:
            seen = connection.send(box.head_bytes("GET", BASE + rest)).answer().ok()
            assert (seen["target"], "x-sandbox-token" in seen["headers"]) == (target, False)


@pytest.mark.parametrize("upgrade", [{}, {"Connection": "Upgrade", "Upgrade": "websocket"}])
def test_later_requests_are_still_authenticated_and_routed(box, backend, upgrade):
    # The backend declines the upgrade, so no tunnel may open.
    wire = box.head_bytes("GET", f"{BASE}/first", headers=upgrade) + box.head_bytes("GET", "/processes")
    with box.raw() as connection:
        connection.send(wire + box.with_token(None).head_bytes("GET", f"{BASE}/second"))
        assert connection.answer().ok()["target"] == "/first"
        assert connection.answer().ok() == []
        assert connection.answer().error(403)
    assert len(backend.seen) == 1


def test_request_bodies_arrive_whole(box, backend):
    data = random.Random(5).randbytes(5 * MIB)
    for body in (data, iter([data[:7], data[7:]])):
        assert box.post(f"{BASE}/x", body=body).ok()["sha256"] == hashlib.sha256(data).hexdigest()


def test_expect_continue_passes(box, backend):
    headers = {"Content-Length": 2, "Expect": "100-continue"}
    with box.raw() as connection:
        assert connection.send(box.head_bytes("POST", f"{BASE}/x", headers=headers)).answer().status == 100
        connection.send("hi")
        while (answer := connection.answer()).status == 100:
            pass
        assert answer.ok()["sha256"] == hashlib.sha256(b"hi").hexdigest()


@pytest.mark.parametrize("chunked", [False, True])
def test_a_request_body_is_not_buffered(box, backend, chunked):
    framing = {"Transfer-Encoding": "chunked"} if chunked else {"Content-Length": 6}
    frame = chunk if chunked else bytes
    with box.raw() as connection:
        connection.send(box.head_bytes("POST", f"{BASE}/sink", headers=framing) + frame(b"one"))
        wait_until(lambda: b"".join(backend.seen) == b"one", "the first piece")
        assert connection.send(frame(b"two") + frame(b"")).answer().status == 204
    assert b"".join(backend.seen) == b"onetwo"


@pytest.mark.parametrize("chunked", [False, True])
def test_events_are_not_buffered(box, backend, chunked):
    frame = chunk if chunked else bytes
    backend.send(CHUNKED if chunked else b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
    with box.stream("GET", f"{BASE}/script") as stream:
        assert stream.headers["Content-Type"] == "text/event-stream"
        for number in range(3):
            event = b"data: %d\n\n" % number
            backend.send(frame(event))
            assert stream.response.read(len(event)) == event
        backend.send(frame(b""), None)
        assert stream.response.read() == b""


def test_status_headers_and_body_come_back_unchanged(box, backend):
    data = random.Random(6).randbytes(5 * MIB)
    head = b"HTTP/1.1 418 Teapot\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: %d\r\n\r\n"
    backend.send(head % len(data), data, None)
    answer = box.get(f"{BASE}/script")
    assert (answer.status, answer.headers.get_all("Set-Cookie")) == (418, ["a=1", "b=2"])
    assert answer.body == data


def test_answers_without_a_body_keep_the_connection_in_step(box, backend):
    with box.raw() as connection:
        head = connection.send(box.head_bytes("HEAD", f"{BASE}/x")).answer(head_only=True)
        assert head.status == 200 and int(head.headers["Content-Length"]) > 0
        assert connection.send(box.head_bytes("POST", f"{BASE}/sink")).answer().status == 204
        assert connection.send(box.head_bytes("GET", f"{BASE}/last")).answer().ok()["target"] == "/last"


@pytest.mark.parametrize(
    "start", [CHUNKED + chunk(b"abc"), b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nabc"]
)
def test_a_cut_answer_does_not_look_complete(box, backend, start):
    backend.send(start, None)
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        box.get(f"{BASE}/script")


def test_a_client_that_leaves_frees_the_backend(box, backend):
    with box.stream("GET", f"{BASE}/hold") as stream:
        assert stream.response.read(1) == b"x"
    wait_until(lambda: backend.seen == ["closed"], "the backend's connection to close")


def test_bad_ports_are_404_and_bad_backends_502(box, backend):
    for port in ("0", "65536", "-1", "http", "80x", "9" * 30):
        assert box.get(f"/proxy/{port}/").error(404), port
    assert "8001" in box.get("/proxy/8001/").error(502)
    for script in ([None], [b"this is not HTTP\r\n\r\n", None]):
        backend.send(*script)
        assert box.get(f"{BASE}/script").error(502)
    assert box.get(f"{BASE}/x").status == 200


def test_dedicated_mode_tries_ipv4_and_then_ipv6(start_server):
    box = start_server().box()
    with HttpBackend(listen(box, address="::1")) as six:
        box.get(f"{BASE}/x").ok()
        box.close()
        with HttpBackend(listen(box)) as four:
            box.get(f"{BASE}/x").ok()
    assert (len(six.seen), len(four.seen)) == (1, 1)


def test_a_websocket_becomes_a_tunnel(box):
    url = box.url.replace("http", "ws", 1) + f"{BASE}/chat?room=%2B"
    credentials = {"X-Sandbox-Token": box.token, "Authorization": "Bearer hf_private"}
    box.get("/processes").ok()
    baseline = box.server.descriptors()
    with websocket_backend(listen(box)):
        with connect(url, additional_headers=credentials, max_size=None, proxy=None) as peer:
            greeting = json.loads(peer.recv(20))
            assert greeting["target"] == "/chat?room=%2B"
            assert not {"authorization", "x-sandbox-token"} & set(greeting["headers"])
            for message in ("é", random.Random(7).randbytes(4 * MIB), *map(str, range(100))):
                peer.send(message)
                assert peer.recv(20) == message
        assert peer.close_code == 1000
        with pytest.raises(InvalidStatus, match="403"), connect(url, proxy=None):
            pass
    wait_until(lambda: box.server.descriptors() <= baseline, "the tunnel's descriptors to close")


def test_bytes_that_come_with_the_upgrade_are_not_lost(box, backend):
    backend.send(
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello", None
    )
    with box.raw() as connection:
        connection.send(
            box.head_bytes("GET", f"{BASE}/script", headers={"Connection": "Upgrade", "Upgrade": "websocket"})
        )
        assert connection.answer().status == 101
        assert connection.reader.read() == b"hello"


@needs("curl")
def test_only_websocket_is_offered(box, backend, machine):
    curl = ["curl", "-sS", "--http2", "-H", f"X-Sandbox-Token: {box.token}", f"{box.url}{BASE}/x"]
    assert (
        not {"upgrade", "connection", "http2-settings"}
        & json.loads(machine.run(curl).stdout)["headers"].keys()
    )
    seen = box.get(f"{BASE}/x", headers={"Connection": "Upgrade", "Upgrade": "h2c, WebSocket"}).ok()
    assert seen["headers"]["upgrade"] == "websocket"


@pytest.mark.parametrize(("offered", "taken"), [("h2c", "h2c"), ("websocket", "h2c"), ("h2c", "websocket")])
def test_only_websocket_is_tunnelled(box, backend, offered, taken):
    backend.send(f"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: {taken}\r\n\r\n".encode(), None)
    box.get(f"{BASE}/script", headers={"Connection": "Upgrade", "Upgrade": offered}).error(502)
    assert box.get("/processes").ok() == []
