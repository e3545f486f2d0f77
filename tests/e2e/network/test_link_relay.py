"""Links: what passes between a browser and the app, and what is changed on the way."""

import contextlib
import hashlib
import json
import random

import pytest
from support import MIB
from support.machine import Machine, private_network
from support.server import Server
from support.web import PORT, HttpBackend, listen, websocket_backend
from websockets.exceptions import InvalidStatus

from .links import Link, attributes, start_app

LOCAL = f"localhost:{PORT}"


@pytest.fixture(scope="module", params=["dedicated", "pool"])
def server(request):
    """These tests leave nothing behind in a server, so they share one."""
    with private_network(), contextlib.closing(Machine()) as machine:
        machine.boot()
        with contextlib.closing(Server(machine, request.param)) as running:
            yield running.start()


@pytest.fixture
def app(box):
    with start_app(box) as running:
        yield running


@pytest.fixture
def link(box):
    return Link(box)


def relayed(link, app, *lines):
    """The headers that the browser gets for an answer with these."""
    app.send("\r\n".join(["HTTP/1.0 302 Found", *lines, "", ""]).encode(), None)
    answer = link.visit("/script")
    assert answer.status == 302, answer.body
    return answer.headers


def fetched(site, mode, destination):
    return {"Sec-Fetch-Site": site, "Sec-Fetch-Mode": mode, "Sec-Fetch-Dest": destination}


def test_the_app_sees_the_request_as_if_it_were_local(link, app):
    for target in ("/", "/@vite/client", "/%40a/c%2Fd?q=%2B", "/a//b/../c?x=1+2&x=%zz&", "/?my_sbx_link=1"):
        assert link.visit(target).ok()["target"] == target
    sent = {"Origin": link.origin, "Authorization": "Bearer of-the-app", "X-Custom": "kept"}
    sent |= {"X-Forwarded-Host": "page.test", "X-Forwarded-Proto": "gopher"}
    expected = {
        "host": LOCAL,
        "origin": f"http://{LOCAL}",
        "x-forwarded-host": link.host,
        "x-forwarded-proto": "http",
        "authorization": "Bearer of-the-app",
        "x-custom": "kept",
    }
    for method in ("GET", "POST", "DELETE", "OPTIONS", "PROPFIND"):
        seen = link.visit("/", sent, method=method).ok()
        assert seen["method"] == method and seen["headers"].items() >= expected.items()
    assert not {"origin", "authorization", "cookie"} & link.visit().ok()["headers"].keys()


def test_the_app_sees_its_own_cookies_and_never_ours(box, link, app):
    name = link.cookie.partition("=")[0]
    for sent, kept in {
        "{}": None,
        "{}; a=1": "a=1",
        "a=1; {}": "a=1",
        'a=1;{}; b="x=y"': 'a=1; b="x=y"',
        f"my_{name}=1; {{}}; {name}s=2": f"my_{name}=1; {name}s=2",
        # A sibling's page can plant a cookie of our name for the whole domain.
        f"{name}=planted; {{}}; a=1": "a=1",
        f"{{}}; {name}=planted": None,
    }.items():
        seen = link.ask("/", {"Cookie": sent.format(link.cookie)}).ok()
        assert seen["headers"].get("cookie") == kept, sent
    for first, second in ((link.cookie, "a=1"), ("a=1", link.cookie)):
        assert link.ask("/", {"Cookie": first, "cookie": second}).ok()["headers"]["cookie"] == "a=1"
    link.visit("/", {"X-Sandbox-Token": box.token}).ok()
    assert link.signature not in str(app.seen) and box.token not in str(app.seen)


def test_the_sandboxs_token_stands_in_for_the_cookie(box, link, app):
    own = {"Authorization": "Bearer of-the-app", "Cookie": "a=1"}
    for token in (None, "", "wrong", link.secret):
        link.ask("/", own | {"X-Sandbox-Token": token}).error(403)
    assert app.seen == []
    answer = link.ask("/x?y", own | {"X-Sandbox-Token": box.token, "Origin": "http://page.test"})
    seen = answer.ok()["headers"]
    assert (seen["host"], seen["origin"]) == (LOCAL, "http://page.test")
    assert (seen["authorization"], seen["cookie"]) == ("Bearer of-the-app", "a=1")
    assert "x-sandbox-token" not in seen and "Set-Cookie" not in answer.headers

    link.ask("/", {"Authorization": f"Bearer {box.token}"}).ok()
    link.visit("/", {"Authorization": f"Bearer {box.server.token}"}).ok()
    assert box.token not in str(app.seen) and box.server.token not in str(app.seen)


def test_a_foreign_origin_is_refused(box, link, app):
    for origin in (
        Link(box, PORT + 1).origin,
        "null",
        "http://page.test",
        f"http://{LOCAL}",
        f"http://localhost:{box.port}",
        link.origin.rpartition(":")[0],
        f"{link.origin}0",
        f"{link.origin}.page.test",
    ):
        for method in ("GET", "POST", "OPTIONS"):
            assert link.visit("/", {"Origin": origin}, method=method).status == 403, (method, origin)
    assert app.seen == []
    link.visit("/", {"Origin": link.origin}, method="POST").ok()


def test_a_foreign_page_may_lead_to_the_app_but_not_load_from_it(link, app):
    loads = [("no-cors", "script"), ("no-cors", "image"), ("no-cors", "empty"), ("cors", "empty")]
    for site in ("same-site", "cross-site"):
        for load in loads:
            assert link.visit("/", fetched(site, *load)).status == 403, (site, load)
    assert app.seen == []
    for load in loads:
        link.visit("/", fetched("same-origin", *load)).ok()
    for site in ("none", "same-origin", "same-site", "cross-site"):
        navigation = fetched(site, "navigate", "document")
        assert link.open(navigation).headers["Set-Cookie"]
        link.visit("/", navigation).ok()


def test_answers_tell_the_browser_to_keep_them_from_other_pages(link, app):
    # To a plain http:// host outside localhost, a browser sends no Sec-Fetch headers.
    assert link.visit().headers.get_all("Cross-Origin-Resource-Policy") == ["same-origin"]


def test_the_apps_cookies_stay_on_its_host(link, app):
    for domain in ("Domain=localhost", "domain=.localhost", "DOMAIN=localhost", "\tdOmAiN = localhost"):
        lines = [f"a=1; {domain}; Path=/x; HttpOnly", f"b=2;{domain}", f"c=3; {domain}; {domain}; Secure"]
        cookies = relayed(link, app, *(f"set-cookie: {line}" for line in lines)).get_all("Set-Cookie")
        assert [(cookie.partition(";")[0], attributes(cookie)) for cookie in cookies] == [
            ("a=1", {"path": "/x", "httponly": ""}),
            ("b=2", {}),
            ("c=3", {"secure": ""}),
        ]
    for cookie in (
        "domain=mine; Path=/",
        "a=Domain=b; Path=/Domain=c; Expires=Fri, 01 Jan 2100 00:00:00 GMT",
    ):
        assert relayed(link, app, f"Set-Cookie: {cookie}").get_all("Set-Cookie") == [cookie]


def test_the_app_cannot_replace_our_cookie(link, app):
    name = link.cookie.partition("=")[0]
    lines = [f"{name}=mine", f"{name} =mine; Path=/x", f"{name}=; Max-Age=0", f"={name}=nameless"]
    kept = [f"{name}s=1", f"a={name}"]
    headers = relayed(link, app, *(f"Set-Cookie: {line}" for line in lines + kept))
    assert headers.get_all("Set-Cookie") == kept


def test_a_redirect_to_the_apps_own_port_leads_back_to_the_link(link, app):
    def location(given):
        return relayed(link, app, f"Location: {given}")["Location"]

    for host in (LOCAL, f"127.0.0.1:{PORT}"):
        for rest in ("", "/", "/a%2Fb?next=http://localhost:1/#top", "?x=1"):
            assert location(f"http://{host}{rest}") == link.origin + rest
    for elsewhere in (
        "/login",
        "../up",
        f"http://localhost:{PORT + 1}/",
        f"http://{LOCAL}0/",
        f"http://{LOCAL}@page.test/",
        f"https://page.test/?next=http://{LOCAL}/",
    ):
        assert location(elsewhere) == elsewhere


def test_large_bodies_pass_whole_in_both_directions(link, app):
    data = random.Random(8).randbytes(10 * MIB)
    for body in (data, iter([data[:7], data[7:]])):
        assert link.visit(method="POST", body=body).ok()["sha256"] == hashlib.sha256(data).hexdigest()
    app.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(data), data, None)
    assert link.visit("/script").body == data


@pytest.mark.parametrize("server", ["dedicated"], indirect=True)
def test_an_app_on_the_ipv6_loopback_is_reached(box, link):
    link.visit().error(502)
    with HttpBackend(listen(box, address="::1")):
        assert link.visit().ok()["headers"]["host"] == LOCAL


def test_a_websocket_needs_the_cookie_and_its_own_origin(box, link):
    with websocket_backend(listen(box)):
        with link.websocket("/hmr?token=%2B") as peer:
            greeting = json.loads(peer.recv(20))
            assert greeting["target"] == "/hmr?token=%2B"
            assert "cookie" not in greeting["headers"] and "x-forwarded-host" in greeting["headers"]
            for message in ("é", random.Random(9).randbytes(MIB)):
                peer.send(message)
                assert peer.recv(20) == message
        assert peer.close_code == 1000
        for headers in ({"Cookie": None}, {"Origin": Link(box, PORT + 1).origin}):
            with pytest.raises(InvalidStatus, match="403"):
                link.websocket("/", headers)
