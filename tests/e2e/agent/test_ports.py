"""Waiting until the proxy would reach a port."""

import socket
import time

from support import wait_until
from support.marks import dedicated_only, needs, pool_only
from support.server import free_port
from support.steps import HOLD, release, wait_for_output

BACKEND = """
import http.server, os, socketserver

class Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 200 OK\\r\\nContent-Length: 5\\r\\n\\r\\nhello")

if directory := os.environ.get("SBX_PROXY_DIR"):
    server = socketserver.UnixStreamServer(f"{directory}/{os.environ['PORT']}.sock", Hello)
else:
    server = socketserver.TCPServer(("127.0.0.1", int(os.environ["PORT"])), Hello)
print("listening", flush=True)
server.serve_forever()
"""


def start_backend(box, port):
    box.spawn(f'{HOLD}; exec python3 -c "$BACKEND"', id="web", env={"BACKEND": BACKEND, "PORT": port})


def ready(box, port, wait=None):
    return box.get(f"/ports/{port}", params={"wait": wait}).ok()["ready"]


@needs("python3")
def test_the_wait_ends_when_the_server_comes_up(box):
    port = free_port()
    start_backend(box, port)
    with box.raw() as waiter:
        waiter.send(box.head_bytes("GET", f"/ports/{port}", params={"wait": 3600}))
        assert ready(box, port) is False
        release(box)
        assert waiter.answer().ok() == {"ready": True}
    assert box.get(f"/proxy/{port}/").body == b"hello"
    box.delete("/processes/web").ok()
    wait_until(lambda: not ready(box, port), "the port to close")


def test_the_wait_runs_out(box):
    started = time.monotonic()
    assert ready(box, free_port(), wait=0.4) is False
    assert time.monotonic() - started >= 0.39


@dedicated_only
def test_a_listener_on_ipv6_only_counts(box):
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as listener:
        assert ready(box, listener.getsockname()[1]) is True


@pool_only
@needs("python3")
def test_only_the_sandboxes_own_socket_counts(server, box):
    start_backend(box, 8000)
    release(box)
    wait_for_output(box, "web", "listening")
    assert ready(box, 8000) is True
    assert ready(server.box(), 8000) is False
    box.sh("ln -s 8000.sock $SBX_PROXY_DIR/8001.sock")
    assert ready(box, 8001) is False
    with socket.create_server(("127.0.0.1", 0)) as foreign:
        assert ready(box, foreign.getsockname()[1]) is False


def test_bad_operands_are_refused(box):
    for port in (0, 65536, "http"):
        box.get(f"/ports/{port}").error(404)
    for wait in (-1, 3601, "soon"):
        assert "wait" in box.get(f"/ports/{free_port()}", params={"wait": wait}).error(400)
