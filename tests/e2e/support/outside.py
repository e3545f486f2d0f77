"""The world beyond a test's machine: a second network namespace, at the end of its default routes.

Whatever leaves the test's own namespace arrives there, and goes no further.

outside.dns.set("example.test", PUBLIC)
site = outside.web(80)                      # an HttpBackend on all the far addresses
with outside.entered(): ...                 # sockets, threads and processes made here are on the far side
with outside.capture() as packets: ...      # afterwards, what arrived
"""

import contextlib
import ipaddress
import select
import shutil
import socket
import struct
import subprocess
import threading
from typing import NamedTuple

import pytest

from .dns import NameServer
from .machine import CLONE_NEWNET, SYSTEM_PATH, _call, private_network
from .server import require_namespaces
from .web import HttpBackend

# The allowlist counts the documentation ranges as public.
OWN, OWN_V6 = "192.0.2.1", "2001:db8::1"  # The test's machine. All the others are far.
PUBLIC, OTHER_PUBLIC, PUBLIC_V6 = "192.0.2.10", "192.0.2.200", "2001:db8::10"
PRIVATE, PRIVATE_V6, LINK_LOCAL = "10.9.0.10", "fd12:9::10", "169.254.9.10"
NAME_SERVER = "192.0.2.53"

# With one hardware address at both ends no neighbour discovery is needed, so the link itself is silent.
_SILENT_LINK = """
link set {0} address 02:00:00:00:00:01 arp off multicast off addrgenmode none
link set {0} up
"""
_NEAR = f"""
address add {OWN}/24 dev near
address add {OWN_V6}/64 dev near nodad
route add default dev near
route add ::/0 dev near
"""
_FAR = f"""
address add {PUBLIC}/24 dev far
address add {OTHER_PUBLIC}/24 dev far
address add {NAME_SERVER}/24 dev far
address add {PRIVATE}/32 dev far
address add {LINK_LOCAL}/32 dev far
address add {PUBLIC_V6}/64 dev far nodad
address add {PRIVATE_V6}/128 dev far nodad
"""
_ETH_P_ALL, _ETH_P_IP, _ETH_P_IPV6 = 3, 0x0800, 0x86DD
_PROTOCOLS = {1: "icmp", 6: "tcp", 17: "udp", 58: "icmp"}


class Packet(NamedTuple):
    protocol: str
    destination: str
    port: int | None


def _describe(ether_type, data):
    if ether_type == _ETH_P_IP:
        number, destination, payload = data[9], data[16:20], data[(data[0] & 15) * 4 :]
    elif ether_type == _ETH_P_IPV6:
        number, destination, payload = data[6], data[24:40], data[40:]
    else:
        return Packet(f"ether type {ether_type:#x}", "", None)
    protocol = _PROTOCOLS.get(number, f"protocol {number}")
    port = struct.unpack_from("!H", payload, 2)[0] if protocol in ("tcp", "udp") else None
    return Packet(protocol, str(ipaddress.ip_address(destination)), port)


def ip(commands, **options):
    """Runs lines of iproute2 in this thread's network."""
    done = subprocess.run(
        ["ip", "-batch", "-"],
        input=commands,
        text=True,
        capture_output=True,
        env={"PATH": SYSTEM_PATH},
        **options,
    )
    if "Unknown device type" in done.stderr:
        pytest.skip("this kernel has no veth")
    assert done.returncode == 0, done.stderr


@contextlib.contextmanager
def in_network(namespace):
    """Moves this thread for a while to the network namespace that the open file refers to."""
    with open("/proc/thread-self/ns/net") as previous:
        _call("setns", namespace.fileno(), CLONE_NEWNET)
        try:
            yield
        finally:
            _call("setns", previous.fileno(), CLONE_NEWNET)


class Outside(contextlib.ExitStack):
    """Joins the calling thread's private network to a new far one. What is started there ends with it."""

    def __init__(self):
        super().__init__()
        require_namespaces("the far side is a network namespace")
        if not shutil.which("ip", path=SYSTEM_PATH):
            pytest.skip("needs ip, of iproute2")
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "not in a private network"
        with private_network():
            self._namespace = self.enter_context(open("/proc/thread-self/ns/net"))
        descriptor = self._namespace.fileno()
        pair = f"link add near type veth peer name far netns /proc/self/fd/{descriptor}"
        ip(pair + _SILENT_LINK.format("near") + _NEAR, pass_fds=[descriptor])
        with self.entered():
            ip(_SILENT_LINK.format("far") + _FAR)
            udp = self.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind((NAME_SERVER, 53))
        self.dns = NameServer(udp)
        self._when_readable(udp, self.dns.serve_one)

    def entered(self):
        return in_network(self._namespace)

    def resolve_for(self, machine):
        """Makes `dns` the machine's only source of names, but for localhost."""
        machine.sh(f"""
            printf 'nameserver {NAME_SERVER}\\nsearch .\\noptions timeout:20 attempts:1\\n' > /run/resolv.conf
            printf '127.0.0.1 localhost\\n' > /run/hosts
            for name in resolv.conf hosts; do
                target=$(readlink -m /etc/$name)
                case $target in /run/*) install -D /dev/null "$target" ;; esac
                mount -n --bind /run/$name "$target"
            done
        """)

    def listen(self, port=0, address="::"):
        """A far TCP listener, by default on every address of both families."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with self.entered():
            listener = socket.create_server(
                (address, port), family=family, backlog=1024, dualstack_ipv6=address == "::"
            )
        return self.enter_context(listener)

    def serve(self, port, handle, address="::"):
        """Calls `handle(connection)` on a thread of its own for each connection, and then closes it."""
        listener = self.listen(port, address)

        def run(connection):
            with connection, contextlib.suppress(ConnectionError):
                handle(connection)

        def accept():
            threading.Thread(target=run, args=(listener.accept()[0],), daemon=True).start()

        self._when_readable(listener, accept)

    def web(self, port=80, address="::"):
        return self.enter_context(HttpBackend(self.listen(port, address)))

    @contextlib.contextmanager
    def capture(self):
        """Gives a list, which at the end of the block holds a Packet for every frame that arrived."""
        packets = []
        with self.entered():
            tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        with tap:
            tap.bind(("far", _ETH_P_ALL))
            yield packets
            with contextlib.suppress(BlockingIOError):
                while True:
                    data, (_, ether_type, direction, *_) = tap.recvfrom(128, socket.MSG_DONTWAIT)
                    if direction != socket.PACKET_OUTGOING:
                        packets.append(_describe(ether_type, data))

    def _when_readable(self, source, act):
        stop, stopped = socket.socketpair()

        def loop():
            events = select.poll()
            for each in (source, stopped):
                events.register(each, select.POLLIN)
            with stopped:
                while stopped.fileno() not in dict(events.poll()):
                    act()

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(stop.close)
