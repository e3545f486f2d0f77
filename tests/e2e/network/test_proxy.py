"""What the proxy relays: CONNECT tunnels and absolute-form HTTP."""

import hashlib
import json
import queue
import random
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import MIB, wait_until
from support.marks import needs
from support.outside import OTHER_PUBLIC, PRIVATE, PUBLIC
from support.server import is_sanitized
from support.web import websocket_backend
from websockets.sync.client import connect

from .egress import echoes, fetch, pool_kinds, request

DATA = random.Random(15).randbytes(8 * MIB + 17)
DIGEST = hashlib.sha256(DATA).hexdigest()


@pytest.fixture
def proxy(site):
    site.dns.set("one.test", PUBLIC)
    site.dns.set("two.test", OTHER_PUBLIC)
    site.web.seen.clear()
    return site.proxy("one.test", "two.test", "missing.test")


def digest(data):
    return hashlib.sha256(data).hexdigest()


def chunked(data, size=100_003):
    pieces = (data[at : at + size] for at in range(0, len(data), size))
    return b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces) + b"0\r\n\r\n"


@pool_kinds
def test_a_real_client_gets_what_is_allowed(site, kind):
    site.dns.set("one.test", PUBLIC)
    box = site.box("one.test", kind=kind)
    assert [fetch(box, f"http://{host}/") for host in ("one.test", PUBLIC)] == [True, False]


@needs("openssl")
def test_tls_passes_untouched(site, proxy, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=one.test".split()
    subprocess.run([*make, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    def answer(connection):
        with context.wrap_socket(connection, server_side=True) as secured:
            secured.recv(4096)
            secured.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nsecret")

    site.outside.serve(8443, answer)
    proxy.box.write("certificate", certificate.read_bytes())
    assert proxy.box.sh("curl -sS --cacert certificate https://one.test:8443/") == "secret"
    assert "403" in proxy.box.run("curl -sS https://other.test:8443/").stderr


def test_a_tunnel_carries_every_byte_both_ways_at_once(proxy):
    with proxy.greeted("one.test:443") as tunnel, ThreadPoolExecutor(1) as sender:
        sender.submit(tunnel.send, DATA)
        assert digest(tunnel.reader.read(len(DATA))) == DIGEST


def test_bytes_sent_along_with_the_connect_arrive(proxy):
    early = DATA[:50_000]
    with proxy.tunnel("one.test:443", early) as tunnel:
        assert tunnel.reader.readline() == f"{PUBLIC}\n".encode()
        assert tunnel.reader.read(len(early)) == early and echoes(tunnel)


def test_bytes_after_a_refused_connect_go_nowhere(site, proxy):
    with proxy.ask(f"{PRIVATE}:80", b"GET / HTTP/1.1\r\nHost: one.test\r\n\r\n") as connection:
        assert connection.answer().status == 403
        connection.socket.shutdown(socket.SHUT_WR)
        assert b" 200 " not in connection.reader.read()
    assert site.web.seen == []


def test_the_client_can_half_close(site, proxy):
    site.outside.serve(7001, lambda far: far.sendall(digest(far.makefile("rb").read()).encode()))
    with proxy.tunnel("one.test:7001") as tunnel:
        tunnel.send(DATA).socket.shutdown(socket.SHUT_WR)
        assert tunnel.reader.read().decode() == DIGEST
    with proxy.ask("one.test:7001", b"early") as connection:
        connection.socket.shutdown(socket.SHUT_WR)
        assert connection.answer(head_only=True).status == 200
        assert connection.reader.read().decode() == digest(b"early")


def test_the_far_end_can_half_close(site, proxy):
    heard = queue.Queue()

    def speak_then_listen(far):
        far.sendall(b"all from me")
        far.shutdown(socket.SHUT_WR)
        heard.put(far.makefile("rb").read())

    site.outside.serve(7002, speak_then_listen)
    with proxy.tunnel("one.test:7002") as tunnel:
        assert tunnel.reader.read() == b"all from me"
        assert proxy.reach("two.test:443") == OTHER_PUBLIC  # By now the server has acted on the close.
        tunnel.send(b"a late reply")
    assert heard.get(timeout=5) == b"a late reply"


@pytest.mark.parametrize(("way", "port"), [("tunnel", 7003), ("http", 7004)])
def test_a_slow_reader_holds_back_the_sender_and_loses_nothing(site, proxy, way, port):
    rounds, stalled = 8, threading.Event()

    def pour(far):
        far.recv(4096)
        far.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (rounds * len(DATA)))
        far.settimeout(0.1)
        for _ in range(rounds):
            left = memoryview(DATA)
            while left:
                try:
                    left = left[far.send(left) :]
                except TimeoutError:
                    stalled.set()

    site.outside.serve(port, pour)
    before = site.server.rss_kb()
    with proxy.tunnel(f"one.test:{port}") if way == "tunnel" else proxy.dial() as connection:
        connection.send(request(f"http://one.test:{port}/"))
        assert stalled.wait(5)
        assert is_sanitized() or site.server.rss_kb() - before < 4096
        assert proxy.reach("two.test:443") == OTHER_PUBLIC
        assert connection.answer(head_only=True).status == 200
        assert all(connection.reader.read(len(DATA)) == DATA for _ in range(rounds))


@pytest.mark.parametrize("framing", ["length", "chunked"])
def test_an_upload_arrives_whole(proxy, framing):
    headers = {"Content_Length": len(DATA)} if framing == "length" else {"Transfer_Encoding": "chunked"}
    with proxy.dial() as connection:
        connection.send(request("http://one.test/up", "PUT", **headers))
        assert (
            connection.send(DATA if framing == "length" else chunked(DATA)).answer().ok()["sha256"] == DIGEST
        )
        assert connection.send(request("http://one.test/next")).answer().ok()["target"] == "/next"


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
def test_a_download_arrives_whole(site, proxy, framing):
    rest = {
        "length": b"Content-Length: %d\r\n\r\n%s" % (len(DATA), DATA),
        "chunked": b"Transfer-Encoding: chunked\r\n\r\n" + chunked(DATA),
        "close": b"\r\n" + DATA,
    }
    site.web.send(b"HTTP/1.1 200 OK\r\n" + rest[framing], None)
    assert proxy.box.sh("curl -fsS http://one.test/script | sha256sum").split()[0] == DIGEST


@pytest.mark.parametrize(
    "rest", [b"Content-Length: 9\r\n\r\nhalf", b"Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n"]
)
def test_a_download_that_breaks_off_does_not_look_whole(site, proxy, rest):
    site.web.send(b"HTTP/1.1 200 OK\r\n" + rest, None)
    assert proxy.box.run("curl -sS http://one.test/script").exit_code in (18, 56)  # Partial; reset.


def test_an_answer_streams_and_ends_when_the_client_leaves(site, proxy):
    with proxy.dial() as connection:
        assert connection.send(request("http://one.test/hold")).answer(head_only=True).status == 200
        assert connection.chunk() == b"x"
    wait_until(lambda: "closed" in site.web.seen, "the far end to be closed", 5)


def test_an_upload_that_expects_100_continue_gets_it(proxy):
    with proxy.dial() as connection:
        connection.send(request("http://one.test/", "POST", Content_Length=4, Expect="100-continue"))
        assert connection.answer().status == 100
        assert connection.send("body").answer().ok()["sha256"] == digest(b"body")


def test_each_request_of_a_connection_is_judged_and_goes_to_its_own_host(site, proxy):
    first, second = site.outside.web(7005, PUBLIC), site.outside.web(7005, OTHER_PUBLIC)
    with proxy.dial() as connection:
        for host, path in [("one", "/a"), ("two", "/b"), ("one", "/c")]:
            connection.send(request(f"http://{host}.test:7005{path}")).answer().ok()
        assert connection.send(request("http://two.test:7005/d", "HEAD")).answer(head_only=True).status == 200
        connection.send(request("http://one.test:7005/e") + request(f"http://{PUBLIC}:7005/f"))
        assert [connection.answer().status for _ in range(2)] == [200, 403]
    targets = [[seen["target"] for seen in backend.seen] for backend in (first, second)]
    assert targets == [["/a", "/c", "/e"], ["/b", "/d"]]


def test_the_url_decides_and_not_the_host_header(proxy):
    with proxy.dial() as connection:
        seen = connection.send(request("http://one.test/", Host="other.test")).answer().ok()
        assert seen["headers"]["host"] == "one.test"
        assert connection.send(request(f"http://{PRIVATE}/", Host="one.test")).answer().status == 403


def test_the_target_and_the_clients_headers_pass_but_not_those_for_the_proxy(proxy):
    own = {"Authorization": "Bearer mine", "Cookie": "a=b", "X-Sandbox-Token": "of another server"}
    hop = {"Proxy-Authorization": "Basic eDp5", "Proxy-Connection": "keep-alive"}
    with proxy.dial() as connection:
        seen = connection.send(request("http://one.test/a%2Fb/../c//d?q=%20&r", **own, **hop)).answer().ok()
    assert seen["target"] == "/a%2Fb/../c//d?q=%20&r"
    assert {name: seen["headers"].get(name.lower()) for name in own | hop} == own | dict.fromkeys(hop)
    assert proxy.get("http://one.test").ok()["target"] == "/"


def test_a_redirect_is_handed_back_and_judged_when_it_is_followed(site, proxy):
    site.web.send(
        f"HTTP/1.1 302 Found\r\nLocation: http://{PRIVATE}/\r\nContent-Length: 0\r\n\r\n".encode(), None
    )
    assert proxy.box.sh("curl -sL -o /dev/null -w '%{num_redirects} %{http_code}' one.test/script") == "1 403"
    assert site.web.seen == []


def test_a_websocket_works_in_a_tunnel_and_as_an_upgrade(site, proxy):
    with websocket_backend(site.outside.listen(7006)):
        with (
            proxy.tunnel("one.test:7006") as tunnel,
            connect("ws://one.test:7006/a", sock=tunnel.socket) as peer,
        ):
            assert json.loads(peer.recv(5))["target"] == "/a"
            peer.send(DATA[:500_000])
            assert peer.recv(5) == DATA[:500_000]
        handshake = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": 13}
        with proxy.dial() as connection:
            connection.send(request("http://one.test:7006/b", **handshake, Sec_WebSocket_Key="A" * 22 + "=="))
            assert connection.answer().status == 101
            greeting = connection.reader.read(connection.reader.read(2)[1])
            assert json.loads(greeting)["target"] == "/b"
            assert connection.send(b"\x81\x82\0\0\0\0hi").reader.read(4) == b"\x81\x02hi"


def test_what_cannot_be_reached_is_a_502(site, proxy):
    site.outside.serve(7007, lambda far: far.sendall(b"not HTTP\r\n\r\n"))
    assert [proxy.reach(target) for target in ("missing.test:443", "one.test:444")] == [502, 502]
    assert [
        proxy.get(f"http://{host}/").status for host in ("missing.test", "one.test:444", "one.test:7007")
    ] == [502] * 3


def test_the_proxy_serves_no_route_and_no_other_scheme(site, proxy):
    token = f"X-Sandbox-Token: {site.server.token}"
    lines = [
        "GET /health",
        "GET /v1/sandboxes",
        "GET ftp://one.test/",
        "GET https://one.test/",
        "CONNECT one.test",
    ]
    for line in lines:
        with proxy.dial() as connection:
            assert (
                connection.send(f"{line} HTTP/1.1\r\nHost: one.test\r\n{token}\r\n\r\n").answer().status
                == 400
            ), line
    with proxy.dial() as connection:
        ambiguous = request("http://one.test/", "POST", Content_Length=5, Transfer_Encoding="chunked")
        assert connection.send(ambiguous + b"0\r\n\r\n").answer().status == 400 and connection.at_eof()
    assert site.web.seen == []
