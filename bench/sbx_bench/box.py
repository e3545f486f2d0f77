"""Builds the requests of one sandbox, in dedicated and pool mode alike."""

import filecmp
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from .checks import has, prints
from .fixtures import LOAD, Fixture
from .host import Host, Mode
from .jail import BenchError, UnavailableError, output_of, remove_tree
from .load import Answer, Check, FileRange, Request

Command = str | list[str]
TRUE = ["/bin/true"]
SLEEP = ["sleep", "3600"]
BACKEND_PORT = 8000


def wait_for(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 20
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"timed out waiting for {what}")
        time.sleep(0.005)


@dataclass(frozen=True)
class Box:
    host: Host
    prefix: str
    token: str
    home: str = "/scratch"

    @property
    def id(self) -> str:
        return self.prefix.rpartition("/")[2]

    def request(
        self, method: str, route: str, check: Check, body: object = b"", /, **query: object
    ) -> Request:
        target = self.prefix + route + (f"?{urlencode(query, safe='/')}" if query else "")
        content = body if isinstance(body, bytes | FileRange) else json.dumps(body).encode()
        return Request(method, target, check, {"X-Sandbox-Token": self.token}, content)

    def exec(self, cmd: Command, check: Check | None = None, **fields: object) -> Request:
        return self.request("POST", "/exec", check or prints(), {"cmd": cmd, **fields})

    def start(self, cmd: Command, **fields: object) -> Request:
        return self.request("POST", "/processes", has(cmd=cmd), {"cmd": cmd, **fields})

    def started(self, cmd: Command, **fields: object) -> str:
        """Starts a background command now, and gives its route."""
        return f"/processes/{self.host.ask(self.start(cmd, **fields)).json()['id']}"

    def write(self, name: str, content: bytes | FileRange, **query: object) -> Request:
        size = len(content) if isinstance(content, bytes) else content.length
        return self.request("PUT", "/files/write", has(size=size), content, path=self.path(name), **query)

    def path(self, name: str) -> str:
        """What the file routes call a file of the home."""
        return name if self.host.mode is Mode.POOL else f"{self.home}/{name}"

    def on_disk(self, name: str) -> Path:
        return self.host.jail.outside(f"{self.home}/{name}")

    def place(self, fixture: Fixture) -> str:
        """A path at which the file routes can read the fixture."""
        if self.host.mode is not Mode.POOL:
            return fixture.inside
        self.host.ask(self.exec(["cp", "-R", fixture.inside, "."]))
        return fixture.path.name

    def expect_copy(self, name: str, fixture: Fixture) -> None:
        """Checks a file or tree that was written, and removes it before the disk starts to write it back."""
        copy = self.on_disk(name)
        self.host.expect(is_copy(copy, fixture), f"{name} differs from {fixture.path.name}")
        remove_tree(copy)

    def backend(self) -> str:
        """Starts `sbx_load serve` in the sandbox, and gives its route."""
        if self.host.mode is Mode.BARE:
            return ""
        in_pool = self.host.mode is Mode.POOL
        self.started([LOAD, "serve", f".sbx/proxy/{BACKEND_PORT}.sock" if in_pool else str(BACKEND_PORT)])
        route = f"/proxy/{BACKEND_PORT}"

        def answers() -> bool:
            try:
                return self.host.ask(self.request("GET", f"{route}/", lambda _: True)).body == b"/"
            except BenchError:
                return False

        wait_for(answers, "the proxy's backend")
        return route


def is_copy(copy: Path, fixture: Fixture) -> bool:
    if fixture.path.is_file():
        return copy.is_file() and filecmp.cmp(copy, fixture.path, shallow=False)
    try:
        output_of(["diff", "-rq", copy, fixture.path])
    except BenchError:
        return False
    return True


def admin(host: Host) -> Box:
    """The routes that take the server's own token, from the root."""
    return Box(host, "", host.token)


def require(host: Host, capability: str) -> None:
    health = host.ask(admin(host).request("GET", "/health", has(status="ok"))).json()
    if capability not in health["capabilities"]:
        raise UnavailableError(
            health.get("unavailable", {}).get(capability, f"this server has no {capability}")
        )


def create(host: Host, count: int = 1, /, **fields: object) -> Request:
    def check(answer: Answer) -> bool:
        return len({entry["id"] for entry in answer.json()["sandboxes"]}) == count

    return admin(host).request("POST", "/v1/sandboxes", check, {"count": count, **fields})


def delete(box: Box) -> Request:
    return box.request("DELETE", "", has(deleted=True))


def delete_all(host: Host, count: int) -> Request:
    return admin(host).request("DELETE", "/v1/sandboxes", has(deleted=count))


def boxes_in(host: Host, answer: Answer) -> list[Box]:
    # A peer may have no token for each sandbox.
    return [
        Box(host, f"/v1/sandboxes/{entry['id']}", entry.get("token", host.token), entry["home"])
        for entry in answer.json()["sandboxes"]
    ]


def new_boxes(host: Host, count: int, **fields: object) -> list[Box]:
    return boxes_in(host, host.ask(create(host, count, **fields)))


def active_boxes(host: Host, count: int, **fields: object) -> list[Box]:
    """Sandboxes that each have a running process."""
    boxes = new_boxes(host, count, **fields)
    host.send([box.start(SLEEP) for box in boxes], clients=2)
    return boxes


def one_box(host: Host) -> Box:
    if host.mode is Mode.POOL:
        return new_boxes(host, 1)[0]
    return Box(host, "" if host.mode is Mode.BARE else "/v1", host.token)
