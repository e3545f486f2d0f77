"""`network: "none"` in a pool, and SBX_NETWORK=none in dedicated mode."""

import socket

import pytest
from support.pool import attempt, create, leave_running, serve
from support.server import free_port


@pytest.fixture(params=["dedicated", "pool"])
def boxes(request, start_server, abi):
    """A sandbox with no network, and one with the default."""
    settings = {"SBX_MAX_LANDLOCK_ABI": abi}
    if request.param == "pool":
        server = start_server("pool", env=settings)
        return server.box(network="none"), server.box()
    return start_server(env=settings | {"SBX_NETWORK": "none"}).box(), start_server(env=settings).box()


def test_nothing_goes_out(boxes):
    offline, online = boxes
    with socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True) as listener:
        addresses = [(host, listener.getsockname()[1]) for host in ("127.0.0.1", "::1", "::ffff:127.0.0.1")]
        tries = [f"{way}({address})" for way in ("connect", "send_datagram") for address in addresses]
        tries += [
            f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {addresses[0]})",
            f"socket.socket().sendmsg([b'x'], [], socket.MSG_FASTOPEN, {addresses[0]})",
        ]
        unusual = [
            f"connect({addresses[0]}, IPPROTO_MPTCP)",
            "socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP)",
            "socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)",
            "socket.socket(socket.AF_PACKET, socket.SOCK_RAW)",
        ]
        assert attempt(offline, *tries, *unusual) == ["EACCES"] * len(tries + unusual)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert attempt(online, *tries) == ["ok"] * len(tries)


def test_io_uring_is_no_way_out(boxes, start_server):
    set_up = "call('syscall', 425, 0, 0)"
    if attempt(start_server().box(), set_up) == "ENOSYS":
        pytest.skip("this kernel has no io_uring to refuse")
    assert attempt(boxes[0], set_up) == "ENOSYS"


def test_unix_sockets_work(boxes):
    offline, _ = boxes
    leave_running(offline, "named, abstract = listen('door'), listen('\\0door')")
    assert attempt(offline, "connect('door')", "connect('\\0door')", "socket.socketpair()") == ["ok"] * 3


def test_the_proxy_still_leads_in(boxes):
    offline, _ = boxes
    port = free_port()
    serve(offline, f".sbx/proxy/{port}.sock" if offline.id else ("127.0.0.1", port), "reached")
    assert offline.get(f"/proxy/{port}/").body == b"reached"


def test_the_policy_is_echoed(boxes):
    if boxes[0].id:
        entries = {entry["id"]: entry for entry in boxes[0].server.client.get("/v1/sandboxes").ok()}
        assert [entries[box.id]["network"] for box in boxes] == ["none", "all"]
        assert [box.info["network"] for box in boxes] == ["none", "all"]
    else:
        assert [box.server.client.get("/health").ok()["network"] for box in boxes] == ["none", "all"]


def test_a_copy_stays_offline(server):
    copy = server.box(**{"from": server.box(network="none").id})
    assert (copy.info["network"], attempt(copy, f"connect(('127.0.0.1', {server.port}))")) == (
        "none",
        "EACCES",
    )


def test_a_policy_that_is_not_enforced_is_refused_rather_than_ignored(server):
    assert "network" in create(server, network={"allow": ["*"], "deny": ["example.org"]}).error(400)


@pytest.mark.parametrize("value", ["off", '{"deny":[]}'])
def test_an_unknown_policy_stops_the_start(start_server, value):
    server = start_server(env={"SBX_NETWORK": value}, fails=True)
    assert (server.exit_status, "SBX_NETWORK" in server.log) == (1, True)


def test_a_kernel_without_tcp_rules_refuses_the_socket_instead(start_server):
    old_kernel = {"SBX_MAX_LANDLOCK_ABI": 3, "SBX_MIN_LANDLOCK_ABI": 3}
    server = start_server("pool", env=old_kernel)
    knock = f"connect(('127.0.0.1', {server.port}))"
    assert [attempt(server.box(network=policy), knock) for policy in ("none", "all")] == ["EACCES", "ok"]


def test_no_port_can_be_taken_without_bind(server):
    ways = ["socket.socket().listen()", "socket.socket(socket.AF_INET6).listen()"]
    assert attempt(server.box(network="none"), *ways, "listen('own.sock')") == ["EACCES", "EACCES", "ok"]
    assert (
        attempt(server.box(network="none", listen=True), *ways)
        == attempt(server.box(), *ways)
        == ["ok", "ok"]
    )


def test_the_variable_is_a_pools_default(start_server):
    server = start_server("pool", env={"SBX_NETWORK": "none"})
    box = server.box()
    assert (box.info["network"], attempt(box, f"connect(('127.0.0.1', {server.port}))")) == ("none", "EACCES")
