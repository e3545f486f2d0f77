"""The port proxy, in front of `sbx_load serve`. The floor is that backend, reached directly."""

import struct
from dataclasses import replace

from ..box import one_box
from ..checks import has, is_bytes
from ..fixtures import KIB, MIB
from ..host import Host
from ..load import FileRange, Request, Sample, Timing
from ..row import NO_SLOWER, Floor, Row, Setup, Trial, Unit, in_both_modes
from .common import large_blob

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
    "Sec-WebSocket-Version": "13",
}


def small_requests(count: int, *, reconnect: bool) -> Setup:
    def setup(host: Host) -> Trial:
        box = one_box(host)
        request = box.request("GET", f"{box.backend()}/echo", is_bytes(b"/echo?q=1"), q=1)
        return lambda: host.send([request] * host.scaled(count), reconnect=reconnect).median()

    return setup


def download(host: Host) -> Trial:
    box, file = one_box(host), large_blob(host)
    request = box.request("GET", f"{box.backend()}/files/read", is_bytes(file.content), path=file.inside)
    return lambda: host.send([request] * 2, bulk=True, reconnect=True).per_gib(2 * file.size)


def upload(host: Host) -> Trial:
    box, file = one_box(host), large_blob(host)
    route = f"{box.backend()}/files/write"
    request = box.request("PUT", route, has(size=file.size), FileRange.whole(file), path="upload")

    def trial() -> Sample:
        timing = host.send([request])
        box.expect_copy("upload", file)
        return timing.per_gib(file.size)

    return trial


def _frame(payload: bytes) -> bytes:
    """A binary frame with a mask of zeros."""
    size = len(payload)
    length = bytes([0x80 | size]) if size < 126 else struct.pack("!BQ", 0xFF, size)
    return b"\x82" + length + bytes(4) + payload


def websocket(size: int, count: int) -> Setup:
    def setup(host: Host) -> Trial:
        box = one_box(host)
        plain = box.request("GET", f"{box.backend()}/socket", is_bytes(b""))
        upgrade = replace(plain, headers=plain.headers | UPGRADE, status=101)
        frame = _frame(host.fixtures.blob(size).content)
        messages = [Request("", "a WebSocket frame", is_bytes(frame), body=frame)] * host.scaled(count)
        return lambda: Timing(host.send([upgrade, *messages], bulk=size > KIB).spans[1:]).median()

    return setup


def _row(name: str, what: str, setup: Setup, unit: Unit = "s") -> Row:
    return Row(name, "routes", what, setup, NO_SLOWER, unit=unit, floor=Floor("no proxy"))


ROWS = in_both_modes(
    _row("proxy-connect", "a proxied request on a new connection", small_requests(300, reconnect=True)),
    _row("proxy-reuse", "a proxied request on a kept connection", small_requests(1000, reconnect=False)),
    _row("proxy-download", "a proxied download", download, "s/GiB"),
    _row("proxy-upload", "a proxied upload", upload, "s/GiB"),
    _row("websocket", "echo of a 64-byte WebSocket message", websocket(64, 2000)),
    _row("websocket-large", "echo of a 1 MiB WebSocket message", websocket(MIB, 48)),
)
