"""The proxy in a pool leads to a socket in the sandbox's home."""

import socket

from support.pool import delete, leave_running, serve


def test_each_sandbox_has_its_own_port_numbers(server):
    boxes = [server.box() for _ in range(3)]
    for box in boxes:
        serve(box, ".sbx/proxy/8000.sock", box.id)
    assert [box.get("/proxy/8000/").body.decode() for box in boxes] == [box.id for box in boxes]
    boxes[0].get("/proxy/8001/").error(502)


def test_a_tcp_port_of_the_host_is_not_proxied(box):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        box.get(f"/proxy/{port}/").error(502)
        assert box.get(f"/ports/{port}").ok() == {"ready": False}
        serve(box, f".sbx/proxy/{port}.sock", "own")
        assert box.get(f"/ports/{port}").ok() == {"ready": True}


def test_anything_but_a_live_socket_is_unreachable(box):
    box.sh("cd $SBX_PROXY_DIR; touch 1.sock; mkfifo 2.sock; mkdir 3.sock")
    leave_running(box, "listen('.sbx/proxy/4.sock').close()")
    for port in (1, 2, 3, 4):
        box.get(f"/proxy/{port}/").error(502)


def test_a_home_too_long_for_a_socket_address_works(start_server, machine):
    box = start_server("pool", env={"SBX_HOMES_DIR": f"{machine.scratch}/{'h' * 120}"}).box()
    serve(box, ".sbx/proxy/8000.sock", "reached")
    assert box.get("/proxy/8000/").body == b"reached"


def test_one_connection_cannot_ride_into_a_sibling(server, box):
    sibling = server.box()
    for owner in (box, sibling):
        serve(owner, ".sbx/proxy/8000.sock", owner.id)
    with box.raw() as connection:
        assert connection.send(box.head_bytes("GET", "/proxy/8000/")).answer().body.decode() == box.id
        assert connection.send(sibling.head_bytes("GET", "/proxy/8000/")).answer().body.decode() == sibling.id
        borrowed = sibling.head_bytes("GET", "/proxy/8000/", headers={"X-Sandbox-Token": box.token})
        connection.send(borrowed).answer().error(403)


def test_delete_closes_a_tunnel(box):
    switch = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    accept = f"peer = listener.accept()[0]; peer.recv(65536); peer.sendall({switch!r})"
    leave_running(box, "listener = listen('.sbx/proxy/8000.sock')", accept)
    with box.raw() as tunnel:
        tunnel.send(
            box.head_bytes("GET", "/proxy/8000/", headers={"Connection": "Upgrade", "Upgrade": "websocket"})
        )
        assert tunnel.answer().status == 101
        delete(box)
        assert tunnel.at_eof()
