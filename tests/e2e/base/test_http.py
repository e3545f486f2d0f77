"""Routing, JSON bodies, framing and limits."""

import contextlib
import json
import random
import socket
import subprocess
import time

import pytest
from support import MIB, wait_until
from support.client import Result
from support.steps import begin_upload


def test_unknown_routes_and_wrong_methods(box):
    for path in ("/nothing", "/exec/more", "/files", "/files/nothing", "/execute"):
        assert box.post(path, json={"cmd": "true"}).error(404), path
    for method, path in (("GET", "/exec"), ("PUT", "/processes"), ("POST", "/files/read?path=f")):
        assert box.request(method, path).error(405), path
    assert box.server.client.post("/health").error(405)


def test_routes_of_another_mode_are_unknown(server):
    foreign = "/v1/sandboxes" if server.mode == "dedicated" else "/v1/exec"
    for path in (foreign, "/v1/exec/stream", "/v1/file/read"):
        assert server.client.post(path, json={}).error(404), path


def test_json_is_compact_with_sorted_keys(box):
    box.write("d/f", b"x")
    started = box.post("/processes", json={"cmd": ["true"]})
    assert started.json()["tag"] is None
    answers = [box.server.client.get("/health"), box.get("/processes"), box.get("/nothing"), started]
    answers += [box.files("list", "d"), box.files("stat", "d"), box.files("write", "g", b"")]
    for text in [a.body for a in answers] + box.exec("echo x; echo y >&2").body.splitlines():
        assert text.decode() == json.dumps(json.loads(text), sort_keys=True, separators=(",", ":"))


@pytest.mark.parametrize("route", ["/exec", "/processes"])
def test_a_bad_field_is_named(box, route):
    bad_fields = [
        *[("cmd", value) for value in (None, 5, [], ["echo", 1], {"a": "b"}, "a\0b", ["a\0b"])],
        *[("shell", value) for value in ("", 1, False)],
        *[("env", value) for value in (["A=b"], "A=b", {"A": []}, {"A=B": "c"}, {"": "c"}, {"A": "\0"})],
        *[("timeout", value) for value in ("5", True, -1, -0.001)],
        ("cwd", 5),
        ("stdin", ["x"]),
        ("background", "true"),
        ("tag", 5),
        ("timeuot", 5),
    ]
    for name, value in bad_fields:
        assert name in box.post(route, json={"cmd": "touch ran", name: value}).error(400), (name, value)
    assert "shell" in box.post(route, json={"cmd": ["true"], "shell": True}).error(400)
    assert not box.path("ran").exists()


def test_malformed_json_is_a_400(box):
    for body in (b"{", b'{"cmd":"true"} x', b'{"cmd":"true",}', b'{"cmd":"\xff"}', b"cmd=true", b"[]", b"5"):
        assert "json" in box.post("/exec", body=body).error(400).lower(), body
    assert box.post("/exec").error(400)


def test_null_means_absent(box):
    absent = dict.fromkeys(["shell", "env", "cwd", "timeout", "stdin", "background", "tag"])
    assert box.sh("echo ok", **absent) == "ok\n"


def test_bom_line_ends_and_content_type_change_nothing(box):
    clean = b'{\n  "cmd": "echo ok"\n}\n'
    for body in (clean, b"\xef\xbb\xbf" + clean, clean.replace(b"\n", b"\r\n")):
        for kind in (None, "application/json", "text/plain", "application/x-www-form-urlencoded"):
            assert (
                Result(box.post("/exec", body=body, headers={"Content-Type": kind}).events()).stdout == "ok\n"
            )


def test_query_booleans(box):
    for index, word in enumerate(["1", "true", "True", "TRUE"]):
        assert box.files("write", f"yes{index}/f", b"", mkdir=word).status == 200
    for word in ("0", "false", "False", "FALSE"):
        assert box.files("write", "no/f", b"", mkdir=word).error(404)
    for word in ("yes", "2"):
        assert "mkdir" in box.files("write", "f", b"", mkdir=word).error(400)


def test_json_depth_is_limited_to_64(box):
    def nested(depth):
        return box.post("/exec", body='{"cmd":"true","tag":' + "[" * (depth - 1) + "]" * (depth - 1) + "}")

    assert "tag" in nested(64).error(400)
    for depth in (66, 500_000):
        assert "64" in nested(depth).error(400)


def padded(fields, size):
    return json.dumps(fields).encode().ljust(size)


def test_exec_json_is_limited_to_64_mib(box):
    assert Result(box.post("/exec", body=padded({"cmd": "echo ok"}, 64 * MIB)).events()).stdout == "ok\n"
    assert box.post("/exec", body=padded({"cmd": "echo ok"}, 64 * MIB + 1)).error(413)


@pytest.mark.parametrize("chunked", [False, True])
def test_other_json_is_limited_to_1_mib(box, chunked):
    path = f"/processes/{box.spawn('sleep 60')['id']}/signal"
    for size, status in ((MIB, 200), (MIB + 1, 413), (8 * MIB, 413)):
        body = padded({"signal": "CONT"}, size)
        assert box.post(path, body=iter([body]) if chunked else body).status == status


def test_a_head_is_limited_to_64_kib(box):
    assert box.get("/processes", headers={"X-Pad": "x" * 63_000}).status == 200
    assert box.get("/processes", headers={"X-Pad": "x" * 66_000}).error(431)
    assert box.get("/processes", headers={f"X-Pad-{i}": "x" * 10_000 for i in range(90)}).error(431)
    assert box.get("/processes?" + "x" * 66_000).error(431)


def test_chunked_bodies_with_extensions_and_trailers(box):
    assert Result(box.post("/exec", body=iter([b'{"cmd":', b'"echo ok"}'])).events()).stdout == "ok\n"
    with box.raw() as connection:
        connection.send(
            box.head_bytes("PUT", "/files/write?path=f", headers={"Transfer-Encoding": "chunked"})
        )
        connection.send("3;note=1\r\nabc\r\nA\r\n0123456789\r\n0\r\nX-Trailer: 1\r\n\r\n")
        assert connection.answer().ok()["size"] == 13
        assert connection.send(box.head_bytes("GET", "/files/read?path=f")).answer().body == b"abc0123456789"


def test_expect_continue_is_answered_before_the_body(box):
    with begin_upload(box, "f", 4) as connection:
        assert connection.send("data").answer().ok()["size"] == 4


def test_head_gives_the_headers_of_get_and_no_body(box):
    box.write("f", b"12345")
    with box.raw() as connection:
        for path in ("/files/read?path=f", "/files/stat?path=f", "/files/stat?path=missing"):
            head = connection.send(box.head_bytes("HEAD", path)).answer(head_only=True)
            full = connection.send(box.head_bytes("GET", path)).answer()
            assert (head.status, head.headers["Content-Length"]) == (full.status, str(len(full.body)))


def test_http_1_0_gets_an_unchunked_stream_and_a_close(box):
    body = '{"cmd":"echo ok"}'
    with box.raw() as connection:
        connection.send(box.head_bytes("POST", "/exec", headers={"Content-Length": len(body)}, version="1.0"))
        answer = connection.send(body).answer()
        assert "Transfer-Encoding" not in answer.headers
        assert Result(answer.events()).stdout == "ok\n"
        assert connection.at_eof()


def test_connection_close_is_honoured(box):
    with box.raw() as connection:
        connection.send(box.head_bytes("GET", "/processes", headers={"Connection": "close"}))
        assert connection.answer().ok() == []
        assert connection.at_eof()


@pytest.mark.parametrize("piece", [1, MIB], ids=["bytewise", "at once"])
def test_pipelined_requests_are_answered_in_order(box, piece):
    def request(method, path, body=b""):
        return box.head_bytes(method, path, headers={"Content-Length": len(body)}) + body

    wire = request("PUT", "/files/write?path=f", b"first")
    wire += request("POST", "/exec", b'{"cmd":"sleep 0.1; cat f; printf second > f"}')
    wire += request("GET", "/files/read?path=f")
    with box.raw() as connection:
        for start in range(0, len(wire), piece):
            connection.send(wire[start : start + piece])
        assert connection.answer().ok()["size"] == 5
        assert Result(connection.answer().events()).stdout == "first"
        assert connection.answer().body == b"second"


def test_an_unread_body_is_never_taken_for_a_request(box):
    inner = box.head_bytes("POST", "/files/mkdir?path=made")
    for path in ("/nothing", "/files/mkdir?path=other"):
        with box.raw() as connection:
            connection.send(box.head_bytes("POST", path, headers={"Content-Length": len(inner)}) + inner)
            connection.answer()
            connection.socket.shutdown(socket.SHUT_WR)
            assert connection.at_eof()
    assert box.path("other").exists() and not box.path("made").exists()


def test_ambiguous_framing_is_a_400_and_a_close(box):
    box.write("f", b"old")
    head = box.head_bytes("PUT", "/files/write?path=f")[:-2].decode()
    for framing in (
        "Content-Length: abc",
        "Content-Length: -5",
        "Content-Length: +5",
        "Content-Length: ",
        "Content-Length: 99999999999999999999999",
        "Content-Length: 5, 6",
        "Content-Length: 5\r\nContent-Length: 6",
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 5",
        "Transfer-Encoding: gzip",
        "Transfer-Encoding: chunked\r\n\r\nzz",
    ):
        with box.raw() as connection:
            assert connection.send(f"{head}{framing}\r\n\r\n0\r\n\r\n").answer().status == 400, framing
            assert connection.at_eof(), framing
        assert box.read("f") == b"old", framing


def test_what_is_not_http_is_a_400(server):
    for wire in (b"hello\r\n\r\n", b"\x16\x03\x01\x02\x00\r\n\r\n", b"GET /health HTTP/1.1\r\nBad\r\n\r\n"):
        with server.client.raw() as connection:
            assert connection.send(wire).answer().error(400), wire
    assert server.client.get("/health").status == 200


def test_curl_works_as_people_type_it(box, tmp_path):
    def curl(path, *arguments, **options):
        # With this, a server that ignored `Expect` would run into the test's time limit.
        argv = ["curl", "-fsS", "--noproxy", "*", "--expect100-timeout", "100", *arguments, box.url + path]
        argv += ["-H", f"X-Sandbox-Token: {box.token}"]
        return subprocess.run(argv, capture_output=True, check=True, timeout=30, **options).stdout

    data = random.Random(1).randbytes(3 * MIB)
    (tmp_path / "big").write_bytes(data)
    curl("/files/write?path=a", "-T", tmp_path / "big")
    curl("/files/write?path=b", "-T", "-", input=data)
    assert curl("/files/read?path=a") == curl("/files/read?path=b") == data
    assert b'{"data":"hi\\n","event":"stdout"}\n' in curl("/exec", "-d", '{"cmd":"echo hi"}')


def test_connections_past_the_limit_get_a_503(start_server, mode):
    client = start_server(mode, env={"SBX_MAX_CONNECTIONS": 3}).client
    request = client.head_bytes("GET", "/health")
    held = [client.raw() for _ in range(3)]
    assert [connection.send(request).answer().status for connection in held] == [200] * 3
    with client.raw() as extra:
        assert extra.send(request).answer().error(503)
        assert extra.at_eof()
    held.pop().close()
    wait_until(lambda: client.get("/health").status == 200, "the freed place")


@pytest.mark.parametrize("limit", [64, 65])
def test_running_out_of_descriptors_neither_spins_nor_lasts(start_server, mode, limit):
    server = start_server(mode, nofile=limit)
    box = server.box()
    baseline = server.descriptors()
    with contextlib.ExitStack() as connections:
        for _ in range(100):
            connections.enter_context(server.client.raw())
        wait_until(lambda: server.descriptors() > baseline + 10, "the connections to be accepted")
        before = server.cpu_seconds()
        time.sleep(0.6)  # The span over which CPU use is measured.
        assert server.cpu_seconds() - before < 0.1
    wait_until(lambda: box.get("/processes").status == 200 and server.descriptors() <= baseline + 1)
    assert box.sh("echo ok") == "ok\n"
