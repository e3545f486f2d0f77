"""SBX_NETWORK=none in dedicated mode."""

import errno
import json
import socket
import sys

import pytest
from support.web import PORT, HttpBackend, listen

# Prints the errno of each attempt, or 0. Every address is the test's own listener on loopback.
PROBE = """
import json, sys
from socket import *

def attempt(action):
    try:
        action()
        return 0
    except OSError as error:
        return error.errno

def unix():
    listener = socket(AF_UNIX)
    listener.bind("unix.sock")
    listener.listen()
    socket(AF_UNIX).connect("unix.sock")

four, six = ("127.0.0.1", int(sys.argv[1])), ("::1", int(sys.argv[1]))
print(json.dumps({name: attempt(action) for name, action in {
    "tcp4": lambda: socket().connect(four),
    "tcp6": lambda: socket(AF_INET6).connect(six),
    "udp4": lambda: socket(AF_INET, SOCK_DGRAM).sendto(b"x", four),
    "udp6": lambda: socket(AF_INET6, SOCK_DGRAM).sendto(b"x", six),
    "fast open": lambda: socket().sendto(b"x", MSG_FASTOPEN, four),
    "raw": lambda: socket(AF_INET, SOCK_RAW, IPPROTO_ICMP),
    "packet": lambda: socket(AF_PACKET, SOCK_RAW),
    "unix": unix,
}.items()}))
"""


def attempts(server):
    with socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True) as listener:
        return json.loads(server.box().sh([sys.executable, "-c", PROBE, str(listener.getsockname()[1])]))


def test_by_default_every_attempt_succeeds(start_server):
    assert set(attempts(start_server()).values()) == {0}


@pytest.mark.parametrize(("abi", "caps"), [(None, None), (6, None), (0, None), (None, [])])
def test_only_unix_sockets_work(start_server, abi, caps):
    server = start_server(env={"SBX_NETWORK": "none", "SBX_MAX_LANDLOCK_ABI": abi}, caps=caps)
    assert server.client.get("/health").ok()["network"] == "none"
    results = attempts(server)
    assert results.pop("unix") == 0
    assert results == dict.fromkeys(results, errno.EACCES)


def test_files_and_the_proxy_still_work(start_server):
    box = start_server(env={"SBX_NETWORK": "none"}).box()
    assert box.sh("mkdir a b; echo ok > a/f; ln a/f b/f; cp b/f /tmp/f; cat /tmp/f") == "ok\n"
    with HttpBackend(listen(box)):
        assert box.get(f"/proxy/{PORT}/x").ok()["target"] == "/x"
