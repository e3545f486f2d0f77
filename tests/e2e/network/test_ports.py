"""A sandbox's own ports under an allowlist."""

import socket

import pytest
from support import wait_until
from support.outside import OWN, PUBLIC
from support.pool import attempt, serve

from .egress import denied, proxy_port, send_from


def serve_text(box, port, text):
    if box.info.get("image"):
        box.write("/www/index.html", text)
        box.sh(f"httpd -p {port} -h /www")
    else:
        serve(box, ("127.0.0.1", port), text)
    wait_until(lambda: box.get(f"/proxy/{port}/").status == 200, "the sandbox's server", 5)


@pytest.mark.parametrize("kind", ["image", "view"])
def test_two_sandboxes_with_their_own_loopback_listen_on_one_port(site, kind):
    boxes = [site.box("*", kind=kind) for _ in range(2)]
    for box in boxes:
        serve_text(box, 8000, box.id)
    client = "wget -Y off -qO-" if kind == "image" else "curl -sS"  # BusyBox does not read no_proxy.
    for box in boxes:
        assert box.get("/proxy/8000/").body.decode() == box.sh(f"{client} http://127.0.0.1:8000/") == box.id
        assert denied(box) == []


@pytest.mark.parametrize("kind", ["plain", "dedicated"])
def test_on_the_hosts_loopback_only_the_port_routes_reach_a_sandboxs_port(sandbox):
    box = sandbox(["*"], listen=True)
    serve_text(box, 8000, "reached")
    assert box.get("/proxy/8000/").body == b"reached"
    assert attempt(box, "connect(('127.0.0.1', 8000))") == "EACCES"


def test_a_plain_sandbox_binds_only_with_listen_and_keeps_its_unix_sockets(site):
    statements = [
        "listen(('127.0.0.1', 8001))",
        "door = listen('door'); connect('door')",
        "socket.socketpair()",
    ]
    assert attempt(site.box("*"), *statements) == ["EACCES", "ok", "ok"]
    assert attempt(site.box("*", listen=True), *statements) == ["ok"] * 3


@pytest.mark.parametrize("network", ["all", {"allow": ["*"]}], ids=["all", "allowlist"])
def test_no_sandbox_can_take_a_proxys_port_on_another_address(site, network):
    earlier = site.box(network=network, listen=True)
    earlier.sh("true")
    port = proxy_port(site.box("*"))
    for box in (earlier, site.box(network=network, listen=True)):
        binds = [f"listen(({host!r}, {port}))" for host in ("127.0.0.1", "127.0.0.2", "0.0.0.0", OWN)]
        assert "ok" not in attempt(box, *binds)
        assert attempt(box, "listen(('127.0.0.2', 8002))") == "ok"


def test_a_plain_sandboxs_proxy_is_open_to_the_hosts_loopback_only(site):
    port = proxy_port(site.box(PUBLIC))
    sibling = site.box(network="all")
    assert sibling.sh(f"curl -s -o /dev/null -w '%{{http_code}}' -x 127.0.0.1:{port} {PUBLIC}") == "200"
    assert "ok" not in send_from(sibling, f"tcp {OWN} {port}").values()
    with site.outside.entered(), pytest.raises(ConnectionRefusedError):
        socket.create_connection((OWN, port))
