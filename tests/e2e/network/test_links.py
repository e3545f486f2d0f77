"""Links: how one is made and opened, and what it does not open."""

import contextlib
import re
import time
from urllib.parse import urljoin, urlsplit

import pytest
from support.marks import dedicated_only, pool_only
from support.pool import delete
from support.web import PORT, listen, websocket_backend
from support.wire import USABLE_MODES
from websockets.exceptions import ConnectionClosed

from .links import Link, attributes, start_app

WEEK = 604_800


@pytest.fixture
def app(box):
    with start_app(box) as running:
        yield running


def is_redirect(answer):
    return answer.status in (302, 303, 307)


def assert_refused(link, secret, host):
    """Neither in the URL nor as the cookie does that secret open that host."""
    name = link.cookie.partition("=")[0]
    for target, cookie in ((f"/?sbx_link={secret}", None), ("/", f"{name}={secret}")):
        answer = link.ask(target, {"Host": host, "Cookie": cookie})
        assert (answer.status, answer.headers["Set-Cookie"]) == (403, None), (host, target, cookie)


def test_a_link_names_its_port_sandbox_and_expiry(server, box):
    name = box.id or "[0-9a-z]+"
    for port, ttl in ((1, 1), (5173, None), (65535, WEEK)):
        before = time.time()
        link = Link(box, port, ttl)
        shape = rf"http://{port}-{name}\.localhost:{server.port}/\?sbx_link=\d+\.[0-9a-f]{{32,}}"
        assert re.fullmatch(shape, link.url)
        assert before - 1 <= link.expiry - (ttl or 3600) <= time.time() + 1
        assert box.token not in link.url
    for ttl in (0, -1, WEEK + 1, "soon", "1.5", "60s", "9" * 30):
        assert "ttl" in box.get(f"/ports/{PORT}/link", params={"ttl": ttl}).error(400), ttl
    for port in ("0", "65536", "http"):
        box.get(f"/ports/{port}/link").error(404)


def test_asking_for_a_link_takes_a_token(server, box, app):
    link = Link(box)
    strangers = [None, "wrong", link.secret, *([server.box().token] if box.id else [])]
    for token in strangers:
        headers = {"X-Sandbox-Token": token, "Cookie": link.cookie}
        box.get(f"/ports/{PORT}/link", headers=headers).error(403)
    link.visit().ok()


def test_opening_sets_a_cookie_for_that_host_and_redirects(box, app):
    link = Link(box, ttl=600)
    answer = link.open()
    assert is_redirect(answer) and urljoin(link.url, answer.headers["Location"]) == f"{link.origin}/"
    (cookie,) = answer.headers.get_all("Set-Cookie")
    given = attributes(cookie)
    assert 590 <= int(given.pop("max-age")) <= 601
    assert given == {"path": "/", "httponly": "", "samesite": "Lax"}
    assert app.seen == []

    link.ask().error(403)
    assert link.visit().ok()["target"] == "/"
    assert is_redirect(link.open({"Cookie": link.cookie}))
    assert len(app.seen) == 1


def test_the_redirect_keeps_the_rest_of_the_url(box):
    link = Link(box)
    for asked, kept in {
        "/a/b%2Fc?{}": "/a/b%2Fc",
        "/?{}&x=1": "/?x=1",
        "/?x=1+2&y=%26&{}": "/?x=1+2&y=%26",
        "/docs/?x&{}&x=2": "/docs/?x&x=2",
        "/?my_sbx_link=1&{}&sbx_links=2": "/?my_sbx_link=1&sbx_links=2",
        "/?{0}&{0}": "/",
    }.items():
        answer = link.ask(asked.format(f"sbx_link={link.secret}"))
        assert is_redirect(answer), asked
        assert urljoin(link.url, answer.headers["Location"]) == link.origin + kept


@dedicated_only
def test_the_redirect_stays_on_the_links_host(box):
    link = Link(box)
    for path in ("//page.test/x", "///page.test", "/\\page.test", "/\\/page.test", "//a@page.test"):
        answer = link.ask(f"{path}?sbx_link={link.secret}")
        assert is_redirect(answer), path
        # A browser takes a backslash for a slash, and any number of slashes for two.
        location = re.sub("^//+", "//", answer.headers["Location"].replace("\\", "/"))
        assert urlsplit(urljoin(link.url, location)).netloc == link.host, path


def test_a_changed_link_is_refused(box, app):
    link = Link(box)
    expiry, signature = link.expiry, link.signature
    other = {True: "1", False: "0"}
    for secret in (
        f"{expiry}.{other[signature[0] == '0']}{signature[1:]}",
        f"{expiry}.{signature[:-1]}{other[signature[-1] == '0']}",
        f"{expiry}.{signature[:-2]}",
        f"{expiry}.{signature}00",
        f"{expiry + 1}.{signature}",
        f"{expiry - 1}.{signature}",
        f"{expiry + 2**32}.{signature}",
        f"{expiry + 2**64}.{signature}",
        f"{expiry}.",
        f".{signature}",
        str(expiry),
        "",
        box.token,
    ):
        assert_refused(link, secret, link.host)
    assert app.seen == []
    link.visit().ok()


def test_a_link_opens_no_other_port(box, app):
    link, other = Link(box), Link(box, PORT + 1)
    assert_refused(other, other.secret, link.host)
    assert app.seen == []
    link.visit().ok()
    assert str(PORT + 1) in other.visit().error(502)


@pool_only
def test_a_link_opens_no_other_sandbox(server, box, app):
    link = Link(box)
    for sibling in (server.box(), server.box(**{"from": box.id})):
        other = Link(sibling)
        assert_refused(other, other.secret, link.host)
        link.ask("/", {"X-Sandbox-Token": sibling.token}).error(403)
        # One connection, as a front proxy would use, is judged anew for each request.
        other.visit().error(502)
        other.visit("/", {"Host": link.host}).error(403)
    assert app.seen == []
    link.visit().ok()


@pool_only
def test_a_link_ends_with_its_sandbox(box):
    link = Link(box)
    with websocket_backend(listen(box)), link.websocket() as peer:
        peer.recv(20)
        delete(box)
        with pytest.raises(ConnectionClosed):
            peer.recv(20)
    assert_refused(link, link.secret, link.host)
    link.ask("/", {"X-Sandbox-Token": box.token}).error(403)


@dedicated_only
def test_a_link_does_not_outlive_the_server(server, box, app):
    old = Link(box)
    old.visit().ok()
    server.stop()
    server.env["SBX_PORT"] = str(server.port)
    new = Link(server.start().box())
    for host in (old.host, new.host):
        assert_refused(new, old.secret, host)
    new.visit().ok()


def test_a_link_its_cookie_and_its_websockets_expire(start_server):
    boxes = [start_server(mode).box() for mode in USABLE_MODES if mode != "grant"]  # They share the wait.
    with contextlib.ExitStack() as stack:

        def greeted(link, headers=None):
            peer = stack.enter_context(link.websocket("/", headers))
            peer.recv(20)
            return peer

        expiring, lasting = [], []
        for box in boxes:
            stack.enter_context(websocket_backend(listen(box)))
            link = Link(box, ttl=2)
            expiring.append((link, greeted(link)))
            lasting += [greeted(Link(box)), greeted(link, {"Cookie": None, "X-Sandbox-Token": box.token})]
        for link, peer in expiring:
            with pytest.raises(ConnectionClosed):
                peer.recv(10)
            assert time.time() > link.expiry - 0.1
            time.sleep(max(0, link.expiry - time.time()))
            assert_refused(link, link.secret, link.host)
        for peer in lasting:
            peer.send("still open")
            assert peer.recv(20) == "still open"


@dedicated_only
def test_no_link_leads_to_the_servers_own_port(server, box, app):
    assert "server's own" in box.get(f"/ports/{server.port}/link").error(400)
    link, token = Link(box), {"X-Sandbox-Token": box.token}
    link.ask("/health", token | {"Host": link.host.replace(f"{PORT}-", f"{server.port}-", 1)}).error(403)
    link.ask("/health", token).ok()


def test_no_api_route_is_served_under_a_links_host(server, box, app):
    link = Link(box)
    paths = ["/health", "/metrics", "/v1/sandboxes", f"{box.prefix}/ports/1/link", f"{box.prefix}/processes"]
    for path in paths:
        link.ask(path).error(403)
        assert link.visit(path).ok()["target"] == path
        assert link.ask(path, {"X-Sandbox-Token": box.token}).ok()["target"] == path
        by_host = link.ask(path, {"X-Sandbox-Token": server.token})
        assert by_host.status == 403 or by_host.ok()["target"] == path

    command = {"method": "POST", "json": {"cmd": "touch ran"}}
    token = {"X-Sandbox-Token": box.token}
    assert link.visit(f"{box.prefix}/exec", token, **command).ok()["method"] == "POST"
    link.visit(f"{box.prefix}/exec", {"Host": box.authority}, **command).error(403)
    unknown = f"{PORT}-{'0' * 16}.localhost:{server.port}"
    for each in (box.token, server.token):
        link.ask(f"{box.prefix}/exec", {"Host": unknown, "X-Sandbox-Token": each}, **command).error(403)
    assert not box.path("ran").exists()
    link.ask(f"{box.prefix}/exec", token | {"Host": f"localhost:{server.port}"}, **command).events()
    assert box.path("ran").exists()


def test_a_host_matches_in_any_letter_case(box, app):
    link = Link(box)
    for host in (link.host.upper(), link.host.title()):
        assert is_redirect(link.open({"Host": host}))
        assert link.visit("/health", {"Host": host, "Origin": link.origin}).ok()["target"] == "/health"
        link.ask("/health", {"Host": host}).error(403)


@dedicated_only
def test_a_link_works_through_a_forwarded_port(box, app):
    link = Link(box)
    host = link.host.replace(f":{box.port}", ":1234")
    assert link.open({"Host": host}).headers["Location"] == f"http://{host}/"
    seen = link.visit("/", {"Host": host, "Origin": f"http://{host}"}).ok()["headers"]
    assert (seen["x-forwarded-host"], seen["origin"]) == (host, f"http://localhost:{PORT}")


@pytest.mark.parametrize(
    ("mode", "setting", "scheme", "domain"),
    [
        ("dedicated", "preview.test", "http", "preview.test"),
        ("dedicated", "https://preview.test:8443", "https", "preview.test:8443"),
        ("dedicated", "http://Apps.Preview.test", "http", "apps.preview.test"),
        ("dedicated", "https://*.preview.test:443/", "https", "preview.test"),
        ("pool", "preview.test:8080", "http", "preview.test:8080"),
        ("pool", "https://preview.test", "https", "preview.test"),
    ],
)
def test_the_domain_is_a_setting(start_server, mode, setting, scheme, domain):
    box = start_server(mode, env={"SBX_PREVIEW_DOMAIN": setting}).box()
    link = Link(box)
    assert re.fullmatch(rf"{scheme}://{PORT}-\w+\.{re.escape(domain)}", link.origin)
    opened = link.open()
    assert urljoin(link.url, opened.headers["Location"]) == f"{link.origin}/"
    cookie = opened.headers["Set-Cookie"]
    assert ("secure" in attributes(cookie)) == cookie.startswith("__Host-") == (scheme == "https")

    with start_app(box) as app:
        seen = link.visit("/", {"Origin": link.origin}).ok()["headers"]
        assert (seen["x-forwarded-proto"], seen["x-forwarded-host"]) == (scheme, link.host)
        assert seen["origin"] == f"http://localhost:{PORT}" and "cookie" not in seen
        other_scheme = "http" if scheme == "https" else "https"
        link.visit("/", {"Origin": f"{other_scheme}://{link.host}"}).error(403)
        app.send(b"HTTP/1.0 302 Found\r\nLocation: http://localhost:%d/next\r\n\r\n" % PORT, None)
        assert link.visit("/script").headers["Location"] == f"{link.origin}/next"

    label = link.host.partition(".")[0]
    for host in (domain, f"{label}.localhost:{box.port}", f"{label}.x{domain}", f"{label}.page.test"):
        assert link.visit("/health", {"Host": host}).ok()["status"] == "ok", host


def test_a_bad_domain_stops_the_start(start_server):
    for setting in (
        "https://",
        "ftp://preview.test",
        "preview.test/apps",
        "192.0.2.1",
        ".preview.test",
        "preview test",
        "me@preview.test",
        "preview.test:http",
        "preview.test:65536",
    ):
        server = start_server(env={"SBX_PREVIEW_DOMAIN": setting}, fails=True)
        assert server.exit_status == 1 and "SBX_PREVIEW_DOMAIN" in server.log, setting


def test_links_work_on_a_server_without_a_token(start_server, mode):
    box = start_server(mode, env={"SBX_TOKEN": None, "SBX_BIND": None}, flags=["--allow-no-auth"]).box()
    link = Link(box)
    with start_app(box) as app:
        link.ask().error(403)
        assert_refused(link, f"{link.expiry + 1}.{link.signature}", link.host)
        link.visit("/", {"Origin": "http://page.test"}).error(403)
        assert app.seen == []
        own = {"Origin": link.origin, "Sec-Fetch-Site": "same-origin"}
        assert link.visit("/health", own, method="POST").ok()["target"] == "/health"
    box.get("/processes", headers={"Origin": link.origin}).error(403)


def test_a_links_secret_is_never_logged(start_server, mode):
    server = start_server(mode, env={"SBX_LOG": "debug"})
    box = server.box()
    link = Link(box)
    link.visit("/", {"Referer": link.url}).error(502)
    link.visit("/", {"Origin": "http://page.test"}).error(403)
    assert_refused(link, link.secret, Link(box, PORT + 1).host)
    link.open({"Host": box.authority}).error(403)
    with box.raw() as malformed:
        malformed.send(f"GET /?sbx_link={link.secret} HTTP/1.1\r\nHost {link.host}\r\n\r\n").answer().error(
            400
        )
    box.sh("true")
    server.stop()
    assert " debug " in server.log
    assert link.signature not in server.log
