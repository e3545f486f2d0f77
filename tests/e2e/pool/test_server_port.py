"""Whoever listens on the server's port, at any address, is sent the tokens of clients that dial a name."""

import socket

from grant.backend import Backend
from support.pool import PROBE, attempt

TAKE_BY_RANGE = """
s = socket.socket(socket.AF_INET6); s.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
s.setsockopt(socket.IPPROTO_IP, 51, {0}.to_bytes(2, sys.byteorder) * 2); s.listen()
assert s.getsockname()[1] == {0}; s.close()
""".strip()


def take_by_bind(address, port):
    return f"socket.create_server({(address, port)}, family=socket.AF_INET{'6' * (':' in address)})"


def ways_to_take(port):
    by_bind = [take_by_bind(address, port) for address in ("::1", "::", "127.0.0.2")]
    return [TAKE_BY_RANGE.format(f"({port})"), *by_bind]


def test_no_sandbox_can_take_the_servers_port_on_another_address(server):
    box = server.box(listen=True)
    with socket.create_server(("", 0)) as probe:
        free = probe.getsockname()[1]
    assert attempt(box, *ways_to_take(free)) == ["ok"] * 4
    assert attempt(box, *ways_to_take(server.port)) == ["EADDRINUSE"] * 4
    assert attempt(server.box(), ways_to_take(server.port)[0]) == "EADDRINUSE"


def test_nor_while_the_server_shuts_down(server):
    wait = "signal.pthread_sigmask(signal.SIG_BLOCK, [15]); print('up', flush=True); signal.sigwait([15])"
    with server.box(listen=True).start(
        [*PROBE, "try", wait, take_by_bind("127.0.0.1", server.port)]
    ) as stream:
        stream.until("up")
        assert server.stop() == 0
        assert stream.result().stdout.split() == ["up", "ok", "EADDRINUSE"]


def test_no_grant_run_can_take_the_servers_port(start_server):
    server = start_server("grant", ordinary_user=True)
    result = Backend(server).call("exec", {"argv": [*PROBE, "try", ways_to_take(server.port)[0]]})
    assert result["stdout"] == "EADDRINUSE\n"
