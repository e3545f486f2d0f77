"""The allowlist: a sandbox's requests to a far host through the proxy, beside the same ones sent directly."""

import base64
import shutil
import socket
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from ..box import Box, new_boxes, require, wait_for
from ..checks import events_of, has, is_bytes
from ..fixtures import LOAD, MIB
from ..host import Host, Mode
from ..jail import ENVIRONMENT, BenchError, UnavailableError
from ..load import Check, Driver, Request, Timing
from ..row import WORKS, Floor, Goal, Row, Rule, Setup, Trial
from .images import SMALL, add_small_image
from .pool import lifecycle

FAR_ADDRESS, FAR_PORT = "192.0.2.2", 8000
FAR = f"{FAR_ADDRESS}:{FAR_PORT}"
ANY_PUBLIC = {"allow": ["*"]}
IMAGE_PROXY = "127.0.0.1:61128"
# Runs in a new network namespace. Process 1 is the jail's server, whose end also ends the far host.
FAR_SIDE = f"""
    ip link add far type veth peer name near netns 1
    ip address add {FAR_ADDRESS}/24 dev far
    ip link set far up
    setsid --fork {LOAD} serve {FAR} </dev/null >/dev/null 2>&1
"""
NEAR_SIDE = "ip address add 192.0.2.1/24 dev near; ip link set near up"


class Way(Enum):
    DIRECT = auto()
    CONNECT = auto()
    ABSOLUTE_FORM = auto()


Kind = Callable[[Host], dict[str, object]]
"""Readies a host for one kind of sandbox, and gives its create fields."""


def plain(host: Host) -> dict[str, object]:
    require(host, "network_allowlist")
    return {}


def image(host: Host) -> dict[str, object]:
    add_small_image(host)
    return {"image": SMALL}


def _start_far_host(host: Host) -> None:
    if shutil.which("ip", path=ENVIRONMENT["PATH"]) is None:
        raise UnavailableError("ip, of iproute2, is not installed")
    host.jail.run("unshare", "--net", "sh", "-ec", FAR_SIDE)
    host.jail.run("sh", "-ec", NEAR_SIDE)

    def answers() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((FAR_ADDRESS, FAR_PORT)) == 0

    wait_for(answers, "the far host")


def _output(box: Box, argv: list[str], stdin: bytes = b"") -> bytes:
    request = box.exec(argv, lambda _: True, encoding="base64", stdin=base64.b64encode(stdin).decode())
    events = events_of(box.host.ask(request))
    stdout, stderr = (
        b"".join(base64.b64decode(event["data"]) for event in events if event["event"] == stream)
        for stream in ("stdout", "stderr")
    )
    if events[-1].get("exit_code") != 0:
        raise BenchError(f"{argv[0]} failed in the sandbox: {stderr.decode()[-500:].strip()}")
    return stdout


@dataclass(frozen=True)
class Client:
    """`sbx_load` in a sandbox."""

    host: Host
    way: Way
    driver: Driver

    @classmethod
    def start(cls, host: Host, kind: Kind, way: Way) -> "Client":
        fields = kind(host)
        _start_far_host(host)
        [box] = new_boxes(host, 1, network="all" if way is Way.DIRECT else ANY_PUBLIC, **fields)
        program = host.fixtures.load.read_bytes()
        host.ask(box.request("PUT", "/files/write", has(size=len(program)), program, path="~/load", mode=755))
        if way is Way.DIRECT:
            server = FAR
        elif kind is image:
            server = IMAGE_PROXY
        else:
            server = _output(box, ["printenv", "http_proxy"]).decode().strip().removeprefix("http://")

        def run(arguments: list[str], plan: bytes) -> bytes:
            return _output(box, [f"{box.home}/load", *arguments], plan)

        return cls(host, way, Driver(run, server))

    def get(self, path: str, check: Check, times: int, *, bulk: bool = False) -> Timing:
        """Each time on a new connection."""
        headers = {"Host": FAR}
        job = {
            Way.DIRECT: [Request("GET", path, check, headers)],
            Way.CONNECT: [
                Request("CONNECT", FAR, is_bytes(b""), headers),
                Request("GET", path, check, headers),
            ],
            Way.ABSOLUTE_FORM: [Request("GET", f"http://{FAR}{path}", check, headers)],
        }[self.way]
        return self.host.send(job * times, steps=len(job), bulk=bulk, reconnect=True, driver=self.driver)


def download(kind: Kind, way: Way) -> Setup:
    def setup(host: Host) -> Trial:
        client, times = Client.start(host, kind, way), host.scaled(4)
        # Scaled twice, since the warm-up's whole answer comes back in base64.
        file = host.fixtures.blob(host.scaled(host.scaled(128 * MIB)))
        path = f"/files/read?path={file.inside}"
        return lambda: client.get(path, is_bytes(file.content), times, bulk=True).per_gib(times * file.size)

    return setup


def connection(kind: Kind, way: Way) -> Setup:
    def setup(host: Host) -> Trial:
        client = Client.start(host, kind, way)
        return lambda: client.get("/echo", is_bytes(b"/echo"), host.scaled(300)).median()

    return setup


def create(kind: Kind, network: object) -> Setup:
    return lambda host: lifecycle(network=network, **kind(host))(host)


row = partial(Row, group="network", mode=Mode.POOL, extension=True)


def _download_row(name: str, what: str, way: Way) -> Row:
    floor = Floor("direct", download(plain, Way.DIRECT), Mode.POOL)
    goal = Goal(Rule.TIMES_FLOOR, 0.7)
    return row(name, what=what, setup=download(plain, way), goal=goal, unit="s/GiB", floor=floor)


def _connection_row(name: str, what: str, kind: Kind, way: Way) -> Row:
    floor = Floor("direct", connection(kind, Way.DIRECT), Mode.POOL)
    return row(name, what=what, setup=connection(kind, way), goal=WORKS, floor=floor)


def _create_row(name: str, what: str, kind: Kind, baseline: str) -> Row:
    floor = Floor(f'network "{baseline}"', create(kind, baseline), Mode.POOL)
    return row(name, what=what, setup=create(kind, ANY_PUBLIC), goal=WORKS, floor=floor)


ROWS = [
    _download_row("allow-download-connect", "a download through the allowlist, by CONNECT", Way.CONNECT),
    _download_row("allow-download-http", "a download through the allowlist, by HTTP", Way.ABSOLUTE_FORM),
    _connection_row("allow-connect", "a new connection and a request, by CONNECT", plain, Way.CONNECT),
    _connection_row(
        "allow-connect-image", "a new connection and a request, by CONNECT, from an image", image, Way.CONNECT
    ),
    _create_row("allow-lifecycle", "create, exec, delete with an allowlist", plain, "all"),
    _create_row(
        "allow-lifecycle-image", "create, exec, delete with an image and an allowlist", image, "none"
    ),
]
