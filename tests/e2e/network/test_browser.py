"""Links in real Chromium, to Vite's own starter app. Needs chromium, npm, and Node 20.19 or later."""

import contextlib
import subprocess
import time
from urllib.parse import urlsplit

import pytest
from support import wait_until
from support.server import free_port, require_namespaces

from .chromium import Browser, Tab, install, program
from .links import Link

pytestmark = [pytest.mark.release_check, pytest.mark.needs_root("pool mode gives each sandbox a uid")]

VITE = 5173
CREATE = "node_modules/.bin/create-vite --template vanilla --no-interactive"
HEADING = "document.querySelector('h1')?.textContent"

# Each gives whether the page got what is at that origin.
LOADS = {
    "fetch": """origin => fetch(`${origin}/plain.js`, {credentials: "include"})
        .then(answer => answer.ok, () => false)""",
    "script": """origin => new Promise(done => document.head.append(Object.assign(
        document.createElement("script"),
        {referrerPolicy: "no-referrer", src: `${origin}/plain.js`,
         onload: () => done(true), onerror: () => done(false)})))""",
    "module": """origin => new Promise(done => document.head.append(Object.assign(
        document.createElement("script"),
        {type: "module", crossOrigin: "use-credentials", src: `${origin}/plain.js`,
         onload: () => done(true), onerror: () => done(false)})))""",
    "image": """origin => new Promise(done => Object.assign(new Image(),
        {referrerPolicy: "no-referrer", src: `${origin}/favicon.svg`,
         onload: () => done(true), onerror: () => done(false)}))""",
    "websocket": """origin => new Promise(done => Object.assign(
        new WebSocket(origin.replace("http", "ws"), "vite-ping"),
        {onopen: () => done(true), onerror: () => done(false)}))""",
}


@pytest.fixture(scope="session")
def modules():
    """Its scope puts it before the test leaves the host's network."""
    program("chromium")
    return install()


@pytest.fixture
def browser(modules, machine):
    with contextlib.closing(Browser(machine, modules)) as running:
        yield running


@pytest.fixture
def start_apps(modules, start_server):
    """start_apps(count, domain) gives sandboxes that each run the app on Vite's usual port."""
    require_namespaces("the private view")

    def start(count, domain=None):
        port = free_port()
        env = {"SBX_PORT": port, "SBX_PREVIEW_DOMAIN": domain and f"{domain}:{port}"}
        server = start_server("pool", env=env)
        source = server.box(view="private", network="none")
        tar = ["tar", "-c", "--exclude=playwright-core", "-C", modules, "."]
        source.files("archive", "node_modules", subprocess.check_output(tar)).ok()
        source.sh(f"{CREATE} app")
        source.write("app/public/plain.js", "// Any page may run a classic script.\n")
        networks = [{"allow": ["example.org"]}, "none"][:count]
        boxes = [server.box(**{"from": source.id, "network": network}) for network in networks]
        for box in boxes:
            box.spawn("cd app && npm run dev")
        for box in boxes:
            assert box.get(f"/ports/{VITE}", params={"wait": 50}).ok() == {"ready": True}
        return boxes

    return start


def open_app(browser, link):
    tab = Tab(browser, link.host)
    assert tab.open(link.url) == 200
    tab.wait_for(f"{HEADING} === 'Get started'")
    wait_until(tab.sockets, "Vite's WebSocket")
    return tab


def edit(box, path, old, new):
    text = box.read(path).decode()
    assert old in text
    box.write(path, text.replace(old, new))


def test_two_apps_on_one_port_open_and_reload(start_apps, browser, tmp_path):
    boxes = start_apps(2)
    links = [Link(box, VITE) for box in boxes]
    tabs = [open_app(browser, link) for link in links]
    for tab, link in zip(tabs, links, strict=True):
        assert tab.value("[location.href, document.cookie]") == [f"{link.origin}/", ""]
        tab.wait_for("document.images.length && [...document.images].every(image => image.naturalWidth)")
        assert [urlsplit(socket["url"]).netloc for socket in tab.sockets()] == [link.host]
        tab.click("#counter")

    # A style sheet is swapped in place, so the page keeps its state.
    for box, tab, colour in zip(boxes, tabs, ("rgb(200, 0, 0)", "rgb(0, 0, 200)"), strict=True):
        style = box.read("app/src/style.css").decode()
        box.write("app/src/style.css", f"{style}\nh1 {{ color: {colour} !important }}\n")
        tab.wait_for(f"getComputedStyle(document.querySelector('h1')).color === '{colour}'")
        assert tab.value("counter.textContent") == "Count is 1"

    for box, tab in zip(boxes, tabs, strict=True):
        assert tab.value(f"[{HEADING}, counter.textContent]") == ["Get started", "Count is 1"]
        edit(box, "app/src/main.js", "Get started", f"Sandbox {box.id}")
        tab.wait_for(f"{HEADING} === 'Sandbox {box.id}'")
        tab.screenshot(tmp_path / f"{box.id}.png")


def test_a_link_opens_nothing_else(start_apps, browser):
    box, sibling = start_apps(2)
    box.spawn(f"{CREATE} second && cd second && npm run dev -- --port {VITE + 1}")
    assert box.get(f"/ports/{VITE + 1}", params={"wait": 50}).ok() == {"ready": True}
    link = Link(box, VITE)
    page, tab = open_app(browser, link), Tab(browser, "other")

    for other in (Link(sibling, VITE), Link(box, VITE + 1)):
        assert tab.open(f"{other.origin}/") == 403
        assert tab.open(f"{other.origin}/?sbx_link={link.secret}") == 403
        assert tab.open(other.url) == 200

    api = f"http://localhost:{box.port}"
    assert tab.open(f"{api}/health") == 200
    for route in ("/v1/sandboxes", f"{box.prefix}/processes", f"{box.prefix}/proxy/{VITE}/"):
        assert tab.open(f"{api}{route}?sbx_link={link.secret}") == 403
        assert "/@vite/client" in page.call("path => fetch(path).then(answer => answer.text())", route)


# Under the default domain, a browser takes each sandbox for a site of its own; under the others, all for one.
# To a plain http:// host outside localhost, it sends no Sec-Fetch headers.
@pytest.mark.parametrize("domain", [None, "preview.localhost", "preview.test"])
def test_a_page_loads_nothing_from_a_sibling(start_apps, browser, domain):
    links = [Link(box, VITE) for box in start_apps(2, domain)]
    stranger, owner = (open_app(browser, link) for link in links)
    assert {cookie["domain"] for cookie in owner.cookies()} == {urlsplit(link.url).hostname for link in links}

    for tab, allowed in ((owner, True), (stranger, False)):
        loaded = {name: tab.call(load, links[1].origin) for name, load in LOADS.items()}
        assert loaded == dict.fromkeys(LOADS, allowed)

    if domain:
        name = links[1].cookie.partition("=")[0]
        stranger.value(f"document.cookie = '{name}=planted; Domain={domain}; Path=/src'")
        assert "planted" in [cookie["value"] for cookie in owner.cookies()]
        assert owner.value("fetch('/src/main.js', {cache: 'no-store'}).then(answer => answer.status)") == 200


def test_a_link_expires(start_apps, browser):
    (box,) = start_apps(1)
    tab = Tab(browser, "other")
    assert tab.open(f"{box.server.url}/health") == 200  # The browser is up before the link's time starts.
    link = Link(box, VITE, ttl=15)
    page = open_app(browser, link)

    wait_until(lambda: page.sockets()[0]["closed"], "Vite's WebSocket to be cut", timeout=30)
    assert time.time() > link.expiry - 0.1
    wait_until(lambda: not page.cookies(), "the cookie to expire", timeout=5)
    assert tab.open(f"{link.origin}/") == 403
    assert tab.open(link.url) == 403
    assert tab.open(Link(box, VITE).url) == 200
