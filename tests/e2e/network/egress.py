"""Steps that the tests of the allowlist share."""

import ipaddress
import os
import socket
from pathlib import Path

import pytest
from support.client import RawConnection
from support.images import add_image, busybox_layer, require_image_host
from support.outside import in_network
from support.programs import static_program
from support.server import require_namespaces
from support.wire import PROMPTLY

CREATE_FIELDS = {"image": {"image": "busybox"}, "view": {"view": "private"}, "plain": {}}
GREETING_PORTS = (443, 8000)

pool_kinds = pytest.mark.parametrize("kind", list(CREATE_FIELDS))


def allow(*rules):
    return {"allow": list(rules)}


def require_private_view():
    require_namespaces("the private view")
    if os.environ.get("SBX_TEST_CAPS"):
        pytest.skip("the private view needs more capabilities than SBX_TEST_CAPS leaves")


def greet(connection):
    """Says at which address it was reached, and then echoes."""
    address = ipaddress.ip_address(connection.getsockname()[0])
    connection.sendall(f"{getattr(address, 'ipv4_mapped', None) or address}\n".encode())
    while data := connection.recv(1 << 16):
        connection.sendall(data)


class Site:
    """A pool, and an outside that greets on GREETING_PORTS and has a web server on port 80."""

    def __init__(self, server, outside):
        self.server, self.outside, self.dns = server, outside, outside.dns
        self.web = outside.web()
        self._has_image = False
        for port in GREETING_PORTS:
            outside.serve(port, greet)

    def fields(self, kind):
        if kind == "view":
            require_private_view()
        if kind == "image" and not self._has_image:
            require_image_host()
            add_image(self.server, "busybox", busybox_layer())
            self._has_image = True
        return CREATE_FIELDS[kind]

    def box(self, *rules, kind="plain", **fields):
        return self.server.box(**self.fields(kind) | {"network": allow(*rules)} | fields)

    def proxy(self, *rules, **options):
        return Proxy(self.box(*rules, **options))


def network_holder(box):
    """A process in the sandbox's network namespace, or None if that is the test's own."""
    wanted = box.sh("readlink /proc/self/ns/net").strip()
    if wanted == os.readlink("/proc/thread-self/ns/net"):
        return None
    keepers = (process.pid for process in box.server.processes() if process.name == "sbx-keeper")
    return next(pid for pid in keepers if os.path.realpath(f"/proc/{pid}/ns/net").endswith(wanted))


class Proxy:
    """A sandbox's proxy, as a client on the sandbox's loopback meets it."""

    def __init__(self, box):
        self.box, self.port, self.holder = box, proxy_port(box), network_holder(box)

    def dial(self):
        if self.holder is None:
            connection = RawConnection("127.0.0.1", self.port)
        else:
            with open(f"/proc/{self.holder}/ns/net") as namespace, in_network(namespace):
                connection = RawConnection("127.0.0.1", self.port)
        connection.socket.settimeout(PROMPTLY)
        return connection

    def ask(self, target, early=b""):
        """A connection with a CONNECT on it."""
        return self.dial().send(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode() + early)

    def tunnel(self, target, early=b""):
        connection = self.ask(target, early)
        assert connection.answer(head_only=True).status == 200
        return connection

    def greeted(self, target):
        """A tunnel to `greet`, past the greeting."""
        connection = self.tunnel(target)
        assert connection.reader.readline()
        return connection

    def reach(self, target):
        with self.ask(target) as connection:
            return outcome(connection)

    def get(self, url):
        with self.dial() as connection:
            return connection.send(request(url)).answer()


def outcome(connection):
    """What a CONNECT to `greet` comes to: the address that was reached, or the status of the refusal."""
    status = connection.answer(head_only=True).status
    return connection.reader.readline().decode().strip() if status == 200 else status


def request(url, method="GET", **headers):
    fields = {"Host": url.split("/")[2]} | {name.replace("_", "-"): value for name, value in headers.items()}
    lines = [f"{method} {url} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode()


def echoes(connection):
    return connection.send("still there\n").reader.readline() == b"still there\n"


def proxy_port(box):
    return int(box.sh("echo $HTTP_PROXY").rpartition(":")[2])


def fetch(box, url):
    """Whether a real client in the sandbox gets the page: curl, or BusyBox's wget in an image."""
    client = ["wget", "-qO-"] if box.info.get("image") else ["curl", "-fsS"]
    return box.run([*client, url], timeout=PROMPTLY).exit_code == 0


def denied(box):
    return box.get("").ok()["usage"]["denied"]


def patch(box, network):
    return box.server.client.request("PATCH", box.prefix, json={"network": network})


def fork(box, **fields):
    return box.server.box(**{"from": box.id}, **fields)


def local_listener():
    """On every address of the test's own machine."""
    return socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True)


def _sender():
    return static_program(Path(__file__).with_name("send.c"))


def send_from(box, *attempts):
    """How each attempt of send.c ends in the sandbox: "ok" or an errno's name."""
    box.write("send", _sender())
    box.sh("chmod +x send")
    return dict(zip(attempts, box.sh(["./send", *attempts]).split(), strict=True))
