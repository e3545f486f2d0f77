"""Which sockets a sandbox can make, and whom it can reach with them."""

import socket

import pytest
from support.pool import attempt, leave_running, real_home, unconfined
from support.server import free_port

RESOLVE_UNIX_ABI = 9


def test_a_siblings_abstract_socket_cannot_be_reached(mine, other, option):
    name = f"\0{other.id}"
    leave_running(other, f"listener = listen({name!r})")
    assert attempt(mine, f"connect({name!r})") == option.choose("EPERM", private_offline="ECONNREFUSED")
    assert attempt(other, f"connect({name!r})") == "ok"


def test_a_siblings_socket_file_is_closed_unless_it_opens_its_home(mine, other, option, abi):
    leave_running(other, "listener = listen('door'); os.chmod('door', 0o777)")
    knock = f"connect('{real_home(other)}/door')"
    assert attempt(mine, knock) == option.choose("EACCES", private="ENOENT")
    assert attempt(other, "connect('door')", "os.chmod('.', 0o755)") == ["ok", "ok"]
    assert attempt(mine, knock) == option.choose(
        "EACCES" if abi >= RESOLVE_UNIX_ABI else "ok", private="ENOENT"
    )


def test_tcp_bind_is_refused_unless_asked_for(mine, option):
    addresses = [("127.0.0.1", 0), ("0.0.0.0", free_port()), ("::", 0)]
    tries = [f"listen({address})" for address in addresses]
    assert attempt(mine, *tries) == [option.choose("EACCES", listen="ok", private_offline="ok")] * 3
    assert unconfined(mine, *tries) == ["ok"] * 3


def test_mptcp_is_no_way_around_the_bind_rule(mine):
    bind = "listen(('127.0.0.1', 0), IPPROTO_MPTCP)"
    if unconfined(mine, bind) != "ok":
        pytest.skip("this kernel has no MPTCP")
    assert attempt(mine, bind) == "EACCES"


def test_unusual_sockets_are_refused(mine):
    kinds = [
        "socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_SCTP",
        "socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP",
        "socket.AF_PACKET, socket.SOCK_RAW",
        "socket.AF_ALG, socket.SOCK_SEQPACKET",
    ]
    tries = [f"socket.socket({kind})" for kind in kinds]
    assert attempt(mine, *tries) == ["EACCES"] * len(kinds)
    assert "EACCES" not in unconfined(mine, *tries)


def test_a_siblings_port_can_be_reached_only_with_listen(mine, other, option):
    address = ("127.0.0.1", free_port())
    bind_if_allowed = f"listener = listen({address})"
    leave_running(other, f"outcome({bind_if_allowed!r})")
    assert attempt(mine, f"connect({address})") == option.choose("ECONNREFUSED", listen="ok")
    assert attempt(other, f"connect({address})") == option.choose(
        "ECONNREFUSED", listen="ok", private_offline="ok"
    )


def test_the_servers_port_can_be_reached_without_an_own_loopback(host, mine, option):
    knock = f"connect(('127.0.0.1', {host.port}))"
    assert attempt(mine, knock) == option.choose("ok", private_offline="ECONNREFUSED")


def test_udp_crosses_the_sandbox_without_an_own_loopback(mine, option):
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        assert attempt(mine, f"send_datagram({receiver.getsockname()})") == "ok"
        receiver.sendto(b"later", receiver.getsockname())
        assert receiver.recv(16) == option.choose(b"hello", private_offline=b"later")


def test_listen_without_bind_gets_a_random_port(mine):
    assert attempt(mine, "s = socket.socket(); s.listen(); assert s.getsockname()[1]") == "ok"


def test_the_hosts_open_socket_files_are_closed_only_from_abi_9(host, mine, abi):
    path = f"/run/furniture/{mine.id}.sock"
    with socket.create_server(str(host.path(path)), family=socket.AF_UNIX):
        host.path(path).chmod(0o777)
        assert attempt(mine, f"connect('{path}')") == ("EACCES" if abi >= RESOLVE_UNIX_ABI else "ok")
        assert unconfined(mine, f"connect('{path}')") == "ok"
