"""The server acts as root for a sandbox: neither a link nor a token may turn that on someone else."""

import os
import socket

import pytest
from support.pool import listed, real_home, serve
from support.server import free_port

FILE_OPERATIONS = [
    ("read", "{}/note", None),
    ("write", "{}/note", b"overwritten"),
    ("write", "{}/new/file", b"planted"),
    ("list", "{}", None),
    ("stat", "{}/note", None),
    ("mkdir", "{}/new", None),
    ("delete", "{}/note", None),
]

SANDBOX_ROUTES = [
    ("POST", "/exec", {"json": {"cmd": "touch ran"}}),
    ("POST", "/processes", {"json": {"cmd": "touch ran"}}),
    ("GET", "/processes", {}),
    ("GET", "/processes/job", {}),
    ("GET", "/processes/job/output", {}),
    ("POST", "/processes/job/stdin", {"body": b"text"}),
    ("POST", "/processes/job/resize", {"json": {"rows": 9, "cols": 9}}),
    ("POST", "/processes/job/signal", {"json": {"signal": "CONT"}}),
    ("DELETE", "/processes/job", {}),
    ("PUT", "/files/write?path=file", {"body": b"text"}),
    ("GET", "/files/read?path=file", {}),
    ("GET", "/files/stat?path=file", {}),
    ("GET", "/files/list?path=.", {}),
    ("POST", "/files/mkdir?path=directory", {}),
    ("GET", "/files/archive?path=directory", {}),
    ("PUT", "/files/archive?path=directory", {"body": bytes(10240)}),
    ("POST", "/files/move?path=file&to=moved", {}),
    ("DELETE", "/files/delete?path=moved", {}),
    ("GET", "/ports/8000", {}),
    ("GET", "/proxy/8000/", {}),
    ("DELETE", "", {}),
]


def test_the_file_api_follows_no_link(mine, other, option):
    other.write("note", b"secret")
    mine.sh(f"mkdir own; echo own > own/note; ln -s own inside; ln -s {real_home(other)} outside")
    for operation, path, body in FILE_OPERATIONS:
        # In a private view it follows those that commands can.
        for link in option.choose(("inside", "outside"), private=("outside",)):
            mine.files(operation, path.format(link), body).error(400)
    assert other.sh("ls; cat note") == "note\nsecret"
    assert mine.sh("ls own; cat own/note") == "note\nown\n"
    for operation, path, body in FILE_OPERATIONS:
        assert mine.files(operation, path.format("own"), body).status == 200


def test_a_final_link_is_described_and_removed_but_never_opened(mine, other):
    other.write("note", b"secret")
    mine.sh(f"ln -s {real_home(other)}/note link")
    mine.files("read", "link").error(400)
    mine.files("write", "link", b"whole").error(400)
    mine.files("write", "link", b"ranged", offset=0).error(400)
    assert mine.files("stat", "link").ok()["type"] == "symlink"
    mine.files("delete", "link", recursive=True).ok()
    assert (mine.sh("ls"), other.read("note")) == ("", b"secret")


def test_the_file_api_stays_off_a_siblings_real_path(mine, other, option):
    other.write("note", b"secret")
    mine.files("read", f"{real_home(other)}/note").error(option.choose(404, private=400))
    for path in (f"../{other.id}/note", f"{mine.home}/../{other.id}/note"):
        mine.files("read", path).error(404)


def test_the_file_api_opens_no_hard_link_to_anothers_file(host, mine, other):
    other.write("note", b"secret")
    os.link(host.path(real_home(other)) / "note", host.path(real_home(mine)) / "borrowed")
    mine.files("read", "borrowed").error(400)
    mine.files("write", "borrowed", b"ranged", offset=0).error(400)
    mine.files("write", "borrowed", b"whole")
    assert other.read("note") == b"secret"


@pytest.mark.parametrize("step", [".sbx", ".sbx/proxy", ".sbx/proxy/8000.sock"])
def test_the_proxy_follows_no_link(mine, other, step):
    serve(other, ".sbx/proxy/8000.sock", "sibling")
    serve(mine, ".sbx/proxy/8000.sock", "own")
    assert (mine.get("/proxy/8000/").body, other.get("/proxy/8000/").body) == (b"own", b"sibling")
    mine.sh(f"mv {step} aside; ln -s $HOME/aside {step}")
    mine.get("/proxy/8000/").error(502)
    mine.sh(f"rm {step}; ln -s {real_home(other)}/{step} {step}")
    mine.get("/proxy/8000/").error(502)


def test_the_proxy_sends_nothing_to_a_listener_of_another_uid(host, mine):
    path = host.path(real_home(mine)) / ".sbx/proxy/8000.sock"
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        os.chown(path, mine.uid, mine.uid)
        mine.get("/proxy/8000/").error(502)
        with socket.socket(socket.AF_UNIX) as last:
            last.connect(str(path))  # There is now a connection to accept, whether or not the proxy made one.
        with listener.accept()[0] as first:
            assert first.recv(1) == b""
    path.unlink()
    serve(mine, ".sbx/proxy/8000.sock", "own")
    assert mine.get("/proxy/8000/").body == b"own"


def test_the_proxy_reaches_only_the_sandboxs_own_tcp_port(host, mine, other, option):
    mine.get(f"/proxy/{host.port}/health").error(502)
    if option.choose(False, listen=True, private_offline=True):
        port = free_port()
        serve(other, ("127.0.0.1", port), "sibling")
        assert other.get(f"/proxy/{port}/").body == b"sibling"
        mine.get(f"/proxy/{port}/").error(502)


def test_sandbox_routes_take_only_that_sandboxs_token(host, mine, other):
    serve(mine, ".sbx/proxy/8000.sock", "own")
    mine.spawn("exec sleep 600", id="job", pty={"rows": 24, "cols": 80})
    for token in (host.token, other.token, mine.token[:-1], None):
        for method, path, options in SANDBOX_ROUTES:
            mine.request(method, path, headers={"X-Sandbox-Token": token}, **options).error(403)
    assert mine.sh("ls") == ""
    for method, path, options in SANDBOX_ROUTES:
        answer = mine.request(method, path, **options)
        assert answer.status == 200, (method, path, answer.body)


def test_host_routes_take_only_the_host_token(host, mine, other):
    routes = [("GET", path) for path in ("/metrics", "/openapi.json", f"/v1/sandboxes/{mine.id}/token")]
    routes += [(method, "/v1/sandboxes") for method in ("GET", "POST", "DELETE")]
    for token in (mine.token, host.token[:-1], None):
        for method, path in routes:
            host.client.request(method, path, headers={"X-Sandbox-Token": token}).error(403)
    assert set(listed(host)) == {mine.id, other.id}
    assert host.client.with_token(mine.token).get("/health").ok() == {"protocol": 3, "status": "ok"}
    assert [host.client.request(*route).status for route in routes] == [200] * len(routes)


def test_a_description_takes_the_host_token_or_its_own(host, mine, other):
    tokens = (host.token, mine.token, other.token, None)
    statuses = [mine.get("", headers={"X-Sandbox-Token": token}).status for token in tokens]
    assert statuses == [200, 200, 403, 403]
