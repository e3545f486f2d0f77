"""The proxy and the ports route, on an image sandbox's own network and on the host's."""

import socket

import pytest
from support.server import free_port

from .steps import add_task_image, attempt, fork


def ready(box, port, **params):
    return box.get(f"/ports/{port}", params=params).ok()["ready"]


def test_each_sandbox_has_its_own_port_80(server):
    boxes = {user: server.box(image="probing") for user in ("root", "app")}
    for user, box in boxes.items():
        assert not ready(box, 80)
        box.get("/proxy/80/").error(502)
        box.write("/var/www/id", box.id)
        box.spawn("exec httpd -f -p 80 -h /var/www", user=user)
    for box in boxes.values():
        assert ready(box, 80, wait=20)
        assert box.get("/proxy/80/id").body.decode() == box.id
        assert box.sh("wget -qO- http://127.0.0.1/id") == box.id
    (copy,) = fork(boxes["root"])
    assert not ready(copy, 80) and ready(boxes["root"], 80)


@pytest.mark.parametrize("network_field", ["none", "all"])
def test_any_user_can_serve_in_the_proxy_directory(server, network_field):
    box = server.box(image="probing", network=network_field)
    (copy,) = fork(box)
    for sandbox in (box, copy):
        for port, user in ((1, "root"), (2, "app")):
            sandbox.sh(f"probe serve $SBX_PROXY_DIR/{port}.sock {user}-$HOSTNAME", user=user)
            assert ready(sandbox, port)
            assert sandbox.get(f"/proxy/{port}/").body.decode() == f"{user}-{sandbox.id}"
        sandbox.get("/proxy/3/").error(502)


def test_with_no_network_the_hosts_ports_are_out_of_reach(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        knocks = [f"connect {port}" for port in (listener.getsockname()[1], server.port)]
        assert attempt(server.box(image="probing"), *knocks) == ["ECONNREFUSED"] * 2
        assert attempt(server.box(image="probing", network="all"), *knocks) == ["ok"] * 2


def test_on_the_hosts_network_binding_needs_listen(server):
    port = free_port()
    assert attempt(server.box(image="probing", network="all"), f"bind {port}") == "EACCES"
    box = server.box(image="probing", network="all", listen=True)
    assert attempt(box, "bind 80", f"bind {server.port}") == ["EACCES", "EADDRINUSE"]
    box.sh(f"probe serve {port} hello", user="app")
    assert ready(box, port) and box.get(f"/proxy/{port}/").body == b"hello"
    socket.create_connection(("127.0.0.1", port)).close()


def test_the_proxy_reaches_only_the_sandboxs_own_listeners(server):
    box, sibling = (server.box(image="probing", network="all", listen=True) for _ in range(2))
    siblings_port = free_port()
    sibling.sh(f"probe serve {siblings_port} theirs")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for port in (listener.getsockname()[1], siblings_port):
            box.get(f"/proxy/{port}/").error(502)
            assert not ready(box, port)
    assert sibling.get(f"/proxy/{siblings_port}/").body == b"theirs"


def test_only_the_hosts_network_comes_with_its_resolver(start_pool):
    text = "nameserver 192.0.2.53\n"
    pool = start_pool(setup=f"printf '{text}' > resolv.conf; mount -n --bind resolv.conf /etc/resolv.conf")
    add_task_image(pool)
    assert "192.0.2.53" not in pool.box(image="task").sh("cat /etc/resolv.conf")
    box = pool.box(image="task", network="all")
    assert (
        box.sh("cat /etc/resolv.conf; echo edited > /etc/resolv.conf; cat /etc/resolv.conf")
        == f"{text}edited\n"
    )
    assert pool.machine.sh("cat /etc/resolv.conf") == text
