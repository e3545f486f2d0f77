"""Jobs that come in any size. Each checks its result and the server's memory, and gives its time."""

import contextlib
import os
import resource
import time

import pytest

from . import MIB, wait_until
from .server import is_sanitized, require_namespaces
from .steps import metrics

STRIDE = 50_000_000  # A transferred file is zeros, but for its own offset at every multiple of this.


@contextlib.contextmanager
def measured(server, most_kb):
    figures, before_kb, started = {}, server.rss_kb(), time.monotonic()
    cpu_seconds = server.cpu_seconds()
    yield figures
    figures["seconds"] = round(time.monotonic() - started, 2)
    figures["server_cpu_seconds"] = round(server.cpu_seconds() - cpu_seconds, 2)
    figures["growth_kb"] = server.rss_kb("VmHWM") - before_kb
    assert is_sanitized() or figures["growth_kb"] < most_kb


def memory_disk(box):
    """Mounts one at `disk`, which notes every reading of a directory in its access time."""
    require_namespaces("it mounts a tmpfs")
    box.files("mkdir", "disk").ok()
    options = f"size=6g,nr_inodes=1m,strictatime,uid={box.uid or 0},gid={box.uid or 0}"
    box.server.machine.sh(f"mount -n -t tmpfs -o {options} tmpfs {box.home}/disk")
    return box.path("disk")


def listing(box, count):
    directory, names = memory_disk(box), [f"file-{number * 7919 % count:07}" for number in range(count)]
    descriptor = os.open(directory, os.O_PATH)
    for name in names:
        os.mknod(name, dir_fd=descriptor)
    os.close(descriptor)
    # A directory that changed within the last clock tick is rightly read again.
    wait_until(lambda: time.time() > directory.stat().st_ctime + 0.1)

    before_kb = box.server.rss_kb()
    seen, readings, page = [], set(), {"truncated": True, "next": None}
    with measured(box.server, 16_000 + count // 5) as figures:
        while page["truncated"]:
            page = box.files("list", "disk", after=page["next"]).ok()
            seen += [entry["name"] for entry in page["entries"]]
            readings.add(directory.stat().st_atime_ns)
    assert seen == sorted(names)
    assert len(readings) <= 2, "a page after the second read the directory again"
    # What was read ahead for a client that stops paging is given back.
    assert box.files("list", "disk", after="file-0").ok()["truncated"]
    wait_until(lambda: box.server.rss_kb() < before_kb + 8000, "the memory to return")
    return figures


def _write_marked(path, size):
    with open(path, "wb") as file:
        for offset in range(0, size, STRIDE):
            os.pwrite(file.fileno(), offset.to_bytes(8), offset)
        file.truncate(size)


def _check_marked(stream, size):
    expected, block = bytearray(STRIDE), bytearray(STRIDE)
    for offset in range(0, size, STRIDE):
        expected[:8] = offset.to_bytes(8)
        assert stream.readinto(block) == STRIDE
        same = block == expected  # Outside the assert, whose report would be as large as the blocks.
        assert same, offset
    assert stream.read(1) == b""


def download(box, size):
    _write_marked(memory_disk(box) / "file", size)
    os.chown(box.path("disk/file"), box.uid or 0, box.uid or 0)
    with measured(box.server, 8000) as figures, box.stream("GET", "/files/read?path=disk/file") as stream:
        _check_marked(stream.response, size)
    return figures


def upload(box, size):
    directory = memory_disk(box)
    _write_marked(directory / "source", size)
    head = box.head_bytes("PUT", "/files/write?path=disk/file", headers={"Content-Length": size})
    with measured(box.server, 8000) as figures, box.raw() as raw, open(directory / "source", "rb") as source:
        raw.send(head).socket.sendfile(source)
        assert raw.answer().ok()["size"] == size
    with open(directory / "file", "rb") as stored:
        _check_marked(stored, size)
    return figures


def connections(box, count):
    """Each makes two requests, and all stay open meanwhile."""
    server, (soft, hard) = box.server, resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < count + 500:
        pytest.skip(f"needs a hard limit of {count + 500} descriptors")
    box.write("file", b"content")
    request, descriptors = box.head_bytes("GET", "/files/read?path=file"), server.descriptors()
    with contextlib.ExitStack() as held, measured(server, 4 * MIB // 1024 + 8 * count) as figures:
        held.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        clients = [held.enter_context(box.raw()).send(request) for _ in range(count)]
        assert all(client.answer().body == b"content" for client in clients)
        assert metrics(server)["sbx_connections"] > count
        assert box.sh("echo ok") == "ok\n"
        for client in clients:
            client.send(request)
        assert all(client.answer().body == b"content" for client in clients)
    wait_until(lambda: server.descriptors() <= descriptors + 3, "the connections to be closed")
    return figures
