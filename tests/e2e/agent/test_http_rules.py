"""What RFC 9110 and 9112 ask of a server and of a proxy."""

import time
from email.utils import format_datetime, parsedate_to_datetime

import pytest
from support.web import PORT, HttpBackend, listen
from support.wire import MODES, Caller, ask, json_request, send

SCRIPT = f"/proxy/{PORT}/script"
FINAL = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
HINTS = b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n"

every_mode = pytest.mark.parametrize("mode", MODES)


@pytest.fixture
def backend(box):
    with HttpBackend(listen(box)) as running:
        yield running


def assert_dated_now(answer):
    (text,) = answer.headers.get_all("Date") or [None]
    assert text, f"the {answer.status} has no Date"
    date = parsedate_to_datetime(text)
    assert format_datetime(date, usegmt=True) == text
    assert abs(date.timestamp() - time.time()) < 30


@every_mode
def test_http_1_1_needs_exactly_one_host(server, mode):
    def status(version, hosts):
        path = "/healthz" if mode == "grant" else "/health"
        fields = "".join(f"Host: {host}\r\n" for host in hosts)
        return ask(server.client, f"GET {path} HTTP/{version}\r\n{fields}\r\n").status

    assert [status("1.1", ["localhost"]), status("1.0", ["localhost"]), status("1.0", [])] == [200] * 3
    assert [status("1.1", hosts) for hosts in ([], ["localhost"] * 2, ["localhost", "other"])] == [400] * 3


@every_mode
@pytest.mark.parametrize("line", ["GET / ", "GET /"])
def test_a_request_line_with_no_version_is_refused_at_once(server, line):
    with send(server.client, f"{line}\r\n\r\n") as connection:
        assert connection.answer().status == 400
        assert connection.at_eof()


@every_mode
def test_every_answer_has_a_date(server, mode):
    caller = Caller(server)
    caller.write("file", b"text")
    if mode == "grant":
        streamed = caller.grant_request("stream", {"argv": ["true"]})
    else:
        streamed = json_request(caller.client, "/exec", {"cmd": "true"})
    for request, status in (
        (caller.health_request, 200),
        (caller.file_request("read", "file"), 200),
        (streamed, 200),
        (caller.file_request("read", "missing"), 404),
        ("hello\r\n\r\n", 400),
    ):
        answer = caller.ask(request)
        assert answer.status == status
        assert_dated_now(answer)


def test_the_date_moves_on(server):
    first = server.client.get("/health")
    assert_dated_now(first)
    time.sleep(1.1)
    assert server.client.get("/health").headers["Date"] != first.headers["Date"]


def test_a_proxied_answer_keeps_its_date_or_gets_one(box, backend):
    date = "Sun, 06 Nov 1994 08:49:37 GMT"
    backend.send(f"HTTP/1.1 204 No Content\r\ndate: {date}\r\n\r\n".encode(), None)
    assert ask(box, box.head_bytes("GET", SCRIPT)).headers.get_all("Date") == [date]
    backend.send(FINAL, None)
    assert_dated_now(ask(box, box.head_bytes("GET", SCRIPT)))


def test_a_requests_hop_by_hop_headers_are_not_forwarded(box, backend):
    named = {"Connection": "keep-alive, x-one ,X-TWO", "connection": "X-Three"}
    private = {"Proxy-Authorization": "Basic YTpi", "X-One": 1, "X-Two": 2, "X-Three": 3}
    head = box.head_bytes("GET", f"/proxy/{PORT}/x", headers=named | private | {"X-Kept": "yes"})
    seen = ask(box, head).ok()["headers"]
    assert seen["x-kept"] == "yes"
    assert [name for name in private if name.lower() in seen] == []


def test_an_answers_hop_by_hop_headers_are_not_forwarded(box, backend):
    private = ["Proxy-Authorization", "X-One", "X-Two", "X-Three"]
    lines = ["HTTP/1.1 200 OK", "Connection: x-one ,X-TWO", "Connection: X-Three", "Content-Length: 2"]
    lines += [f"{name}: yes" for name in (*private, "X-Kept")]
    backend.send("\r\n".join([*lines, "", "ok"]).encode(), None)
    answer = box.get(SCRIPT)
    assert (answer.status, answer.body, answer.headers["X-Kept"]) == (200, b"ok", "yes")
    assert [name for name in private if name in answer.headers] == []


def test_naming_the_length_in_connection_does_not_unframe_a_body(box, backend):
    headers = {"Connection": "Content-Length", "Content-Length": 4}
    head = box.head_bytes("POST", f"/proxy/{PORT}/sink", headers=headers)
    assert ask(box, head + b"body").status == 204
    assert b"".join(backend.seen) == b"body"


def test_early_hints_arrive_before_the_final_answer_exists(box, backend):
    with send(box, box.head_bytes("GET", SCRIPT)) as connection:
        for _ in range(2):
            backend.send(HINTS)
            hints = connection.answer()
            assert (hints.status, hints.headers["Link"]) == (103, "</a.css>; rel=preload")
        backend.send(FINAL, None)
        final = connection.answer()
        assert (final.status, final.body, final.headers["Link"]) == (200, b"ok", None)
        assert connection.send(box.head_bytes("GET", "/processes")).answer().ok() == []


def test_an_http_1_0_client_gets_no_early_hints(box, backend):
    backend.send(HINTS, FINAL, None)
    answer = ask(box, box.head_bytes("GET", SCRIPT, version="1.0"))
    assert (answer.status, answer.body) == (200, b"ok")


@pytest.mark.parametrize("line", [b"HTTP/1.1 200 ", b"HTTP/1.1 200"], ids=["space", "no space"])
def test_a_backend_needs_no_reason_phrase(box, backend, line):
    backend.send(line + b"\r\nContent-Length: 2\r\n\r\nok", None)
    answer = box.get(SCRIPT)
    assert (answer.status, answer.body) == (200, b"ok")
