"""The token, /health, and the guards of a server that runs without a token."""

from pathlib import Path

import pytest
from support.client import Client
from support.server import TOKEN
from support.steps import helper_and_keeper

ROUTES = [
    ("POST", "/exec"),
    ("POST", "/processes"),
    ("GET", "/processes"),
    ("DELETE", "/processes/p-0"),
    ("GET", "/files/read"),
    ("PUT", "/files/write"),
    ("GET", "/files/list"),
    ("GET", "/files/stat"),
    ("DELETE", "/files/delete"),
    ("POST", "/files/mkdir"),
    ("GET", "/proxy/8000/"),
    ("PATCH", "/exec"),
    ("GET", "/no-such-route"),
]
PUBLIC_HEALTH = b'{"protocol":3,"status":"ok"}'


def test_every_route_refuses_a_wrong_token_before_routing(box):
    right = box.token
    request = {"params": {"path": "made"}, "json": {"cmd": "touch made"}}
    for wrong in (None, "", "x", right[:-1], right + "0", right[:-1] + "g", "g" + right[1:], right.upper()):
        for method, path in ROUTES:
            assert box.with_token(wrong).request(method, path, **request).error(403), (wrong, path)
    assert not box.path("made").exists()
    statuses = [box.request(method, path, **request).status for method, path in ROUTES]
    assert statuses == [400, 400, 400, 400, 404, 200, 400, 200, 200, 200, 502, 405, 404]


@pytest.mark.parametrize(
    ("own", "bearer", "status"),
    [(None, "right", 200), ("right", "wrong", 200), ("wrong", "right", 403), (None, "wrong", 403)],
)
def test_the_bearer_counts_only_when_our_header_is_absent(box, own, bearer, status):
    tokens = {None: None, "right": box.token, "wrong": "hf_someone"}
    headers = {"X-Sandbox-Token": tokens[own], "Authorization": f"Bearer {tokens[bearer]}"}
    assert box.get("/processes", headers=headers).status == status


def test_header_names_ignore_case_but_the_scheme_must_be_bearer(box):
    anonymous = box.with_token(None)
    assert anonymous.get("/processes", headers={"x-sandbox-token": box.token}).status == 200
    assert anonymous.get("/processes", headers={"authorization": f"Bearer {box.token}"}).status == 200
    for value in (box.token, f"Basic {box.token}", "Bearer"):
        assert anonymous.get("/processes", headers={"Authorization": value}).status == 403


@pytest.mark.parametrize("expect", [None, "100-continue"])
def test_the_refusal_comes_before_any_body(box, expect):
    headers = {"X-Sandbox-Token": "wrong", "Content-Length": 1 << 30, "Expect": expect}
    with box.raw() as connection:
        connection.send(box.head_bytes("PUT", "/files/write?path=f", headers=headers))
        assert connection.answer().error(403)


def test_each_request_of_a_connection_is_authenticated(box):
    with box.raw() as connection:
        assert connection.send(box.head_bytes("GET", "/processes")).answer().status == 200
        assert connection.send(box.with_token(None).head_bytes("GET", "/processes")).answer().status == 403


def test_the_token_is_in_no_environment(start_server, mode):
    server = start_server(mode, env={"CANARY": "still-here"})
    box = server.box()
    box.spawn("sleep 60")
    own = box.sh("env")
    assert "PATH=" in own
    assert ("CANARY=still-here" in own) == (mode == "dedicated")
    helper_and_keeper(server)
    others = [server.pid, *(p.pid for p in server.processes())]
    assert len(others) >= 3
    for text in (own, *(Path(f"/proc/{pid}/environ").read_text() for pid in others)):
        assert TOKEN not in text and box.token not in text


@pytest.mark.parametrize("token", [None, "wrong"])
def test_health_tells_a_stranger_only_the_protocol(server, token):
    answer = server.client.with_token(token).get("/health")
    assert (answer.status, answer.body) == (200, PUBLIC_HEALTH)
    assert answer.headers["Content-Type"].startswith("application/json")


def test_health_tells_the_owner_more(server, box):
    health = server.client.get("/health").ok()
    mode = {"dedicated": "dedicated", "pool": "host"}[server.mode]
    expected = {"protocol": 3, "status": "ok", "mode": mode, "auth": "required", "network": "all"}
    assert health.items() >= expected.items()
    assert 0 <= health["uptime_ms"] < 60_000
    assert set(health["landlock"]) == {"abi", "features"}
    assert {"archive", "exit_record", "ids", "output", "pty", "stdin"} <= set(health["capabilities"])
    assert isinstance(health["sandboxes"], int)
    if server.mode == "pool":
        assert health["sandboxes"] == 1
        assert server.client.with_token(box.token).get("/health").body == PUBLIC_HEALTH


@pytest.fixture
def open_server(start_server, mode):
    return start_server(mode, env={"SBX_TOKEN": None, "SBX_BIND": None}, flags=["--allow-no-auth"])


def status_with(server, headers):
    path = "/v1/sandboxes" if server.mode == "pool" else "/v1/processes"
    return server.client.get(path, headers=headers).status


def test_no_auth_serves_loopback_only_and_says_so(open_server):
    assert "auth: DISABLED" in open_server.log
    assert open_server.client.get("/health").ok()["auth"] == "disabled"
    assert open_server.box().sh("echo ok") == "ok\n"
    with pytest.raises(ConnectionRefusedError):
        Client(open_server.port, host="127.0.0.2").get("/health")


def test_no_auth_refuses_what_a_web_page_would_send(open_server):
    port = open_server.port
    for host in ("localhost", f"localhost:{port}", f"127.0.0.1:{port}", f"[::1]:{port}"):
        assert status_with(open_server, {"Host": host}) == 200, host
    for host in ("page.test", f"page.test:{port}", "localhost.page.test", "127.0.0.1.page.test"):
        assert status_with(open_server, {"Host": host}) == 403, host
    for origin in ("http://page.test", "null", open_server.url):
        assert status_with(open_server, {"Origin": origin}) == 403, origin
    assert status_with(open_server, {"Sec-Fetch-Site": "cross-site"}) == 403
    assert status_with(open_server, {"Sec-Fetch-Site": "none"}) == 200


def test_no_auth_on_a_chosen_address_takes_any_host_but_no_origin(start_server):
    server = start_server(env={"SBX_TOKEN": None, "SBX_BIND": "0.0.0.0"}, flags=["--allow-no-auth"])
    assert status_with(server, {"Host": "sandbox.test"}) == 200
    assert status_with(server, {"Origin": "http://page.test"}) == 403


def test_no_auth_flag_has_no_effect_beside_a_token(start_server):
    server = start_server(flags=["--allow-no-auth"])
    assert "auth: required" in server.log
    assert status_with(server, {"X-Sandbox-Token": None}) == 403
    assert status_with(server, {"Origin": "http://page.test", "Host": "page.test"}) == 200
